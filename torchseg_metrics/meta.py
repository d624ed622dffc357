"""Judging measures: how often each one puts segmentations in an order that is already known."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, TypeAlias, Unpack

import torch
from torch import Tensor

from torchseg_metrics._inputs import Images, InputOptions
from torchseg_metrics._inputs.checks import as_python, one_of, whole_number
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics.core.scorer import Scorer
from torchseg_metrics.core.statistics import percentile_interval, resampled_sums
from torchseg_metrics.core.suite import Entries
from torchseg_metrics.metrics import SegmentationMetric, SegmentationSuite

__all__ = [
    "TABLE_I",
    "Accuracy",
    "accuracy_interval",
    "accuracy_rate",
    "accuracy_table",
    "same_image_test",
    "separation_rate",
]

Numbers: TypeAlias = Tensor | Sequence[float]
Groups: TypeAlias = Tensor | Sequence[Hashable]
Measures: TypeAlias = Entries | SegmentationSuite

TABLE_I = (
    "hosur",
    "boundary_displacement_error",
    "variation_of_information",
    "global_consistency_error",
    "probabilistic_rand_index",
)
"""The measures that the HOSUR paper compares."""


@dataclass(frozen=True)
class Accuracy:
    """How one measure did. It prints as `92.5% (89.0 to 95.5)`.

    Attributes:
        rate: The share of pairs that it got right, in [0, 1].
        low: The low end of the rate's bootstrap interval.
        high: The high end.
        correct: bool (n,): which pairs it got right.
    """

    rate: float
    low: float
    high: float
    correct: Tensor = field(repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.rate:.1%} ({100 * self.low:.1f} to {100 * self.high:.1f})"


def _column(name: str, values: Numbers) -> Tensor:
    """float64 (n,) on the CPU; a narrower dtype would make ties of close scores."""
    try:
        column = torch.tensor(as_python(values), dtype=torch.float64, device="cpu")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold one number for each pair: {error}.") from error
    if column.ndim != 1 or not len(column):
        raise ValueError(f"{name} must hold one number for each pair, and at least one; got {tuple(column.shape)}.")
    return column


def _goodness(name: str, scores: Numbers, higher_is_better: bool) -> Tensor:
    return _column(name, scores) * (1 if one_of("higher_is_better", higher_is_better, (True, False)) else -1)


def _votes(first_preferred: Numbers) -> Tensor:
    votes = _column("first_preferred", first_preferred)
    if len(others := votes[(votes != 0) & (votes != 1)]):
        raise ValueError(
            f"first_preferred must be True or False for each pair, got {others[0]:g}. "
            "For counts of votes pass votes_for_first > votes_for_second, and leave out the draws."
        )
    return votes.bool()


def _check_lengths(**columns: Any) -> None:
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"Each of these needs one entry for each pair, but their lengths are {lengths}.")


def _agreement(first: Numbers, second: Numbers, first_preferred: Numbers, higher_is_better: bool) -> Tensor:
    one, other = _goodness("first", first, higher_is_better), _goodness("second", second, higher_is_better)
    votes = _votes(first_preferred)
    _check_lengths(first=one, second=other, first_preferred=votes)
    return torch.where(votes, one > other, other > one)


def _separation(same: Numbers, different: Numbers, higher_is_better: bool) -> tuple[Tensor, Tensor]:
    """Which scores of each kind are on their own side of the best threshold."""
    alike, unlike = _goodness("same", same, higher_is_better), _goodness("different", different, higher_is_better)
    known_alike, known_unlike = (scores[~scores.isnan()].sort().values for scores in (alike, unlike))
    # A threshold loses nothing by rising to the next same-image score, so only those need trying.
    thresholds = torch.cat([known_alike, alike.new_tensor([math.inf])])
    accepted = len(known_alike) - torch.searchsorted(known_alike, thresholds)
    rejected = torch.searchsorted(known_unlike, thresholds)
    best = thresholds[(accepted * len(unlike) + rejected * len(alike)).argmax()]
    return alike >= best, unlike < best


class _Bootstrap:
    """Resamples whole groups of pairs, with the same draws for every measure."""

    def __init__(self, pairs: int, groups: Groups | None, level: float, resamples: int, seed: int) -> None:
        names = list(range(pairs) if groups is None else map(as_python, as_python(groups)))
        if len(names) != pairs or not all(isinstance(name, Hashable) for name in names):
            raise ValueError(f"groups needs one name, such as an integer or a string, for each of the {pairs} pairs.")
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        self.group = torch.tensor([places[name] for name in names], device="cpu")
        self.level, self.resamples, self.seed = level, resamples, whole_number("seed", seed)
        self.sizes = self._resampled(torch.ones_like(self.group))
        percentile_interval(self.sizes, level)  # refuses a bad level before any mask is scored

    def _resampled(self, counts: Tensor) -> Tensor:
        return resampled_sums(self.group.bincount(counts.double()), resamples=self.resamples, seed=self.seed)

    def accuracy(self, correct: Tensor) -> Accuracy:
        low, high = percentile_interval(self._resampled(correct) / self.sizes, self.level).tolist()
        return Accuracy(correct.double().mean().item(), low, high, correct)


def _members(metrics: Measures, options: Mapping[str, Any]) -> dict[str, SegmentationMetric]:
    suite = metrics if isinstance(metrics, SegmentationSuite) else SegmentationSuite(metrics, **options)
    members: dict[str, Any] = dict(suite.items(keep_base=True))
    for name, metric in members.items():
        if not isinstance(metric, SegmentationMetric) or metric._counts_updates:
            raise ValueError(
                f"{name} is not one of this package's measures, or has its own update, so it cannot score each image. "
                "Score the masks yourself, and pass the scores to accuracy_rate or separation_rate."
            )
    return members


def _scores(members: Mapping[str, SegmentationMetric], pairs: Iterable[tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    """Each measure's (n,) scores. The measures share one pass over each pair, and their states stay as they are."""
    scorer = Scorer([metric._member for metric in members.values()])
    rows = []
    for mask, target in pairs:
        outcomes = scorer.score(scorer.readers([mask], [target], None, at_once=True), ranked=range(len(members)))
        rows.append([outcome.scores.float().item() for outcome in outcomes if outcome.scores is not None])
    return dict(zip(members, torch.tensor(rows, dtype=torch.float32, device="cpu").T, strict=True))


