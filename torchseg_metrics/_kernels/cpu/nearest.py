"""The nearest feature of each query point, exactly, for two sorted lists of flat indices.

A sweep along the first axis keeps, for every line of that axis, the features just before and just after the
current plane. A query then needs only the lines around it, and scans them in growing windows. Where the
windows of one plane would cost more than a separable distance transform of that plane, the transform takes
over, so no input costs much more than a full transform would.
"""

from typing import NamedTuple

import numpy as np

from torchseg_metrics._kernels.cpu.jit import helper, inlined, kernel, signed

Steps = tuple[float, float, float]
Box = tuple[int, int, int, int]

_FAR = 1e100
_GLANCE = 16
_LONG_SPAN = 16
# In units of one scanned line.
_ROW_COST, _LINE_COST, _QUERY_COST = 100, 12, 60


class Sweep(NamedTuple):
    """Working memory for the planes of one shape. ``before`` and ``after`` are left as they were found."""

    before: np.ndarray
    after: np.ndarray
    following: np.ndarray
    gaps: np.ndarray
    """The squares of the offsets -longest to longest, down a column and then along a row."""
    plane: np.ndarray
    values: np.ndarray
    indices: np.ndarray


def new_sweep(rows: int, columns: int, steps: Steps, most_features: int) -> Sweep:
    """Working memory for planes of this size and spacing."""
    area, longest = rows * columns, max(rows, columns)
    return Sweep(
        np.full(area, -_FAR),
        np.full(area, _FAR),
        np.empty(most_features),
        np.multiply.outer(steps[1:], np.arange(-longest, longest + 1.0)) ** 2,
        np.empty(area),
        np.empty((2, longest)),
        np.empty((2, longest), np.int32),
    )


@inlined
def _split(index: int, length: int) -> tuple[int, int]:
    """``divmod`` of an int32 that is not negative, by a multiplication that loops can share."""
    quotient = int((index + 0.5) * (1 / length))
    return quotient, index - quotient * length


@inlined
def _bits(square: float) -> int:
    """Squares order as their bits do, and LLVM vectorises only a minimum of integers."""
    return np.float64(square).view(np.int64)  # type: ignore[return-value]


@inlined
def _along(before: float, after: float, z: int, step: float) -> float:
    """The squared distance to the nearer of a line's two features."""
    back, ahead = z - before, after - z
    gap = (back if back < ahead else ahead) * step
    return gap * gap


