"""Runs the small cases in Triton's interpreter."""

import json
import os
import sys
import traceback

import torch
from triton.runtime import interpreter

from tests.triton.harness import all_cases
from tests.triton.memory_watch import watch_memory
from tests.triton.whole_suite import SUITE_CASES


def start_interpreter():
    assert os.environ.get("TRITON_INTERPRET") == "1", "Set TRITON_INTERPRET=1 before Python starts."
    torch.set_num_threads(1)
    # torch.empty then returns NaN or the largest integer, which shows what a kernel leaves unwritten.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    watch_memory()
    _read_loop_bounds_as_items()
    _patch_language_once_a_launch()


def _read_loop_bounds_as_items():
    """Triton 3.6 reads a loop's bound with int(array), which NumPy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch(tensor, scope):
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda value: value.handle.data.item())

    interpreter._patch_lang_tensor = patch


def _patch_language_once_a_launch():
    """The interpreter does it at every call of a device function, which takes most of its time."""
    patch_language, run, patched = interpreter._patch_lang, interpreter.GridExecutor.__call__, set()

    def patch(function):
        if id(function.__globals__) in patched:
            return None
        patched.add(id(function.__globals__))
        return patch_language(function)

    def run_afresh(*arguments, **options):
        patched.clear()
        return run(*arguments, **options)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch, run_afresh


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
    failures = {case.name: failure(case) for case in (*all_cases(), *SUITE_CASES) if word in case.name}
    for name, text in failures.items():
        if text:
            print(name, text, file=sys.stderr)
    print(json.dumps({name: text and text[-1500:] for name, text in failures.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
