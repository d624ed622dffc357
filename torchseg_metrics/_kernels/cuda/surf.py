"""SURF on a boundary map. The wavelets are few and small, so they are summed with no integral image."""

import torch
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels import surf_layout as layout
from torchseg_metrics._kernels.cuda.hog import boundary_at
from torchseg_metrics._kernels.cuda.keypoints import boundary_keypoints
from torchseg_metrics._kernels.cuda.launch import (
    Float64Bits,
    Pointer,
    as_float64,
    device_function,
    kernel,
    launch,
    split_program,
)

__all__ = ["boundary_haar_sums", "boundary_keypoints"]

_sample_offset = device_function(layout.sample_offset)
_haar_radius = device_function(layout.haar_radius)

_SAMPLES = tl.constexpr(layout.SAMPLES)
_GROUP = tl.constexpr(layout.GROUP)
_GROUPS_ACROSS = tl.constexpr(layout.SAMPLES // layout.GROUP)
_GROUPS = tl.constexpr((layout.SAMPLES // layout.GROUP) ** 2)


@kernel
def _sum_wavelets(
    flags: Pointer,
    keypoints: Pointer,
    sums: Pointer,
    count: tl.int32,
    height: tl.int32,
    width: tl.int32,
    sigma: Float64Bits,
) -> None:
    image, index = split_program(count)
    keypoint = image * count + index
    size = tl.load(keypoints + 3 * keypoint).to(tl.int32)
    # A row for each group, whose samples take the first lanes of a warp.
    group, lane = tl.arange(0, _GROUPS), tl.arange(0, 32)[None, :]
    i = group[:, None] // _GROUPS_ACROSS * _GROUP + lane // _GROUP
    j = group[:, None] % _GROUPS_ACROSS * _GROUP + lane % _GROUP
    y = tl.load(keypoints + 3 * keypoint + 1).to(tl.int32) + _sample_offset(i, size)
    x = tl.load(keypoints + 3 * keypoint + 2).to(tl.int32) + _sample_offset(j, size)
    radius = _haar_radius(size)
    dx, dy = tl.zeros_like(y), tl.zeros_like(y)
    for down in range(-radius, radius):
        row = flags + (image * height + y + down) * width + x
        row_inside = (lane < _GROUP * _GROUP) & (y + down >= 0) & (y + down < height)
        for right in range(-radius, radius):
            value = boundary_at(row + right, row_inside & (x + right >= 0) & (x + right < width))
            dx += tl.where(right < 0, -value, value)
            dy += tl.where(down < 0, -value, value)

    # Twice each offset from the window's centre is a whole number.
    v, u = 2 * i - (_SAMPLES - 1), 2 * j - (_SAMPLES - 1)
    weight = tl.exp((u * u + v * v).to(tl.float64) / (-8 * as_float64(sigma) * as_float64(sigma)))
    along_x, along_y = dx.to(tl.float64) * weight, dy.to(tl.float64) * weight
    sums += 4 * (keypoint * _GROUPS + group)
    tl.store(sums, tl.sum(along_x, 1))
    tl.store(sums + 1, tl.sum(along_y, 1))
    tl.store(sums + 2, tl.sum(tl.abs(along_x), 1))
    tl.store(sums + 3, tl.sum(tl.abs(along_y), 1))


def boundary_haar_sums(flags: Tensor, keypoints: Tensor) -> Tensor:
    (images, height, width), count = flags.shape, keypoints.shape[1]
    sums = flags.new_empty(images, count, layout.DESCRIPTOR_LENGTH, dtype=torch.float64)
    launch(
        _sum_wavelets,
        images * count,
        flags.contiguous(),
        keypoints.contiguous(),
        sums,
        count,
        height,
        width,
        layout.GAUSSIAN_SIGMA,
    )
    return sums
