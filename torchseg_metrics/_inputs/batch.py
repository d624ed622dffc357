"""Reading a whole batch."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics._inputs.faults import FaultLog
from torchseg_metrics._inputs.options import Reading, Spacing
from torchseg_metrics._inputs.pairs import Pairs
from torchseg_metrics._inputs.shapes import Arranged, Images, arrange
from torchseg_metrics._inputs.spacing import read_spacing, stack_rows
from torchseg_metrics._inputs.values import label_maps

_MOST_PADDED_SHARE = 2


def _groups(shapes: Sequence[torch.Size], can_pad: bool) -> Iterator[slice]:
    """Runs of images that can be scored as one batch, without padding them to more than twice their size."""
    start, canvas, pixels = 0, tuple(shapes[0]), 0
    for index, shape in enumerate(shapes):
        canvas, pixels = tuple(map(max, canvas, shape)), pixels + shape.numel()
        if math.prod(canvas) * (index + 1 - start) > pixels * (_MOST_PADDED_SHARE if can_pad else 1):
            yield slice(start, index)
            start, canvas, pixels = index, tuple(shape), shape.numel()
    yield slice(start, len(shapes))


def _stacked(maps: Sequence[Tensor], void: int | None) -> Tensor:
    if len(maps) == 1:
        return maps[0]
    canvas = [max(lengths) for lengths in zip(*(image.shape for image in maps), strict=True)]
    dtype = maps[0].dtype if len({image.dtype for image in maps}) == 1 else torch.int64
    stack = maps[0].new_empty(len(maps), *canvas[1:], dtype=dtype)
    # On the CPU, NumPy copies: torch would wake its own threads, whose spinning slows the kernels that follow.
    arrays: list[Any] = [tensor.numpy() if tensor.is_cpu else tensor for tensor in (stack, *maps)]
    whole, *images = arrays
    for index, image in enumerate(images):
        if list(image.shape) != canvas:
            whole[index] = void
        whole[(index, *map(slice, image.shape[1:]))] = image[0]
    return stack


def _stand_in(arranged: list[Arranged], reading: Reading) -> Pairs:
    """One blank pixel, so that an empty batch's results have the right columns before they are cut off."""
    channels = arranged[0].target.shape[2] if arranged else (reading.multilabel and reading.num_classes) or 1
    blank = torch.zeros(1, 1, channels, *[1] * reading.spatial_dims, dtype=torch.uint8)
    maps = label_maps(Arranged(blank[0], blank), FaultLog(reading, at_once=False))
    device = arranged[0].target.device if arranged else blank.device
    return Pairs(maps[0].to(device), maps[1].to(device), reading, None)


def read_batch(preds: Images, target: Images, spacing: Spacing | None, log: FaultLog) -> tuple[list[Pairs], int]:
    """The batch as consecutive groups of images, each of one size, and how many images it has.

    Results are concatenated over the groups, and cut to the number of images.
    """
    reading = log.reading
    arranged = arrange(preds, target, reading)
    images = sum(part.target.shape[0] for part in arranged)
    if not images:
        return [_stand_in(arranged, reading)], 0
    spacing = stack_rows(spacing, not isinstance(target, Tensor))
    rows = None if spacing is None else read_spacing(spacing, images, arranged[0].target.device, log)
    if len(arranged) == 1:
        return [Pairs(*label_maps(arranged[0], log), reading, rows)], images
    pred_maps, target_maps = zip(*(label_maps(image, log) for image in arranged), strict=True)
    return [
        Pairs(
            _stacked(pred_maps[group], reading.void),
            _stacked(target_maps[group], reading.void),
            reading,
            None if rows is None else rows[group],
        )
        for group in _groups([image.shape for image in target_maps], can_pad=reading.void is not None)
    ], images
