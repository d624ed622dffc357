"""One pass over a call's images, for measures that read alike."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, Reader
from torchseg_metrics._inputs.reader import Group
from torchseg_metrics._inputs.readings import NeedsPixelsError, Readings, Rehearsal, Request, answers_of
from torchseg_metrics._kernels import paths
from torchseg_metrics._kernels.numbers import wide_float, widen
from torchseg_metrics.core.identity import is_built_in
from torchseg_metrics.core.ids import fingerprints
from torchseg_metrics.core.measure import Measure, Rows
from torchseg_metrics.core.tallies import (
    Counted,
    Member,
    across_classes,
    by_image,
    image_scores,
    tallies,
)


class Outcome(NamedTuple):
    """What one measure makes of one call's images."""

    tallies: Tensor
    total: Tensor
    """Their sum over the images."""
    scores: Tensor | None = None
    """One number for each image, if asked for."""
    faults: Tensor | None = None
    """Counts of bad values, if they were not raised at once."""
    targets: Tensor | None = None
    """The `fingerprints` of the targets, if asked for."""


class Answers(NamedTuple):
    """What one pass has read of one call's images."""

    pairs: int
    by_batch: list[list[Tensor]]
    faults: Tensor | None


def concatenated(parts: Sequence[Tensor]) -> Tensor:
    """Without a copy, if there is one part."""
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _whole(parts: Sequence[Tensor], reader: Reader) -> Tensor:
    """The groups' results as one, on the inputs' device."""
    joined = concatenated(parts) if reader.images else parts[0][:0]
    if joined.device == reader.device:
        return joined
    return joined.to(reader.device, wide_float(reader.device) if joined.is_floating_point() else None)


def _by_member(joined: Tensor, members: Sequence[Member]) -> Sequence[Tensor]:
    """Each one's lines of (..., lines, K) tallies."""
    if len(members) == 1:
        return [joined]
    # Not split, whose results leave torch's lazy device.
    return joined.tensor_split(list(accumulate(sum(member.lines) for member in members[:-1])), dim=-2)


def _checked_rows(member: Member, batch: Batch) -> Rows:
    measure, wide = member.measure, wide_float(batch.device)
    rows = measure.count(batch)
    if not isinstance(rows, dict | Mapping):
        raise TypeError(f'{type(measure).__name__}.count must return rows by name, such as {{"score": values}}.')
    rows = {name: row if row.dtype is wide else row.to(wide) for name, row in rows.items()}
    pairs, last = batch.pairs, (len(batch.labels),) if measure.has_classes else ()
    if not measure.has_ratios:
        rows["scored"] = widen(batch.has_pixels()).view(pairs, *[1] * len(last)).expand(pairs, *last)
    for name in (*member.summed, *("score",) * (type(measure).score is Measure.score)):
        wanted = (pairs, *member.shapes.get(name, member.score_shape), *last)
        if name not in rows or rows[name].shape != wanted:
            came = f"its shape is {tuple(rows[name].shape)}" if name in rows else f"its rows are {list(rows)}"
            raise ValueError(f"{type(measure).__name__}.count must give a row {name!r} of shape {wanted}, but {came}.")
    return rows


