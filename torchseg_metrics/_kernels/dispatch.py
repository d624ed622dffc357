"""Registers each primitive as a custom op, which runs the version that ``paths`` picks."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

from torchseg_metrics._kernels.paths import Path, path

Function = TypeVar("Function", bound=Callable[..., Any])

PLAIN: dict[str, Callable[..., Any]] = {}
"""Each primitive's definition, by name."""
_LIBRARY = torch.library.Library("torchseg_metrics", "FRAGMENT")
_TUNED_PACKAGES = {"numba": "cpu", "triton": "cuda"}


def _on_cpu(plain: Callable[..., Any], *args: Any) -> Any:
    results = plain(*(value.cpu() if isinstance(value, Tensor) else value for value in args))
    device = args[0].device
    return results.to(device) if isinstance(results, Tensor) else tuple(part.to(device) for part in results)


@cache
def _implementation(plain: Callable[..., Any], chosen: Path) -> Callable[..., Any]:
    if chosen == "reference":
        return partial(_on_cpu, plain)
    if chosen == "torch":
        return plain
    module = plain.__module__.replace(".plain.", f".{_TUNED_PACKAGES[chosen]}.")
    return getattr(import_module(module), plain.__name__, plain) if find_spec(module) else plain


def primitive(plain: Function) -> Function:
    """Turn a plain torch function, whose first argument is a tensor, into a custom op.

    Where ``cpu`` or ``cuda`` has a function of the same name in a module of the same name, that runs instead.
    """

    def run(*args: Any) -> Any:
        return _implementation(plain, path(args[0].device))(*args)

    # The low-level API: torch.library.custom_op's wrappers cost more than a kernel on a small image.
    name = plain.__name__
    PLAIN[name] = plain
    _LIBRARY.define(name + torch.library.infer_schema(plain, mutates_args=()))
    # Lazy and XLA tensors have views only above functionalisation, which autograd's keys are.
    for key in ("CompositeExplicitAutograd", "AutogradLazy", "AutogradXLA"):
        _LIBRARY.impl(name, run, key)
    return cast(Function, getattr(torch.ops.torchseg_metrics, name).default)
