"""What the measures with one score for each class have in common."""

import math
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from torchseg_metrics._inputs import Pairs
from torchseg_metrics._inputs.checks import number
from torchseg_metrics._inputs.pairs import shared
from torchseg_metrics.functional._measure import Measure, sum_over_references


@shared
def class_sizes(pairs: Pairs) -> Tensor:
    """(N, A, 3, K): each scored class's pixels in both masks, in the prediction and in the target."""
    return pairs.only_scored(pairs.by_class(pairs.label_counts()))


@shared
def valid_pixels(pairs: Pairs) -> Tensor:
    """(N, A, K): the valid pixels that each scored class is judged on."""
    valid = pairs.label_counts()[:, 2].sum(dim=1, keepdim=True)
    return pairs.only_scored(pairs.by_class(valid.expand(-1, pairs.classes)))


@shared
def presence(pairs: Pairs) -> Tensor:
    """bool (N, A, 2, K): whether a scored class is in the prediction, and in the target."""
    return class_sizes(pairs)[:, :, 1:] > 0


@shared
def missed_and_invented(pairs: Pairs) -> Tensor:
    """(N, 2, K): with how many references a class is in the target only, and in the prediction only."""
    return sum_over_references(presence(pairs).flip(2) > presence(pairs))


@shared
def _masks_with_class(pairs: Pairs) -> tuple[Tensor, Tensor]:
    return presence(pairs).all(dim=2), presence(pairs).any(dim=2)


def fill_empty(pairs: Pairs, scores: Tensor, one_empty: Tensor | float, both_empty: float = math.nan) -> Tensor:
    """(N, A, K) scores, replaced where a class is in one mask only, or in neither."""
    in_both, in_either = _masks_with_class(pairs)
    scores = torch.where(in_both, scores, one_empty).where(in_either, both_empty)
    return scores if math.isnan(both_empty) else scores.where(valid_pixels(pairs) > 0, math.nan)


@dataclass(frozen=True, kw_only=True)
class CountsEmpty(Measure):
    """A class measure that gives a missed or invented class the worst score, and so counts them."""

    has_classes: ClassVar[bool] = True
    notes: ClassVar[tuple[str, ...]] = ("missed", "invented")

    def note_rows(self, pairs: Pairs) -> list[Tensor]:
        return [missed_and_invented(pairs)]


@dataclass(frozen=True, kw_only=True)
class Similarity(CountsEmpty):
    """A class measure in [0, 1] that is best at 1."""

    both_empty: float = math.nan

    def __post_init__(self) -> None:
        score = number("both_empty", self.both_empty, "in [0, 1], or NaN", lambda x: not (x < 0 or x > 1))
        self._keep(both_empty=score)
