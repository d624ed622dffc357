"""ptxsim runs the PTX that Triton compiles on the CPU. Like the real masks, it lives outside the project."""

import os
import sys
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from triton.compiler import CompiledKernel
from triton.runtime import JITFunction

from tests.triton.harness import launcher_of, moved
from torchseg_metrics import backend
from torchseg_metrics._kernels.cuda import launch

FOLDER = Path(os.environ.get("TORCHSEG_METRICS_PTXSIM", Path(__file__).parents[3] / "shared" / "tools" / "ptxsim"))
every_seed = pytest.mark.parametrize(("capability", "seed"), [(90, 0), (80, 1)], ids=["sm_90-seed-0", "sm_80-seed-1"])


@contextmanager
def simulated(capability=90, **options):
    """Without the simulator the test is skipped, or fails in CI."""
    if not FOLDER.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no simulator at {FOLDER}; set TORCHSEG_METRICS_PTXSIM")
    pytest.importorskip("triton", minversion="3.6")  # The simulator knows no earlier launcher.
    with patch.object(sys, "path", [str(FOLDER), *sys.path]):
        simulate = import_module("ptxsim").simulate
    # torch.empty then returns NaN or the largest integer, which shows what a kernel leaves unwritten.
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        # A compiled kernel belongs to the card that loaded it.
        with simulate(capability, **options) as simulator, patch.dict(launch._compiled, clear=True):
            yield simulator
    finally:
        torch.use_deterministic_algorithms(False)


class Launch(NamedTuple):
    compiled: CompiledKernel
    grid: tuple


class _RefuseHostData(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert "lift_fresh" not in str(operator), "torch.tensor(...) copies from the host"
        return operator(*args, **(kwargs or {}))


def record_launches(case, shape):
    """A case's compiled launches on meta tensors, where anything that waits for the device raises."""
    arguments, launches, run = moved(case.seeded_arguments(shape), "meta"), [], JITFunction.run

    def record(*arguments, grid, **options):
        launches.append(Launch(run(*arguments, grid=grid, **options), grid))

    with simulated(execute=False), patch.object(JITFunction, "run", record), _RefuseHostData():
        launcher_of(case.function_name)(*arguments)
    return launches


class _CountOperators(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "torchseg_metrics":
            with self:
                return launcher_of(operator.__name__.partition(".")[0])(*args)
        result = operator(*args, **(kwargs or {}))
        is_cast = operator.__name__.startswith("to.") and result is not args[0]
        self.count += is_cast or not operator.is_view
        return result


def operators_of_an_update(update, steps=32):
    """On meta tensors: launches and torch's operators, with allocations and without views, averaged over updates."""
    with simulated(execute=False) as simulator, backend("triton"):
        for _ in range(2):
            update()
        simulator.launches.clear()
        with _CountOperators() as operators:
            for _ in range(steps):
                update()
    return (operators.count + len(simulator.launches)) / steps
