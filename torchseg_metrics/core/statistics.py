"""How sure a value is, that comes from the sum of images' tallies."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from torchseg_metrics._inputs.checks import number, whole_number

Reduction: TypeAlias = Callable[[Tensor], Tensor]
"""From sums of tallies, along a first axis, to their values."""

MIN_IMAGES = 6
"""Below this, no interval holds its level, and no paired test can reach 5%."""
_ENOUGH_IMAGES = 50  # for the percentile bootstrap
_UNSEEN_MISSES = 2  # at a level of 95%
_NUMBERS_AT_ONCE = 2**22
_CACHED_NUMBERS = 2**16


def mean_of_ratios(numerators: Tensor, denominators: Tensor) -> Tensor:
    """(..., parts, K) sums to (...): the mean over classes, then over parts, of the ratios that are defined.

    Examples:
        >>> mean_of_ratios(torch.tensor([[3.0, 1.0, 0.0]]), torch.tensor([[4.0, 4.0, 0.0]]))
        tensor(0.5000)
    """
    return (numerators / denominators).nanmean(dim=-1).nanmean(dim=-1)


def _times_drawn(count: int, resamples: int, seed: int, width: int) -> Iterator[Tensor]:
    """How often each of `count` rows of `width` numbers is in each resample, for some resamples at a time.

    Each part overwrites the last.
    """
    resamples, generator = whole_number("resamples", resamples, least=1), torch.Generator().manual_seed(seed)
    # Each part reads all the rows again, so many rows get larger parts.
    step = max(1, _NUMBERS_AT_ONCE // max(count // 4, width, 1))
    times = torch.empty(min(step, resamples), count, dtype=torch.float64, device="cpu")
    draws = torch.empty(max(1, _CACHED_NUMBERS // max(count, 1)), count, dtype=torch.int64, device="cpu")
    for start in range(0, resamples, step):
        for part in times[: resamples - start].split(len(draws)):
            own = draws[: len(part)].random_(max(count, 1), generator=generator)
            part.zero_().scatter_add_(1, own, part.new_ones(()).expand(own.shape))
        yield times[: resamples - start]


def _weighted_sums(weights: Tensor, rows: Tensor) -> Tensor:
    return (weights @ rows.reshape(len(rows), rows.shape[1:].numel())).view(len(weights), *rows.shape[1:])


def resampled_sums(rows: Tensor, *, resamples: int = 1000, seed: int = 0) -> Tensor:
    """Sum n rows drawn with replacement from finite (n, ...) `rows`: float64 (resamples, ...), on the CPU.

    The draws depend only on n and `seed`, so two calls on the same images are paired.
    """
    rows = rows.cpu().double()
    return torch.cat([_weighted_sums(times, rows) for times in _times_drawn(len(rows), resamples, seed, 1)])


def _tail(level: float) -> float:
    return (1 - number("level", level, "between 0 and 1, such as 0.95", lambda x: 0 < x < 1)) / 2


def percentile_interval(values: Tensor, level: float = 0.95) -> Tensor:
    """The (2, ...) ends of the middle `level` of (resamples, ...) values; NaNs are left out.

    Examples:
        >>> percentile_interval(torch.arange(101.0), level=0.9)
        tensor([ 5., 95.])
    """
    tail = _tail(level)
    return values.nanquantile(values.new_tensor([tail, 1 - tail]), dim=0)


class Series(NamedTuple):
    """Images' (n, ...) tallies, and what is known of their value."""

    tallies: Tensor
    reduction: Reduction
    bounds: tuple[float, float] = -math.inf, math.inf
    can_miss: bool = False
    """Whether an image that is missed altogether scores 0, which few images may not show."""


