"""SURF's keypoints: respond at every grid position, list the peaks, and rank only those."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.integral import boundary_integral, box_sum
from torchseg_metrics._kernels.cuda.launch import (
    Float64Bits,
    Pointer,
    as_float64,
    ceil_div,
    device_function,
    kernel,
    launch,
    split_program,
)
from torchseg_metrics._kernels.surf_layout import OCTAVES, hessian_response

_hessian_response = device_function(hessian_response)

_OCTAVE_COUNT = tl.constexpr(len(OCTAVES))
_STEPS = tl.constexpr(tuple(step for step, _ in OCTAVES))
_SMALLEST = tl.constexpr(tuple(sizes[0] for _, sizes in OCTAVES))
_GROWTH = tl.constexpr(tuple(sizes[1] - sizes[0] for _, sizes in OCTAVES))

_ROWS, _COLUMNS = tl.constexpr(8), tl.constexpr(32)
# A place is (size, y, x) in one int64, so that places compare in the order that settles ties.
_AXIS_BITS, _AXIS_MASK = tl.constexpr(28), tl.constexpr(2**28 - 1)
_STRETCHES, _STRETCH_PART = tl.constexpr(16), tl.constexpr(32)
_POSITIONS_PER_RANKER, _MAX_RANKERS = 1024, 4096


@triton.jit
def _octave() -> tl.tensor:
    """This program's pixel step, smallest filter size, and growth in size from layer to layer."""
    step, smallest, growth = 0, 0, 0
    for octave in tl.static_range(_OCTAVE_COUNT):
        chosen = tl.program_id(1) == octave
        step = tl.where(chosen, _STEPS[octave], step)
        smallest = tl.where(chosen, _SMALLEST[octave], smallest)
        growth = tl.where(chosen, _GROWTH[octave], growth)
    return step, smallest, growth


