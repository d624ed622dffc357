"""Scoring one call's images for several measures at once, touching no state."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias, Unpack
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torchseg_metrics._inputs import Config, IgnoreIndex, Images, OtherInputOptions, Reader, Spacing
from torchseg_metrics._kernels import paths
from torchseg_metrics.core.identity import digest
from torchseg_metrics.core.measure import Measure, Rows, mean_over_references
from torchseg_metrics.core.passes import Answers, Outcome, Pass, concatenated
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.core.tallies import (
    Member,
    scores_by_reference,
)

Readers: TypeAlias = dict[Config, Reader]

SCORERS: "WeakValueDictionary[str, Scorer]" = WeakValueDictionary()
"""By handle, for a compiled graph to find them."""


class Layout(NamedTuple):
    """What updates must agree in to be scored as one."""

    device: torch.device
    channels: tuple[int, ...]
    """For each pass."""


class Unscored(NamedTuple):
    """One call's readings, for each pass."""

    layout: Layout
    answers: list[Answers]
    columns: int
    """Over all its pairs."""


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
        self._passes = [Pass(own, config, rehearses=True) for config, own in alike.items()]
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
    groups = Pass([member], member.config).count(reader, with_scores=True)
    return [scores_by_reference(formula(counted.rows[member]), counted, member) for counted in groups], reader


def as_result(parts: Sequence[Tensor], reader: Reader, has_classes: bool) -> Tensor:
    """The groups' (N, ..., [K]) values as a function returns them: float32 (N, [C], ...)."""
    values = concatenated(parts)[: reader.images].float().to(reader.device)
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
