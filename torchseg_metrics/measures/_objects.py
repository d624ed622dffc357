"""The objects of a batch and their overlaps, from the table of joint counts.

An object is known by the cell that stands for it. On a device the table has a cell for every pixel, most of them
unused, so that no shape depends on a value.
"""

from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, shared
from torchseg_metrics._inputs.instances import instance_of, is_stuff
from torchseg_metrics._kernels import paths
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.edges import positions

PREDICTED, TRUE = 0, 1
_SPREAD = 2**16  # Atomics on one address queue up, so a device adds into about so many.


def at(values: Tensor, places: Tensor) -> Tensor:
    """`values[places]`, which would widen int32 places first."""
    return values.index_select(0, places)


def _without_padding(keys: Tensor, batch: Batch) -> Tensor:
    """Predicted keys, with one in the padding that no object has."""
    extents, outside = batch.extents(), 0 if batch.config.objects == "ids" else batch.config.stored_classes
    if not keys.is_cpu:
        for axis in range(1, keys.ndim):
            keys = keys.masked_fill(
                positions(keys, axis) >= extents[:, axis - 1].view(-1, *[1] * (keys.ndim - 1)), outside
            )
        return keys
    cuts: list[Any] = [
        (pair, *[slice(None)] * axis, slice(end, None))
        for pair, ends in enumerate(extents.tolist())
        for axis, end in enumerate(ends)
        if end < keys.shape[1 + axis]
    ]
    keys = keys.clone() if cuts and batch.config.objects == "ids" else keys  # They may be the user's own tensor.
    for cut in cuts:
        keys[cut] = outside
    return keys


def object_keys(batch: Batch, connectivity: int | None) -> tuple[Tensor, Tensor]:
    """Two (P, ...) maps in which each object has a number of its own."""
    config = batch.config
    if config.objects != "components":
        preds, target = batch.segment_keys()
        return _without_padding(preds, batch) if batch.may_be_padded else preds, target
    rule = min(connectivity or 3, config.spatial_dims), 0 if batch.first_class else None, batch.classes
    preds, target = (kernels.connected_components(codes, *rule) for codes in batch.maps)
    if config.stuff and not config.has_channels:
        preds, target = (
            torch.where(is_stuff(codes, config), -1 - codes.int(), keys)
            for codes, keys in zip(batch.maps, (preds, target), strict=True)
        )
    return preds, target


class Overlaps(NamedTuple):
    """The cells that a predicted and a true object of one class share. On a device also all others, with no pixels."""

    pixels: Tensor
    first: Tensor
    objects: tuple[Tensor, Tensor]
    bins: Tensor


