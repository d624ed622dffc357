"""Reading what was passed, in pieces that bound the memory."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs.batch import Batch
from torchseg_metrics._inputs.config import Config, Spacing, is_metadata
from torchseg_metrics._inputs.faults import FaultLog
from torchseg_metrics._inputs.groups import GroupBatch
from torchseg_metrics._inputs.instances import OUTSIDE, encoded_segments, paired_keys
from torchseg_metrics._inputs.sample import Kind, sample_like
from torchseg_metrics._inputs.shapes import MAX_PIXELS, Arranged, Images, arrange
from torchseg_metrics._inputs.spacing import from_metadata, read_spacing, stack_rows
from torchseg_metrics._inputs.values import at_size, label_maps, winning_labels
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


def _pair_scores(given: Sequence[Arranged], references: int, config: Config) -> Tensor:
    parts = [at_size(preds, target.shape[3:], config) for preds, target in given]
    scores = parts[0] if len(parts) == 1 else _stacked(parts, 0)
    scores = scores[:, None].expand(-1, references, *scores.shape[1:]).flatten(0, 1)
    return scores.flatten(0, 1)[:, None] if config.multilabel else scores


def _pair_keys(images: Sequence[Arranged]) -> list[Tensor]:
    keys = (paired_keys(image, is_padded=len(images) > 1) for image in images)
    return [(side[0] if len(side) == 1 else _stacked(side, OUTSIDE)).flatten(0, 2) for side in zip(*keys, strict=True)]


class _Read(NamedTuple):
    """Some images' `label_maps`, their scores if they have any, and what tells their segments apart."""

    preds: Tensor
    target: Tensor
    given: Arranged
    keys: Arranged


def _on_sample(work: Callable[["Reader"], Sequence[Tensor]], kind: Kind, config: Config, device: torch.device) -> Any:
    preds, target = sample_like(kind, config)
    return work(
        Reader(preds.to(device), target.to(device), 1.0 if is_metadata(config.spacing) else None, config, at_once=False)
    )