class _Bootstrap:
    """One series, and what its resamples have given so far."""

    def __init__(self, series: Series) -> None:
        self.series, self.tallies, reduction = series, series.tallies.cpu().double(), series.reduction
        total = self.tallies.sum(dim=0, keepdim=True)
        parts = self.tallies.split(max(1, _NUMBERS_AT_ONCE // total.numel()))
        self.value = reduction(total)[0].double()
        self.defined = torch.stack([(~reduction(part).isnan()).sum(dim=0) for part in parts]).sum(dim=0)
        self.is_small = (self.defined >= MIN_IMAGES) & (self.defined < _ENOUGH_IMAGES)
        self.values: list[Tensor] = []
        self.pivots: list[Tensor] = []
        if self.is_small.any():
            # The jackknife: how far each image pulls the value.
            pulls = torch.cat([(self.value - reduction(total - part))[:, self.is_small] for part in parts]).nan_to_num(
                0.0
            )
            self.pulls = pulls - pulls.mean(dim=0)

    def add(self, times: Tensor, sums: Tensor) -> None:
        self.values.append(self.series.reduction(sums.view(len(times), *self.tallies.shape[1:])).double())
        if self.is_small.any():
            count, shift, squares = len(self.pulls), times @ self.pulls, self.pulls.square()
            # A resample of equal images has no spread, so each borrows a little of the whole sample's.
            spread = times @ squares - shift.square() / count + squares.sum(dim=0) / count**2
            self.pivots.append((shift.abs() / spread.sqrt()).nan_to_num(0.0))

    def interval(self, level: float) -> Tensor:
        low, high = percentile_interval(torch.cat(self.values), level)
        if self.pivots:
            reach = torch.full_like(self.value, -math.inf)
            reach[self.is_small] = torch.cat(self.pivots).quantile(level, dim=0) * self.pulls.norm(dim=0)
            low, high = low.minimum(self.value - reach), high.maximum(self.value + reach)
        if self.series.can_miss:
            misses = _UNSEEN_MISSES * math.log(1 - level) / math.log(0.05)
            low = low.minimum(self.value * self.defined / (self.defined + misses))
        return torch.stack([low, high]).clamp(*self.series.bounds).where(self.defined >= MIN_IMAGES, math.nan)


def _distinct_columns(tables: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
    """Those of (n, any) tables, each once, and where each table's are. Measures share denominators and notes."""
    probe = torch.randint(2**16, (len(tables[0]),), generator=torch.Generator().manual_seed(0), device="cpu").double()
    widths = [table.shape[1] for table in tables]
    marks, places = torch.cat([probe @ table for table in tables]).unique(return_inverse=True)
    columns, own = tables[0].new_empty(len(probe), len(marks)), places.split(widths)
    step = max(1, _CACHED_NUMBERS // len(places))
    for start in range(0, len(probe), step):
        rows = slice(start, start + step)
        whole = torch.cat([table[rows] for table in tables], dim=1)
        columns[rows].scatter_(1, places.expand_as(whole), whole)
        if not torch.equal(columns[rows].gather(1, places.expand_as(whole)), whole):  # Equal marks prove nothing.
            return torch.cat(list(tables), dim=1), torch.arange(sum(widths), device="cpu").split(widths)
    return columns, own


def intervals(series: Sequence[Series], level: float, resamples: int, seed: int) -> list[Tensor]:
    """The (2, ...) ends of each series' interval, all from the same draws of images.

    The percentile bootstrap is too narrow for few images, so there it is widened to hold the symmetric studentised
    one. It also holds the value after two more misses. A value that fewer than `MIN_IMAGES` define gets NaN.
    """
    _tail(level)
    bootstraps = list(map(_Bootstrap, series))
    for count in {len(each.tallies) for each in bootstraps}:
        own = [each for each in bootstraps if len(each.tallies) == count]
        columns, places = _distinct_columns([each.tallies.flatten(1) for each in own])
        for times in _times_drawn(count, resamples, seed, max(columns.shape[1], *map(len, places))):
            sums = times @ columns
            for each, its_places in zip(own, places, strict=True):
                each.add(times, sums[:, its_places])
    return [each.interval(level) for each in bootstraps]


def swap_test(a: Tensor, b: Tensor, reduction: Reduction, resamples: int, seed: int) -> Tensor:
    """Each value's two-sided p-value for two models' (n, ...) tallies on the same images being equally good models'.

    Then it would not matter which of an image's two tallies is whose. All such swaps are tried if they are no more
    than `resamples`, and otherwise that many at random. Either way the test holds its level at any n.
    """
    count, change, totals = len(a), b - a, (a.sum(dim=0, keepdim=True), b.sum(dim=0, keepdim=True))
    observed = (reduction(totals[1]) - reduction(totals[0])).abs()[0]
    is_exact = count < resamples.bit_length()
    trials, step = 2**count if is_exact else resamples, max(1, _NUMBERS_AT_ONCE // max(count, totals[0].numel()))
    generator, as_far = torch.Generator().manual_seed(seed), torch.zeros_like(observed)
    for numbers in torch.arange(trials, device="cpu").split(step):
        if is_exact:
            swaps = numbers[:, None] >> torch.arange(count, device="cpu") & 1
        else:
            swaps = torch.randint(2, (len(numbers), count), generator=generator, device="cpu")
        moved = _weighted_sums(swaps.double(), change)
        differences = (reduction(totals[1] - moved) - reduction(totals[0] + moved)).abs()
        # Rounding must not break ties, and an undefined difference speaks for no one.
        as_far += (~(differences < observed * (1 - 1e-9) - 1e-12)).sum(dim=0)
    return (as_far / trials if is_exact else (as_far + 1) / (trials + 1)).masked_fill(observed.isnan(), math.nan)
