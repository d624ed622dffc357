"""Runs the ``CASES`` of every ``cases_*.py`` here against the plain primitives."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

from torchseg_metrics._kernels import backend
from torchseg_metrics._kernels.dispatch import PLAIN, _implementation

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)


@dataclass(frozen=True)
class Case:
    """One primitive with one choice of dtypes and options, at several sizes that share their kernels."""

    label: str
    primitive: Callable
    arguments: Callable
    """From a shape to the primitive's arguments, on the CPU. Torch's generator is seeded first."""
    shapes: tuple
    """Small enough for the simulator."""
    large_shapes: tuple = ()
    """Run only on a card."""
    check: Callable = assert_equal
    """Takes the Triton result and the plain one, both on the CPU."""
    reference: str = "torch"
    """The back end that gives the expected result."""

    @property
    def function_name(self):
        return self.primitive.__name__.partition(".")[0]

    @property
    def name(self):
        return f"{self.function_name}-{self.label}"

    def seeded_arguments(self, shape):
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return self.arguments(shape)

    def compare(self, shape, device="cpu", repeats=1):
        arguments = self.seeded_arguments(shape)
        with backend(self.reference):
            expected = self.primitive(*arguments)
        arguments = moved(arguments, device)
        for _ in range(repeats):
            with backend("triton"):
                actual = self.primitive(*arguments)
            self.check(moved(actual, "cpu"), expected)


def moved(values, device):
    """Tensors on another device with their strides and offsets, which ``Tensor.to`` would tidy."""
    if isinstance(values, tuple):
        return tuple(moved(value, device) for value in values)
    if not isinstance(values, torch.Tensor):
        return values
    storage = values.as_strided((values.untyped_storage().nbytes() // values.element_size(),), (1,), 0)
    return storage.to(device).as_strided(values.shape, values.stride(), values.storage_offset())


def launcher_of(name):
    """The version of a primitive that a card runs."""
    return _implementation(PLAIN[name], "triton")


def all_cases():
    modules = sorted(Path(__file__).parent.glob("cases_*.py"))
    return [case for module in modules for case in import_module(f"tests.triton.{module.stem}").CASES]
