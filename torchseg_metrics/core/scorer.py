"""Scoring one call's images for several measures at once, touching no state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate, chain
from typing import Any, NamedTuple, TypeAlias, Unpack
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, Reader, Spacing
from torchseg_metrics._inputs.reader import Group
from torchseg_metrics._inputs.readings import NeedsPixelsError, Readings, Rehearsal, Request, answers_of
from torchseg_metrics._kernels import paths
from torchseg_metrics._kernels.numbers import wide_float, widen
from torchseg_metrics.core.identity import digest, is_built_in
from torchseg_metrics.core.ids import fingerprints
from torchseg_metrics.core.measure import Measure, Rows, mean_over_references
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.core.tallies import (
    Counted,
    Member,
    across_classes,
    by_image,
    image_scores,
    scores_by_reference,
    tallies,
)

Readers: TypeAlias = dict[Config, Reader]

SCORERS: "WeakValueDictionary[str, Scorer]" = WeakValueDictionary()
"""By handle, for a compiled graph to find them."""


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


class Layout(NamedTuple):
    """What updates must agree in to be scored as one."""

    device: torch.device
    channels: tuple[int, ...]
    """For each pass."""


class _Answers(NamedTuple):
    """What one pass has read of one call's images."""

    pairs: int
    by_batch: list[list[Tensor]]
    faults: Tensor | None


class Unscored(NamedTuple):
    """One call's readings, for each pass."""

    layout: Layout
    answers: list[_Answers]
    columns: int
    """Over all its pairs."""


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _whole(parts: Sequence[Tensor], reader: Reader) -> Tensor:
    """The groups' results as one, on the inputs' device."""
    joined = _joined(parts) if reader.images else parts[0][:0]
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


class _Pass:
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
            _joined(has_pixels) if has_pixels else None,
            _joined(targets).view(group.images, -1).sum(dim=1) if targets else None,
        )

    def _check(self, reader: Reader) -> None:
        for member in self._kinds.get(True, ()) if reader.images else ():
            member.measure.check_classes(reader.channels * len(self.config.labels))
        if paths.is_card(reader.device):
            reader.verify(tuple(member.identity for member in self.members), self._trial)

    def read(self, reader: Reader) -> _Answers:
        """The part of `outcomes` that touches pixels."""
        assert self.rounds is not None
        self._check(reader)
        by_batch = []
        for group in reader.groups(is_lean=self._is_lean):
            for batch in group.batches:
                by_batch.append(answers_of(batch, self.rounds))
                del batch  # Or it would live while the next is made.
        return _Answers(reader.images * reader.channels, by_batch, reader.log.counts)

    def totals(self, calls: Sequence[_Answers], channels: int) -> dict[Member, Tensor]:
        """The other part, for many calls at once: each member's sum of tallies."""
        assert self.rounds is not None
        by_request = zip(*(answers for call in calls for answers in call.by_batch), strict=True)
        joined, pairs = [_joined(parts) for parts in by_request], sum(call.pairs for call in calls)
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


def _without_autograd(target: Images) -> Any:
    """Inference mode saves a fifth of each small operator's time, but lazy and XLA tensors do not work in it."""
    first = target[0] if isinstance(target, list | tuple) and target else target
    is_eager = not isinstance(first, Tensor) or first.device.type in ("cpu", "cuda", "meta")
    return torch.inference_mode() if is_eager else nullcontext()


