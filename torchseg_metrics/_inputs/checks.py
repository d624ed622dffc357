"""Checks of single options. Each returns the value as a plain Python one."""

import math
from collections.abc import Callable, Collection
from numbers import Integral, Real
from typing import Any


def as_python(value: Any) -> Any:
    """Tensors and NumPy values as numbers and lists."""
    return value.tolist() if hasattr(value, "tolist") else value


def whole_number(name: str, value: Any, least: int = -(2**63)) -> int:
    """An integer from ``least`` up to the end of int64."""
    value = as_python(value)
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) < 2**63:
        bound = f" of at least {least}" if least > -(2**63) else ""
        raise ValueError(f"{name} must be an integer{bound}, got {value!r}.")
    return int(value)


def number(name: str, value: Any, wanted: str, fits: Callable[[float], bool]) -> float:
    """A real number that ``fits``; ``wanted`` says which do."""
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
