"""Registers each primitive as a custom op, and picks its back end by device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("torchseg_metrics", "FRAGMENT")
_BACKEND: ContextVar[str] = ContextVar("torchseg_metrics_backend", default="auto")
_FORCED_PACKAGES = {"torch": "plain", "triton": "cuda"}


@contextmanager
def backend(name: Literal["auto", "torch", "triton"]) -> Iterator[None]:
    """Choose the kernels that run inside a ``with`` block.

    Args:
        name: ``"auto"`` takes numba on the CPU, Triton on CUDA where Triton is installed, and plain torch
            elsewhere. ``"torch"`` forces plain torch. ``"triton"`` forces Triton, which reaches CPU tensors
            only through its interpreter.

    Examples:
        >>> import torch, torchseg_metrics
        >>> with torchseg_metrics.backend("torch"):
        ...     torchseg_metrics.functional.iou(torch.tensor([[1, 1]]), torch.tensor([[0, 1]]))
        tensor([0.5000])
    """
    if name != "auto" and name not in _FORCED_PACKAGES:
        raise ValueError(f"backend must be 'auto', 'torch' or 'triton', got {name!r}.")
    token = _BACKEND.set(name)
    try:
        yield
    finally:
        _BACKEND.reset(token)


@cache
def _implementation(plain: Callable[..., Any], chosen: str, device_type: str) -> Callable[..., Any]:
    if chosen != "auto":
        package = _FORCED_PACKAGES[chosen]
    elif device_type == "cpu" or (device_type == "cuda" and find_spec("triton")):
        package = device_type
    else:
        package = "plain"
    module = import_module(plain.__module__.replace(".plain.", f".{package}."))
    return plain if package == "plain" else getattr(module, plain.__name__)


def primitive(plain: Function) -> Function:
    """Turn a plain torch function, whose first argument is a tensor, into a custom op."""

    def run(*args: Any) -> Any:
        return _implementation(plain, _BACKEND.get(), args[0].device.type)(*args)

    # The low-level API: torch.library.custom_op's wrappers cost more than a kernel on a small image.
    name = plain.__name__
    _LIBRARY.define(name + torch.library.infer_schema(plain, mutates_args=()))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    return cast(Function, getattr(torch.ops.torchseg_metrics, name).default)
