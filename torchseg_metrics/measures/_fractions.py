"""What the measures have in common that divide one pixel count by another."""

import math
from abc import abstractmethod
from typing import ClassVar, Literal

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, option
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics.core.measure import RATIO, Fraction, Rows


class PixelFraction(Fraction):
    uses_spacing, is_lean = False, True
    bounds: ClassVar[tuple[float, float]] = 0, 1


class ClassFraction(PixelFraction):
    """One for each class. The averages other than "macro" keep what they need in notes."""

    has_classes = True
    average: Literal["macro", "micro", "weighted"] = option("macro", "How the classes make one value.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("average", self.average, ("macro", "micro", "weighted"))
        more = ("weight",) if self.average == "weighted" else ("micro", "weight") if self._is_micro_by_image else ()
        self._keep(notes=(*type(self).notes, *more))

    @property
    def _is_micro_by_image(self) -> bool:
        return self.average == "micro" and self.pool == "image"

    @abstractmethod
    def ratio(self, batch: Batch) -> Rows:
        """The "numerator" and the "denominator", and any notes of its own."""

    def count(self, batch: Batch) -> Rows:
        if self.average == "macro":
            return self.ratio(batch)
        return {**self.ratio(batch), **dict.fromkeys(("micro", "weight"), batch.class_sizes().actual)}

    def _micro(self, rows: Rows) -> Tensor:
        return self.score({name: rows[name].sum(dim=-1) for name in RATIO})

    def across_classes(self, rows: Rows, config: Config) -> Rows:
        if not self._is_micro_by_image:
            return rows
        scores = self._micro({name: config.fill_unscored(rows[name].clone(), 0) for name in RATIO})
        weights = (~scores.isnan()).to(scores.dtype)
        weights = weights / weights.sum(dim=1, keepdim=True).clamp(min=1)  # An image weighs 1, whatever its references.
        notes = {"micro": scores.nan_to_num(0.0) * weights, "weight": weights}
        return {**rows, **{name: note[..., None].expand_as(rows["weight"]) for name, note in notes.items()}}

    def value(self, tally: Rows) -> Tensor:
        if self._is_micro_by_image:
            return tally["micro"].sum(dim=-1) / tally["weight"].sum(dim=-1)
        if self.average == "micro":
            return self._micro(tally)
        scores = self.pooled_scores(tally)
        if self.average == "macro":
            return self.summary(scores)
        weights = torch.where(scores.isnan(), 0, tally["weight"])
        return (scores.nan_to_num(0.0, math.inf) * weights).sum(dim=-1) / weights.sum(dim=-1)

    @property
    def is_mean_of_ratios(self) -> bool:
        return self.has_ratios and self.average == "macro"

    @property
    def is_ranked_by_value(self) -> bool:
        return self.average != "macro"
