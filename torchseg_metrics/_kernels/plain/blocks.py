"""The block error of every block: partition, enhancement (eqs. 13-14) and correlation (eqs. 15-16)."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics._kernels.block_rule import ERROR_UNIT, BlockRule, block_rule, scaled, severity
from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.labels import classes_in


class Blocks(NamedTuple):
    """One part of the error, on its (N, rows, columns) grid of blocks."""

    error: Tensor
    exists: Tensor
    wrong_pixels: Tensor


def block_totals(values: Tensor, block: Sequence[int]) -> Tensor:
    """Sum bools or counts over blocks of the last two axes; those at the right and bottom edges may be cut short."""
    height, width = block
    padded = pad(values, (0, -values.shape[-1] % width, 0, -values.shape[-2] % height))
    # Masks are summed in bytes where those suffice, which spares a wide copy of every pixel.
    in_bytes = values.dtype == torch.bool and height < 256
    rows = (padded.view(torch.uint8) if in_bytes else padded.int()).unfold(-2, height, height).unbind(dim=-1)
    return reduce(torch.add, rows).unfold(-1, width, width).sum(dim=-1, dtype=torch.int32)


def _spread(blocks: Tensor, block: Sequence[int], size: Sequence[int]) -> Tensor:
    """Give each element of an (N, *size) grid the value of the block that it lies in."""
    return blocks.repeat_interleave(block[0], 1).repeat_interleave(block[1], 2)[:, : size[0], : size[1]]


def _neighbourhoods(blocks: Tensor) -> Tensor:
    return pad(blocks, (1, 1, 1, 1)).unfold(1, 3, 1).unfold(2, 3, 1)


def _part(wrong: Tensor, total: Tensor, size: Tensor, exists: Tensor, rule: BlockRule) -> Blocks:
    wrong, size = wrong * exists, widen(size * exists)
    grade = severity(widen(wrong), widen(total), size, rule.area, rule.top, rule.bottom)
    grade = grade.nan_to_num(0.0).clamp(min=0)
    enhanced = (grade * rule.scale) ** rule.exponent
    around, sizes = _neighbourhoods(grade), _neighbourhoods(size)
    joins = (around > rule.cutoff) & (around <= grade[..., None, None])
    correlated = (_neighbourhoods(enhanced) * sizes * joins).sum(dim=(-2, -1)) / sizes.sum(dim=(-2, -1))
    return Blocks(correlated.where(grade > rule.cutoff, enhanced), exists, wrong)


def block_errors(
    preds: Tensor,
    target: Tensor,
    valid: Tensor,
    foreground_block: Sequence[int],
    background_block: Sequence[int],
    noise_ratio: float,
    exponent: float,
) -> tuple[Blocks, Blocks, Blocks]:
    """The three parts for one class, from its bool (N, H, W) masks."""
    split = [big // small for big, small in zip(background_block, foreground_block, strict=True)]
    masks = torch.stack([valid, target, target & ~preds, preds & ~target])
    counts = block_totals(masks, foreground_block)
    pixels, objects, missed, false_alarms = counts
    tile_pixels, tile_objects, _, tile_alarms = block_totals(counts, split)
    foreground = _spread(tile_objects > 0, split, pixels.shape[1:]) & (pixels > 0)
    background = (tile_objects == 0) & (tile_pixels > 0)
    small, big = (block_rule(h * w, noise_ratio, exponent) for h, w in (foreground_block, background_block))
    return (
        _part(missed, objects, objects, foreground, small),
        _part(false_alarms, pixels - objects, pixels - objects, foreground, small),
        _part(tile_alarms, tile_pixels, tile_alarms, background, big),
    )


def _by_scale(scales: Tensor | None, max_scale: int) -> Iterator[tuple[Tensor | slice, int]]:
    """The images that have each scale."""
    if scales is None:
        return iter([(slice(None), max_scale)])
    return ((scales == scale, scale) for scale in scales.unique().tolist())


@primitive
def block_sums(
    preds: Tensor,
    target: Tensor,
    classes: int,
    first_class: int,
    foreground_block: Sequence[int],
    background_block: Sequence[int],
    noise_ratio: float,
    exponent: float,
    scales: Tensor | None,
    max_scale: int,
) -> Tensor:
    """int64 (N, 3, 3, classes): [ERROR_SUM, BLOCKS, WRONG_BLOCKS] of each part, 0 below ``first_class``.

    ERROR_SUM adds up each block's ME, rounded to a whole number of ERROR_UNITs. Both block sizes are multiplied by
    each image's entry in the int64 ``scales``, which is 1 to ``max_scale``, or without those by ``max_scale``.
    """
    sums = preds.new_zeros(len(preds), 3, 3, classes, dtype=torch.int64)
    for images, scale in _by_scale(scales, max_scale):
        rule = scaled(foreground_block, scale), scaled(background_block, scale), noise_ratio, exponent
        maps, own = (preds[images], target[images]), sums[images]
        valid = maps[1] != classes + 1
        # -1 stands for every class that is in neither map.
        for label in (-1, *classes_in(*maps, first_class, classes)):
            columns = slice(first_class, None) if label < 0 else slice(label, label + 1)
            ours, theirs = (labels == label if label >= 0 else torch.zeros_like(valid) for labels in maps)
            for index, part in enumerate(block_errors(ours, theirs, valid, *rule)):
                per_block = [(part.error / ERROR_UNIT + 0.5).long(), part.exists, part.wrong_pixels > 0]
                own[:, :, index, columns] = torch.stack(per_block, dim=1).sum(dim=(2, 3))[..., None]
        sums[images] = own
    return sums


@primitive
def block_shades(
    preds: Tensor,
    target: Tensor,
    classes: int,
    first_class: int,
    foreground_block: Sequence[int],
    background_block: Sequence[int],
    noise_ratio: float,
    exponent: float,
    scales: Tensor | None,
    max_scale: int,
) -> Tensor:
    """float32 (N, H, W): on each wrong pixel the larger ME of its two classes' blocks, and 0 elsewhere.

    The arguments are those of ``block_sums``.
    """
    shades = preds.new_zeros(preds.shape, dtype=torch.float32)
    for images, scale in _by_scale(scales, max_scale):
        blocks = scaled(foreground_block, scale), scaled(background_block, scale)
        maps, own = (preds[images], target[images]), shades[images]
        image, y, x = (maps[0] != maps[1]).nonzero(as_tuple=True)
        predicted, actual, valid = maps[0][image, y, x], maps[1][image, y, x], maps[1] != classes + 1
        block, tile = ((image, y // height, x // width) for height, width in blocks)
        errors = torch.zeros_like(image, dtype=torch.float32)
        for label in classes_in(*maps, first_class, classes):
            masks = maps[0] == label, maps[1] == label, valid
            miss, inside, outside = block_errors(*masks, *blocks, noise_ratio, exponent)
            alarm = (inside.error[block] + outside.error[tile]) * (predicted == label)
            errors = errors.maximum(miss.error[block].where(actual == label, alarm).float())
        shades[images] = own.index_put_((image, y, x), errors)
    return shades


@torch.library.register_fake("torchseg_metrics::block_sums")
def _block_sums_shape(preds: Tensor, target: Tensor, classes: int, *_: object) -> Tensor:
    return preds.new_empty(len(preds), 3, 3, classes, dtype=torch.int64)
