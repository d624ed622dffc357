"""Reading what was passed, in pieces that bound the memory."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs.batch import Batch
from torchseg_metrics._inputs.config import Config, Spacing
from torchseg_metrics._inputs.faults import FaultLog
from torchseg_metrics._inputs.sample import Kind, sample_like
from torchseg_metrics._inputs.shapes import Arranged, Images, arrange
from torchseg_metrics._inputs.spacing import read_spacing, stack_rows
from torchseg_metrics._inputs.values import label_maps, winning_labels
from torchseg_metrics._kernels import paths

_MAX_PADDED_SHARE = 2
# An update may take 32 MB, plus four times the labels as int64. Half of the former is left for small tensors.
_FREE_BYTES, _BYTES_PER_LABEL = 2**24, 32
_BYTES_PER_PAIR_PIXEL = 64
"""The most that any measure needs."""


class Group(NamedTuple):
    """Consecutive images with equally many references. Its batches' pairs come by image, reference and channel."""

    images: int
    references: int
    channels: int
    batches: Iterator[Batch]


def _runs(shapes: Sequence[torch.Size], can_pad: bool, max_pixels: int) -> Iterator[slice]:
    """Runs of images that can be scored as one batch, without padding them to more than twice their size."""
    start, canvas, pixels = 0, tuple(shapes[0]), 0
    for index, shape in enumerate(shapes):
        canvas, pixels = tuple(map(max, canvas, shape)), pixels + shape.numel()
        padded = math.prod(canvas) * (index + 1 - start)
        if index > start and padded > min(max_pixels, pixels * (_MAX_PADDED_SHARE if can_pad else 1)):
            yield slice(start, index)
            start, canvas, pixels = index, tuple(shape), shape.numel()
    yield slice(start, len(shapes))


def _stacked(maps: Sequence[Tensor], filler: int | None) -> Tensor:
    canvas = [max(lengths) for lengths in zip(*(image.shape for image in maps), strict=True)]
    dtypes = {image.dtype for image in maps}
    widest = torch.float64 if maps[0].is_floating_point() else torch.int64
    stack = maps[0].new_empty(len(maps), *canvas[1:], dtype=dtypes.pop() if len(dtypes) == 1 else widest)
    # On the CPU, NumPy copies: torch would wake its own threads, whose spinning slows the kernels that follow.
    by_numpy = stack.is_cpu and not stack.is_floating_point()
    arrays: list[Any] = [tensor.numpy() if by_numpy else tensor for tensor in (stack, *maps)]
    whole, *images = arrays
    for index, image in enumerate(images):
        if list(image.shape) != canvas:
            whole[index] = filler
        whole[(index, *map(slice, image.shape[1:]))] = image[0]
    return stack


