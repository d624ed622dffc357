"""The nearest feature of each query point, exactly, for two sorted lists of flat indices.

A sweep along the first axis keeps, for every line of that axis, the features just before and just after the
current plane. A query then needs only the lines around it, and scans them in growing windows. Where the
windows of one plane would cost more than a separable distance transform of that plane, the transform takes
over, so no input costs much more than a full transform would.
"""

from typing import Any, NamedTuple

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.transform import transform_line
from torchseg_metrics._kernels.cpu.vectors import (
    counting,
    filled,
    least,
    load,
    load_clipped,
    lowest_bit,
    store,
    to_bits,
    where,
)

Steps = tuple[float, float, float]
Box = tuple[int, int, int, int]

_WIDE, _NARROW = 32, 8  # lines at once, in an image and in a volume
_SAMPLES = 8
# In units of one scanned line.
_ROW_COST, _LINE_COST, _QUERY_COST = 60, 12, 20


class Sweep(NamedTuple):
    """Working memory for planes of one shape, with room for a vector beyond each array's ends.

    ``before`` and ``after`` are left as they were found. Their dtype is that of all the arithmetic.
    """

    area: int
    columns: int
    before: np.ndarray
    after: np.ndarray
    following: np.ndarray
    plane: np.ndarray
    column: np.ndarray
    rows: np.ndarray
    sites: np.ndarray


def new_sweep(rows: int, columns: int, most_features: int, dtype: type) -> Sweep:
    """Working memory for planes of this size."""
    floats: np.ndarray = np.empty((3, rows * columns + 2 * _WIDE), dtype)
    floats[0], floats[1] = -np.inf, np.inf
    floats = floats[:, _WIDE:]
    column: np.ndarray = np.empty((2, rows + _WIDE), dtype)
    sites = np.empty(max(rows, columns) + 2, np.int32)
    following: np.ndarray = np.empty(most_features, dtype)
    return Sweep(
        rows * columns,
        columns,
        floats[0],
        floats[1],
        following,
        floats[2],
        column,
        np.arange(rows, dtype=np.int32),
        sites,
    )


@inlined
def _split(index: int, length: int) -> tuple[int, int]:
    """``divmod`` of an int32 that is not negative, by a multiplication that loops can share."""
    quotient = int((index + 0.5) * (1 / length))
    return quotient, index - quotient * length


@inlined
def _first_from(points: np.ndarray, start: int, limit: int) -> int:
    """The place of the first point, from ``start`` on, that is not below ``limit``."""
    while True:
        below = lowest_bit(~to_bits(load_clipped(points, start, _WIDE) < limit))
        start += below
        if below < _WIDE or start >= len(points):
            return min(start, len(points))


@inlined
def _along(before: Any, after: Any, z: Any, step: Any) -> Any:
    """The squared distance to the nearer of a line's two features, for numbers or for vectors."""
    gap = min(z - before, after - z) * step
    return gap * gap


@inlined
def _squares_at(sweep: Sweep, z: int, line: int, across: Any, steps: Steps) -> Any:
    """In an image: a vector of squared distances, to the lines from ``line`` on, which are ``across`` columns away."""
    before, after, gaps = load(sweep.before, line, _WIDE), load(sweep.after, line, _WIDE), across * steps[2]
    return _along(before, after, filled(z, before, _WIDE), steps[0]) + gaps * gaps


@inlined
def _scan_row(sweep: Sweep, z: int, x: int, window: Box, steps: Steps) -> float:
    """In an image: the least squared distance over a window of lines, and some beyond it."""
    best, across = filled(np.inf, sweep.before, _WIDE), counting(window[2] - x, sweep.before, _WIDE)
    for line in range(window[2], window[3] + 1, _WIDE):
        best, across = min(best, _squares_at(sweep, z, line, across, steps)), across + _WIDE
    return float(least(best))


@inlined
def _scan_plane(sweep: Sweep, z: int, y: int, x: int, window: Box, steps: Steps) -> float:
    """In a volume: the least squared distance over a window of lines."""
    top, bottom, left, right = window
    best, plane = filled(np.inf, sweep.before, _NARROW), filled(z, sweep.before, _NARROW)
    for first in range(left, right + 1, _NARROW):
        across = counting(first - x, sweep.before, _NARROW)
        gaps = across * steps[2]
        gaps = where(across > right - x, np.inf, gaps * gaps)
        for row in range(top, bottom + 1):
            line, down = row * sweep.columns + first, (row - y) * steps[1]
            along = _along(load(sweep.before, line, _NARROW), load(sweep.after, line, _NARROW), plane, steps[0])
            best = min(best, along + down * down + gaps)
    return float(least(best))


