"""Runs the small cases in Triton's interpreter, which must be switched on before Triton is imported."""

import json
import os
import sys
import traceback

import torch

from tests.triton.harness import all_cases


def start_interpreter():
    assert "triton" not in sys.modules
    os.environ["TRITON_INTERPRET"] = "1"
    torch.set_num_threads(1)
    # torch.empty then returns NaN or the largest integer, which shows what a kernel leaves unwritten.
    torch._C._set_deterministic_algorithms(True, warn_only=True)


def failure(case):
    for shape in case.shapes:
        try:
            case.compare(shape)
        except Exception:
            return f"shape {shape}\n{traceback.format_exc()}"
    return None


def main(word=""):
    """Print each case's name and its failure, if any, as one line of JSON."""
    start_interpreter()
    failures = {case.name: failure(case) for case in all_cases() if word in case.name}
    for name, text in failures.items():
        if text:
            print(name, text, file=sys.stderr)
    print(json.dumps({name: text and text[-1500:] for name, text in failures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
