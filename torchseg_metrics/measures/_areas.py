"""The length or area of the surface in a square or cube of pixels, for each pattern of its corners.

The surface meets each mixed edge at its middle, as in marching squares and Lorensen's marching cubes.
"""

from collections.abc import Iterator
from functools import cache
from itertools import product

import numpy as np
from torch import Tensor

from torchseg_metrics._kernels.numbers import constant

Point = tuple[int, ...]

_WHOLE = 2**29
_RING = (0, 0), (0, 1), (1, 1), (1, 0)


def _cuts(ring: list[Point], inside: set[Point]) -> Iterator[tuple[Point, Point]]:
    """The doubled ends of the lines that cut each run of inside corners off a square."""
    for first, corner in enumerate(ring):
        if corner in inside and ring[first - 1] not in inside:
            end = next(place for place in range(first + 1, first + 4) if ring[place % 4] not in inside)
            yield tuple(np.add(ring[first - 1], corner)), tuple(np.add(ring[(end - 1) % 4], ring[end % 4]))


def _polygons(inside: set[Point]) -> Iterator[np.ndarray]:
    """The closed paths that the cuts of a cube's faces make."""
    links: dict[Point, list[Point]] = {}
    for axis, side in product(range(3), (0, 1)):
        for a, b in _cuts([(*corner[:axis], side, *corner[axis:]) for corner in _RING], inside):
            links.setdefault(a, []).append(b)
            links.setdefault(b, []).append(a)
    while links:
        path = [next(iter(links))]
        while onward := [point for point in links.pop(path[-1]) if point in links]:
            path.append(onward[0])
        yield np.array(path) / 2


def _triangles(polygon: np.ndarray) -> list[np.ndarray]:
    """Normals as long as their triangles are large. Lorensen's are those of the greatest area."""
    ways = (
        [
            *_triangles(polygon[: apex + 1]),
            *_triangles(polygon[apex:]),
            np.cross(*(polygon[[apex, -1]] - polygon[0])) / 2,
        ]
        for apex in range(1, len(polygon) - 1)
    )
    return max(ways, key=lambda normals: np.linalg.norm(normals, axis=1).sum(), default=[])


@cache
def _squared_normals(dims: int) -> tuple[float, ...]:
    """Flat (patterns, 4, dims). The bits of a pattern are the corners in their flat order."""
    corners = list(product((0, 1), repeat=dims))
    normals = np.zeros((2 ** len(corners), 4, dims))
    for pattern, own in enumerate(normals):
        is_set = 2 * pattern.bit_count() <= len(corners)
        inside = {corner for bit, corner in enumerate(corners) if (pattern >> bit & 1) == is_set}
        if dims == 2:
            found = [np.subtract(a, b)[::-1] / 2 for a, b in _cuts(list(_RING), inside)]
        else:
            found = [normal for polygon in _polygons(inside) for normal in _triangles(polygon)]
        own[: len(found)] = np.reshape(found, (-1, dims))
    return tuple((normals**2).ravel().tolist())


def pattern_areas(spacing: Tensor) -> Tensor:
    """int32 (P, patterns), in a unit for each pair. Whole numbers add up to the same in any order, on any device."""
    dims = spacing.shape[1]
    faces = spacing.amin(dim=1, keepdim=True) / spacing  # across each axis, over the largest
    squares = constant(_squared_normals(dims), spacing.dtype, spacing.device).view(-1, dims)
    areas = (faces.square() @ squares.T).sqrt().view(len(spacing), -1, 4).sum(dim=2)
    return (areas * _WHOLE).round().clamp(min=1).int()
