"""A checked batch, and the intermediates that measures share."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.options import Reading
from torchseg_metrics._kernels.numbers import constant, widen

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def shared(
    compute: Callable[Concatenate["Pairs", Arguments], Result],
) -> Callable[Concatenate["Pairs", Arguments], Result]:
    """Compute a function of a batch on first use, and keep it for the other measures."""

    @wraps(compute)
    def once(pairs: "Pairs", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = (compute, *args)
        if key not in pairs.memo:
            pairs.memo[key] = compute(pairs, *args, **kwargs)
        return pairs.memo[key]

    return once


def whole_extents(maps: Tensor) -> Tensor:
    """int64 (N, dims): the size of maps that have no padding."""
    return constant(maps.shape[1:], maps.device).long().repeat(maps.shape[0], 1)


class Pairs:
    """P = N * A * channels pairs of label maps of one size: each image, with each reference, in each channel.

    Results have the layout (N, A, ..., K). K is the number of classes, and 1 for a binary mask or a
    measure without classes.
    """

    def __init__(self, preds: Tensor, target: Tensor, reading: Reading, spacing: Tensor | None) -> None:
        self.images, self.references, self.channels = target.shape[:3]
        self.preds, self.target = preds.flatten(0, 2), target.flatten(0, 2)
        self.reading, self.device, self._spacing = reading, target.device, spacing
        self.memo: dict[Hashable, Any] = {}

    @property
    def classes(self) -> int:
        """How many classes each map can hold, for measures that need to know."""
        assert self.reading.label_count is not None
        return self.reading.label_count

    @property
    def only_objects(self) -> bool:
        """Whether label 0 is merely the rest of a binary mask."""
        return self.reading.multilabel or self.reading.num_classes is None

    @property
    def first_class(self) -> int:
        """The first label that is worth measuring."""
        return int(self.only_objects or 0 in self.reading.unscored_classes)

    def by_image(self, values: Tensor) -> Tensor:
        """(P, ...) to (N, A, ..., channels)."""
        if self.channels == 1:
            return values.reshape(self.images, self.references, *values.shape[1:], 1)
        return values.unflatten(0, (self.images, self.references, self.channels)).movedim(2, -1)

    def by_class(self, values: Tensor) -> Tensor:
        """(P, ..., labels) to (N, A, ..., K). A column for "no class" is dropped."""
        if self.only_objects:
            return self.by_image(values[..., 1])
        return values[..., : self.classes].unflatten(0, (self.images, self.references))

    def only_scored(self, values: Tensor) -> Tensor:
        """(..., K) counts, with 0 for the classes that the options leave out."""
        if self.only_objects and self.reading.ignore_index == 1:
            return torch.zeros_like(values)
        columns = torch.arange(values.shape[-1], device=self.device) if self.reading.unscored_classes else None
        for label in self.reading.unscored_classes:
            values = values * (columns != label)
        return values

    @shared
    def spacing(self) -> Tensor:
        """(P, dims) floats."""
        dims, count = self.reading.spatial_dims, self.target.shape[0]
        if self._spacing is None:
            return constant(self.reading.spacing or (1.0,) * dims, self.device).expand(count, dims).contiguous()
        return self._spacing[:, None].expand(-1, count // self.images, -1).reshape(count, dims).contiguous()

    @shared
    def extents(self) -> Tensor:
        """int64 (P, dims): each pair's size without padding."""
        if self.reading.void is not None:
            return kernels.image_extents(self.target, self.reading.void)
        return whole_extents(self.target)

    @shared
    def diagonal(self, in_pixels: bool, /) -> Tensor:
        """(P,) lengths, in pixels or in ``spacing`` units; 0 where all is void."""
        sides = widen(self.extents()) if in_pixels else self.extents() * self.spacing()
        return (sides * sides).sum(dim=1).sqrt()

    @shared
    def has_pixels(self) -> Tensor:
        """bool (N, A, channels): where the target is not all void."""
        return self.by_image(self.extents()[:, 0] > 0)

    @shared
    def label_counts(self) -> Tensor:
        """(P, 3, labels + 1) floats: each label's pixels in both maps, the prediction and the target."""
        return widen(kernels.class_counts(self.preds, self.target, self.classes))

    @shared
    def edge_flags(self) -> Tensor:
        """uint8 (2, P, ...): the boundaries and surfaces of the prediction and the target."""
        return kernels.edge_flags(self.preds, self.target, self.reading.void)