@inlined
def _scan(sweep: Sweep, line: int, count: int, dx: int, z: int, step: float, base: float, best: float) -> float:
    """The least squared distance over adjacent lines, the first of which is ``dx`` columns away."""
    least, first_gap = _bits(best), np.uint64(sweep.gaps.shape[1] // 2 + dx)
    for i in range(np.uint64(count)):
        at = np.uint64(line) + i
        along = _along(sweep.before[at], sweep.after[at], z, step)
        least = min(least, _bits(along + base + sweep.gaps[1, first_gap + i]))
    return np.int64(least).view(np.float64)


@inlined
def _lowest(heights: np.ndarray, gaps: np.ndarray) -> tuple[float, int]:
    """The least sum and its index, in two vector passes."""
    least, index = _bits(np.inf), 0
    for i in range(len(heights)):
        least = min(least, _bits(heights[i] + gaps[i]))
    for i in range(len(heights)):
        index = max(index, i if _bits(heights[i] + gaps[i]) == least else 0)
    return np.int64(least).view(np.float64), index


@helper
def _transform_line(
    heights: np.ndarray,
    first: int,
    last: int,
    gaps: np.ndarray,
    places: np.ndarray,
    sites: np.ndarray,
    squares: np.ndarray,
) -> None:
    """For rising ``places``, the least of ``heights[site]`` plus the squared gap, over the sites first to last.

    The best site never moves back as the place moves on, so places answered earlier bound those between them.
    """
    count, stride = len(places), 1
    while 2 * stride <= count:
        stride *= 2
    while stride:
        for query in range(stride - 1, count, 2 * stride):
            low = signed(sites[np.uint64(query - stride)]) if query >= stride else first
            high = signed(sites[np.uint64(query + stride)]) if query + stride < count else last
            shift, site = len(gaps) // 2 - places[np.uint64(query)], low
            if high - low >= _LONG_SPAN:
                best, site = _lowest(heights[low : high + 1], gaps[shift + low :])
                site += low
            else:
                best = heights[np.uint64(low)] + gaps[np.uint64(shift + low)]
                for other in range(low + 1, high + 1):
                    square = heights[np.uint64(other)] + gaps[np.uint64(shift + other)]
                    best, site = (square, other) if square < best else (best, site)
            squares[np.uint64(query)], sites[np.uint64(query)] = best, site
        stride //= 2


@helper
def _transform_plane(
    queries: np.ndarray, z: int, columns: int, box: Box, step: float, sweep: Sweep, squares: np.ndarray
) -> None:
    """Answer the queries of one plane by a separable transform: down the columns, and then along the rows."""
    top, bottom, left, right = box
    origin = z * len(sweep.before)
    places, sites, heights, found = sweep.indices[0], sweep.indices[1], sweep.values[0], sweep.values[1]
    if len(sweep.before) == columns:
        before, after, row = sweep.before[left:], sweep.after[left:], sweep.plane[left:]
        for x in range(right + 1 - left):
            row[x] = _along(before[x], after[x], z, step)
    else:
        first_row = (queries[0] - origin) // columns
        rows = (queries[len(queries) - 1] - origin) // columns + 1 - first_row
        for y in range(rows):
            places[y] = first_row + y
        for x in range(left, right + 1):
            for y in range(top, bottom + 1):
                line = np.uint64(y * columns + x)
                heights[np.uint64(y)] = _along(sweep.before[line], sweep.after[line], z, step)
            _transform_line(heights, top, bottom, sweep.gaps[0], places[:rows], sites, found)
            for y in range(rows):
                sweep.plane[np.uint64((first_row + y) * columns + x)] = found[y]
    first = len(queries) if right - left < 2 * _LONG_SPAN else 0
    for query in range(first):  # short rows, as in a volume of few slices, are quicker to scan
        y, x = _split(queries[query] - origin, columns)
        least, shift = _bits(np.inf), sweep.gaps.shape[1] // 2 - x
        for site in range(left, right + 1):
            square = sweep.plane[np.uint64(y * columns + site)] + sweep.gaps[1, np.uint64(shift + site)]
            least = min(least, _bits(square))
        squares[query] = np.int64(least).view(np.float64)
    while first < len(queries):
        row_start = (queries[first] - origin) // columns * columns
        rest, count = queries[first:], 0
        while count < len(rest) and rest[np.uint64(count)] - origin - row_start < columns:
            places[np.uint64(count)] = rest[np.uint64(count)] - origin - row_start
            count += 1
        _transform_line(sweep.plane[row_start:], left, right, sweep.gaps[1], places[:count], sites, squares[first:])
        first += count


@inlined
def _search(
    z: int, line: int, columns: int, floor: float, radius_squared: float, box: Box, steps: Steps, sweep: Sweep
) -> tuple[float, int]:
    """One query's squared distance, and the work it took. No feature is nearer than ``floor``, squared."""
    best = _along(sweep.before[np.uint64(line)], sweep.after[np.uint64(line)], z, steps[0])
    flat, enough = len(sweep.before) == columns, max(radius_squared, floor)
    y, x = (0, line) if flat else _split(line, columns)
    radius = 3 * (steps[2] if flat else min(steps[1], steps[2]))
    if flat and columns >= _GLANCE:
        # Most queries lie close to a feature, and a window of fixed size finds it without a branch.
        start, radius = min(max(x - _GLANCE // 2, 0), columns - _GLANCE), _GLANCE // 2 * steps[2]
        best = _scan(sweep, start, signed(_GLANCE), start - x, z, steps[0], 0.0, best)
        enough, radius = max(enough, radius * radius + floor), 8 * radius
    if best <= enough:
        return best, _ROW_COST // 2
    top, bottom, left, right = box
    limit = _FAR if radius_squared < 0 else radius_squared
    to_box = max(max(top - y, y - bottom) * steps[1], max(left - x, x - right) * steps[2], 0.0)
    if to_box * to_box + floor > limit:
        return best, _ROW_COST // 2
    radius, work = to_box + radius, 0
    while True:
        needed = min(best, limit) - floor
        last_window = radius * radius >= needed
        if last_window:
            radius = np.sqrt(max(needed, 0.0))
        up, across = (
            int(min(radius * (1 / steps[1]), 2.0**31) + 1e-6),
            int(min(radius * (1 / steps[2]), 2.0**31) + 1e-6),
        )
        start, stop = max(x - across, left), min(x + across, right) + 1
        for row in range(max(y - up, top), min(y + up, bottom) + 1):
            down = (row - y) * steps[1]
            if down * down + floor < best and start < stop:
                best = _scan(sweep, row * columns + start, stop - start, start - x, z, steps[0], down * down, best)
                work += stop - start + _ROW_COST
        if last_window or best <= max(enough, radius * radius + floor):
            return best, work
        radius *= 4 if flat else 2


@inlined
def _link_features(features: np.ndarray, columns: int, sweep: Sweep) -> Box:
    """Give each line its first feature, and each feature the next of its line. Returns their box in a plane."""
    area = len(sweep.before)
    top, bottom, left, right = area, 0, area, 0
    for feature in range(len(features) - 1, -1, -1):
        z, line = _split(signed(features[np.uint64(feature)]), area)
        y, x = (0, line) if area == columns else _split(line, columns)
        top, bottom, left, right = min(top, y), max(bottom, y), min(left, x), max(right, x)
        sweep.following[np.uint64(feature)], sweep.after[np.uint64(line)] = sweep.after[np.uint64(line)], z
    return top, bottom, left, right


@inlined
def _unlink_features(features: np.ndarray, sweep: Sweep) -> None:
    area = len(sweep.before)
    for index in range(min(area, len(features))):
        line = np.uint64(index if area <= len(features) else _split(signed(features[index]), area)[1])
        sweep.before[line], sweep.after[line] = -_FAR, _FAR


@inlined
def _nearest(
    queries: np.ndarray,
    features: np.ndarray,
    columns: int,
    steps: Steps,
    radius_squared: float,
    sweep: Sweep,
    squares: np.ndarray,
) -> None:
    area, box = len(sweep.before), _link_features(features, columns, sweep)
    lines = (box[1] - box[0] + 1) * (box[3] - box[2] + 1)
    plane_cost = lines * (_LINE_COST if area == columns else _LINE_COST + _QUERY_COST)
    passed, query, last_plane = signed(0), signed(0), -_FAR
    while query < len(queries):
        z, _ = _split(signed(queries[query]), area)
        plane_end, first, stop = (z + 1) * area, query, query
        while stop < len(queries) and queries[np.uint64(stop)] < plane_end:
            stop += 1
        while passed < len(features) and features[np.uint64(passed)] < plane_end:
            plane, line = _split(signed(features[np.uint64(passed)]), area)
            sweep.before[np.uint64(line)], sweep.after[np.uint64(line)] = plane, sweep.following[np.uint64(passed)]
            passed, last_plane = passed + 1, float(plane)
        next_plane = float(_split(signed(features[passed]), area)[0]) if passed < len(features) else _FAR
        floor = _along(last_plane, next_plane, z, steps[0])
        if 0 <= radius_squared < floor:
            squares[query:stop] = floor
            query = stop
        # Search until the work so far, and what it foretells for the rest of the plane, is too much.
        work, budget = 0, plane_cost + _QUERY_COST * (stop - first)
        while query < stop and (16 * work < budget or work * (stop - query) < budget * (query - first)):
            line = queries[np.uint64(query)] - z * area
            squares[np.uint64(query)], cost = _search(z, line, columns, floor, radius_squared, box, steps, sweep)
            work, query = work + cost, query + 1
        if query < stop:
            _transform_plane(queries[query:stop], z, columns, box, steps[0], sweep, squares[query:])
        query = stop
    _unlink_features(features, sweep)


@kernel
def nearest_squares(
    points: np.ndarray,
    offsets: np.ndarray,
    segments: np.ndarray,
    columns: int,
    steps: Steps,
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
            squares[start:stop] = np.inf
