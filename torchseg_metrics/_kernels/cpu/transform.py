"""One pass of a separable distance transform: along a line, at chosen places."""

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, inlined, signed
from torchseg_metrics._kernels.cpu.vectors import cast, counting, filled, least, load, load_clipped, store, where

_GROUP = 16
_FEW_SITES = 32


@inlined
def _best_site(heights: np.ndarray, low: int, high: int, step: float, place: int) -> int:
    best, offsets = filled(np.inf, heights, _GROUP), filled(low - place, heights, _GROUP)
    across = counting(low - place, heights, _GROUP)
    for first in range(low, high + 1, _GROUP):
        gaps = across * step
        squares = where(across > high - place, np.inf, load(heights, first, _GROUP) + gaps * gaps)
        best, offsets, across = min(best, squares), where(squares < best, across, offsets), across + _GROUP
    return place + int(least(where(best == least(best), offsets, np.inf)))


@helper
def transform_line(
    heights: np.ndarray,
    first: int,
    last: int,
    step: float,
    places: np.ndarray,
    origin: int,
    sites: np.ndarray,
    squares: np.ndarray,
) -> None:
    """For rising ``places - origin``, the least of ``heights[site]`` plus the squared gap, from site first to last.

    The best site never moves back as the place moves on. So it is found, by halving, only where one group of places
    meets the next, and a group tries all sites between its two ends at once. ``heights`` has a vector's room to spare.
    """
    groups, stride, is_short = (len(places) + _GROUP - 1) // _GROUP, 1, last - first < _FEW_SITES
    while 2 * stride <= groups + 1:
        stride *= 2
    while stride and not is_short:
        for end in range(stride - 1, groups + 1, 2 * stride):
            low = signed(sites[np.uint64(end - stride)]) if end >= stride else first
            high = signed(sites[np.uint64(end + stride)]) if end + stride <= groups else last
            place = places[np.uint64(min(end * _GROUP, len(places) - 1))] - origin
            sites[np.uint64(end)] = low if low == high else _best_site(heights, low, high, step, place)
        stride //= 2
    for group in range(groups):
        low, high = (first, last) if is_short else (signed(sites[group]), signed(sites[group + 1]))
        across = cast(load_clipped(places, group * _GROUP, _GROUP) - (origin + low), heights)
        best = filled(np.inf, heights, _GROUP)
        for site in range(np.uint64(low), np.uint64(high + 1)):
            gaps = across * step
            best, across = min(best, gaps * gaps + heights[site]), across - 1
        store(squares, group * _GROUP, cast(best, squares))