def _listed(name: str, images: Images) -> list[Any]:
    return list(images if isinstance(images, list | tuple) else torch.atleast_1d(plain_tensor(name, images)))


def accuracy_rate(first: Numbers, second: Numbers, first_preferred: Numbers, *, higher_is_better: bool) -> Tensor:
    """The share of pairs in which a measure picks the preferred segmentation (HOSUR paper, eq. 15).

    A tie, or a NaN on either side, counts as wrong.

    Args:
        first: (n,) scores of each pair's first segmentation.
        second: (n,) scores of its second.
        first_preferred: (n,) booleans: whether the first is the better one.
        higher_is_better: The measure's direction.

    Returns:
        A float32 scalar in [0, 1].

    Examples:
        >>> accuracy_rate([0.9, 0.2, 0.7, 0.5], [0.1, 0.8, 0.3, 0.5], [True, False, True, True], higher_is_better=True)
        tensor(0.7500)
    """
    return _agreement(first, second, first_preferred, higher_is_better).double().mean().float()


def accuracy_interval(
    first: Numbers,
    second: Numbers,
    first_preferred: Numbers,
    *,
    higher_is_better: bool,
    groups: Groups | None = None,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
) -> Tensor:
    """A percentile bootstrap of `accuracy_rate`: (2,), low then high.

    Args:
        first: As for `accuracy_rate`.
        second: As for `accuracy_rate`.
        first_preferred: As for `accuracy_rate`.
        higher_is_better: As for `accuracy_rate`.
        groups: A name for each pair, such as its image's. Pairs of one name are drawn together, since they tend
            to be right or wrong together. By default each pair stands alone.
        level: The interval's coverage.
        resamples: How many data sets are drawn.
        seed: For the draws.

    Examples:
        >>> first, second = torch.tensor([1.0, 1.0, 1.0, 0.0]).repeat(25), torch.full((100,), 0.5)
        >>> accuracy_interval(first, second, [True] * 100, higher_is_better=True)
        tensor([0.6600, 0.8300])
    """
    correct = _agreement(first, second, first_preferred, higher_is_better)
    result = _Bootstrap(len(correct), groups, level, resamples, seed).accuracy(correct)
    return torch.tensor([result.low, result.high], dtype=torch.float32, device="cpu")


def accuracy_table(
    first: Images,
    second: Images,
    target: Images,
    first_preferred: Numbers,
    *,
    metrics: Measures = TABLE_I,
    groups: Groups | None = None,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    **options: Any,
) -> dict[str, Accuracy]:
    """The HOSUR paper's Table I for your own masks and votes: each measure's `accuracy_rate` and interval.

    Args:
        first: Each pair's first segmentation, as a batch or a list of any sizes. A tensor that stands in
            several pairs beside the same target tensor is scored once.
        second: Each pair's second segmentation.
        target: Each pair's reference, or its references with `multi_reference=True`.
        first_preferred: (n,) booleans: whether the first is the better one.
        metrics: A `SegmentationSuite`, or the keys or instances for one. By default the paper's five.
        groups: As for `accuracy_interval`.
        level: As for `accuracy_interval`.
        resamples: As for `accuracy_interval`.
        seed: As for `accuracy_interval`.
        **options: Input options for the measures that are made from keys. For groups of classes, pass a suite.

    Examples:
        >>> columns = torch.arange(32).expand(32, 32)
        >>> target, close, blank = columns > 15, columns > 16, columns < 0
        >>> table = accuracy_table([close], [blank], [target], [True])
        >>> table["hosur"].rate, table["global_consistency_error"].rate  # GCE finds no fault with a blank
        (1.0, 0.0)
    """
    members, votes = _members(metrics, options), _votes(first_preferred)
    firsts, seconds, targets = _listed("first", first), _listed("second", second), _listed("target", target)
    _check_lengths(first=firsts, second=seconds, target=targets, first_preferred=votes)
    bootstrap = _Bootstrap(len(votes), groups, level, resamples, seed)

    cases = [((id(mask), id(truth)), (mask, truth)) for mask, truth in zip(firsts + seconds, targets * 2, strict=True)]
    distinct = dict(cases)
    places = {identity: place for place, identity in enumerate(distinct)}
    order = [places[identity] for identity, _ in cases]
    table = {}
    for name, scores in _scores(members, distinct.values()).items():
        one, other = scores[order].chunk(2)
        table[name] = bootstrap.accuracy(_agreement(one, other, votes, bool(members[name].measure.higher_is_better)))
    return table