class Scorer:
    """Scores images for several members. Those that read alike share one pass."""

    def __init__(self, members: Sequence[Member]) -> None:
        self.members = tuple(members)
        # The same for scorers that score alike, so that they share their compiled graphs.
        self.handle = digest(*(member.identity for member in members))
        self._registered = SCORERS.setdefault(self.handle, self)  # keeps the handle's scorer alive
        self.waits = any(member.measure.waits for member in members)
        configs = {member.config for member in members}
        alike: dict[Config, list[Member]] = {}
        for member in dict.fromkeys(members):
            # Masks that another member checks to be binary are good region ids too.
            may_be_binary = member.config.any_ids and member.config.objects == "components"
            binary = replace(member.config, any_ids=False) if may_be_binary else member.config
            alike.setdefault(binary if binary.validate_args and binary in configs else member.config, []).append(member)
        self._passes = [_Pass(own, config, rehearses=True) for config, own in alike.items()]
        self._configs = sorted(alike, key=lambda config: config.groups is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.members,)

    def readers(self, preds: Images, target: Images, spacing: Spacing | None, *, at_once: bool) -> Readers:
        """One for each way of reading. Bad shapes always raise; bad values are counted unless `at_once`."""
        readers: Readers = {}
        with _without_autograd(target):
            for config in self._configs:
                source = readers.get(config.ungrouped) if config.groups and not config.multilabel else None
                readers[config] = Reader(preds, target, spacing, config, at_once=at_once, source=source)
        return readers

    def score(self, readers: Readers, *, ranked: Collection[int] = (), with_targets: bool = False) -> list[Outcome]:
        """Each member's outcome. Those at the places in `ranked` also score each image."""
        outcomes, asked = {}, {self.members[place] for place in ranked}
        with _without_autograd(next(iter(readers.values())).parts[0].target):
            for one_pass in self._passes:
                outcomes.update(one_pass.outcomes(readers[one_pass.config], asked, with_targets=with_targets))
        return [outcomes[member] for member in self.members]

    def read(self, readers: Readers) -> Unscored | None:
        """Only what `totals` will need of the pixels; None if these members or images have to be scored now."""
        own = [readers[one_pass.config] for one_pass in self._passes]
        device = own[0].device
        if not own[0].images or any(one_pass.rounds is None for one_pass in self._passes):
            return None
        if paths.path(device) not in ("numba", "triton") or paths.is_capturing(device):
            return None
        with torch.inference_mode():
            answers = [one_pass.read(reader) for one_pass, reader in zip(self._passes, own, strict=True)]
        columns = answers[0].pairs * max(len(config.labels) for config in readers)
        return Unscored(Layout(device, tuple(reader.channels for reader in own)), answers, columns)

    @torch.inference_mode()
    def totals(self, calls: Sequence[Unscored]) -> list[tuple[Tensor, Tensor | None]]:
        """For calls of one layout: each member's sum of tallies, and its counts of bad values."""
        found: dict[Member, tuple[Tensor, Tensor | None]] = {}
        for place, one_pass in enumerate(self._passes):
            own = [call.answers[place] for call in calls]
            counts = [answers.faults for answers in own if answers.faults is not None]
            faults = torch.stack(counts).sum(dim=0) if counts else None
            totals = one_pass.totals(own, calls[0].layout.channels[place])
            found |= {member: (total, faults) for member, total in totals.items()}
        return [found[member] for member in self.members]

    def columns(self, layout: Layout) -> list[int]:
        """Of each member's total."""
        columns = {
            member: channels * len(member.config.labels) if member.measure.has_classes else 1
            for one_pass, channels in zip(self._passes, layout.channels, strict=True)
            for member in one_pass.members
        }
        return [columns[member] for member in self.members]


def reference_scores(
    measure: Measure, preds: Images, target: Images, options: Mapping[str, Any], formula: Callable[[Rows], Tensor]
) -> tuple[list[Tensor], Reader]:
    """For a function, which raises for bad values at once: each group's (N, A, ...) `formula` of the rows."""
    member = Member(measure, measure.config({**options, "spacing": None}))
    reader = Reader(preds, target, options.get("spacing"), member.config, at_once=True)
    groups = _Pass([member], member.config).count(reader, with_scores=True)
    return [scores_by_reference(formula(counted.rows[member]), counted, member) for counted in groups], reader


def as_result(parts: Sequence[Tensor], reader: Reader, has_classes: bool) -> Tensor:
    """The groups' (N, ..., [K]) values as a function returns them: float32 (N, [C], ...)."""
    values = _joined(parts)[: reader.images].float().to(reader.device)
    if not has_classes:
        return values
    return values.movedim(-1, 1) if reader.config.has_class_axis else values[..., 0]


def side_by_side(rows: Rows) -> Tensor:
    """A formula for a measure whose rows are its parts."""
    return torch.stack(list(rows.values()), dim=1)


@documented()
def score_images(
    measure: Measure,
    preds: Images,
    target: Images,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    formula: Callable[[Rows], Tensor] | None = None,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """Any measure as a function: each image's float32 score, (N,) or for each class (N, C).

    Args:
        measure: The measure, with its own options.
        formula: Takes the place of the measure's `score`.

    Examples:
        >>> from torchseg_metrics.metrics import MEASURES
        >>> score_images(MEASURES["hd95"], torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        tensor([0.9500])
    """
    inputs = {"num_classes": num_classes, "ignore_index": ignore_index, **options}
    groups, reader = reference_scores(measure, preds, target, inputs, formula or measure.score)
    return as_result([mean_over_references(scores) for scores in groups], reader, measure.has_classes)
