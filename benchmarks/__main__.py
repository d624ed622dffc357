"""``python -m benchmarks [SECTION ...] [--device cuda] [--threads N] [--only PATTERN]``"""

import argparse
import platform
import re
import warnings
from pathlib import Path

import torch

from benchmarks import goals, masks, programs, sweep
from benchmarks.measuring import threads
from benchmarks.workloads import NAMES

SECTIONS = ["goals", "suite", "measures", "growth", "threads", "operators", "callback", "start-up", "command-line"]
# A GPU's default run must stay under ten minutes.
GPU_SECTIONS = ["goals", "suite", "measures", "growth", "callback", "start-up"]


def hardware(device: str) -> str:
    if device != "cpu":
        return torch.cuda.get_device_name()
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    return names[0].partition(": ")[2] if names else platform.processor()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, help="by default one, and then all")
    parser.add_argument("--only", default="", help="only the goals and workloads whose name matches this pattern")
    arguments = parser.parse_args()
    device, on_cpu = arguments.device, arguments.device == "cpu"
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"unknown sections {sorted(unknown)}; choose from {SECTIONS}")
    if not on_cpu and not torch.cuda.is_available():
        parser.error("there is no CUDA device")
    sections = arguments.sections or (SECTIONS if on_cpu else GPU_SECTIONS)
    names = [name for name in NAMES if re.search(arguments.only, name)]
    warnings.filterwarnings("ignore", module="monai")

    print(f"# {hardware(device)}, torch {torch.__version__}, {'real' if masks.REAL else 'generated'} masks")
    for_each_thread_count = {
        "goals": lambda: goals.against_peers(device, arguments.only),
        "suite": lambda: sweep.suites(names, device),
        "measures": lambda: sweep.measures(names, device),
        "growth": lambda: goals.growth(device),
        "callback": lambda: programs.callback(device),
    }
    once = {
        "threads": goals.two_threads,
        "operators": sweep.operators,
        "start-up": lambda: programs.start_up(device),
        "command-line": lambda: programs.command_line(device),
    }
    counts = (
        {arguments.threads}
        if arguments.threads
        else {1 if on_cpu else torch.get_num_threads(), torch.get_num_threads()}
    )
    for count in sorted(counts):
        for section in filter(for_each_thread_count.__contains__, sections):
            print(f"\nThreads: {count}")
            with threads(count):
                for_each_thread_count[section]()
    for section in filter(once.__contains__, sections):
        once[section]()


main()