@helper
def _transform_plane(queries: np.ndarray, z: int, box: Box, steps: Steps, sweep: Sweep, squares: np.ndarray) -> None:
    """Answer the queries of one plane by a separable transform: down the columns, and then along the rows."""
    top, bottom, left, right = box
    origin, columns, heights, found = z * sweep.area, sweep.columns, sweep.column[0], sweep.column[1]
    if sweep.area == columns:
        for x in range(left, right + 1, _WIDE):
            before, after = load(sweep.before, x, _WIDE), load(sweep.after, x, _WIDE)
            store(sweep.plane, x, _along(before, after, filled(z, before, _WIDE), steps[0]))
    else:
        rows = sweep.rows[(queries[0] - origin) // columns : (queries[len(queries) - 1] - origin) // columns + 1]
        for x in range(left, right + 1):
            for y in range(top, bottom + 1):
                line = np.uint64(y * columns + x)
                heights[np.uint64(y)] = _along(sweep.before[line], sweep.after[line], z, steps[0])
            transform_line(heights, top, bottom, steps[1], rows, signed(0), sweep.sites, found)
            for y in range(len(rows)):
                sweep.plane[np.uint64(rows[y] * columns + x)] = found[y]
    first = len(queries) if right - left < _WIDE else 0
    for query in range(first):  # Short rows, as in a volume of few slices, are quicker to scan.
        y, x = _split(queries[query] - origin, columns)
        best = filled(np.inf, sweep.plane, _NARROW)
        for site in range(left, right + 1, _NARROW):
            across = counting(site - x, sweep.plane, _NARROW)
            gaps = across * steps[2]
            best = min(
                best, where(across > right - x, np.inf, load(sweep.plane, y * columns + site, _NARROW) + gaps * gaps)
            )
        squares[query] = least(best)
    while first < len(queries):
        row = _split(queries[first] - origin, columns)[0] * columns
        stop = _first_from(queries, first, origin + row + columns)
        places = queries[first:stop]
        transform_line(sweep.plane[row:], left, right, steps[2], places, origin + row, sweep.sites, squares[first:])
        first = stop


@inlined
def _glance(z: int, line: int, steps: Steps, sweep: Sweep) -> float:
    """Most queries lie close to a feature, and a window of fixed size finds it without a branch."""
    if sweep.area != sweep.columns:
        return float(_along(sweep.before[np.uint64(line)], sweep.after[np.uint64(line)], z, steps[0]))
    return float(least(_squares_at(sweep, z, line - _WIDE // 2, counting(-_WIDE // 2, sweep.before, _WIDE), steps)))


@inlined
def _search(
    z: int, line: int, best: float, floor: float, radius_squared: float, box: Box, steps: Steps, sweep: Sweep
) -> tuple[float, int]:
    """One query's squared distance, and the work it took. No feature is nearer than ``floor``, squared."""
    flat, enough = sweep.area == sweep.columns, max(radius_squared, floor)
    y, x = (0, line) if flat else _split(line, sweep.columns)
    radius = 2 * _WIDE * steps[2] if flat else 3 * min(steps[1], steps[2])
    top, bottom, left, right = box
    limit = np.inf if radius_squared < 0 else radius_squared
    to_box = max(max(top - y, y - bottom) * steps[1], max(left - x, x - right) * steps[2], 0.0)
    if to_box * to_box + floor > limit:
        return best, _ROW_COST
    radius, work = to_box + radius, 0
    while True:
        needed = min(best, limit) - floor
        last_window = radius * radius >= needed
        if last_window:
            radius = np.sqrt(max(needed, 0.0))
        up = int(min(radius * (1 / steps[1]), 2.0**31) + 1e-6)
        across = int(min(radius * (1 / steps[2]), 2.0**31) + 1e-6)
        window = max(y - up, top), min(y + up, bottom), max(x - across, left), min(x + across, right)
        found = _scan_row(sweep, z, x, window, steps) if flat else _scan_plane(sweep, z, y, x, window, steps)
        best = min(best, found)
        work += max(window[1] + 1 - window[0], 0) * max(window[3] + _NARROW - window[2], 0) + 2 * _ROW_COST
        if last_window or best <= max(enough, radius * radius + floor):
            return best, work
        radius *= 4 if flat else 2


@inlined
def _search_plane(
    queries: np.ndarray,
    z: int,
    floor: float,
    radius_squared: float,
    box: Box,
    steps: Steps,
    sweep: Sweep,
    squares: np.ndarray,
) -> int:
    """Answer one plane's queries one by one, for as long as a transform would not be quicker. Says how many."""
    count, origin, flat = len(queries), z * sweep.area, sweep.area == sweep.columns
    lines, seen = (box[1] - box[0] + 1) * (box[3] - box[2] + 1), _WIDE // 2 * steps[2] * flat
    budget = lines * (_LINE_COST if flat else 2 * _LINE_COST + _QUERY_COST) + _QUERY_COST * count + 8 * _ROW_COST
    enough, worst, work, query = max(radius_squared, floor + seen * seen), 0.0, 0, 0
    if count > 2 * _SAMPLES:
        for index in range(0, count, count // _SAMPLES):
            is_far = _glance(z, queries[np.uint64(index)] - origin, steps, sweep) > enough
            work += count // _SAMPLES * _ROW_COST * (flat + 3 * is_far)
        if work > budget:
            return 0
    for index in range(count):
        squares[index] = _glance(z, queries[index] - origin, steps, sweep)
        worst = max(worst, squares[index])
    if worst <= enough:
        return count
    work = 0
    while query < count and (16 * work < budget or work * (count - query) < budget * query):
        line, best = queries[np.uint64(query)] - origin, squares[np.uint64(query)]
        if best > enough:
            squares[np.uint64(query)], cost = _search(z, line, best, floor, radius_squared, box, steps, sweep)
            work += cost
        query += 1
    return query


@inlined
def _link_features(features: np.ndarray, sweep: Sweep) -> Box:
    """Give each line its first feature, and each feature the next of its line. Returns their box in a plane."""
    area = sweep.area
    top, bottom, left, right = area, 0, area, 0
    for feature in range(len(features) - 1, -1, -1):
        z, line = _split(signed(features[np.uint64(feature)]), area)
        y, x = (0, line) if area == sweep.columns else _split(line, sweep.columns)
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
        sweep.following[np.uint64(feature)], sweep.after[np.uint64(line)] = sweep.after[np.uint64(line)], z
    return top, bottom, left, right


@inlined
def _unlink_features(features: np.ndarray, sweep: Sweep) -> None:
    if sweep.area <= len(features):
        sweep.before[:], sweep.after[:] = -np.inf, np.inf
        return
    for index in range(len(features)):
        line = np.uint64(_split(signed(features[index]), sweep.area)[1])
        sweep.before[line], sweep.after[line] = -np.inf, np.inf


@inlined
def _nearest(
    queries: np.ndarray, features: np.ndarray, steps: Steps, radius_squared: float, sweep: Sweep, squares: np.ndarray
) -> None:
    area, box = sweep.area, _link_features(features, sweep)
    passed, first, last_plane = signed(0), signed(0), -np.inf
    while first < len(queries):
        z, _ = _split(signed(queries[first]), area)
        stop = _first_from(queries, first, (z + 1) * area)
        while passed < len(features) and features[np.uint64(passed)] < (z + 1) * area:
            plane, line = _split(signed(features[np.uint64(passed)]), area)
            sweep.before[np.uint64(line)], sweep.after[np.uint64(line)] = plane, sweep.following[np.uint64(passed)]
            passed, last_plane = passed + 1, float(plane)
        next_plane = float(_split(signed(features[passed]), area)[0]) if passed < len(features) else np.inf
        floor = _along(last_plane, next_plane, z, steps[0])
        if 0 <= radius_squared < floor:
            squares[first:stop] = floor
        else:
            first += _search_plane(queries[first:stop], z, floor, radius_squared, box, steps, sweep, squares[first:])
            if first < stop:
                _transform_plane(queries[first:stop], z, box, steps, sweep, squares[first:])
        first = stop
    _unlink_features(features, sweep)


@kernel
def nearest_squares(
    points: np.ndarray,
    offsets: np.ndarray,
    share: tuple[int, int],
    steps: Steps,
    radius_squared: float,
    sweep: Sweep,
    squares: np.ndarray,
) -> None:
    """Squared distances from the points of each segment to those of its partner, ``segment ^ 1``.

    Of the segments that have points, this call takes every ``share[1]``-th, from ``share[0]`` on. With a
    ``radius_squared`` of 0 or more, a result says only on which side of it the true one lies.
    """
    turn = -1
    for segment in range(len(offsets) - 1):
        start, stop = offsets[segment], offsets[segment + 1]
        turn += start < stop
        if start == stop or turn % share[1] != share[0]:
            continue
        features = points[offsets[segment ^ 1] : offsets[(segment ^ 1) + 1]]
        if len(features):
            _nearest(points[start:stop], features, steps, radius_squared, sweep, squares[start:stop])
        else:
            squares[start:stop] = np.inf
