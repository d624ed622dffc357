"""What the measures with one score for each class have in common."""

import math
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, option, shared
from torchseg_metrics._inputs.checks import number
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics.core.measure import Measure, Rows


@shared
def _presence(batch: Batch) -> Tensor:
    """(P, 2, K): 1 where a class is in the prediction, and where it is in the target."""
    return batch.columns(batch.label_counts())[:, 1:].sign()


@shared
def missed_and_invented(batch: Batch) -> Rows:
    """1 where a class is in the target only, and where it is in the prediction only."""
    missed, invented = (_presence(batch).flip(1) - _presence(batch)).clamp_(min=0).unbind(dim=1)
    return {"missed": missed, "invented": invented}


@shared
def _masks_with_class(batch: Batch) -> tuple[Tensor, Tensor]:
    return _presence(batch).all(dim=1), _presence(batch).any(dim=1)


@shared
def _empty_scores(batch: Batch, one_empty: float | None, both_empty: float) -> Tensor:
    in_either = _masks_with_class(batch)[1]
    worst = batch.diagonal()[:, None] if one_empty is None else widen(in_either) * one_empty
    return torch.where(in_either, worst, both_empty)


def checked_both_empty(score: float) -> float:
    """That option of a similarity."""
    return number("both_empty", score, "in [0, 1], or NaN", lambda x: not (x < 0 or x > 1))


class CountsEmpty(Measure):
    """A class measure that gives a missed or invented class the worst score, and so counts them."""

    has_classes, notes = True, ("missed", "invented")

    @property
    @abstractmethod
    def empty_scores(self) -> tuple[float | None, float]:
        """For a class in one mask only, with None for the diagonal, and for a class in neither."""

    def filled(self, batch: Batch, scores: Tensor) -> Rows:
        """The rows, from a score for each label that is right wherever both masks have it."""
        scores = batch.columns(scores).where(_masks_with_class(batch)[0], _empty_scores(batch, *self.empty_scores))
        return {"score": scores, **missed_and_invented(batch)}


class Similarity(CountsEmpty):
    """A class measure in [0, 1] that is best at 1."""

    higher_is_better = True
    bounds: ClassVar[tuple[float, float]] = 0, 1
    both_empty: float = option(math.nan, "The score of a class in neither mask. NaN leaves it out; DAVIS takes 1.0.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(both_empty=checked_both_empty(self.both_empty))

    @property
    def empty_scores(self) -> tuple[float, float]:
        return 0.0, self.both_empty
