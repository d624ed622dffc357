"""Every k-th row and column of label maps."""

from collections.abc import Sequence

import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program

_BLOCK = tl.constexpr(512)


@kernel
def _sample(
    sampled: Pointer,
    preds: Pointer,
    target: Pointer,
    extents: Pointer,
    steps: Pointer,
    step: tl.int64,
    void: tl.int64,
    side_size: tl.int64,
    height: tl.int32,
    width: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    parts: tl.int32,
    HAS_STEPS: tl.constexpr,
) -> None:
    image, part = split_program(parts)
    k = tl.load(steps + image) if HAS_STEPS else step.to(tl.int64)
    last_y, last_x = tl.load(extents + 2 * image) - 1, tl.load(extents + 2 * image + 1) - 1
    place = part * _BLOCK + tl.arange(0, _BLOCK)
    row, exists = place // columns, place < rows * columns
    column = place - row * columns
    y, x = row * k + k // 2, column * k + k // 2
    inside = exists & ((y <= last_y) | (row == 0)) & ((x <= last_x) | (column == 0))
    pixel = (image * height + tl.maximum(tl.minimum(y, last_y), 0)) * width + tl.maximum(tl.minimum(x, last_x), 0)
    sampled += image * (rows * columns) + place
    beyond = void.to(sampled.dtype.element_ty)
    tl.store(sampled, tl.where(inside, tl.load(preds + pixel, inside), beyond), exists)
    tl.store(sampled + side_size, tl.where(inside, tl.load(target + pixel, inside), beyond), exists)


def sample_labels(
    preds: Tensor,
    target: Tensor,
    extents: Tensor,
    steps: Tensor | None,
    step: int,
    size: Sequence[int],
    void: int | None,
) -> Tensor:
    (images, *canvas), parts = target.shape, ceil_div(size[0] * size[1], _BLOCK.value)
    sampled, extents = target.new_empty(2, images, *size), extents.contiguous()
    inputs = preds, target, extents, extents if steps is None else steps.contiguous(), step, void or 0
    shapes = sampled.numel() // 2, *canvas, *size, parts
    launch(_sample, images * parts, sampled, *inputs, *shapes, HAS_STEPS=steps is not None)
    return sampled
