"""Scoring one call's images for several measures at once, touching no state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple, Unpack
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions, Reader, Spacing
from torchseg_metrics._inputs.reader import Group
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


def _joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


def _whole(parts: Sequence[Tensor], reader: Reader) -> Tensor:
    """The groups' results as one, on the inputs' device."""
    joined = _joined(parts) if reader.images else parts[0][:0]
    if joined.device == reader.device:
        return joined
    return joined.to(reader.device, wide_float(reader.device) if joined.is_floating_point() else None)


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

    def __init__(self, members: Sequence[Member], config: Config) -> None:
        self.members, self.config = members, config
        self._is_lean = all(member.measure.is_lean for member in members)
        # A user's measure need not know of void unless the user has asked for it.
        self._may_pad = config.has_void or all(is_built_in(type(member.measure)) for member in members)
        self._has_means = any(member.is_mean for member in members)
        self._waiting = [member.measure.key for member in members if member.measure.waits]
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

    def _count_group(self, group: Group, on_host: bool, with_scores: bool, with_targets: bool) -> Counted:
        pieces, has_pixels, targets = [], [], []
        may_be_void = with_scores and (self.config.has_void or group.references > 1)
        for batch in group.batches:
            batch = batch.on_host() if on_host else batch
            pieces.append(self._count_pairs(batch))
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

    def count(self, reader: Reader, *, with_scores: bool, with_targets: bool = False) -> list[Counted]:
        """What the members count in each of the reader's groups."""
        device = reader.device
        for member in self._kinds.get(True, ()) if reader.images else ():
            member.measure.check_classes(reader.channels * len(self.config.labels))
        if paths.is_card(device):
            reader.verify(tuple(member.identity for member in self.members), self._trial)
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
            own = [(joined, joined.sum(dim=0))]
            if len(members) > 1:
                # Not split, whose results leave torch's lazy device.
                ends = list(accumulate(sum(member.lines) for member in members[:-1]))
                own = list(zip(joined.tensor_split(ends, dim=1), own[0][1].tensor_split(ends), strict=True))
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
        self._passes = [_Pass(own, config) for config, own in alike.items()]
        self._configs = sorted(alike, key=lambda config: config.groups is not None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self.members,)

    def score(
        self,
        preds: Images,
        target: Images,
        spacing: Spacing | None,
        *,
        at_once: bool,
        ranked: Collection[int] = (),
        with_targets: bool = False,
        readers: dict[Config, Reader] | None = None,
    ) -> list[Outcome]:
        """Each member's outcome. Bad shapes always raise; bad values are counted unless `at_once`.

        The members at the places in `ranked` also score each image. `readers` receives those that were used.
        """
        outcomes, asked = {}, {self.members[place] for place in ranked}
        readers = {} if readers is None else readers
        with _without_autograd(target):
            for config in self._configs:
                source = readers.get(config.ungrouped) if config.groups and not config.multilabel else None
                readers[config] = Reader(preds, target, spacing, config, at_once=at_once, source=source)
            for one_pass in self._passes:
                outcomes.update(one_pass.outcomes(readers[one_pass.config], asked, with_targets=with_targets))
        return [outcomes[member] for member in self.members]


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
