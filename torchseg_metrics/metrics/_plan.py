"""Scoring one batch for several measures at once, touching no state."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from torchseg_metrics._inputs import Fault, FaultLog, Images, Reading, Spacing, read_batch
from torchseg_metrics._inputs.spacing import stack_rows
from torchseg_metrics.functional._measure import Measure
from torchseg_metrics.metrics._state import check_fit

_PLANS: "WeakValueDictionary[str, Plan]" = WeakValueDictionary()


class Outcome(NamedTuple):
    """What one measure makes of one batch."""

    tallies: Tensor
    scores: Tensor | None
    """One number for each image, if asked for."""
    faults: Tensor | None
    """Counts of bad values, if they were not raised at once."""


def _joined(parts: list[Tensor], images: int) -> Tensor:
    return parts[0] if len(parts) == 1 and images else torch.cat(parts)[:images]


def _detached(images: Images) -> list[Tensor]:
    return [images.detach()] if isinstance(images, Tensor) else [image.detach() for image in images]


def are_plain(images: Images) -> bool:
    """Whether these are mere tensors. A compiled graph cannot hand a subclass to a custom operator."""
    return all(type(image) is Tensor for image in (images if isinstance(images, list | tuple) else [images]))


def _as_tensor(spacing: Any) -> Tensor:
    if isinstance(spacing, list | tuple):
        return torch.stack([_as_tensor(entry) for entry in spacing])
    if isinstance(spacing, int | float):
        # A product keeps the number an input of the graph; torch.tensor would compile anew for each value.
        return torch.ones((), dtype=torch.float64, device="cpu") * spacing
    return torch.as_tensor(spacing, dtype=torch.float64, device="cpu")


def _handle(members: Sequence[tuple[Measure, Reading]]) -> str:
    """The same for plans that score alike, so that they share their compiled graphs."""
    descriptors = [id(option) for measure, _ in members for option in vars(measure).values() if callable(option)]
    return hashlib.sha256(repr((members, descriptors)).encode()).hexdigest()


class Plan:
    """Measures with their readings. Those that read alike share one pass and its intermediates."""

    def __init__(self, members: Sequence[tuple[Measure, Reading]]) -> None:
        self.members = tuple(members)
        self.handle = _handle(self.members)
        self._registered = _PLANS.setdefault(self.handle, self)  # keeps the handle's plan alive
        readings = {reading for _, reading in members}
        self._passes: dict[Reading, list[int]] = {}
        for index, (_, reading) in enumerate(members):
            # Masks that another member checks to be binary are good region ids too.
            binary = replace(reading, any_ids=False)
            shares = reading.validate_args and binary in readings
            self._passes.setdefault(binary if shares else reading, []).append(index)

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (self.members,)

    @torch.inference_mode()  # Saves a fifth of the time of each small operator.
    def run(
        self, preds: Images, target: Images, spacing: Spacing | None, *, raises: bool, with_scores: bool
    ) -> list[Outcome]:
        """Each member's outcome. Bad shapes always raise; bad values are counted unless ``raises``."""
        outcomes: list[Any] = [None] * len(self.members)
        for reading, indices in self._passes.items():
            log = FaultLog(reading, at_once=raises)
            groups, images = read_batch(preds, target, spacing, log)
            for index in indices:
                measure, tallies, scores = self.members[index][0], [], []
                for pairs in groups:
                    known = measure.scores(pairs) if with_scores else None
                    tallies.append(measure.tally(pairs, known))
                    if known is not None:
                        scores.append(measure.image_scores(pairs, known))
                outcomes[index] = Outcome(
                    _joined(tallies, images), _joined(scores, images) if scores else None, log.counts
                )
        return outcomes

    def run_compiled(
        self, preds: Images, target: Images, spacing: Spacing | None, states: list[Tensor]
    ) -> list[Outcome]:
        """``run`` as a single operator, for ``torch.compile``. Each outcome is the batch's sum, as one image."""
        listed = [not isinstance(images, Tensor) for images in (preds, target)]
        spacing = stack_rows(spacing, listed[1])
        if spacing is not None and not isinstance(spacing, Tensor):
            spacing = _as_tensor(spacing)
        *sums, faults = _summed_tallies(_detached(preds), _detached(target), listed, spacing, states, self.handle)
        return [Outcome(summed[None], None, faults[index]) for index, summed in enumerate(sums)]


# Opaque to the compiler: the kernels are tuned already, and tracing the formulas would only add minutes.
@torch.library.custom_op("torchseg_metrics::summed_tallies", mutates_args=())
def _summed_tallies(
    preds: list[Tensor],
    target: list[Tensor],
    listed: Sequence[bool],
    spacing: Tensor | None,
    states: list[Tensor],
    handle: str,
) -> list[Tensor]:
    inputs = (preds if listed[0] else preds[0]), (target if listed[1] else target[0])
    outcomes = _PLANS[handle].run(*inputs, spacing, raises=False, with_scores=False)
    none = states[0].new_zeros(len(Fault), dtype=torch.int64)
    if not len(outcomes[0].tallies):
        return [*map(torch.zeros_like, states), none.repeat(len(states), 1)]
    for outcome, sums in zip(outcomes, states, strict=True):
        check_fit(outcome.tallies, sums)
    faults = torch.stack([none if outcome.faults is None else outcome.faults for outcome in outcomes])
    return [*(outcome.tallies.sum(dim=0).contiguous() for outcome in outcomes), faults]


@_summed_tallies.register_fake
def _summed_tallies_shapes(
    preds: list[Tensor],
    target: list[Tensor],
    listed: Sequence[bool],
    spacing: Tensor | None,
    states: list[Tensor],
    handle: str,
) -> list[Tensor]:
    return [*map(torch.empty_like, states), states[0].new_empty(len(states), len(Fault), dtype=torch.int64)]
