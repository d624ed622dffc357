"""Errors that can be given as a share of a blank prediction's."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Images, option
from torchseg_metrics._inputs.checks import flag
from torchseg_metrics.core.measure import Measure, Rows, mean_over_references
from torchseg_metrics.core.scorer import as_result, reference_scores


class CanBeRelative(Measure):
    """With `relative`, a score's first axis holds the prediction's and the blank's, which are reduced alike."""

    higher_is_better = False
    score_axes: ClassVar[tuple[int, ...]] = ()
    relative: bool = option(
        False,
        "Divide by what a blank prediction scores on the same targets: 0 is perfect, and 1 no better than nothing. "
        "NaN where the blank scores 0.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(relative=flag("relative", self.relative))
        if self.relative:
            self._keep(bounds=(0, math.inf))

    @abstractmethod
    def errors(self, batch: Batch, *, of_blank: bool) -> Tensor:
        """(P, *score_axes, [K]) scores of the prediction, or of one that has no class anywhere."""

    def single(self, scores: Tensor) -> Tensor:
        """(...) from (..., *score_axes, [K])."""
        return scores

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        return (2,) * self.relative + self.score_axes if name == "score" else ()

    def count(self, batch: Batch) -> Rows:
        own = self.errors(batch, of_blank=False)
        return {"score": torch.stack([own, self.errors(batch, of_blank=True)], dim=1) if self.relative else own}

    def divided(self, values: Tensor, dim: int = -1) -> Tensor:
        """The prediction's values over the blank's, if it has them along `dim`."""
        if not self.relative:
            return values
        own, blank = values.select(dim, 0), values.select(dim, 1)
        return own / blank.where(blank > 0, math.nan)

    def summary(self, scores: Tensor) -> Tensor:
        return self.divided(self.single(scores))

    def image_scores(self, scores: Tensor) -> Tensor:
        # References may define different parts, so each gets its single score first.
        return self.divided(mean_over_references(self.single(scores)))

    @property
    def is_mean_of_ratios(self) -> bool:
        return not self.relative

    def of_images(self, preds: Images, target: Images, inputs: Mapping[str, Any]) -> Tensor:
        """As a function: each image's single score."""
        groups, reader = reference_scores(self, preds, target, inputs, self.score)
        return as_result([self.image_scores(scores) for scores in groups], reader, has_classes=False)

    def parts_of_images(self, preds: Images, target: Images, inputs: Mapping[str, Any]) -> Tensor:
        """As a function: each image's (N, [C], *score_axes) scores."""
        groups, reader = reference_scores(self, preds, target, inputs, self.score)
        return as_result([self.divided(mean_over_references(each), dim=1) for each in groups], reader, self.has_classes)
