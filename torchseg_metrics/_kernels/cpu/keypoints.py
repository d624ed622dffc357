"""SURF's strongest keypoints on a boundary map."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.integral import box, clamp, integral_of
from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, nonzero
from torchseg_metrics._kernels.cpu.vectors import lowest_bit
from torchseg_metrics._kernels.surf_layout import (
    MARGIN,
    OCTAVES,
    hessian_response,
)

# Rows of (step, the size below, a middle size, the size above), by rising size.
_LAYERS = np.array([(step, *sizes[layer : layer + 3]) for step, sizes in OCTAVES for layer in (0, 1)])
_hessian_response = inlined(hessian_response)


@helper
def _response(integral: np.ndarray, y: int, x: int, size: int) -> float:
    lobe, half = size // 3, size // 2
    middle = lobe // 2
    dxx = box(integral, y - lobe + 1, y + lobe, x - half, x + half + 1)
    dxx -= 3 * box(integral, y - lobe + 1, y + lobe, x - middle, x + middle + 1)
    dyy = box(integral, y - half, y + half + 1, x - lobe + 1, x + lobe)
    dyy -= 3 * box(integral, y - middle, y + middle + 1, x - lobe + 1, x + lobe)
    dxy = box(integral, y - lobe, y, x - lobe, x) + box(integral, y + 1, y + lobe + 1, x + 1, x + lobe + 1)
    dxy -= box(integral, y - lobe, y, x + 1, x + lobe + 1) + box(integral, y + 1, y + lobe + 1, x - lobe, x)
    return _hessian_response(dxx, dyy, dxy, size)


@inlined
def _mark_promising(
    integral: np.ndarray, y: int, size: int, least: float, strips: np.ndarray, marks: np.ndarray
) -> None:
    """Mark where in a row Dxx * Dyy alone, which bounds the response, could exceed ``least``."""
    lobe, half, (rows, columns) = size // 3, size // 2, integral.shape
    middle = lobe // 2
    top, bottom = integral[clamp(y - lobe + 1, rows)], integral[clamp(y + lobe, rows)]
    outer_top, outer_bottom = integral[clamp(y - half, rows)], integral[clamp(y + half + 1, rows)]
    inner_top, inner_bottom = integral[clamp(y - middle, rows)], integral[clamp(y + middle + 1, rows)]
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
        integral, strengths = integral_of(maps[image]), np.full(count, float(threshold))
        strips, marks = np.zeros((2, width + 1 + 2 * MARGIN), np.int16), np.empty(width + LANES, np.uint8)
        scratch = strips, marks, np.empty((3, width // 2 + 3)), np.empty((2, width // 2 + 2), np.int64)
        for layer in _LAYERS:
            _find_keypoints(integral, *sizes[image], layer, *scratch, strengths, keypoints[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(keypoints)
