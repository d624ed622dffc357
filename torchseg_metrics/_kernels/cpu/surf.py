"""SURF on a boundary map.

Integral images are int16 and wrap around, which is harmless: no box holds 2^15 pixels.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import run_end
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.surf import sample_weights
from torchseg_metrics._kernels.surf_layout import (
    DESCRIPTOR_LENGTH,
    GROUP,
    OCTAVES,
    SAMPLES,
    haar_radius,
    hessian_response,
    sample_offset,
)

# Rows of (step, the size below, a middle size, the size above), by rising size.
_LAYERS = np.array([(step, *sizes[layer : layer + 3]) for step, sizes in OCTAVES for layer in (0, 1)])
_MARGIN = int(_LAYERS.max()) // 2 + 1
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


@helper
def _mark_promising(
    integral: np.ndarray, y: int, size: int, least: float, strips: np.ndarray, marks: np.ndarray
) -> None:
    """Mark where in a row Dxx * Dyy alone, which bounds the response, could exceed ``least``."""
    lobe, half, (rows, columns) = size // 3, size // 2, integral.shape
    middle = lobe // 2
    top, bottom = integral[_clamp(y - lobe + 1, rows)], integral[_clamp(y + lobe, rows)]
    outer_top, outer_bottom = integral[_clamp(y - half, rows)], integral[_clamp(y + half + 1, rows)]
    inner_top, inner_bottom = integral[_clamp(y - middle, rows)], integral[_clamp(y + middle + 1, rows)]
    for_dxx, for_dyy = strips[0, _MARGIN:], strips[1, _MARGIN:]
    for x in range(columns):
        for_dxx[x] = bottom[x] - top[x]
    for x in range(columns):
        for_dyy[x] = outer_bottom[x] - outer_top[x] - 3 * (inner_bottom[x] - inner_top[x])
    for x in range(columns, columns + _MARGIN):
        for_dxx[x], for_dyy[x] = for_dxx[columns - 1], for_dyy[columns - 1]
    outer_left, outer_right = strips[0, _MARGIN - half :], strips[0, _MARGIN + half + 1 :]
    inner_left, inner_right = strips[0, _MARGIN - middle :], strips[0, _MARGIN + middle + 1 :]
    left, right = strips[1, _MARGIN - lobe + 1 :], strips[1, _MARGIN + lobe :]
    needed = np.int32(min(max(least * (size * size * size * size), 1.0), 2.0**30))
    for x in range(columns - 1):
        dxx = np.int16(outer_right[x] - outer_left[x] - 3 * (inner_right[x] - inner_left[x]))
        marks[x] = np.int32(dxx * np.int16(right[x] - left[x])) >= needed


@helper
def _is_peak(integral: np.ndarray, y: int, x: int, strength: float, layer: np.ndarray, height: int, width: int) -> bool:
    step = layer[0]
    for size in (layer[2], layer[1], layer[3]):
        for row in range(max(y - step, 0), min(y + step + 1, height), step):
            for column in range(max(x - step, 0), min(x + step + 1, width), step):
                if _response(integral, row, column, size) > strength:
                    return False
    return True


@kernel
def _find_keypoints(
    integral: np.ndarray,
    height: int,
    width: int,
    layers: np.ndarray,
    strips: np.ndarray,
    marks: np.ndarray,
    strengths: np.ndarray,
    keypoints: np.ndarray,
) -> None:
    """Keep the strongest peaks in order. ``strengths`` starts at the threshold, and only rises."""
    last = len(strengths) - 1
    for index in range(len(layers)):
        step, size = layers[index, 0], layers[index, 2]
        for y in range(0, height, step):
            _mark_promising(integral, y, size, strengths[last], strips, marks)
            x = 0
            while x < width:
                if not marks[x]:
                    x = (run_end(marks, x, width) + step - 1) & -step
                    continue
                strength = _response(integral, y, x, size)
                if strength > strengths[last] and _is_peak(integral, y, x, strength, layers[index], height, width):
                    rank = last
                    while rank and strengths[rank - 1] < strength:
                        strengths[rank] = strengths[rank - 1]
                        for field in range(3):
                            keypoints[rank, field] = keypoints[rank - 1, field]
                        rank -= 1
                    strengths[rank], keypoints[rank, 0], keypoints[rank, 1], keypoints[rank, 2] = (
                        strength,
                        size,
                        y,
                        x,
                    )
                x += step


def boundary_keypoints(flags: Tensor, extents: Tensor, count: int, threshold: float) -> Tensor:
    maps, sizes = flags.contiguous().numpy(), extents.tolist()
    keypoints, width = np.zeros((len(maps), count, 3), np.int64), maps.shape[2]

    def task(image: int) -> None:
        scratch = np.zeros((2, width + 1 + 2 * _MARGIN), np.int16), np.empty(width, np.uint8)
        strengths = np.full(count, float(threshold))
        _find_keypoints(_integral_of(maps[image]), *sizes[image], _LAYERS, *scratch, strengths, keypoints[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(keypoints)


@kernel
def _haar_sums(integral: np.ndarray, keypoints: np.ndarray, weights: np.ndarray, sums: np.ndarray) -> None:
    for point in range(len(keypoints)):
        size = keypoints[point, 0]
        radius = _haar_radius(size)
        for i in range(SAMPLES if size else 0):
            y = keypoints[point, 1] + _sample_offset(i, size)
            for j in range(SAMPLES):
                x = keypoints[point, 2] + _sample_offset(j, size)
                whole = _box(integral, y - radius, y + radius, x - radius, x + radius)
                if whole:
                    dx = (whole - 2 * _box(integral, y - radius, y + radius, x - radius, x)) * weights[i, j]
                    dy = (whole - 2 * _box(integral, y - radius, y, x - radius, x + radius)) * weights[i, j]
                    group = sums[point, 4 * (i // GROUP * (SAMPLES // GROUP) + j // GROUP) :]
                    group[0] += dx
                    group[1] += dy
                    group[2] += abs(dx)
                    group[3] += abs(dy)


@cache
def _weights() -> np.ndarray:
    return sample_weights(torch.device("cpu")).numpy()


def boundary_haar_sums(flags: Tensor, keypoints: Tensor) -> Tensor:
    maps, points, weights = flags.contiguous().numpy(), keypoints.contiguous().numpy(), _weights()
    sums = np.zeros((*points.shape[:2], DESCRIPTOR_LENGTH))

    def task(image: int) -> None:
        _haar_sums(_integral_of(maps[image]), points[image], weights, sums[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(sums)
