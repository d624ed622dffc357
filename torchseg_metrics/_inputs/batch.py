"""A checked batch, and the intermediates that measures share."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.config import Config
from torchseg_metrics._inputs.spacing import Rows
from torchseg_metrics._kernels.numbers import repeated, wide_float, widen

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
_SEQUENCES = list, tuple


def _as_key(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, _SEQUENCES):
        return tuple(map(_as_key, value))
    return (type(value), value) if type(value).__hash__ is not None else id(value)


def shared(
    compute: Callable[Concatenate["Batch", Arguments], Result],
) -> Callable[Concatenate["Batch", Arguments], Result]:
    """Decorate a function of a batch, so that it runs once for each choice of its other arguments.

    Other measures get the same result, so none may change it in place.
    """

    @wraps(compute)
    def once(batch: "Batch", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = compute, tuple(map(_as_key, args)), _as_key(sorted(kwargs.items())) if kwargs else None
        if key not in batch.memo:
            # The arguments stay alive, since some are known by their ids.
            batch.memo[key] = compute(batch, *args, **kwargs), args, kwargs
            batch._large += [key] * getattr(batch.memo[key][0], "is_large", False)
        return batch.memo[key][0]

    return once


def reading(compute: Callable[Concatenate["Batch", Arguments], Tensor]) -> Callable[..., Tensor]:
    """`shared`, for a function from the pixels to a few numbers for each pair, along a first axis.

    Its other arguments are hashable and come by place. Measures that see pixels only so can be scored later, for many
    batches at once.
    """

    @wraps(compute)
    def read(batch: "Batch", /, *args: Any) -> Tensor:
        return batch.answer(compute, args)

    return read


def whole_extents(maps: Tensor) -> Tensor:
    """int64 (N, dims): the size of maps that have no padding."""
    return repeated(maps.shape[1:], maps.shape[0], torch.int64, maps.device)


class ClassSizes(NamedTuple):
    """Each class's valid pixels, as (P, K) floats.

    Attributes:
        shared: In both maps: the true positives.
        predicted: In the prediction.
        actual: In the target.
    """

    shared: Tensor
    predicted: Tensor
    actual: Tensor


class Batch:
    """P pairs of label maps of one size, as a measure's `count` gets them.

    A pair is one image's prediction with one of its references and, with `multilabel` or `groups`, in one channel.
    Results for classes have K columns, one for each of `labels`. Methods compute once, and share what they return.

    Attributes:
        preds: (P, H, W) or (P, D, H, W) integers. Beside the classes, `config.label_count` means "no class", and
            `config.void` marks void and padding in both maps. With `config.any_ids` they are the ids as given, and
            only the target marks void.
        target: The same.
        pairs: P.
        labels: The label of each column: every class or, in a binary mask, only 1.
        config: The input options, as attributes.
        device: Where the maps are.
        may_be_padded: Whether a pair can be smaller than the maps.
    """

    def __init__(
        self,
        preds: Tensor,
        target: Tensor,
        config: Config,
        spacing: Tensor | Rows | None = None,
        channels: range = range(1),
        scores: Callable[[], Tensor] | None = None,
        is_joined: bool = False,
        keys: Callable[[], Iterable[Tensor]] | None = None,
    ) -> None:
        self._maps, self.config, self.device = (preds, target), config, target.device
        self.pairs, self._keys = target.shape[0], keys
        self.labels, self._spacing, self._channels, self._scores = config.labels, spacing, channels, scores
        self.may_be_padded = is_joined or config.has_void
        self.memo: dict[Hashable, Any] = {}
        self._large: list[Hashable] = []

    @property
    def maps(self) -> tuple[Tensor, Tensor]:
        """`preds` and `target`."""
        return self._maps

    @property
    def preds(self) -> Tensor:
        return self.maps[0]

    @property
    def target(self) -> Tensor:
        return self.maps[1]

    def with_maps(self, preds: Tensor, target: Tensor) -> "Batch":
        """The same pairs with other label maps, and so with nothing shared yet."""
        return Batch(
            preds, target, self.config, self._spacing, self._channels, self._scores, self.may_be_padded, self._keys
        )

    def on_host(self) -> "Batch":
        """The same on the CPU, after one wait for the device."""
        maps = torch.stack(self.maps).cpu()
        return self.with_maps(maps[0], maps[1])

    def answer(self, compute: Callable[..., Tensor], args: tuple[Any, ...]) -> Tensor:
        """What a `reading` function gives for this batch."""
        if (compute, args) not in self.memo:
            self.memo[compute, args] = (compute(self, *args),)
        return self.memo[compute, args][0]

    def forget_large(self) -> None:
        """Drop the shared results that say `is_large`, so that those of two families never add up."""
        while self._large:
            self.memo.pop(self._large.pop(), None)

    @property
    def classes(self) -> int:
        """How many labels a map can hold, for measures that need to know: 2 in a binary mask."""
        assert self.config.label_count is not None
        return self.config.label_count

    @property
    def first_class(self) -> int:
        """The first label that is worth measuring."""
        return int(self.labels.start or 0 in self.config.unscored_classes)

    def columns(self, values: Tensor) -> Tensor:
        """(P, ..., K) from values that have an entry for each label along their last axis."""
        return values if values.shape[-1] == len(self.labels) else values[..., self.labels.start : self.labels.stop]

    def per_class(self, values: Sequence[float]) -> Tensor:
        """(P, K) from an option that has a number for each class, or with `multilabel` for each channel."""
        own = values[self._channels.start : self._channels.stop] if self.config.has_channels else values
        rows = repeated(own, self.pairs // len(self._channels), wide_float(self.device), self.device)
        return rows.view(self.pairs, -1)

    @property
    def has_scores(self) -> bool:
        """Whether the predictions came as floats, with a channel for each mask or class."""
        return self._scores is not None

    @shared
    def scores(self) -> Tensor:
        """The float predictions as they were given, with 0 in the padding: (P, channels, ...).

        One channel holds the object's probability, or its logit with `config.from_logits`.
        """
        if self._scores is None:
            raise ValueError("This measure reads the scores themselves, but preds holds labels. Pass float scores.")
        return self._scores().to(self.device)

    def segment_keys(self) -> tuple[Tensor, Tensor]:
        """With `objects` as "ids" or "panoptic": two (P, ...) maps, with one number for each segment."""
        assert self._keys is not None
        preds, target = (keys.to(self.device) for keys in self._keys())
        return preds, target

    @shared
    def spacing(self) -> Tensor:
        """(P, dims) floats: the size of a pixel."""
        dims, count = self.config.spatial_dims, self.pairs
        rows = self._spacing if self._spacing is not None else [self.config.spacing or (1.0,) * dims]
        if not isinstance(rows, Tensor):
            if len(set(rows)) == 1:
                return repeated(rows[0], count, wide_float(self.device), self.device)
            rows = repeated([step for row in rows for step in row], 1, wide_float(self.device), self.device)
        rows = widen(rows.to(self.device)).reshape(-1, 1, dims)
        return rows.expand(-1, count // len(rows), -1).reshape(count, dims).contiguous()

    @reading
    def extents(self) -> Tensor:
        """int64 (P, dims): each pair's size without padding; 0 where all is void."""
        return self._find_extents()

    def _find_extents(self) -> Tensor:
        if self.config.void is not None:
            return kernels.image_extents(self.target, self.config.void)
        return whole_extents(self.target)

    @shared
    def has_pixels(self) -> Tensor:
        """bool (P,): where the target is not all void."""
        return self.extents()[:, 0] > 0

    def diagonal(self, in_pixels: bool = False) -> Tensor:
        """(P,) lengths, in `spacing` units or in pixels."""
        return self._diagonal(in_pixels)

    @reading
    def _diagonal(self, in_pixels: bool) -> Tensor:
        if not in_pixels and self._spacing is None and self.config.spacing is None:
            return self._diagonal(True)
        sides = widen(self.extents()) if in_pixels else self.extents() * self.spacing()
        return (sides * sides).sum(dim=1).sqrt()

    @shared
    def label_counts(self) -> Tensor:
        """(P, 3, classes + 1) floats: the pixels of each label, then of "no class", in both maps and in each."""
        return widen(self._whole_counts())

    @reading
    def _whole_counts(self) -> Tensor:
        return self._count_labels()

    def _count_labels(self) -> Tensor:
        return kernels.class_counts(self.preds, self.target, self.classes)

    @shared
    def joint_counts(self) -> Tensor:
        """(P, classes, classes + 1) floats: each label's pixels in the target, by predicted label or "no class"."""
        return widen(kernels.joint_counts(self.preds, self.target, list(range(self.classes + 1)))[:, :-1])

    @shared
    def class_sizes(self) -> ClassSizes:
        """Each class's pixels in both maps, in the prediction and in the target."""
        return ClassSizes(*self.columns(self.label_counts()).unbind(dim=1))

    @shared
    def valid_pixels(self) -> Tensor:
        """(P, 1) floats: the pixels that are not void."""
        return self.label_counts()[:, 2].sum(dim=1, keepdim=True)

    @shared
    def edge_flags(self) -> Tensor:
        """uint8 (2, P, ...): not 0 on the surfaces of the prediction's classes, and on those of the target's."""
        return kernels.edge_flags(self.preds, self.target, self.config.void)