def separation_rate(same: Numbers, different: Numbers, *, higher_is_better: bool) -> Tensor:
    """How well the best threshold tells scores of one image's segmentations from scores across images.

    Args:
        same: Scores between segmentations of the same image.
        different: Scores between segmentations of different images; their number may differ.
        higher_is_better: The measure's direction.

    Returns:
        A float32 scalar: the mean of the two kinds' shares on their own side, so 0.5 is chance. A NaN is on
        the wrong side.

    Examples:
        >>> separation_rate([0.9, 0.8, 0.7, 0.2], [0.3, 0.4], higher_is_better=True)
        tensor(0.8750)
    """
    alike, unlike = _separation(same, different, higher_is_better)
    return ((alike.double().mean() + unlike.double().mean()) / 2).float()


def _same_size_images(images: list[Tensor]) -> list[list[int]]:
    """For each image, those that have its size as they are or turned, itself among them."""
    by_size: dict[tuple[int, ...], list[int]] = defaultdict(list)
    matches = []
    for index, maps in enumerate(images):
        if maps.ndim < 3 or len(maps) < 2:
            raise ValueError(
                f"Each image needs at least two segmentations, as (A, H, W); image {index} has {tuple(maps.shape)}."
            )
        matches.append(by_size[(*maps.shape[1:-2], *sorted(maps.shape[-2:]))])
        matches[-1].append(index)
    if not images:
        raise ValueError("segmentations is empty; it needs at least two images.")
    if alone := [indices[0] for indices in by_size.values() if len(indices) == 1]:
        raise ValueError(
            f"No other image has the size of image {alone[0]}, {tuple(images[alone[0]].shape[1:])}, so it has "
            "nothing to be told apart from. Crop or resize the maps to a common size."
        )
    return matches


def same_image_test(
    segmentations: Images,
    *,
    metrics: Measures = TABLE_I,
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    **options: Unpack[InputOptions],
) -> dict[str, Accuracy]:
    """The same-image test of Pont-Tuset and Marques (2013): each measure's `separation_rate` and interval.

    It needs no votes. Every two segmentations of an image make a same-image pair. The first of the two is also
    scored against a random segmentation of a random other image of that size, turned a quarter if need be.
    The interval resamples images, each with the pairs that it leads, and keeps the threshold. `correct`
    lists the same-image pairs and then the others.

    Convention:
        The authors' code scores a segmentation against all the others of an image at once. This scores pairs.

    Args:
        segmentations: For each image, the (A_i, H, W) label maps that at least two people drew.
        metrics: A `SegmentationSuite`, or the keys or instances for one. By default those of `TABLE_I`.
        level: As for `accuracy_interval`.
        resamples: As for `accuracy_interval`.
        seed: For the other images, and the interval.
        **options: For the measures that are made from keys.

    Examples:
        >>> rows, columns = torch.meshgrid(torch.arange(16), torch.arange(16), indexing="ij")
        >>> images = [torch.stack([rows > 7, rows > 8]), torch.stack([columns > 7, columns > 8])]
        >>> print(same_image_test(images, metrics=["iou"])["iou"])
        100.0% (100.0 to 100.0)
    """
    members = _members(metrics, options)
    images = [plain_tensor("Each entry of segmentations", maps) for maps in _listed("segmentations", segmentations)]
    same, different, groups, generator = [], [], [], random.Random(whole_number("seed", seed))
    for index, (maps, matches) in enumerate(zip(images, _same_size_images(images), strict=True)):
        for one, other in combinations(maps, 2):
            stranger = next(match for match in generator.sample(matches, 2) if match != index)
            same.append((one, other))
            different.append((one, images[stranger][generator.randrange(len(images[stranger]))]))
            groups.append(index)
    bootstrap = _Bootstrap(2 * len(groups), groups * 2, level, resamples, seed)

    pairs = (
        (one, other if one.shape == other.shape else other.rot90(dims=(-2, -1))) for one, other in same + different
    )
    table = {}
    for name, scores in _scores(members, pairs).items():
        alike, unlike = scores.chunk(2)
        table[name] = bootstrap.accuracy(
            torch.cat(_separation(alike, unlike, bool(members[name].measure.higher_is_better)))
        )
    return table
