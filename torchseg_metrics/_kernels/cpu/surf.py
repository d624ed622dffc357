"""SURF's descriptors on a boundary map."""

from functools import cache

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.integral import clamp, integral_of
from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel
from torchseg_metrics._kernels.cpu.keypoints import boundary_keypoints
from torchseg_metrics._kernels.plain.surf import sample_weights
from torchseg_metrics._kernels.surf_layout import (
    DESCRIPTOR_LENGTH,
    GROUP,
    SAMPLES,
    haar_radius,
    sample_offset,
)

__all__ = ["boundary_haar_sums", "boundary_keypoints"]

_sample_offset, _haar_radius = inlined(sample_offset), inlined(haar_radius)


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
                clamp(x - radius, width),
                clamp(x, width),
                clamp(x + radius, width),
            )
        for i in range(SAMPLES if size else 0):
            y = keypoints[point, 1] + _sample_offset(i, size)
            top, middle, bottom = (
                integral[clamp(y - radius, height)],
                integral[clamp(y, height)],
                integral[clamp(y + radius, height)],
            )
            for group in range(SAMPLES // GROUP):
                first, last = columns[group * GROUP, 0], columns[(group + 1) * GROUP - 1, 2]
                if not np.int16(bottom[last] - bottom[first] - top[last] + top[first]):
                    continue
                across = down = all_across = all_down = 0.0
                for j in range(group * GROUP, (group + 1) * GROUP):
                    left, x, right = columns[j, 0], columns[j, 1], columns[j, 2]
                    columns_apart = bottom[right] - top[right] + bottom[left] - top[left] - 2 * (bottom[x] - top[x])
                    rows_apart = bottom[right] - bottom[left] + top[right] - top[left]
                    rows_apart -= 2 * (middle[right] - middle[left])
                    dx, dy = np.int16(columns_apart) * weights[i, j], np.int16(rows_apart) * weights[i, j]
                    across, all_across = across + dx, all_across + abs(dx)
                    down, all_down = down + dy, all_down + abs(dy)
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
        _haar_sums(integral_of(maps[image]), points[image], weights, np.empty((SAMPLES, 3), np.uint64), sums[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(sums)
