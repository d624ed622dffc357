"""SURF on a boundary map.

Integral images are int16 and wrap around, which is harmless: no box holds 2^15 pixels.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, lowest_bit, nonzero
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.surf import sample_weights
from torchseg_metrics._kernels.surf_layout import (
    DESCRIPTOR_LENGTH,
    GROUP,
    MARGIN,
    OCTAVES,
    SAMPLES,
    haar_radius,
    hessian_response,
    sample_offset,
)

# Rows of (step, the size below, a middle size, the size above), by rising size.
_LAYERS = np.array([(step, *sizes[layer : layer + 3]) for step, sizes in OCTAVES for layer in (0, 1)])
_hessian_response, _sample_offset, _haar_radius = (
    inlined(hessian_response),
    inlined(sample_offset),
    inlined(haar_radius),
)


@kernel
def _integrate(flags: np.ndarray, integral: np.ndarray) -> None:
    height, width = flags.shape
    for x in range(width + 1):
        integral[0, x] = 0
    for y in range(height):
        row, above, here = flags[y], integral[y, 1:], integral[y + 1, 1:]
        integral[y + 1, 0] = total = 0
        for x in range(width):
            total += row[x] & BETWEEN_LABELS
            here[x] = total
        for x in range(width):
            here[x] += above[x]


def _integral_of(flags: np.ndarray) -> np.ndarray:
    integral = np.empty((flags.shape[0] + 1, flags.shape[1] + 1), np.int16)
    _integrate(flags, integral)
    return integral


@inlined
def _clamp(index: int, length: int) -> np.uint64:
    return np.uint64(min(max(index, 0), length - 1))


@inlined
def _box(integral: np.ndarray, top: int, bottom: int, left: int, right: int) -> int:
    y0, y1 = _clamp(top, integral.shape[0]), _clamp(bottom, integral.shape[0])
    x0, x1 = _clamp(left, integral.shape[1]), _clamp(right, integral.shape[1])
    return signed(np.int16(integral[y1, x1] - integral[y1, x0] - integral[y0, x1] + integral[y0, x0]))


@helper
def _response(integral: np.ndarray, y: int, x: int, size: int) -> float:
    lobe, half = size // 3, size // 2
    middle = lobe // 2
    dxx = _box(integral, y - lobe + 1, y + lobe, x - half, x + half + 1)
    dxx -= 3 * _box(integral, y - lobe + 1, y + lobe, x - middle, x + middle + 1)
    dyy = _box(integral, y - half, y + half + 1, x - lobe + 1, x + lobe)
    dyy -= 3 * _box(integral, y - middle, y + middle + 1, x - lobe + 1, x + lobe)
    dxy = _box(integral, y - lobe, y, x - lobe, x) + _box(integral, y + 1, y + lobe + 1, x + 1, x + lobe + 1)
    dxy -= _box(integral, y - lobe, y, x + 1, x + lobe + 1) + _box(integral, y + 1, y + lobe + 1, x - lobe, x)
    return _hessian_response(dxx, dyy, dxy, size)


@inlined
def _mark_promising(
    integral: np.ndarray, y: int, size: int, least: float, strips: np.ndarray, marks: np.ndarray
) -> None:
    """Mark where in a row Dxx * Dyy alone, which bounds the response, could exceed ``least``."""
    lobe, half, (rows, columns) = size // 3, size // 2, integral.shape
    middle = lobe // 2
    top, bottom = integral[_clamp(y - lobe + 1, rows)], integral[_clamp(y + lobe, rows)]
    outer_top, outer_bottom = integral[_clamp(y - half, rows)], integral[_clamp(y + half + 1, rows)]
    inner_top, inner_bottom = integral[_clamp(y - middle, rows)], integral[_clamp(y + middle + 1, rows)]
    for_dxx, for_dyy = strips[0, MARGIN:], strips[1, MARGIN:]
    for x in range(columns):
        for_dxx[x] = bottom[x] - top[x]
    for x in range(columns):
        for_dyy[x] = outer_bottom[x] - outer_top[x] - 3 * (inner_bottom[x] - inner_top[x])
    for x in range(columns, columns + MARGIN):
        for_dxx[x], for_dyy[x] = for_dxx[columns - 1], for_dyy[columns - 1]
    outer_left, outer_right = strips[0, MARGIN - half :], strips[0, MARGIN + half + 1 :]
    inner_left, inner_right = strips[0, MARGIN - middle :], strips[0, MARGIN + middle + 1 :]
    left, right = strips[1, MARGIN - lobe + 1 :], strips[1, MARGIN + lobe :]
    needed = np.int32(min(max(least * (size * size * size * size), 1.0), 2.0**30))
    for x in range(columns - 1):
        dxx = np.int16(outer_right[x] - outer_left[x] - 3 * (inner_right[x] - inner_left[x]))
        marks[x] = np.int32(dxx * np.int16(right[x] - left[x])) >= needed


@inlined
def _beats_other_sizes(
    integral: np.ndarray, y: int, x: int, strength: float, layer: np.ndarray, height: int, width: int
) -> bool:
    step = layer[0]
    for size in (layer[1], layer[3]):
        for row in range(y - step if y else 0, min(y + step + 1, height), step):
            for column in range(x - step if x else 0, min(x + step + 1, width), step):
                if _response(integral, row, column, size) > strength:
                    return False
    return True


@inlined
def _keep(strength: float, keypoint: tuple[int, int, int], strengths: np.ndarray, keypoints: np.ndarray) -> None:
    """Insert behind all that are as strong, in place of the weakest."""
    rank = len(strengths) - 1
    while rank and strengths[rank - 1] < strength:
        strengths[rank] = strengths[rank - 1]
        for field in range(3):
            keypoints[rank, field] = keypoints[rank - 1, field]
        rank -= 1
    strengths[rank] = strength
    keypoints[rank, 0], keypoints[rank, 1], keypoints[rank, 2] = keypoint


@kernel
def _find_keypoints(
    integral: np.ndarray,
    height: int,
    width: int,
    layer: np.ndarray,
    strips: np.ndarray,
    marks: np.ndarray,
    recent: np.ndarray,
    candidates: np.ndarray,
    strengths: np.ndarray,
    keypoints: np.ndarray,
) -> None:
    """Add one layer's peaks to the strongest so far. ``strengths`` starts at the threshold, and only rises.

    ``recent`` holds the last three rows of responses, with 0 for those too weak to matter: they can beat no
    candidate either. A row's candidates are judged once the row below it is known.
    """
    step, size, waiting = layer[0], layer[2], 0
    on_grid = signed(np.uint64(0xFFFFFFFFFFFFFFFF) // np.uint64((1 << step) - 1))
    recent[:] = 0.0
    for row in range((height + step - 1) // step + 1):
        y, here, found = row * step, recent[row % 3], 0
        here[: width // step + 3] = 0.0
        if y < height:
            _mark_promising(integral, y, size, strengths[-1], strips, marks)
        for start in range(0, width if y < height else 0, LANES):
            bits = nonzero(marks, start, width) & on_grid
            while bits:
                x, bits = start + lowest_bit(bits), bits & (bits - 1)
                column = x >> lowest_bit(step)
                here[column + 1], candidates[row % 2, found] = _response(integral, y, x, size), column
                found += here[column + 1] > strengths[-1]
        for index in range(waiting):
            column = candidates[1 - row % 2, index]
            strength, around = recent[(row + 2) % 3, column + 1], 0.0
            for neighbour in range(9):
                around = max(around, recent[neighbour // 3, column + neighbour % 3])
            keypoint = size, y - step, column * step
            if (
                strength >= around
                and strength > strengths[-1]
                and _beats_other_sizes(integral, y - step, column * step, strength, layer, height, width)
            ):
                _keep(strength, keypoint, strengths, keypoints)
        waiting = found


def boundary_keypoints(flags: Tensor, extents: Tensor, count: int, threshold: float) -> Tensor:
    maps, sizes = flags.contiguous().numpy(), extents.tolist()
    keypoints, width = np.zeros((len(maps), count, 3), np.int64), maps.shape[2]

    def task(image: int) -> None:
        integral, strengths = _integral_of(maps[image]), np.full(count, float(threshold))
        strips, marks = np.zeros((2, width + 1 + 2 * MARGIN), np.int16), np.empty(width + LANES, np.uint8)
        scratch = strips, marks, np.empty((3, width // 2 + 3)), np.empty((2, width // 2 + 2), np.int64)
        for layer in _LAYERS:
            _find_keypoints(integral, *sizes[image], layer, *scratch, strengths, keypoints[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(keypoints)


@kernel
def _haar_sums(
    integral: np.ndarray, keypoints: np.ndarray, weights: np.ndarray, columns: np.ndarray, sums: np.ndarray
) -> None:
    height, width = integral.shape
    for point in range(len(keypoints)):
        size = keypoints[point, 0]
        radius = _haar_radius(size)
        for j in range(SAMPLES):
            x = keypoints[point, 2] + _sample_offset(j, size)
            columns[j, 0], columns[j, 1], columns[j, 2] = (
                _clamp(x - radius, width),
                _clamp(x, width),
                _clamp(x + radius, width),
            )
        for i in range(SAMPLES if size else 0):
            y = keypoints[point, 1] + _sample_offset(i, size)
            top, middle, bottom = (
                integral[_clamp(y - radius, height)],
                integral[_clamp(y, height)],
                integral[_clamp(y + radius, height)],
            )
            first, last = columns[0, 0], columns[SAMPLES - 1, 2]
            if not np.int16(bottom[last] - bottom[first] - top[last] + top[first]):
                continue
            for group in range(SAMPLES // GROUP):
                across = down = all_across = all_down = 0.0
                for j in range(group * GROUP, (group + 1) * GROUP):
                    left, x, right = columns[j, 0], columns[j, 1], columns[j, 2]
                    dx = (
                        np.int16(bottom[right] - top[right] + bottom[left] - top[left] - 2 * (bottom[x] - top[x]))
                        * weights[i, j]
                    )
                    dy = (
                        np.int16(
                            bottom[right] - bottom[left] + top[right] - top[left] - 2 * (middle[right] - middle[left])
                        )
                        * weights[i, j]
                    )
                    across, down, all_across, all_down = (
                        across + dx,
                        down + dy,
                        all_across + abs(dx),
                        all_down + abs(dy),
                    )
                at = 4 * (i // GROUP * (SAMPLES // GROUP) + group)
                sums[point, at] += across
                sums[point, at + 1] += down
                sums[point, at + 2] += all_across
                sums[point, at + 3] += all_down


@cache
def _weights() -> np.ndarray:
    return sample_weights(torch.device("cpu")).numpy()


def boundary_haar_sums(flags: Tensor, keypoints: Tensor) -> Tensor:
    maps, points, weights = flags.contiguous().numpy(), keypoints.contiguous().numpy(), _weights()
    sums = np.zeros((*points.shape[:2], DESCRIPTOR_LENGTH))

    def task(image: int) -> None:
        _haar_sums(_integral_of(maps[image]), points[image], weights, np.empty((SAMPLES, 3), np.uint64), sums[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(sums)
