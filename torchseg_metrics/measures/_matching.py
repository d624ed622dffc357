"""Matching objects one to one: the most pairs, and then the greatest sum of IoUs."""

import fractions
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, option, shared
from torchseg_metrics._inputs.checks import flag, number, one_of
from torchseg_metrics.core.measure import Measure, Pool, Rows
from torchseg_metrics.measures._objects import PREDICTED, TRUE, Objects, at, objects_of

_PAIRS_AT_ONCE, _MAX_DENSE_PAIRS = 128, 1024


def _tangles(rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    """The places of pairs, in parts that share no object."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes = rows.max() + columns.max() + 2
    graph = coo_array((np.ones(len(rows), bool), (rows, columns + rows.max() + 1)), shape=(nodes, nodes))
    tangle = connected_components(graph, directed=False)[1][rows]
    order = tangle.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(tangle[order], prepend=-1))
    yield from np.split(order, starts[1:][np.diff(starts // _PAIRS_AT_ONCE) > 0])


def _numbered(*columns: np.ndarray) -> list[np.ndarray]:
    return [np.unique(column, return_inverse=True)[1] for column in columns]


def _best_pairs(rows: np.ndarray, columns: np.ndarray, ious: np.ndarray) -> np.ndarray:
    """Which pairs to take. One more pair outweighs any IoUs."""
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    height, width = rows.max() + 1, columns.max() + 1
    partners, gains = np.full(height, -1), ious + min(height, width)
    if len(rows) <= _MAX_DENSE_PAIRS:
        table = np.zeros((height, width))
        table[rows, columns] = gains
        taken, their_partners = linear_sum_assignment(table, maximize=True)
    else:
        # Each row may take a column of its own instead. Whole numbers keep the solver from creeping.
        alone = np.arange(height)
        places = (np.append(rows, alone).astype(np.int32), np.append(columns, width + alone).astype(np.int32))
        graph = csr_array((np.append((gains * 2**20).round(), np.ones(height)), places))
        taken, their_partners = min_weight_full_bipartite_matching(graph, maximize=True)
    partners[taken] = their_partners
    return partners[rows] == columns


def _assigned(objects: Objects, allowed: Tensor) -> Tensor:
    places = allowed.nonzero()[:, 0]
    # In an order that is the same on every device, since equally good matchings exist.
    places = places[objects.overlaps.first[places].argsort()]
    rows, columns, ious = (values[places].cpu().numpy() for values in (*objects.overlaps.objects, objects.ious))
    rows, columns = map(_in_order_of_appearance, (rows, columns))
    taken = (np.bincount(rows)[rows] == 1) & (np.bincount(columns)[columns] == 1)
    contested = np.flatnonzero(~taken)
    for part in _tangles(*_numbered(rows[contested], columns[contested])) if len(contested) else ():
        own = contested[part]
        taken[own] = _best_pairs(*_numbered(rows[own], columns[own]), ious[own])  # type: ignore[call-arg]
    return torch.zeros_like(allowed).index_put_((places,), torch.from_numpy(taken).to(allowed.device))


def _in_order_of_appearance(names: np.ndarray) -> np.ndarray:
    _, firsts, numbers = np.unique(names, return_index=True, return_inverse=True)
    return firsts[numbers]


def matches(objects: Objects, match_iou: float, inclusive: bool) -> Tensor:
    """Which overlaps are matched."""
    allowed = objects.ious >= match_iou if inclusive else objects.ious > match_iou
    if match_iou < 0.5:
        return _assigned(objects, allowed)
    if inclusive and match_iou == 0.5:
        # An object can have two partners, but only if each is exactly one half of it, and has no other.
        forgivable = objects.is_forgivable
        late = None if forgivable is None else at(forgivable, objects.overlaps.objects[PREDICTED])
        return objects.first_of(PREDICTED, objects.first_of(TRUE, allowed, late))
    return allowed


@shared
def match_counts(batch: Batch, connectivity: int | None, match_iou: float, inclusive: bool) -> Rows:
    """(P, K): "tp", "fp", "fn", and the matches' sum of "ious"."""
    objects = objects_of(batch, connectivity)
    matched, bins = matches(objects, match_iou, inclusive), objects.overlaps.bins
    hits, (predicted, actual) = objects.by_class(bins, matched), objects.counts
    if (forgivable := objects.is_forgivable) is not None:
        needless = objects.by_class(bins, matched & at(forgivable, objects.overlaps.objects[PREDICTED]))
        predicted = predicted - objects.total(PREDICTED, forgivable) + needless
    return {
        "tp": hits,
        "fp": predicted - hits,
        "fn": actual - hits,
        "ious": objects.by_class(bins, objects.ious * matched),
    }


class OfObjects(Measure):
    """A measure of the objects that the input option `objects` defines."""

    uses_spacing = False
    connectivity: int | None = option(
        None,
        "Along how many axes a component's neighbours may differ: 1 is faces only. By default every neighbour joins.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("connectivity", self.connectivity, (None, 1, 2, 3))

    def refusal(self, config: Config) -> str | None:
        if (self.connectivity or 0) > config.spatial_dims:
            return f"has a connectivity of at most 2 in 2D, got {self.connectivity}."
        if config.stuff and config.groups and config.objects == "components":
            return "finds the components of each group, so it cannot take stuff."
        return super().refusal(config)


class Matched(OfObjects):
    """One that counts matched, invented and missed objects of each class."""

    has_classes = True
    rows: ClassVar[tuple[str, ...]] = "tp", "fp", "fn"
    match_iou: Any = option(
        0.5, "A pair can match if its IoU is above this. Below 0.5, an update waits for the device."
    )
    inclusive: bool = option(False, "A pair with exactly that IoU can match too, as in StarDist and panoptica.")
    pool: Pool = option(
        "dataset", '"dataset" adds up each class\'s counts first; "image" averages the images\' scores.'
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(inclusive=flag("inclusive", self.inclusive))
        self._keep(match_iou=self._checked_match_iou())
        self._keep(waits=bool(np.min(self.match_iou) < 0.5))

    def _checked_match_iou(self) -> Any:
        return self._threshold(self.match_iou)

    def _threshold(self, given: Any) -> float:
        wanted = "one number, above 0 and at most 1" if self.inclusive else "one number, from 0 to below 1"
        value = number("match_iou", given, wanted, lambda x: 0 < x <= 1 if self.inclusive else 0 <= x < 1)
        # Ties count, and arange and float32 leave a 0.7 slightly off.
        simple = float(fractions.Fraction(value).limit_denominator(1000))
        return simple if abs(simple - value) <= 2e-7 * value else value

    def count(self, batch: Batch) -> Rows:
        return match_counts(batch, self.connectivity, self.match_iou, self.inclusive)
