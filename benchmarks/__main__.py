"""``python -m benchmarks [SECTION ...] [--device cuda] [--threads N] [--avx2] [--only PATTERN]``"""

import argparse
import gc
import os
import platform
import re
import subprocess
import sys
import warnings
from importlib import import_module
from pathlib import Path

import torch

from benchmarks import goals, masks, programs, sweep
from benchmarks.workloads import NAMES, SWEPT

SECTIONS = [
    "goals",
    "suite",
    "measures",
    "growth",
    "threads",
    "callback",
    "start-up",
    "command-line",
    "release",
    "simulated",
]
# A GPU's default run must stay under ten minutes.
GPU_SECTIONS = ["goals", "suite", "measures", "growth", "callback", "start-up"]
# Each library reads its own on import, so a setting needs a new process.
AVX2 = {
    "NUMBA_CPU_NAME": "znver3",
    "NUMBA_CPU_FEATURES": "",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENCV_CPU_DISABLE": "AVX512-SKX",
}
THREADS = "OMP_NUM_THREADS", "RAYON_NUM_THREADS"


def hardware(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return (
        f"{names[0].partition(': ')[2] if names else platform.processor()}, {torch.backends.cpu.get_cpu_capability()}"
    )


def run_here(sections: list[str], device: str, only: str) -> None:
    names = [name for name in NAMES if re.search(only, name)]
    warnings.filterwarnings("ignore", module="monai")
    data = "real" if masks.REAL else "generated"
    print(f"\n# {hardware(device)}, threads: {torch.get_num_threads()}, torch {torch.__version__}, {data} masks")
    calls = {
        "goals": lambda: goals.against_peers(device, only),
        "suite": lambda: sweep.suites(names, device),
        "measures": lambda: sweep.measures(names if only else SWEPT, device),
        "growth": lambda: goals.growth(device),
        "threads": goals.two_threads,
        "callback": lambda: programs.callback(device),
        "start-up": lambda: programs.start_up(device),
        "command-line": lambda: programs.command_line(device),
        # These two use the tests' simulator, and so need pytest and Triton.
        "release": lambda: import_module("benchmarks.release").against_release(),
        "simulated": lambda: import_module("benchmarks.simulated").counts(),
    }
    gc.freeze()  # Each measurement of memory collects first.
    for section in sections:
        try:
            calls[section]()
        except ModuleNotFoundError as missing:
            print(f"\nThe section {section} needs {missing.name}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="By default all on one thread, without AVX-512; then the goals with it, and on two threads.",
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, help="run once, on so many")
    parser.add_argument("--avx2", action="store_true", help="run once, without AVX-512")
    parser.add_argument("--only", default="", help="only the goals and workloads whose name matches this pattern")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {SECTIONS}")
    if given.device != "cpu" and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    if given.here or given.device != "cpu":
        return run_here(given.sections or GPU_SECTIONS, given.device, given.only)

    narrow, sections = AVX2 if torch.backends.cpu.get_cpu_capability() == "AVX512" else {}, given.sections or SECTIONS
    runs = [(sections, narrow, 1)]
    if given.threads or given.avx2:
        runs = [(sections, narrow if given.avx2 else {}, given.threads or 1)]
    elif "goals" in sections:
        runs += [(["goals"], {}, 1)] * bool(narrow) + [(["goals"], narrow, 2)]
    for own, instructions, threads in runs:
        environment = os.environ | instructions | dict.fromkeys(THREADS, str(threads))
        subprocess.run(
            [sys.executable, "-m", "benchmarks", "--here", "--only", given.only, *own], env=environment, check=True
        )


main()
