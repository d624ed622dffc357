"""Checks of single options. Each returns the value as a plain Python one."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence, Set
from numbers import Integral, Real
from typing import Any, TypeAlias

import torch

ClassNames: TypeAlias = Sequence[str] | Mapping[int, str] | Mapping[str, str]


def as_python(value: Any) -> Any:
    """Tensors and NumPy values as numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def whole_number(name: str, value: Any, least: int = -(2**63)) -> int:
    """An integer from `least` up to the end of int64."""
    value = as_python(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**63:
        bound = f" of at least {least}" if least > -(2**63) else ""
        raise ValueError(f"{name} must be an integer{bound}, got {value!r}.")
    return int(value)


def number(name: str, value: Any, wanted: str, fits: Callable[[float], bool]) -> float:
    """A real number that `fits`; `wanted` says which do."""
    value = as_python(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not fits(float(value)):
        raise ValueError(f"{name} must be {wanted}, got {value!r}.")
    return float(value)


def distance(name: str, value: Any) -> float:
    """A finite number, 0 or more."""
    return number(name, value, "a finite number of at least 0", lambda x: 0 <= x < math.inf)


def flag(name: str, value: Any) -> bool:
    """True or False. A string such as "false" would otherwise count as true."""
    return bool(one_of(name, as_python(value), (True, False)))


def one_of(name: str, value: Any, choices: Collection[Any]) -> Any:
    """One of a few values."""
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def class_name_list(names: Any, classes: int, ignored: Collection[int] = (), kind: str = "names") -> list[str]:
    """One name for each class, from a list of them or a dict by class, whose keys may be text as in JSON."""
    if isinstance(names, Mapping):
        by_class = {str(as_python(label)): name for label, name in names.items()}
        labels = list(map(str, range(classes)))
        if (by_class.keys() ^ labels) - set(map(str, ignored)):
            raise ValueError(
                f"As a dict, class_names needs the classes 0 to {classes - 1} as its keys; got {list(names)}."
            )
        names = [by_class.get(label, label) for label in labels]
    if isinstance(names, Set):
        raise ValueError(f"class_names must be a list in the classes' order, or a dict by class; got {names!r}.")
    if len(names) != classes:
        raise ValueError(f"class_names needs {classes} {kind}, one for each class; got {len(names)}.")
    return list(map(str, names))


def usable_device(name: str | torch.device) -> torch.device:
    """The device of `--device`, where "auto" is CUDA if there is any."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except Exception as error:  # Each back end has its own error for being absent.
        raise ValueError(f"Cannot use --device {name}: {str(error).splitlines()[0]}") from error
    return torch.device(name)
