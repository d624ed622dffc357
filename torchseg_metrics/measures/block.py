"""The block-based error measure (Chia and Hsieh 2018): clustered errors count more than scattered ones."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Unpack

from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import (
    Batch,
    IgnoreIndex,
    Images,
    InputOptions,
    OtherInputOptions,
    Reader,
    option,
    reading,
)
from torchseg_metrics._inputs.checks import as_python, number, one_of, whole_number
from torchseg_metrics._kernels.block_rule import BLOCKS, ERROR_SUM, ERROR_UNIT, MISS, WRONG_BLOCKS, max_area
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.core.catalogue import metric_class, register_variant
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.passes import concatenated
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._relative import CanBeRelative
from torchseg_metrics.measures._scale import Scale, checked_scale, steps

PARTS = ("miss", "foreground_false_alarm", "background_false_alarm")
Part = Literal["miss", "foreground_false_alarm", "background_false_alarm"]

# Within `max_area` for every noise ratio.
MAX_BLOCK_PIXELS = 2**16


class BlockOptions(InputOptions, total=False):
    """The keywords of `block_error_parts`, which the error pictures take too."""

    foreground_block: Sequence[int]
    background_block: Sequence[int]
    noise_ratio: float
    exponent: float
    normalize: Literal["all", "errors"]
    scale: Scale
    relative: bool


def _block_size(name: str, size: Any) -> tuple[int, ...]:
    size = as_python(size)
    if not isinstance(size, Sequence) or len(size) != 2:
        raise ValueError(f"{name} must be (height, width), got {size!r}.")
    size = tuple(whole_number(f"Each side of {name}", side, least=1) for side in size)
    if math.prod(size) > MAX_BLOCK_PIXELS:
        raise ValueError(f"{name} has at most {MAX_BLOCK_PIXELS} pixels, got {size}.")
    return size


def _arguments(batch: Batch, rule: tuple[Any, ...], scale: Scale, max_scale: int) -> tuple[Any, ...]:
    """What the block primitives take after the two maps."""
    each, most = steps(batch, scale)
    each = each if each is None or most <= max_scale else each.clamp(max=max_scale)
    return batch.classes, batch.first_class, *rule, each, min(most, max_scale)


@reading
def _block_sums(batch: Batch, of_blank: bool, *options: Any) -> Tensor:
    """int64 (P, [ERROR_SUM, BLOCKS, WRONG_BLOCKS], 3 parts, labels)."""
    # Void's code is the one above that of "no class".
    preds = batch.target.clamp(min=batch.classes) if of_blank else batch.preds
    return kernels.block_sums(preds, batch.target, *_arguments(batch, *options))


class BlockMeasure(CanBeRelative):
    key, name = "block_error", "Block error"
    meaning = "How much of the image is wrong in solid regions; scattered wrong pixels count little."
    bounds, has_classes, only_2d, uses_spacing = (0, 1), True, True, False
    score_axes, notes = (len(PARTS),), ("seen",)

    part: Part | None = option(None, "One of the three parts, in place of their mean.")
    foreground_block: Sequence[int] = option((6, 8), "(height, width) of the blocks in tiles that hold some object.")
    background_block: Sequence[int] = option((12, 16), "(height, width) of the tiles; a whole multiple of the former.")
    noise_ratio: float = option(0.1, "T. A block with no more than this share wrong counts as clean.")
    exponent: float = option(0.9, "t, in (0, 1]. Higher sets regions further apart from scattered pixels.")
    normalize: Literal["all", "errors"] = option(
        "all",
        '"all" divides by all blocks of a kind (eqs. 17-18). "errors" divides by those with a wrong pixel, as the '
        "paper's analysis does; stray pixels lower that score.",
    )
    scale: Scale = option(
        1, 'Multiplies both block sizes. "auto" takes each image\'s diagonal over 578, so that blocks grow with it.'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("part", self.part, (None, *PARTS))
        one_of("normalize", self.normalize, ("all", "errors"))
        self._keep(
            foreground_block=_block_size("foreground_block", self.foreground_block),
            background_block=_block_size("background_block", self.background_block),
            noise_ratio=number("noise_ratio", self.noise_ratio, "between 0 and 1", lambda x: 1e-6 <= x <= 1 - 1e-6),
            exponent=number("exponent", self.exponent, "above 0 and at most 1", lambda x: 0 < x <= 1),
            scale=checked_scale(self.scale),
        )
        if any(big % small for big, small in zip(self.background_block, self.foreground_block, strict=True)):
            raise ValueError(
                f"background_block {self.background_block} must be a whole multiple of "
                f"foreground_block {self.foreground_block} on both axes."
            )
        if self.scale != "auto" and self.scale > (most := self._max_scale):
            raise ValueError(f"With these blocks the arithmetic is exact up to scale={most}, got {self.scale}.")

    @property
    def _max_scale(self) -> int:
        return math.isqrt(max_area(self.noise_ratio) // math.prod(self.background_block))

    @property
    def _settings(self) -> tuple[Any, ...]:
        rule = self.foreground_block, self.background_block, self.noise_ratio, self.exponent
        return rule, self.scale, self._max_scale

    def _sums(self, batch: Batch, of_blank: bool) -> Tensor:
        return widen(batch.columns(_block_sums(batch, of_blank, *self._settings)))

    def errors(self, batch: Batch, *, of_blank: bool) -> Tensor:
        """A part's score is NaN if it has no blocks, or was not asked for."""
        sums = self._sums(batch, of_blank)
        errors, blocks = sums[:, ERROR_SUM] * ERROR_UNIT, sums[:, BLOCKS]
        if self.normalize == "errors":
            blocks = sums[:, WRONG_BLOCKS].clamp(min=1).minimum(blocks)
        scores = errors / blocks
        for other in (index for index, part in enumerate(PARTS) if self.part not in (None, part)):
            scores[:, other].fill_(math.nan)
        return scores

    def count(self, batch: Batch) -> Rows:
        sums = self._sums(batch, False)
        return {**super().count(batch), "seen": (sums[:, BLOCKS, MISS] + sums[:, WRONG_BLOCKS].sum(dim=1)).sign()}

    def single(self, scores: Tensor) -> Tensor:
        return scores.nanmean(dim=-1).nanmean(dim=-1)

    def class_values(self, tally: Rows) -> Tensor:
        return super().class_values(tally).where(tally["seen"] > 0, math.nan)

    def pixel_errors(self, batch: Batch) -> Tensor:
        """float32 (P, H, W): ME on each wrong pixel. A channel's place is not heeded."""
        # Only the CPU has a kernel for this: it is for pictures, which end up there.
        here = batch if batch.target.is_cpu else batch.on_host()
        return kernels.block_shades(*here.maps, *_arguments(here, *self._settings)).to(batch.device)