class Pass:
    """Members that read alike, and so share label maps and intermediates."""

    def __init__(self, members: Sequence[Member], config: Config, *, rehearses: bool = False) -> None:
        self.members, self.config = members, config
        self.rounds: list[list[Request]] | None = None
        """All that the members ask of a batch, once a rehearsal has shown that they need no more."""
        are_ours = all(is_built_in(type(member.measure)) for member in members)
        self._is_lean = all(member.measure.is_lean for member in members)
        # A user's measure need not know of void unless the user has asked for it.
        self._may_pad = config.has_void or are_ours
        self._has_means = any(member.is_mean for member in members)
        self._waiting = [member.measure.key for member in members if member.measure.waits]
        self._rehearses = rehearses and are_ours and not (self._waiting or config.multi_reference)
        self._joining = [each for each in members if each.measure.is_ranked_by_value]
        self._families: dict[str, list[Member]] = {}
        self._kinds: dict[bool, list[Member]] = {}
        for member in members:
            self._families.setdefault(type(member.measure).__module__, []).append(member)
            self._kinds.setdefault(member.measure.has_classes, []).append(member)

    def _trial(self, reader: Reader) -> list[Tensor]:
        outcomes = self.outcomes(reader, (), with_targets=False).values()
        return [part for outcome in outcomes for part in (outcome.tallies, outcome.faults) if part is not None]

    def _count_pairs(self, batch: Batch) -> dict[Member, Rows]:
        rows = {}
        for place, family in enumerate(self._families.values()):
            if place:
                batch.forget_large()
            rows.update({member: _checked_rows(member, batch) for member in family})
        return rows

    def _rehearse(self, batch: Batch) -> dict[Member, Rows]:
        rehearsal = Rehearsal(batch)
        try:
            rows = self._count_pairs(rehearsal)
        except NeedsPixelsError:
            self._rehearses = False
            return self._count_pairs(batch)
        if self._has_means and self.config.has_void:
            rehearsal.has_pixels()
        self.rounds, self._rehearses = rehearsal.rounds, False
        return rows

    def _count_group(self, group: Group, on_host: bool, with_scores: bool, with_targets: bool) -> Counted:
        pieces, has_pixels, targets = [], [], []
        may_be_void = with_scores and (self.config.has_void or group.references > 1)
        for batch in group.batches:
            batch = batch.on_host() if on_host else batch
            pieces.append(self._rehearse(batch) if self._rehearses else self._count_pairs(batch))
            has_pixels += [batch.has_pixels()] if may_be_void else []
            targets += [fingerprints(batch)] if with_targets else []
            del batch  # Or it would live while the next is made.
        rows = pieces[0]
        if len(pieces) > 1:
            rows = {m: {name: torch.cat([piece[m][name] for piece in pieces]) for name in rows[m]} for m in rows}
        if self.config.has_channels:
            rows = {member: by_image(own, group, member) for member, own in rows.items()}
        for member in self._joining:
            rows[member] = across_classes(rows[member], group, member)
        return Counted(
            group,
            rows,
            concatenated(has_pixels) if has_pixels else None,
            concatenated(targets).view(group.images, -1).sum(dim=1) if targets else None,
        )

    def _check(self, reader: Reader) -> None:
        for member in self._kinds.get(True, ()) if reader.images else ():
            member.measure.check_classes(reader.channels * len(self.config.labels))
        if paths.is_card(reader.device):
            reader.verify(tuple(member.identity for member in self.members), self._trial)

    def read(self, reader: Reader) -> Answers:
        """The part of `outcomes` that touches pixels."""
        assert self.rounds is not None
        self._check(reader)
        by_batch = []
        for group in reader.groups(is_lean=self._is_lean):
            for batch in group.batches:
                by_batch.append(answers_of(batch, self.rounds))
                del batch  # Or it would live while the next is made.
        return Answers(reader.images * reader.channels, by_batch, reader.log.counts)

    def totals(self, calls: Sequence[Answers], channels: int) -> dict[Member, Tensor]:
        """The other part, for many calls at once: each member's sum of tallies."""
        assert self.rounds is not None
        by_request = zip(*(answers for call in calls for answers in call.by_batch), strict=True)
        joined, pairs = [concatenated(parts) for parts in by_request], sum(call.pairs for call in calls)
        answers = dict(zip(chain(*self.rounds), joined, strict=True))
        group = Group(pairs // channels, 1, channels, iter([Readings(self.config, joined[0].device, pairs, answers)]))
        counted = self._count_group(group, on_host=False, with_scores=self._has_means, with_targets=False)
        totals: dict[Member, Tensor] = {}
        for members in self._kinds.values():
            totals |= zip(members, _by_member(tallies(members, counted).sum(dim=0), members), strict=True)
        return totals

    def count(self, reader: Reader, *, with_scores: bool, with_targets: bool = False) -> list[Counted]:
        """What the members count in each of the reader's groups."""
        device = reader.device
        self._check(reader)
        on_host = not self._is_lean and paths.prefers_host(device)
        if (on_host or self._waiting) and paths.is_capturing(device):
            cause = f"{self._waiting[0]} declares it" if self._waiting else paths.triton_obstacle(device)
            raise RuntimeError(f"This update waits for the device, so a CUDA graph cannot hold it: {cause}.")
        groups = reader.groups(is_lean=self._is_lean and not with_targets, may_pad=self._may_pad)
        return [self._count_group(group, on_host, with_scores, with_targets) for group in groups]

    def outcomes(self, reader: Reader, ranked: Collection[Member], *, with_targets: bool) -> dict[Member, Outcome]:
        """Each member's outcome, with its images' scores if it is `ranked`."""
        groups = self.count(reader, with_scores=self._has_means or bool(ranked), with_targets=with_targets)
        targets = _whole([group.targets for group in groups], reader) if with_targets else None  # type: ignore[misc]
        outcomes = {}
        for members in self._kinds.values():
            joined = _whole([tallies(members, group) for group in groups], reader)
            own = zip(_by_member(joined, members), _by_member(joined.sum(dim=0), members), strict=True)
            scores = {}
            if asked := [member for member in members if member in ranked]:
                stacked = _whole([torch.stack(image_scores(asked, group), dim=1) for group in groups], reader)
                scores = {member: stacked[:, place] for place, member in enumerate(asked)}
            for member, (each, total) in zip(members, own, strict=True):
                if member in scores and member.measure.is_ranked_by_value:
                    scores[member] = member.value(each)
                outcomes[member] = Outcome(each, total, scores.get(member), reader.log.counts, targets)
        return outcomes
