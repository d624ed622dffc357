"""Declares and launches kernels so that only dtypes and ``tl.constexpr`` arguments select a compilation."""

import inspect
import struct
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Pointer: TypeAlias = tl.tensor
# Triton would round a Python float to float32, so ``launch`` sends its bits and ``as_float64`` reads them.
Float64Bits: TypeAlias = tl.int64

_ARGUMENT_TYPES = (Pointer, tl.int32, tl.int64, tl.constexpr)
_NUMBERS = frozenset((int, float, bool))
_compiled: dict[tuple[Any, ...], tuple[Any, list[Any]]] = {}  # Each with its constexpr arguments.


def kernel(function: Callable[..., None]) -> Any:
    """``triton.jit`` for an entry point, blind to its integers' values and its pointers' alignment."""
    parameters = inspect.signature(function).parameters.values()
    for parameter in parameters:
        # Without a type, an integer would compile once more on passing 2^31.
        if not any(parameter.annotation is known for known in _ARGUMENT_TYPES):
            raise TypeError(f"{parameter.name} must be a Pointer, tl.int32, tl.int64 or tl.constexpr.")
    at_run_time = [parameter.name for parameter in parameters if parameter.annotation is not tl.constexpr]
    return triton.jit(function, do_not_specialize=at_run_time, do_not_specialize_on_alignment=at_run_time)


def device_function(arithmetic: Callable[..., Any]) -> Any:
    """``triton.jit`` for plain arithmetic from a module that does not import Triton."""
    # Triton looks up its language, and each annotation, among a function's globals.
    scope = {"__name__": arithmetic.__module__, "tl": tl, "Any": tl.tensor}
    return triton.jit(FunctionType(arithmetic.__code__, scope))


def launch(entry: Any, grid: int | tuple[int, int], first: Tensor, *arguments: Any, **options: Any) -> None:
    """Run a ``kernel`` on the current stream of its first argument's device.

    The first axis of ``grid`` may reach 2^31 - 1, the second only 65,535. ``tl.constexpr`` arguments go by name.
    """
    sent = [_bits(value) if type(value) is float else value for value in arguments]
    whole_grid = (*grid, 1) if isinstance(grid, tuple) else (grid, 1, 1)
    with torch.cuda.device(first.get_device()):  # -1 away from CUDA, which selects nothing
        dtypes = [value.dtype for value in arguments if type(value) not in _NUMBERS]
        key = (entry.fn, first.device, first.dtype, *dtypes, *options.items())
        if known := _compiled.get(key):
            # Triton's own look-up takes longer than most of these kernels run.
            known[0][whole_grid](first, *sent, *known[1])
        elif (compiled := entry[whole_grid](first, *sent, **options)) is not None:
            _compiled[key] = compiled, [options[name] for name in entry.arg_names[1 + len(sent) :]]


def _bits(value: float) -> int:
    return struct.unpack("q", struct.pack("d", value))[0]


def ceil_div(length: int, step: int) -> int:
    """How many steps cover a length."""
    return -(-length // step)


@triton.jit
def as_float64(bits: tl.tensor) -> tl.tensor:
    """The value of a ``Float64Bits`` argument."""
    return bits.to(tl.int64).to(tl.float64, bitcast=True)


@triton.jit
def is_aligned(pointer: Pointer) -> tl.tensor:
    """Whether a scalar pointer allows 16-byte accesses."""
    return pointer.to(tl.int64) % 16 == 0


@triton.jit
def aligned(pointer: Pointer) -> Pointer:
    """A scalar pointer that ``is_aligned``, in a form from which the compiler can tell."""
    # A new value, or the hint would also hold in a branch where the pointer is not aligned.
    return tl.multiple_of((pointer.to(tl.int64) & -16).to(pointer.dtype), 16)


@triton.jit
def split_program(parts: tl.tensor) -> tl.tensor:
    """For a grid of ``parts`` programs an item: this program's int64 item, and its part."""
    return (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
