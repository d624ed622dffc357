"""Goals against release 0.1.0. The same script runs in its tree and in this one, in turns."""

import io
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.measuring import figure, print_table, verdict
from benchmarks.workloads import load
from tests.triton.simulator import FOLDER

_COMMIT, _ROOT = "71eca65", Path(__file__).parents[1]
_SERVER = """
import sys, time, torch
from torchseg_metrics import SegmentationSuite, backend

def small():
    suite, inputs = SegmentationSuite(), torch.load(sys.argv[1])
    return lambda: [suite.update(*inputs) for _ in range(128)], 128

def intervals():
    torch.manual_seed(0)
    suite = SegmentationSuite(num_classes=19, keep_samples=True)
    preds, target = torch.randint(19, (2, 500, 4, 4)).repeat_interleave(4, -1).repeat_interleave(4, -2)
    suite.update(preds.where(preds % 3 == 0, target), target)
    for metric in suite.values():
        kept = {name: [torch.cat(parts * 100)] for name, parts in metric.metric_state.items() if "kept" in name}
        vars(metric).update(kept)
    return suite.confidence_interval, 1

def host():
    sys.path.append(sys.argv[2])
    import ptxsim
    torch.Tensor.new_empty = torch.Tensor.new_zeros  # No kernel will fill them, and some serve as indices.
    simulation = ptxsim.simulate(90, execute=False)
    simulator = simulation.__enter__()
    simulator._launch = lambda *_: None
    # Small maps keep the CPU's own work out of it, but HOSUR is to sample them as it does large ones.
    sampled = {"per_key": {"hosur": {"scale": 2}}} if hasattr(SegmentationSuite, "from_protocol") else {}
    suite, inputs = SegmentationSuite(num_classes=19, ignore_index=255, **sampled), torch.randint(19, (2, 2, 32, 32))
    def call(simulation=simulation):
        with backend("triton"):
            for _ in range(128):
                suite.update(*inputs)
    return call, 128

calls = {}
for name in sys.stdin:
    call, count = calls[name] = calls.get(name) or globals()[name.strip()]()
    start = time.perf_counter()
    call()
    print((time.perf_counter() - start) / count, flush=True)
"""
# The script's name for it, its title, the goal, and how often it runs.
_GOALS = [
    ("small", "The suite on one 128x128 image", 2, 12),
    ("intervals", "Intervals for 50,000 kept images", 8, 4),
    *[("host", "The host's part of a CUDA update, with launches that do nothing", 2, 12)] * FOLDER.is_dir(),
]


def _seconds(server: subprocess.Popen[str], name: str) -> float:
    assert server.stdin and server.stdout
    print(name, file=server.stdin, flush=True)
    return float(server.stdout.readline())


def _rows(old: Path) -> Iterator[list[str]]:
    torch.save(load("small 1", "cpu").tensors, old / "small.pt")
    command = [sys.executable, "-c", _SERVER, str(old / "small.pt"), str(FOLDER)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=_ROOT, **pipes) as ours, subprocess.Popen(command, cwd=old, **pipes) as theirs:
        for name, title, goal, rounds in _GOALS:
            times = torch.tensor([[_seconds(server, name) for server in (ours, theirs)] for _ in range(rounds)])
            new, former = times[1:].median(dim=0).values.tolist()
            yield [title, *map(figure, (1000 * new, 1000 * former, former / new, goal)), verdict(former / new >= goal)]


def against_release() -> None:
    """It needs the project's git history."""
    archive = subprocess.run(["git", "archive", _COMMIT, "torchseg_metrics"], cwd=_ROOT, capture_output=True)
    if archive.returncode:
        print(f"\nThis checkout lacks release 0.1.0, commit {_COMMIT}.")
        return
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        print_table("Against 0.1.0", ["", "Now, ms", "0.1.0, ms", "Times faster", "Goal", "Met"], _rows(Path(folder)))
