"""The nearest feature of each query point, exactly, for two sorted lists of flat indices.

A sweep along the first axis keeps, for every line of that axis, the features just before and just after the
current plane. A query then needs only the lines around it, and scans them in growing windows. Where the
windows of one plane would cost more than a separable distance transform of that plane, the transform takes
over, so no input costs much more than a full transform would.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, inlined, kernel, signed

_FAR = 1e100
_FIRST_WINDOW_PIXELS = 3
# In units of one scanned line.
_ROW_COST, _TRANSFORM_COST = 24, 24


class Sweep(NamedTuple):
    """Working memory for the planes of one shape. ``before`` and ``after`` are left as they were found."""

    before: np.ndarray
    after: np.ndarray
    plane: np.ndarray
    heights: np.ndarray
    hull: np.ndarray
    following: np.ndarray


def new_sweep(rows: int, columns: int, most_features: int) -> Sweep:
    """Working memory for planes of this size."""
    area, longest = rows * columns, max(rows, columns)
    return Sweep(
        np.full(area, -_FAR),
        np.full(area, _FAR),
        np.empty(area),
        np.empty(longest),
        np.empty((2, longest + 1)),
        np.empty(most_features),
    )


@inlined
def _split(index: int, length: int) -> tuple[int, int]:
    """``divmod`` without its care for signs."""
    quotient = signed(np.uint32(index) // np.uint32(length))
    return quotient, index - quotient * length


@inlined
def _along(sweep: Sweep, line: int, z: float, step: float) -> float:
    """The squared distance to the nearest feature of one line."""
    gap = min(z - sweep.before[np.uint64(line)], sweep.after[np.uint64(line)] - z) * step
    return gap * gap


@partial(helper, fastmath={"nnan", "nsz"})
def _scan(
    before: np.ndarray,
    after: np.ndarray,
    z: float,
    dx: int,
    base: float,
    steps: tuple[float, float, float],
    best: float,
) -> float:
    """The least squared distance over adjacent lines, the first of which is ``dx`` columns away."""
    for i in range(len(before)):
        back, ahead = z - before[i], after[i] - z
        gap, across = (back if back < ahead else ahead) * steps[0], np.int32(dx + i) * steps[2]
        square = gap * gap + base + across * across
        best = square if square < best else best
    return best


@helper
def _lower_hull(heights: np.ndarray, first: int, last: int, step: float, hull: np.ndarray) -> None:
    """List the (position, height) of each parabola that is the lowest somewhere; one far away ends the list."""
    sites, lifted, count, square = hull[0], hull[1], 0, step * step
    for position in range(first, last + 1):
        if heights[position] >= _FAR:
            continue
        site = float(position)
        lift = heights[position] + square * site * site
        while count > 1:
            top, under = np.uint64(count - 1), np.uint64(count - 2)
            if (lifted[top] - lifted[under]) * (site - sites[top]) < (lift - lifted[top]) * (sites[top] - sites[under]):
                break
            count -= 1
        sites[count], lifted[count] = site, lift
        count += 1
    for index in range(count):
        lifted[index] = heights[np.uint64(sites[index])]
    sites[count], lifted[count] = 0.0, 2 * _FAR


@inlined
def _on_hull(hull: np.ndarray, index: int, position: int, step: float) -> tuple[int, float]:
    """The lowest parabola at ``position``, from ``index`` on, and its value."""
    across = (hull[0, np.uint64(index)] - position) * step
    value = hull[1, np.uint64(index)] + across * across
    while value < _FAR:
        across = (hull[0, np.uint64(index + 1)] - position) * step
        following = hull[1, np.uint64(index + 1)] + across * across
        if following > value:
            break
        index, value = index + 1, following
    return index, value


@helper
def _transform_plane(
    queries: np.ndarray,
    z: int,
    columns: int,
    box: tuple[int, int, int, int],
    steps: tuple[float, float, float],
    sweep: Sweep,
    squares: np.ndarray,
) -> None:
    """Answer the queries of one plane by lower envelopes of parabolas, down columns and then along rows."""
    top, bottom, left, right = box
    origin, heights, hull = z * len(sweep.before), sweep.heights, sweep.hull
    first_row, last_row = (queries[0] - origin) // columns, (queries[len(queries) - 1] - origin) // columns
    flat = len(sweep.before) == columns
    for x in range(left, right + 1):
        if flat:
            sweep.plane[x] = _along(sweep, x, float(z), steps[0])
            continue
        for y in range(top, bottom + 1):
            heights[y] = _along(sweep, y * columns + x, float(z), steps[0])
        _lower_hull(heights, top, bottom, steps[1], hull)
        index = signed(0)
        for y in range(first_row, last_row + 1):
            index, sweep.plane[y * columns + x] = _on_hull(hull, index, y, steps[1])
    row_start, index = -columns, signed(0)
    for query in range(len(queries)):
        line = queries[query] - origin
        if line >= row_start + columns:
            row_start, index = line - line % columns, 0
            _lower_hull(sweep.plane[row_start:], left, right, steps[2], hull)
        index, squares[query] = _on_hull(hull, index, line - row_start, steps[2])


@inlined
def _search(
    z: int,
    line: int,
    columns: int,
    floor: float,
    radius_squared: float,
    box: tuple[int, int, int, int],
    steps: tuple[float, float, float],
    sweep: Sweep,
) -> tuple[float, int]:
    """One query's squared distance, and the work it took. No feature is nearer than ``floor``, squared."""
    best, enough = _along(sweep, line, float(z), steps[0]), max(radius_squared, 0.0)
    if best <= enough:
        return best, 0
    top, bottom, left, right = box
    flat = len(sweep.before) == columns
    y, x = (0, line) if flat else _split(line, columns)
    limit = _FAR if radius_squared < 0 else radius_squared
    to_box = max(max(top - y, y - bottom) * steps[1], max(left - x, x - right) * steps[2], 0.0)
    if to_box * to_box + floor > limit:
        return best, 0
    radius, work = to_box + _FIRST_WINDOW_PIXELS * (steps[2] if flat else min(steps[1], steps[2])), 0
    while True:
        needed = min(best, limit) - floor
        last_window = radius * radius >= needed
        if last_window:
            radius = np.sqrt(max(needed, 0.0))
        up, across = int(min(radius / steps[1], 2.0**31) + 1e-6), int(min(radius / steps[2], 2.0**31) + 1e-6)
        start, stop = max(x - across, left), min(x + across, right) + 1
        for row in range(max(y - up, top), min(y + up, bottom) + 1):
            down = (row - y) * steps[1]
            if down * down + floor < best and start < stop:
                span = slice(row * columns + start, row * columns + stop)
                best = _scan(sweep.before[span], sweep.after[span], float(z), start - x, down * down, steps, best)
                work += stop - start + _ROW_COST
        if last_window or best <= max(enough, radius * radius + floor):
            return best, work
        radius *= 4 if flat else 2