class Reader:
    """One call's predictions, targets and spacing. Bad shapes are refused at once, and bad values as they are read.

    With `at_once` bad values raise, which waits for the device; otherwise `log.counts` has them. Groups are made of
    what `source` reads, which may serve other measures too.
    """

    def __init__(
        self,
        preds: Images,
        target: Images,
        spacing: Spacing | None,
        config: Config,
        *,
        at_once: bool,
        source: "Reader | None" = None,
    ) -> None:
        self.config, self._source = config, None
        self._winners: dict[int, Tensor] = {}
        self._kept: dict[Any, _Read] | None = None
        """The latest label maps, if another reader may ask for them too."""
        if config.groups is not None and not config.multilabel:
            self._source = source or Reader(preds, target, spacing, config.ungrouped, at_once=at_once)
            self._source._kept = self._source._kept or {}
        self.log: FaultLog = FaultLog(config, at_once=at_once) if self._source is None else self._source.log
        self.parts: list[Arranged] = arrange(preds, target, config) if self._source is None else self._source.parts
        self.images: int = (
            sum(part.target.shape[0] for part in self.parts) if self._source is None else self._source.images
        )
        self.device = self.parts[0].target.device if self.parts else torch.device("cpu")
        self._spacing = None if self._source or not self.images else self._read_spacing(preds, target, spacing)
        if not self.images and self._source is None:
            self._stand_in()
        is_panoptic = config.objects == "panoptic" and self.images and self._source is None
        self._instances = arrange(preds, target, config, plane=1) if is_panoptic else self.parts
        self.channels = len(config.groups) if config.groups else self.parts[0].target.shape[2]

    def _read_spacing(self, preds: Images, target: Images, spacing: Any) -> Any:
        config = self.config
        if is_metadata(config.spacing if spacing is None else spacing):
            spacing = from_metadata(preds, target, self.images, config.spatial_dims, is_resized=config.resize)
        if spacing is None:
            return None
        return read_spacing(stack_rows(spacing, isinstance(target, list | tuple)), self.images, self.device, self.log)

    def _stand_in(self) -> None:
        """One blank pixel, so that an empty batch's results have the right columns before they are cut off."""
        config, size = self.config, [1] * self.config.spatial_dims
        channels = self.parts[0].preds.shape[1] if self.parts and config.multilabel else config.columns or 1
        scores = torch.zeros(1, channels if config.multilabel else len(config.labels), *size, device=self.device)
        scores = scores if config.objects == "components" else scores[:, : channels if config.multilabel else 1].byte()
        target_channels = channels if config.multilabel and config.groups is None else 1
        self.parts = [Arranged(scores, scores.new_zeros(1, 1, target_channels, *size, dtype=torch.uint8))]
        self.log = FaultLog(replace(config, validate_args=False), at_once=False)
        self._spacing = [(1.0,) * len(size)]

    def _labels(self, index: int) -> Tensor:
        """A part's `winning_labels`. They are kept, so that a picture need not read every score again."""
        if index not in self._winners:
            preds, target = self.parts[index]
            self._winners[index] = winning_labels(preds, target.shape[3:], self.config)
        return self._winners[index]

    def verify(self, subject: Hashable, work: Callable[["Reader"], Sequence[Tensor]]) -> None:
        """On a card, see that `work` is right on built-in batches like these images, once for each `subject`."""
        if not paths.is_card(self.device):
            return
        for kind in {
            Kind(a.dtype, b.dtype, a.shape[1], a.stride(1) == 1, a.shape[2:] != b.shape[3:]) for a, b in self.parts
        }:
            trial = partial(_on_sample, work, kind, self.config, self.device)
            paths.verify(self.device, (subject, self.config, kind), trial)

    def _max_pixels(self, is_lean: bool) -> int:
        """How many pixels the pairs of one piece may have."""
        labels = sum(target.numel() // target.shape[2] * (1 + 1 / target.shape[1]) for _, target in self.parts)
        cost = _BYTES_PER_PAIR_PIXEL
        if is_lean and paths.path(self.device) in ("numba", "triton") and len(self.parts) == 1:
            preds, target = self.parts[0]
            cost = 10 + 2 * (preds.itemsize + target.itemsize) + 8 * (target.is_floating_point() + self.config.resize)
        return min(int(_FREE_BYTES + _BYTES_PER_LABEL * labels) // cost, MAX_PIXELS)

    def groups(self, *, is_lean: bool = False, may_pad: bool = True) -> Iterator[Group]:
        """The images, in order. `is_lean` promises that only pixels are counted, which allows larger pieces."""
        images, references = self.parts[0].target.shape[:2]
        # Groups that are only counted need no masks.
        drawn = 1 if is_lean and self._source is not None else self.channels
        if len(self.parts) == references == drawn == 1 and self.parts[0].target.numel() <= MAX_PIXELS:
            yield Group(images, 1, self.channels, map(self.batch, [0]))  # The usual batch, which always fits.
            return
        shapes = [torch.Size([*target.shape[:2], drawn, *target.shape[3:]]) for _, target in self.parts]
        max_pixels = self._max_pixels(is_lean)
        for run in _runs(shapes, may_pad and self.config.void is not None, max_pixels):
            if run.stop - run.start > 1:
                references = max(shape[1] for shape in shapes[run])
                yield Group(run.stop - run.start, references, self.channels, iter([self._joined(run)]))
            else:
                lengths = shapes[run.start][:3]
                pieces = _pieces(lengths, max_pixels // shapes[run.start][3:].numel())
                if drawn < self.channels:
                    pieces = ((*piece[:2], slice(None)) for piece in pieces)
                whole = shapes[run.start].numel() <= max_pixels
                batches = map(partial(self.batch, run.start), [None] if whole else pieces)
                yield Group(lengths[0], lengths[1], self.channels, batches)

    def _read(self, index: int, piece: tuple[slice, ...] | None, channels: range) -> _Read:
        config, given, labels, keys, codes = (
            self.config,
            self.parts[index],
            self._labels(index),
            self._instances[index],
            None,
        )
        if piece is not None:
            ours, theirs = (
                (piece[0], piece[2]) if config.multilabel else piece[:1],
                piece[:2] if config.groups else piece,
            )
            given, keys, labels = (
                *(Arranged(each.preds[ours], each.target[theirs]) for each in (given, keys)),
                labels[ours],
            )
        if config.objects == "panoptic" and self.images:
            codes, keys = encoded_segments(given, keys, config)
        return _Read(*label_maps(given.preds, labels, given.target, self.log, channels, codes), given, keys)

    def _batch_of(self, read: Sequence[_Read], spacing: Any, channels: range) -> Batch:
        config, is_joined = self.config, len(read) > 1
        preds, target = (
            _stacked(side, config.void) if is_joined else side[0] for side in list(zip(*read, strict=True))[:2]
        )
        has_scores = all(each.given.preds.is_floating_point() for each in read)
        scores = partial(_pair_scores, [each.given for each in read], target.shape[1], config) if has_scores else None
        keys, is_padded = partial(_pair_keys, [each.keys for each in read]), is_joined and config.void is not None
        return Batch(preds.flatten(0, 2), target.flatten(0, 2), config, spacing, channels, scores, is_padded, keys)

    def batch(self, index: int, piece: tuple[slice, ...] | None = None) -> Batch:
        """One of the `parts`, or a piece of it: some images, references and channels."""
        channels = range(self.channels)[piece[2] if piece else slice(None)]
        if self._source is not None:
            return GroupBatch(self._source.batch(index, piece and (*piece[:2], slice(None))), self.config, channels)
        images, references = self.parts[index].target.shape[:2]
        spacing = (
            None if self._spacing is None else self._spacing[index : index + images][piece[0] if piece else slice(None)]
        )
        if self._kept is None:
            return self._batch_of([self._read(index, piece, channels)], spacing, channels)
        place = (
            index,
            *((range(images)[piece[0]], range(references)[piece[1]]) if piece else (range(images), range(references))),
        )
        self._kept = {place: self._kept.get(place) or self._read(index, piece, channels)}
        return self._batch_of([self._kept[place]], spacing, channels)

    def _joined(self, run: slice) -> Batch:
        channels = range(self.channels)
        if self._source is not None:
            return GroupBatch(self._source._joined(run), self.config, channels)
        read = [self._read(index, None, channels) for index in range(run.start, run.stop)]
        return self._batch_of(read, None if self._spacing is None else self._spacing[run], channels)