def _pieces(lengths: Sequence[int], max_pairs: int) -> Iterator[tuple[slice, ...]]:
    """Cut (images, references, channels) into runs of pairs, along the outermost axis that allows it."""
    steps = [max(1, max_pairs // math.prod(lengths[axis + 1 :])) for axis in range(len(lengths))]
    starts = product(*(range(0, length, step) for length, step in zip(lengths, steps, strict=True)))
    return (tuple(slice(start, start + step) for start, step in zip(first, steps, strict=True)) for first in starts)


def _pair_scores(parts: Sequence[Tensor], references: int, multilabel: bool) -> Tensor:
    scores = parts[0] if len(parts) == 1 else _stacked(parts, 0)
    scores = scores[:, None].expand(-1, references, *scores.shape[1:]).flatten(0, 1)
    return scores.flatten(0, 1)[:, None] if multilabel else scores


def _on_sample(work: Callable[["Reader"], Sequence[Tensor]], kind: Kind, config: Config, device: torch.device) -> Any:
    preds, target = sample_like(kind, config)
    return work(Reader(preds.to(device), target.to(device), None, config, at_once=False))


class Reader:
    """One call's predictions, targets and spacing. Bad shapes are refused at once, and bad values as they are read.

    With `at_once` bad values raise, which waits for the device; otherwise `log.counts` has them.
    """

    def __init__(
        self, preds: Images, target: Images, spacing: Spacing | None, config: Config, *, at_once: bool
    ) -> None:
        self.config, self.log = config, FaultLog(config, at_once=at_once)
        self.parts = arrange(preds, target, config)
        self.images = sum(part.target.shape[0] for part in self.parts)
        self.device = self.parts[0].target.device if self.parts else torch.device("cpu")
        self._spacing = None
        self._winners: dict[int, Tensor] = {}
        if not self.images:
            self._stand_in()
        elif spacing is not None:
            spacing = stack_rows(spacing, not isinstance(target, Tensor))
            self._spacing = read_spacing(spacing, self.images, self.device, self.log)
        self.channels = self.parts[0].target.shape[2]

    def _stand_in(self) -> None:
        """One blank pixel, so that an empty batch's results have the right columns before they are cut off."""
        config, size = self.config, [1] * self.config.spatial_dims
        channels = self.parts[0].target.shape[2] if self.parts else (config.multilabel and config.num_classes) or 1
        scores = torch.zeros(1, channels if config.multilabel else len(config.labels), *size, device=self.device)
        self.parts = [Arranged(scores, scores.new_zeros(1, 1, channels, *size, dtype=torch.uint8))]
        self.log.at_once = False

    def _labels(self, index: int) -> Tensor:
        """A part's `winning_labels`. They are kept, so that a picture need not read every score again."""
        if index not in self._winners:
            self._winners[index] = winning_labels(self.parts[index].preds, self.config)
        return self._winners[index]

    def verify(self, subject: Hashable, work: Callable[["Reader"], Sequence[Tensor]]) -> None:
        """On a card, see that `work` is right on built-in batches like these images, once for each `subject`."""
        if not paths.is_card(self.device):
            return
        for kind in {Kind(a.dtype, b.dtype, a.shape[1], a.stride(1) == 1) for a, b in self.parts}:
            trial = partial(_on_sample, work, kind, self.config, self.device)
            paths.verify(self.device, (subject, self.config, kind), trial)

    def _max_pixels(self, is_lean: bool) -> int:
        """How many pixels the pairs of one piece may have."""
        labels = sum(part.target.numel() // self.channels * (1 + 1 / part.target.shape[1]) for part in self.parts)
        cost = _BYTES_PER_PAIR_PIXEL
        if is_lean and paths.path(self.device) in ("numba", "triton") and len(self.parts) == 1:
            preds, target = self.parts[0]
            cost = 10 + 2 * (preds.itemsize + target.itemsize) + 8 * target.is_floating_point()
        return int(_FREE_BYTES + _BYTES_PER_LABEL * labels) // cost

    def groups(self, *, is_lean: bool = False, may_pad: bool = True) -> Iterator[Group]:
        """The images, in order. `is_lean` promises that only pixels are counted, which allows larger pieces."""
        images, references, channels = self.parts[0].target.shape[:3]
        if len(self.parts) == references == channels == 1:  # The usual batch, which always fits.
            yield Group(images, 1, 1, map(self.batch, [0]))
            return
        max_pixels, shapes = self._max_pixels(is_lean), [part.target.shape for part in self.parts]
        for run in _runs(shapes, may_pad and self.config.void is not None, max_pixels):
            if run.stop - run.start > 1:
                references = max(shape[1] for shape in shapes[run])
                yield Group(run.stop - run.start, references, self.channels, iter([self._joined(run, references)]))
            else:
                lengths = shapes[run.start][:3]
                pieces = _pieces(lengths, max_pixels // shapes[run.start][3:].numel())
                whole = shapes[run.start].numel() <= max_pixels
                batches = map(partial(self.batch, run.start), [None] if whole else pieces)
                yield Group(lengths[0], lengths[1], lengths[2], batches)

    def batch(self, index: int, piece: tuple[slice, ...] | None = None) -> Batch:
        """One of the `parts`, or a piece of it: some images, references and channels."""
        (given, target), preds, multilabel = self.parts[index], self._labels(index), self.config.multilabel
        spacing = None if self._spacing is None else self._spacing[index : index + target.shape[0]]
        channels = range(self.channels)
        if piece is not None:
            own = (piece[0], piece[2]) if multilabel else piece[:1]
            given, preds, target, channels = given[own], preds[own], target[piece], channels[piece[2]]
            spacing = None if spacing is None else spacing[piece[0]]
        maps = label_maps(given, preds, target, self.log)
        scores = partial(_pair_scores, [given], target.shape[1], multilabel) if given.is_floating_point() else None
        return Batch(maps[0].flatten(0, 2), maps[1].flatten(0, 2), self.config, spacing, channels, scores)

    def _joined(self, run: slice, references: int) -> Batch:
        given = [part.preds for part in self.parts[run]]
        images = zip(
            given, map(self._labels, range(run.start, run.stop)), (part.target for part in self.parts[run]), strict=True
        )
        sides = zip(*(label_maps(*image, self.log) for image in images), strict=True)
        preds, target = (_stacked(side, self.config.void).flatten(0, 2) for side in sides)
        has_scores = all(image.is_floating_point() for image in given)
        scores = partial(_pair_scores, given, references, self.config.multilabel) if has_scores else None
        spacing = None if self._spacing is None else self._spacing[run]
        return Batch(
            preds, target, self.config, spacing, range(self.channels), scores, is_joined=self.config.void is not None
        )