@helper
def _nearest(
    queries: np.ndarray,
    features: np.ndarray,
    columns: int,
    steps: tuple[float, float, float],
    radius_squared: float,
    sweep: Sweep,
    squares: np.ndarray,
) -> None:
    before, after, following, area = sweep.before, sweep.after, sweep.following, len(sweep.before)
    top, bottom, left, right = area, 0, area, 0
    for feature in range(len(features) - 1, -1, -1):
        z, line = _split(signed(features[feature]), area)
        y, x = (0, line) if area == columns else _split(line, columns)
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
        following[feature], after[line] = after[line], z
    box, first_plane, last_plane = (
        (top, bottom, left, right),
        features[0] // area,
        features[len(features) - 1] // area,
    )
    budget = (bottom - top + 1) * (right - left + 1) * (_TRANSFORM_COST if area == columns else 2 * _TRANSFORM_COST)

    passed = query = 0
    while query < len(queries):
        z, _ = _split(signed(queries[query]), area)
        plane_end, first, stop = (z + 1) * area, query, query
        while stop < len(queries) and queries[stop] < plane_end:
            stop += 1
        while passed < len(features) and features[passed] < plane_end:
            plane, line = _split(signed(features[passed]), area)
            before[line], after[line] = plane, following[passed]
            passed += 1
        floor, work = max(first_plane - z, z - last_plane, 0) * steps[0], 0
        # Search until the work so far, and what it foretells for the rest of the plane, is too much.
        while query < stop and (8 * work < budget or work * (stop - query) < budget * (query - first)):
            line = queries[query] - z * area
            squares[query], cost = _search(z, line, columns, floor * floor, radius_squared, box, steps, sweep)
            work, query = work + cost, query + 1
        if query < stop:
            _transform_plane(queries[query:stop], z, columns, box, steps, sweep, squares[query:])
        query = stop

    for feature in range(len(features)):
        _, line = _split(signed(features[feature]), area)
        before[line], after[line] = -_FAR, _FAR


@kernel
def nearest_squares(
    points: np.ndarray,
    offsets: np.ndarray,
    segments: np.ndarray,
    columns: int,
    steps: tuple[float, float, float],
    radius_squared: float,
    sweep: Sweep,
    squares: np.ndarray,
) -> None:
    """Squared distances from the points of the listed segments to those of their partners, ``segment ^ 1``.

    With a ``radius_squared`` of 0 or more, a result says only on which side of it the true one lies.
    """
    for index in range(len(segments)):
        segment = segments[index]
        start, stop, partner = offsets[segment], offsets[segment + 1], segment ^ 1
        features = points[offsets[partner] : offsets[partner + 1]]
        if len(features):
            _nearest(points[start:stop], features, columns, steps, radius_squared, sweep, squares[start:stop])
        else:
            for query in range(start, stop):
                squares[query] = np.inf
