"""The block paper's enhancement function (eqs. 13-14), shared by every back end."""

import math
from collections.abc import Sequence
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

MISS, FOREGROUND_FALSE_ALARM, BACKGROUND_FALSE_ALARM = range(3)
ERROR_SUM, BLOCKS, WRONG_BLOCKS = range(3)

# Block errors are summed as multiples of this, so that the order of the sum cannot matter.
ERROR_UNIT = 2.0**-32


class BlockRule(NamedTuple):
    """Constants for one block size. ``ER = (severity * scale) ** exponent``, and T is top / bottom."""

    area: float
    top: float
    bottom: float
    scale: float
    exponent: float
    cutoff: float
    """ER exceeds T exactly where the severity exceeds this."""


def severity(wrong: Any, total: Any, size: Any, area: Any, top: Any, bottom: Any) -> Any:
    """``(R - T) / (1 + T - g)`` over a constant, for R = wrong / total and g = size / area.

    It is one division of whole numbers, so equal ratios give equal floats on every device. It is plain
    arithmetic, so torch, numba and Triton all run this very function.
    """
    return (wrong * bottom - total * top) / (total * ((top + bottom) * area - size * bottom))


def _noise_fraction(noise_ratio: float) -> tuple[int, int]:
    return Fraction(noise_ratio).limit_denominator(10**6).as_integer_ratio()


@lru_cache(maxsize=64)
def max_area(noise_ratio: float) -> int:
    """The largest block for which the whole numbers in ``severity`` are exact in float64."""
    return math.isqrt(2**53 // sum(_noise_fraction(noise_ratio)))


def scaled(block: Sequence[int], scale: int) -> tuple[int, int]:
    """A block's (height, width) at a scale."""
    return block[0] * scale, block[1] * scale


@lru_cache(maxsize=256)
def block_rule(area: int, noise_ratio: float, exponent: float) -> BlockRule:
    """The constants of ``severity`` and ER for blocks of ``area`` pixels."""
    top, bottom = _noise_fraction(noise_ratio)
    with localcontext(prec=50):
        scale = Decimal(top * area) / (bottom - top)
        cutoff = (Decimal(top) / bottom) ** (1 / Decimal(repr(exponent))) / scale
    return BlockRule(float(area), float(top), float(bottom), float(scale), exponent, float(cutoff))