@triton.jit
def _tile(extents: Pointer, maxima: Pointer, step: tl.tensor, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """This program's image and first grid position, the grid's size within the extents, and its maxima."""
    across = tl.cdiv(columns, _COLUMNS)
    image, tile = split_program(tl.cdiv(rows, _ROWS) * across)
    used_rows = tl.cdiv(tl.load(extents + 2 * image).to(tl.int32), step)
    used_columns = tl.cdiv(tl.load(extents + 2 * image + 1).to(tl.int32), step)
    maxima += (image * _OCTAVE_COUNT + tl.program_id(1)) * 2 * rows * columns
    return image, tile // across * _ROWS, tile % across * _COLUMNS, used_rows, used_columns, maxima


@triton.jit
def _response(boxes: tl.tensor, y: tl.tensor, x: tl.tensor, size: tl.tensor) -> tl.tensor:
    lobe, half, inner = size // 3, size // 2, size // 6
    top, bottom, left, right = y - lobe + 1, y + lobe, x - lobe + 1, x + lobe
    dxx = box_sum(boxes, top, bottom, x - half, x + half + 1) - 3 * box_sum(
        boxes, top, bottom, x - inner, x + inner + 1
    )
    dyy = box_sum(boxes, y - half, y + half + 1, left, right) - 3 * box_sum(
        boxes, y - inner, y + inner + 1, left, right
    )
    dxy = box_sum(boxes, top - 1, y, left - 1, x) + box_sum(boxes, y + 1, bottom + 1, x + 1, right + 1)
    dxy -= box_sum(boxes, top - 1, y, x + 1, right + 1) + box_sum(boxes, y + 1, bottom + 1, left - 1, x)
    return _hessian_response(dxx.to(tl.float64), dyy.to(tl.float64), dxy.to(tl.float64), size.to(tl.float64))


@triton.jit
def _signed_maximum(below: tl.tensor, middle: tl.tensor, above: tl.tensor) -> tl.tensor:
    """The largest of three layers and 0, negated unless the middle layer holds it."""
    largest = tl.maximum(tl.maximum(below, above), tl.maximum(middle, tl.zeros_like(middle)))
    return tl.where(middle == largest, largest, -largest)


@kernel
def _respond(
    integral: Pointer,
    extents: Pointer,
    maxima: Pointer,
    height: tl.int32,
    width: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
) -> None:
    step, smallest, growth = _octave()
    image, top, left, used_rows, used_columns, maxima = _tile(extents, maxima, step, rows, columns)
    if (top < used_rows) & (left < used_columns):
        row, column = top + tl.arange(0, _ROWS)[:, None], left + tl.arange(0, _COLUMNS)[None, :]
        boxes = (integral + image * (height + 1) * (width + 1), height, width)
        # Four values, not one under four names: the compiled loop carries only what it sees change.
        first, second = tl.zeros([_ROWS, _COLUMNS], tl.float64), tl.zeros([_ROWS, _COLUMNS], tl.float64)
        third, fourth = tl.zeros([_ROWS, _COLUMNS], tl.float64), tl.zeros([_ROWS, _COLUMNS], tl.float64)
        reach = (smallest + 3 * growth) // 2
        bottom, right = (top + _ROWS) * step + reach, (left + _COLUMNS) * step + reach
        if box_sum(boxes, top * step - reach, bottom, left * step - reach, right) != 0:
            for layer in range(4):
                first, second, third = second, third, fourth
                fourth = _response(boxes, row * step, column * step, smallest + layer * growth)
        inside = (row < used_rows) & (column < used_columns)
        here = maxima + row.to(tl.int64) * columns + column
        tl.store(here, _signed_maximum(first, second, third), inside)
        tl.store(here + rows.to(tl.int64) * columns, _signed_maximum(second, third, fourth), inside)


@kernel
def _list_peaks(
    maxima: Pointer,
    extents: Pointer,
    found: Pointer,
    strengths: Pointer,
    places: Pointer,
    rows: tl.int32,
    columns: tl.int32,
    capacity: tl.int64,
    threshold: Float64Bits,
) -> None:
    step, smallest, growth = _octave()
    image, top, left, used_rows, used_columns, maxima = _tile(extents, maxima, step, rows, columns)
    if (top < used_rows) & (left < used_columns):
        index = tl.arange(0, 2 * _ROWS * _COLUMNS)
        layer, row, column = (
            index // (_ROWS * _COLUMNS),
            top + index // _COLUMNS % _ROWS,
            left + index % _COLUMNS,
        )
        here = maxima + (layer * rows + row).to(tl.int64) * columns + column
        strength = tl.load(here, (row < used_rows) & (column < used_columns), other=0)
        candidate = strength > as_float64(threshold)
        peak = candidate
        for down in tl.static_range(-1, 2):
            for right in tl.static_range(-1, 2):
                exists = (
                    (row + down >= 0)
                    & (row + down < used_rows)
                    & (column + right >= 0)
                    & (column + right < used_columns)
                )
                peak &= strength >= tl.abs(tl.load(here + down * columns + right, candidate & exists, other=0))
        peaks = tl.sum(peak.to(tl.int32))
        if peaks > 0:
            # Programs take their stretch of the list in any order, which the ranks do not depend on.
            start = image * capacity + tl.atomic_add(found + image, peaks.to(tl.int64), sem="relaxed")
            slot = start + tl.cumsum(peak.to(tl.int32), 0) - 1
            size = (smallest + (layer + 1) * growth).to(tl.int64)
            tl.store(strengths + slot, strength, peak)
            tl.store(places + slot, (size << _AXIS_BITS | row * step) << _AXIS_BITS | column * step, peak)


@kernel
def _rank_peaks(
    found: Pointer,
    strengths: Pointer,
    places: Pointer,
    keypoints: Pointer,
    capacity: tl.int64,
    count: tl.int32,
    rankers: tl.int32,
) -> None:
    """A peak's rank is the number of peaks that beat it, and counting stops at ``count``.

    Rivals come from all along the list at once, so most peaks drop out early whatever its order.
    """
    image, ranker = split_program(rankers)
    peaks = tl.load(found + image).to(tl.int32)
    strengths += image * capacity
    places += image * capacity
    stretch = tl.cdiv(peaks, _STRETCHES * _STRETCH_PART) * _STRETCH_PART
    first_rivals = tl.arange(0, _STRETCHES)[:, None] * stretch + tl.arange(0, _STRETCH_PART)[None, :]
    for peak in range(ranker, peaks, rankers):
        strength, place = tl.load(strengths + peak), tl.load(places + peak)
        rank, done = 0, 0
        while (rank < count) & (done < stretch):
            rivals = first_rivals + done
            rival = tl.load(strengths + rivals, rivals < peaks, other=0)
            wins_tie = tl.load(places + rivals, rival == strength, other=place) < place
            rank += tl.sum(((rival > strength) | wins_tie).to(tl.int32))
            done += _STRETCH_PART
        if rank < count:
            row = keypoints + 3 * (image * count + rank)
            tl.store(row, place >> 2 * _AXIS_BITS)
            tl.store(row + 1, place >> _AXIS_BITS & _AXIS_MASK)
            tl.store(row + 2, place & _AXIS_MASK)


def boundary_keypoints(flags: Tensor, extents: Tensor, count: int, threshold: float) -> Tensor:
    images, height, width = flags.shape
    extents = extents.contiguous()
    grids = [(ceil_div(height, step), ceil_div(width, step)) for step, _ in OCTAVES]
    # One launch serves all octaves: each has room for the finest grid, and leaves the rest untouched.
    rows, columns = grids[0]
    tiles = (images * ceil_div(rows, _ROWS.value) * ceil_div(columns, _COLUMNS.value), len(OCTAVES))
    integral = boundary_integral(flags)
    maxima = flags.new_empty(images, len(OCTAVES), 2, rows, columns, dtype=torch.float64)
    launch(_respond, tiles, integral, extents, maxima, height, width, rows, columns, num_warps=8)

    capacity = 2 * sum(down * across for down, across in grids)
    strengths, places = maxima.new_empty(images, capacity), extents.new_empty(images, capacity)
    found, keypoints = extents.new_zeros(images), extents.new_zeros(images, count, 3)
    launch(
        _list_peaks,
        tiles,
        maxima,
        extents,
        found,
        strengths,
        places,
        rows,
        columns,
        capacity,
        float(threshold),
    )
    rankers = min(ceil_div(capacity, _POSITIONS_PER_RANKER), _MAX_RANKERS)
    launch(
        _rank_peaks,
        images * rankers,
        found,
        strengths,
        places,
        keypoints,
        capacity,
        count,
        rankers,
    )
    return keypoints