@documented(BlockMeasure)
def block_error(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    part: Part | None = None,
    foreground_block: Sequence[int] = (6, 8),
    background_block: Sequence[int] = (12, 16),
    noise_ratio: float = 0.1,
    exponent: float = 0.9,
    normalize: Literal["all", "errors"] = "all",
    scale: Scale = 1,
    relative: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """The mean of the defined `block_error_parts`, each first averaged over classes. (N,), best at 0.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.bool)
        >>> region, scattered = target.clone(), target.clone()
        >>> region[:12, :16] = scattered[:24:4, ::4] = True  # 192 false alarms each
        >>> block_error([region, scattered], [target, target])
        tensor([0.0156, 0.0000])
    """
    measure = BlockMeasure(
        part=part,
        foreground_block=foreground_block,
        background_block=background_block,
        noise_ratio=noise_ratio,
        exponent=exponent,
        normalize=normalize,
        scale=scale,
        relative=relative,
    )
    return measure.of_images(preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options})


@documented(BlockMeasure)
def block_error_parts(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    foreground_block: Sequence[int] = (6, 8),
    background_block: Sequence[int] = (12, 16),
    noise_ratio: float = 0.1,
    exponent: float = 0.9,
    normalize: Literal["all", "errors"] = "all",
    scale: Scale = 1,
    relative: bool = False,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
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
    measure = BlockMeasure(
        foreground_block=foreground_block,
        background_block=background_block,
        noise_ratio=noise_ratio,
        exponent=exponent,
        normalize=normalize,
        scale=scale,
        relative=relative,
    )
    return measure.parts_of_images(preds, target, {"num_classes": num_classes, "ignore_index": ignore_index, **options})


def _error_maps(measure: BlockMeasure, reader: Reader) -> list[Tensor]:
    """(N, H, W, channels) for each group."""
    maps = []
    for group in reader.groups():
        pieces = [(measure.pixel_errors(batch), batch.has_pixels()) for batch in group.batches]
        shades, used = map(concatenated, zip(*pieces, strict=True))
        shades, used = shades.unflatten(0, group[:3]), used.view(*group[:3], 1, 1)
        # An all-void reference adds 0, and does not count.
        means = shades[:, 0] if group.references == 1 else shades.sum(dim=1) / used.sum(dim=1).clamp(min=1)
        maps.append(means.movedim(1, -1))
    return maps


@documented(BlockMeasure)
def block_error_map(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    foreground_block: Sequence[int] = (6, 8),
    background_block: Sequence[int] = (12, 16),
    noise_ratio: float = 0.1,
    exponent: float = 0.9,
    normalize: Literal["all", "errors"] = "all",
    scale: Scale = 1,
    **options: Unpack[OtherInputOptions],
) -> Tensor | list[Tensor]:
    """For pictures: each wrong pixel holds its block's error ME, and every other pixel 0.

    With several classes a pixel is one class's miss and another's false alarm, and holds the larger error.

    Returns:
        float32 (N, H, W), or (N, C, H, W) with `multilabel`. Lists give a list, one map for each image.

    Examples:
        >>> target = torch.zeros(24, 32, dtype=torch.bool)
        >>> preds = target.clone()
        >>> preds[:12, :16] = preds[20, 30] = True
        >>> shades = block_error_map(preds, target)
        >>> shades[0, 5, 5], shades[0, 20, 30]
        (tensor(0.9948), tensor(0.))
    """
    measure = BlockMeasure(
        foreground_block=foreground_block,
        background_block=background_block,
        noise_ratio=noise_ratio,
        exponent=exponent,
        normalize=normalize,
        scale=scale,
    )
    inputs = {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    config = measure.config(inputs | {"spacing": None})
    reader = Reader(preds, target, options.get("spacing"), config, at_once=True)
    reader.verify("block_error_map", partial(_error_maps, measure))
    maps = _error_maps(measure, reader)
    maps = [
        config.fill_unscored(shades, 0).movedim(-1, 1) if config.has_channels else shades[..., 0] for shades in maps
    ]
    if not isinstance(preds, list | tuple) and not isinstance(target, list | tuple):
        return maps[0][: reader.images]
    sizes = [image.target.shape[-2:] for image in reader.parts[: reader.images]]
    padded = (image for group in maps for image in group)
    return [image[..., :height, :width] for (height, width), image in zip(sizes, padded, strict=False)]


@metric_class(BlockMeasure)
class BlockError(SegmentationMetric):
    """This is `functional.block_error`. Each of the three parts is averaged over images, then over classes, and
    the value is the mean of the parts. With average="none", a class that was never seen is NaN.

    Examples:
        >>> target = torch.zeros(96, 128, dtype=torch.bool)
        >>> target[24:72, 32:96] = True
        >>> preds = target.clone()
        >>> preds[36:48, 48:64] = False
        >>> BlockError(part="miss")(preds, target)
        tensor(0.0278)
    """

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        part: Part | None = None,
        foreground_block: Sequence[int] = (6, 8),
        background_block: Sequence[int] = (12, 16),
        noise_ratio: float = 0.1,
        exponent: float = 0.9,
        normalize: Literal["all", "errors"] = "all",
        scale: Scale = 1,
        relative: bool = False,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        measure = BlockMeasure(
            part=part,
            foreground_block=foreground_block,
            background_block=background_block,
            noise_ratio=noise_ratio,
            exponent=exponent,
            normalize=normalize,
            scale=scale,
            relative=relative,
        )
        super().__init__(measure, num_classes, ignore_index, average, **options)


for _part, _name, _meaning in (
    ("miss", "misses", "How much of the object is missed in solid regions."),
    ("foreground_false_alarm", "false alarms at objects", "How much is wrongly added to objects, in solid regions."),
    ("background_false_alarm", "false alarms elsewhere", "How much of the background holds solid false objects."),
):
    register_variant(BlockError, f"block_error_{_part}", f"Block error of {_name}", _meaning, part=_part)
register_variant(
    BlockError,
    "relative_block_error",
    "Relative block error",
    "The block error as a share of a blank prediction's.",
    relative=True,
)
