"""From what measures count in each pair to each image's tally: the numbers that add up over images and ranks.

A tally is stored as (lines, K) floats, so that a state is one tensor. A `Member` gives the lines their names.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs import Config
from torchseg_metrics._inputs.reader import Group
from torchseg_metrics.core.identity import process_identity
from torchseg_metrics.core.measure import RATIO, Measure, Rows, mean_over_references


class Member:
    """A measure, the way in which it reads, and the layout of its tallies."""

    def __init__(self, measure: Measure, config: Config) -> None:
        self.measure, self.config = measure, config
        self.is_mean, classes = measure.pool == "image", len(config.labels)
        self.score_shape = tuple(measure.shape("score", classes))
        self.summed = (*(() if self.is_mean else measure.rows), *measure.notes)
        self.shapes = dict.fromkeys(RATIO, self.score_shape) if self.is_mean else {}
        self.shapes |= {name: tuple(measure.shape(name, classes)) for name in self.summed}
        if not measure.has_ratios:
            self.summed, self.shapes["scored"] = (*self.summed, "scored"), ()
        self.lines = [math.prod(shape) for shape in self.shapes.values()]
        self._ends = list(accumulate(self.lines[:-1]))

    @cached_property
    def identity(self) -> str:
        """Equal only for members that certainly score alike."""
        return process_identity(self.measure, self.config)

    def __reduce__(self) -> tuple[type, tuple[Measure, Config]]:
        return Member, (self.measure, self.config)  # A copy's objects have other addresses.

    def rows(self, tallies: Tensor) -> Rows:
        """(..., lines, K) tallies by name, each with the axes that the measure gave it."""
        lead, last = tallies.shape[:-2], tallies.shape[-1:] if self.measure.has_classes else ()
        named = zip(self.shapes.items(), tallies.tensor_split(self._ends, dim=-2), strict=True)
        return {name: lines.reshape((*lead, *shape, *last)) for (name, shape), lines in named}

    def value(self, tallies: Tensor) -> Tensor:
        """The measure's value for (..., lines, K) tallies."""
        return self.measure.value(self.rows(tallies))

    def class_values(self, tallies: Tensor) -> Tensor:
        """The same for each class."""
        return self.measure.class_values(self.rows(tallies))


class Counted(NamedTuple):
    """What the members of one pass counted in a group of images."""

    group: Group
    rows: dict[Member, Rows]
    """Each is (N * A, ...)."""
    has_pixels: Tensor | None
    """For each pair; None if all have some, or if no score will ask."""
    targets: Tensor | None
    """For each image, a fingerprint of its target."""


def by_image(rows: Rows, group: Group, member: Member) -> Rows:
    """Multilabel pairs' rows as (N * A, ...) rows: channels become the columns or, without classes, are pooled."""
    joined = {}
    for name, values in rows.items():
        values = values.unflatten(0, (-1, group.channels)).movedim(1, -1)
        if member.measure.has_classes:
            joined[name] = values[..., 0, :]
        elif name == "score":
            joined[name] = member.config.fill_unscored(values.clone(), math.nan).nanmean(dim=-1)
        else:
            joined[name] = member.config.fill_unscored(values.clone(), 0).sum(dim=-1)
    return joined


def across_classes(rows: Rows, group: Group, member: Member) -> Rows:
    """`Measure.across_classes` for (N * A, ...) rows."""
    by_reference = {name: values.unflatten(0, (group.images, -1)) for name, values in rows.items()}
    return {
        name: values.flatten(0, 1)
        for name, values in member.measure.across_classes(by_reference, member.config).items()
    }


def scores_by_reference(scores: Tensor, counted: Counted, member: Member) -> Tensor:
    """(N, A, ...) from (N * A, ...) scores, with NaN for all-void pairs and unscored classes."""
    has_classes, group, has_pixels = member.measure.has_classes, counted.group, counted.has_pixels
    if has_pixels is not None:
        has_pixels = has_pixels.view(len(scores), -1)
        if group.channels > 1 and not has_classes:
            has_pixels = has_pixels.any(dim=1, keepdim=True)
        scores = scores.where(
            has_pixels.view(len(scores), *[1] * (scores.ndim - 2), *[-1] * (scores.ndim > 1)), math.nan
        )
    if has_classes and member.config.has_unscored:
        scores = member.config.fill_unscored(scores.clone(), math.nan)
    return scores.unflatten(0, (group.images, group.references))


def _side_by_side(rows: Sequence[Tensor], has_classes: bool) -> Tensor:
    """(n, lines, K) from rows of any shapes."""
    if all(row.ndim == 1 + has_classes for row in rows):
        stacked = torch.stack(list(rows), dim=1)
        return stacked if has_classes else stacked[..., None]
    return torch.cat([row.reshape(row.shape[0], -1, row.shape[-1] if has_classes else 1) for row in rows], dim=1)


def _masked_scores(members: Sequence[Member], counted: Counted) -> tuple[Tensor, list[int], list[torch.Size]]:
    """The members' scores side by side as (N, A, lines, K), with how many lines and which shape each has."""
    own = [member.measure.score(counted.rows[member]) for member in members]
    has_classes = members[0].measure.has_classes
    scores = scores_by_reference(_side_by_side(own, has_classes), counted, members[0])
    shapes = [each.shape[1:] for each in own]
    return scores, [shape.numel() // scores.shape[-1] for shape in shapes], shapes


def image_scores(members: Sequence[Member], counted: Counted) -> list[Tensor]:
    """For members that agree in `has_classes`: each one's (N,) numbers to rank images by."""
    scores, lines, shapes = _masked_scores(members, counted)
    found = []
    for member, own, shape in zip(members, scores.split(lines, dim=2), shapes, strict=True):
        values = member.measure.image_scores(own.reshape(*own.shape[:2], *shape))
        found.append(values if values.ndim == 1 else values.new_full(values.shape[:1], math.nan))  # as for a matrix
    return found


def tallies(members: Sequence[Member], counted: Counted) -> Tensor:
    """For members that agree in `has_classes`: (N, lines, K), with each one's lines in turn.

    They are worked on as one tensor, since an operator on so few numbers costs the same whatever their count.
    """
    first, group = members[0], counted.group
    lines: dict[Member, list[Tensor]] = {member: [] for member in members}
    averaged = [member for member in members if member.is_mean]
    if averaged:
        scores, sizes, _ = _masked_scores(averaged, counted)
        means = mean_over_references(scores)
        halves = means.nan_to_num(0.0, math.inf, -math.inf), means.eq(means).to(means.dtype)
        for member, *ratio in zip(averaged, *(half.split(sizes, dim=1) for half in halves), strict=True):
            lines[member] += ratio
    if rows := [counted.rows[member][name] for member in members for name in member.summed]:
        sums = _side_by_side(rows, first.measure.has_classes)
        if first.measure.has_classes and first.config.has_unscored:
            first.config.fill_unscored(sums, 0)
        if group.references > 1:
            sums = sums.unflatten(0, (group.images, -1)).sum(dim=1)
        if not averaged:
            return sums
        sizes = [sum(member.lines[len(lines[member]) :]) for member in members]
        for member, part in zip(members, sums.split(sizes, dim=1), strict=True):
            lines[member].append(part)
    return torch.cat([part for member in members for part in lines[member]], dim=1)