class Objects:
    """Tensors have an entry for each cell. Pairs of them are the prediction's and the target's."""

    is_large = True

    def __init__(self, batch: Batch, connectivity: int | None) -> None:
        config, keys = batch.config, object_keys(batch, connectivity)
        self._pairs, self._pair_pixels, self._labels = batch.pairs, batch.target.shape[1:].numel(), batch.labels
        self._void, self._is_compact = batch.classes + 1, paths.path(batch.device) == "numba"
        self._spread = 1 if self._is_compact else max(1, _SPREAD // (batch.pairs * (self._void + 1)))
        all_pixels, self.first, *self.regions = kernels.joint_cells(*keys)
        self.has_crowds = config.objects == "panoptic"
        self._is_crowd = instance_of(at(keys[TRUE].flatten(), self.first), config) == -1 if self.has_crowds else None
        del keys
        self.codes = [at(codes.flatten(), self.first) for codes in batch.maps]
        if not self._is_compact:
            self.codes = [codes.masked_fill_(all_pixels == 0, self._void) for codes in self.codes]
        self._on_void = None
        self.pixels = all_pixels
        if config.objects != "components" and batch.may_be_padded:
            self.pixels = all_pixels * (self.codes[TRUE] != self._void)
            self._on_void = self.sums(self.regions[PREDICTED], all_pixels - self.pixels)
        self._scored = range(batch.first_class, batch.classes)
        is_scored = self.is_scored(self.codes[TRUE])
        self.in_true_object = is_scored if self._is_crowd is None else is_scored & ~self._is_crowd

    def is_scored(self, codes: Tensor) -> Tensor:
        return (
            (codes < self._scored.stop) & (codes >= self._scored.start)
            if self._scored.start
            else codes < self._scored.stop
        )

    def sums(self, objects: Tensor, values: Tensor) -> Tensor:
        """int32, for each object: the sum of the values that belong to it."""
        return torch.zeros_like(self.first).index_add_(0, objects, values.int())

    def extremes(self, objects: Tensor, values: Tensor, which: str) -> Tensor:
        """For each object that has values, their "amin" or "amax"."""
        return values.new_zeros(len(self.first)).scatter_reduce_(0, objects.long(), values, which, include_self=False)

    def bins(self, first: Tensor, codes: Tensor) -> Tensor:
        """Where `by_class` adds the values of some cells."""
        bins = codes.int() if self._pairs == 1 else (first // self._pair_pixels).mul_(self._void + 1).add_(codes)
        return bins if self._spread == 1 else (bins * self._spread).add_(first % self._spread)

    def by_class(self, bins: Tensor, values: Tensor) -> Tensor:
        """(P, K) floats: the sums of bool, int32 or float values."""
        values = values.int() if values.dtype == torch.bool else values
        sums = values.new_zeros(self._pairs * (self._void + 1) * self._spread).index_add_(0, bins, values)
        return widen(sums).view(self._pairs, -1, self._spread).sum(dim=2)[:, self._labels.start : self._labels.stop]

    @cached_property
    def classes(self) -> list[Tensor]:
        """Each object's code. A predicted one may be known by a cell on void."""
        if self._on_void is None:
            return self.codes
        return [self.extremes(self.regions[PREDICTED], self.codes[PREDICTED].int(), "amin"), self.codes[TRUE]]

    @cached_property
    def exists(self) -> list[Tensor]:
        """Which cells stand for an object. A crowd is none."""
        cells = torch.arange(len(self.first), dtype=torch.int32, device=self.first.device)
        kinds = self.is_scored(self.classes[PREDICTED]), self.in_true_object
        return [(regions == cells) & is_object for regions, is_object in zip(self.regions, kinds, strict=True)]

    @cached_property
    def _bins(self) -> list[Tensor]:
        return [self.bins(self.first, codes) for codes in self.classes]

    def total(self, side: int, values: Tensor | None = None) -> Tensor:
        """(P, K): how many objects one side has, or the sum of their values."""
        return self.by_class(self._bins[side], self.exists[side] if values is None else values * self.exists[side])

    @cached_property
    def counts(self) -> list[Tensor]:
        """(P, K) numbers of objects."""
        return [self.total(PREDICTED), self.total(TRUE)]

    @cached_property
    def sizes(self) -> list[Tensor]:
        """Each object's valid pixels."""
        return [self.sums(regions, self.pixels) for regions in self.regions]

    @cached_property
    def on_crowd(self) -> Tensor | None:
        """Each predicted object's pixels on a crowd of its class."""
        if self._is_crowd is None:
            return None
        return self.sums(self.regions[PREDICTED], self.pixels * (self._is_crowd & (self.codes[0] == self.codes[1])))

    @cached_property
    def is_forgivable(self) -> Tensor | None:
        """Whether more than half of a predicted object lies on void, or on a crowd of its class."""
        if self._on_void is None and self.on_crowd is None:
            return None
        on_void, on_crowd = (0 if part is None else part for part in (self._on_void, self.on_crowd))
        return self.sizes[PREDICTED] - on_crowd < on_void + on_crowd

    @cached_property
    def overlaps(self) -> Overlaps:
        is_shared = (self.codes[PREDICTED] == self.codes[TRUE]) & self.in_true_object
        columns = [self.pixels, self.first, *self.regions, self.codes[TRUE]]
        if not self._is_compact:
            return Overlaps(self.pixels * is_shared, self.first, (columns[2], columns[3]), self._bins[TRUE])
        places = is_shared.nonzero()[:, 0]
        pixels, first, predicted, true, codes = (at(column, places) for column in columns)
        return Overlaps(pixels, first, (predicted, true), self.bins(first, codes))

    def overlap_sizes(self, side: int) -> Tensor:
        """For each overlap, the size of one of its objects."""
        return at(self.sizes[side], self.overlaps.objects[side])

    @cached_property
    def ious(self) -> Tensor:
        """For each overlap. Equal ratios give equal floats."""
        pixels = self.overlaps.pixels
        return widen(pixels).div_((self.overlap_sizes(PREDICTED) - pixels).add_(self.overlap_sizes(TRUE)).clamp_(min=1))

    def first_of(self, side: int, chosen: Tensor, late: Tensor | None = None) -> Tensor:
        """Of each object's `chosen` overlaps, the one that starts first; a `late` one only if there is no other."""
        objects, order = self.overlaps.objects[side], self.overlaps.first
        order = (order if late is None else torch.where(late, order, order - torch.iinfo(torch.int32).max)).where(
            chosen, torch.iinfo(torch.int32).max
        )
        return chosen & (order == at(self.extremes(objects, order, "amin"), objects))


@shared
def _objects(batch: Batch, connectivity: int) -> Objects:
    return Objects(batch, connectivity)


def objects_of(batch: Batch, connectivity: int | None) -> Objects:
    """Shared by all measures."""
    dims = batch.config.spatial_dims
    return _objects(batch, min(connectivity or dims, dims) if batch.config.objects == "components" else dims)
