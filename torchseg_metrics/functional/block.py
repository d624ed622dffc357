"""The block-based error measure (Chia and Hsieh 2018): clustered errors count more than scattered ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Unpack

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Images, InputOptions, Pairs
from torchseg_metrics._inputs.checks import as_python, number, one_of, whole_number
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics._inputs.shapes import arrange
from torchseg_metrics._kernels.block_rule import BLOCKS, ERROR_SUM, ERROR_UNIT, MISS, WRONG_BLOCKS
from torchseg_metrics._kernels.numbers import wide_float, widen
from torchseg_metrics._kernels.plain.blocks import block_errors
from torchseg_metrics.functional._measure import (
    Measure,
    as_ratios,
    mean_over_references,
    read_at_once,
    score_images,
    split_options,
)

PARTS = ("miss", "foreground_false_alarm", "background_false_alarm")
Part = Literal["miss", "foreground_false_alarm", "background_false_alarm"]

# Keeps the integers in ``severity`` exact in float64.
MOST_BLOCK_PIXELS = 2**16


class BlockOptions(InputOptions, total=False):
    """The block error's options, beside the input options.

    Attributes:
        foreground_block: (height, width) of the blocks in tiles that hold some of the object. Default (6, 8).
        background_block: (height, width) of the tiles; a whole multiple of the former. Default (12, 16).
        noise_ratio: T. A block with no more than this share wrong counts as clean. Default 0.1.
        exponent: t, in (0, 1]. Higher sets regions further apart from scattered pixels. Default 0.9.
        normalize: ``"all"``, the default, divides by all blocks of a kind (eqs. 17-18). ``"errors"`` divides by
            those with a wrong pixel, as the paper's analysis does; stray pixels lower that score.
    """

    foreground_block: Sequence[int]
    background_block: Sequence[int]
    noise_ratio: float
    exponent: float
    normalize: Literal["all", "errors"]


def _block_size(name: str, size: Any) -> tuple[int, ...]:
    size = as_python(size)
    if not isinstance(size, Sequence) or len(size) != 2:
        raise ValueError(f"{name} must be (height, width), got {size!r}.")
    size = tuple(whole_number(f"Each side of {name}", side, least=1) for side in size)
    if math.prod(size) > MOST_BLOCK_PIXELS:
        raise ValueError(f"{name} has at most {MOST_BLOCK_PIXELS} pixels, got {size}.")
    return size


@shared
def _block_sums(pairs: Pairs, *rule: Any) -> Tensor:
    """(N, A, [ERROR_SUM, BLOCKS, WRONG_BLOCKS], 3 parts, K)."""
    sums = kernels.block_sums(pairs.preds, pairs.target, pairs.classes, pairs.first_class, *rule)
    return pairs.only_scored(widen(pairs.by_class(sums)))


@dataclass(frozen=True, kw_only=True)
class BlockMeasure(Measure):
    has_classes: ClassVar[bool] = True
    only_2d: ClassVar[bool] = True
    parts: ClassVar[int] = len(PARTS)
    notes: ClassVar[tuple[str, ...]] = ("seen",)

    part: Part | None = None
    foreground_block: Sequence[int] = (6, 8)
    background_block: Sequence[int] = (12, 16)
    noise_ratio: float = 0.1
    exponent: float = 0.9
    normalize: Literal["all", "errors"] = "all"

    def __post_init__(self) -> None:
        one_of("part", self.part, (None, *PARTS))
        one_of("normalize", self.normalize, ("all", "errors"))
        self._keep(
            foreground_block=_block_size("foreground_block", self.foreground_block),
            background_block=_block_size("background_block", self.background_block),
            noise_ratio=number("noise_ratio", self.noise_ratio, "between 0 and 1", lambda x: 1e-6 <= x <= 1 - 1e-6),
            exponent=number("exponent", self.exponent, "above 0 and at most 1", lambda x: 0 < x <= 1),
        )
        if any(big % small for big, small in zip(self.background_block, self.foreground_block, strict=True)):
            raise ValueError(
                f"background_block {self.background_block} must be a whole multiple of "
                f"foreground_block {self.foreground_block} on both axes."
            )

    @property
    def _rule(self) -> tuple[Sequence[int], Sequence[int], float, float]:
        return self.foreground_block, self.background_block, self.noise_ratio, self.exponent

    def part_scores(self, pairs: Pairs) -> Tensor:
        """(N, A, 3, K), NaN for a part that has no blocks or was not asked for."""
        sums = _block_sums(pairs, *self._rule)
        errors, blocks = sums[:, :, ERROR_SUM] * ERROR_UNIT, sums[:, :, BLOCKS]
        if self.normalize == "errors":
            blocks = sums[:, :, WRONG_BLOCKS].clamp(min=1).minimum(blocks)
        if self.part is None:
            return errors / blocks
        asked = torch.arange(len(PARTS), device=pairs.device)[:, None] == PARTS.index(self.part)
        return (errors / blocks).where(asked, math.nan)

    def scores(self, pairs: Pairs) -> Tensor:
        """(N, A, 1): each pair's single score."""
        return self.part_scores(pairs).nanmean(dim=-1, keepdim=True).nanmean(dim=2)

    def ratios(self, pairs: Pairs, scores: Tensor | None) -> list[Tensor]:
        return as_ratios(mean_over_references(self.part_scores(pairs)))

    def note_rows(self, pairs: Pairs) -> list[Tensor]:
        sums = _block_sums(pairs, *self._rule)
        seen = sums[:, :, BLOCKS, MISS] + sums[:, :, WRONG_BLOCKS].sum(dim=2)
        return [seen.any(dim=1, keepdim=True)]

    def per_class(self, tallies: Tensor) -> Tensor:
        return super().per_class(tallies).where(tallies[..., -1, :] > 0, math.nan)

    def pixel_errors(self, pairs: Pairs) -> Tensor:
        """(N, A, H, W, channels): ME on each wrong pixel, NaN for an all-void reference."""
        preds, target, valid = pairs.preds, pairs.target, pairs.target <= pairs.classes
        image, y, x = (preds != target).nonzero(as_tuple=True)
        predicted, actual = preds[image, y, x], target[image, y, x]
        block, tile = ((image, y // height, x // width) for height, width in self._rule[:2])
        errors = torch.zeros_like(image, dtype=wide_float(pairs.device))
        unscored = (0,) if pairs.only_objects else pairs.reading.unscored_classes
        for label in {*predicted.unique().tolist(), *actual.unique().tolist()} - {*unscored, pairs.classes}:
            miss, inside, outside = block_errors(preds == label, target == label, valid, *self._rule)
            alarm = (inside.error[block] + outside.error[tile]) * (predicted == label)
            errors = errors.maximum(miss.error[block].where(actual == label, alarm))
        shades = errors.new_zeros(target.shape).index_put_((image, y, x), errors)
        shades = pairs.by_image(shades)
        shades = pairs.only_scored(shades) if pairs.reading.multilabel else shades
        return shades.where(pairs.has_pixels()[:, :, None, None], math.nan)


def block_error(preds: Images, target: Images, *, part: Part | None = None, **options: Unpack[BlockOptions]) -> Tensor:
    """The mean of the defined ``block_error_parts``, each first averaged over classes. (N,), best at 0.

    ``part`` picks one of the three instead.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.bool)
        >>> region, scattered = target.clone(), target.clone()
        >>> region[:12, :16] = scattered[:24:4, ::4] = True  # 192 false alarms each
        >>> block_error([region, scattered], [target, target])
        tensor([0.0156, 0.0000])
    """
    measure, inputs = split_options(BlockMeasure, {**options, "part": part})
    return score_images(measure, preds, target, inputs).reshape(-1)


def block_error_parts(preds: Images, target: Images, **options: Unpack[BlockOptions]) -> Tensor:
    """Miss, foreground false alarm and background false alarm (eqs. 17-18): (N, [C,] 3), each in [0, 1].

    Tiles that hold some of the target's object are split into foreground blocks, and the others are
    background blocks. Each block's share of wrong pixels is enhanced (eqs. 13-14) and then correlated with
    its neighbours' (eqs. 15-16). A part is NaN if there is no block of its kind.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.bool)
        >>> target[24:72, 32:96] = True
        >>> block_error_parts(~target, target)
        tensor([[1., 0., 1.]])
    """
    measure, inputs = split_options(BlockMeasure, options)
    return score_images(measure, preds, target, inputs, measure.part_scores)


def block_error_map(preds: Images, target: Images, **options: Unpack[BlockOptions]) -> Tensor | list[Tensor]:
    """For pictures: each wrong pixel holds its block's error ME, and every other pixel 0.

    With several classes a pixel is one class's miss and another's false alarm, and holds the larger error.

    Returns:
        float32 (N, H, W), or (N, C, H, W) with ``multilabel``. Lists give a list, one map for each image.

    Examples:
        >>> target = torch.zeros(24, 32, dtype=torch.bool)
        >>> preds = target.clone()
        >>> preds[:12, :16] = preds[20, 30] = True
        >>> shades = block_error_map(preds, target)
        >>> shades[0, 5, 5], shades[0, 20, 30]
        (tensor(0.9948), tensor(0.))
    """
    measure, inputs = split_options(BlockMeasure, options)
    groups, images = read_at_once(measure, preds, target, inputs)
    reading = groups[0].reading
    maps = [mean_over_references(measure.pixel_errors(pairs)).nan_to_num(0.0).float() for pairs in groups]
    maps = [shades.movedim(-1, 1) if reading.multilabel else shades[..., 0] for shades in maps]
    if isinstance(preds, Tensor) and isinstance(target, Tensor):
        return maps[0][:images]
    sizes = [image.target.shape[-2:] for image in arrange(preds, target, reading)]
    padded = (image for group in maps for image in group)
    return [image[..., :height, :width] for (height, width), image in zip(sizes, padded, strict=False)]
