"""What a measure is, for function, class, suite and command line alike."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor

from torchseg_metrics._inputs import FaultLog, Images, InputOptions, Pairs, Reading, read_batch
from torchseg_metrics.functional.means import mean_of_ratios


def mean_over_references(values: Tensor) -> Tensor:
    """(N, A, ...) to (N, ...), without the undefined ones."""
    return values[:, 0] if values.shape[1] == 1 else values.nanmean(dim=1)


def sum_over_references(values: Tensor) -> Tensor:
    """(N, A, ...) to (N, ...)."""
    return values[:, 0] if values.shape[1] == 1 else values.sum(dim=1)


def as_ratios(scores: Tensor) -> list[Tensor]:
    """Numerators and denominators whose sums give the mean of the defined scores."""
    return [scores.nan_to_num(0.0), scores.eq(scores)]


@dataclass(frozen=True, kw_only=True)
class Measure(ABC):
    """A formula with its checked options.

    An image's *tally* is (rows, K): ``parts`` rows of numerators, as many of denominators, then ``notes``.
    """

    has_classes: ClassVar[bool] = False
    is_partition: ClassVar[bool] = False
    only_2d: ClassVar[bool] = False
    parts: ClassVar[int] = 1
    notes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def scores(self, pairs: Pairs) -> Tensor:
        """(N, A, K), NaN where undefined."""

    def ratios(self, pairs: Pairs, scores: Tensor | None) -> list[Tensor]:
        """Numerators and denominators, each (N, parts, K). ``scores`` are given if they are known."""
        return as_ratios(mean_over_references(self.scores(pairs) if scores is None else scores)[:, None])

    def note_rows(self, pairs: Pairs) -> list[Tensor]:
        """The tally's (N, notes, K) rows, if it has any."""
        return []

    def tally(self, pairs: Pairs, scores: Tensor | None = None) -> Tensor:
        """(N, rows, K) floats."""
        return torch.cat([*self.ratios(pairs, scores), *self.note_rows(pairs)], dim=1)

    def image_scores(self, pairs: Pairs, scores: Tensor) -> Tensor:
        """(N,): one number for each image, to rank it by."""
        return mean_over_references(scores).nanmean(dim=-1)

    def split(self, tallies: Tensor) -> tuple[Tensor, Tensor]:
        """The (..., parts, K) numerators and denominators."""
        return tallies[..., : self.parts, :], tallies[..., self.parts : 2 * self.parts, :]

    def overall(self, tallies: Tensor) -> Tensor:
        """(..., rows, K) summed tallies to (...)."""
        return mean_of_ratios(*self.split(tallies))

    def per_class(self, tallies: Tensor) -> Tensor:
        """(..., rows, K) summed tallies to (..., K)."""
        return torch.div(*self.split(tallies)).nanmean(dim=-2)

    @classmethod
    def refusal(cls, reading: Reading) -> str | None:
        """Why this measure does not apply to such inputs, if it does not."""
        if cls.only_2d and reading.spatial_dims != 2:
            return "This measure is defined for 2D images only, not spatial_dims=3. Pass the slices as a batch."
        if cls.is_partition and reading.multilabel:
            return "This measure compares partitions, with one label a pixel, so it cannot take multilabel=True."
        return None

    def reading(self, options: Mapping[str, Any]) -> Reading:
        """How this measure reads its inputs under the given ``InputOptions``."""
        if unknown := options.keys() - InputOptions.__optional_keys__:
            known = sorted({*InputOptions.__optional_keys__, *(field.name for field in fields(self))})
            raise ValueError(f"Unknown option {', '.join(sorted(unknown))}. The options are {', '.join(known)}.")
        reading = Reading(**options, any_ids=self.is_partition and options.get("num_classes") is None)
        if refusal := self.refusal(reading):
            raise ValueError(refusal)
        return reading

    def check_classes(self, classes: int) -> None:  # noqa: B027
        """Raise if the options do not fit this many classes."""

    def _keep(self, **checked: Any) -> None:
        """Store options in their checked form."""
        vars(self).update(checked)


Kind = TypeVar("Kind", bound=Measure)


def split_options(kind: type[Kind], options: Mapping[str, Any]) -> tuple[Kind, dict[str, Any]]:
    """A measure made from the options that are its own, and the other options."""
    others = dict(options)
    return kind(**{field.name: others.pop(field.name) for field in fields(kind) if field.name in others}), others


def read_at_once(
    measure: Measure, preds: Images, target: Images, options: Mapping[str, Any]
) -> tuple[list[Pairs], int]:
    """``read_batch`` for a function, which raises for bad values before it returns."""
    reading = measure.reading({**options, "spacing": None})
    return read_batch(preds, target, options.get("spacing"), FaultLog(reading, at_once=True))


def score_images(
    measure: Measure,
    preds: Images,
    target: Images,
    options: Mapping[str, Any],
    formula: Callable[[Pairs], Tensor] | None = None,
) -> Tensor:
    """Each image's mean over its references of ``formula``, by default the scores: float32 (N, [C,] ...)."""
    groups, images = read_at_once(measure, preds, target, options)
    values = torch.cat([mean_over_references((formula or measure.scores)(pairs)) for pairs in groups])[:images]
    keeps_classes = groups[0].reading.has_class_axis and measure.has_classes
    return (values.movedim(-1, 1) if keeps_classes else values[..., 0]).float()
