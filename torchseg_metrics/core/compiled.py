"""An update as one operator, for `torch.compile`.

It is opaque to the compiler: the kernels are tuned already, and tracing the formulas would only add minutes.
What it does trace gives `isinstance` tuples, since torch 2.8 cannot trace a union.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics._inputs import Fault, Images, Spacing
from torchseg_metrics._inputs.spacing import stack_rows
from torchseg_metrics.core.commit import check_fit
from torchseg_metrics.core.passes import Outcome
from torchseg_metrics.core.scorer import SCORERS, Scorer


def _detached(images: Any) -> list[Tensor]:
    return [images.detach()] if isinstance(images, Tensor) else [image.detach() for image in images]


def are_plain(images: Images) -> bool:
    """Whether these are mere tensors. A compiled graph cannot hand a subclass to a custom operator."""
    return all(type(image) is Tensor for image in (images if isinstance(images, (list, tuple)) else [images]))


def _as_tensor(spacing: Any) -> Tensor:
    if isinstance(spacing, (list, tuple)):
        return torch.stack([_as_tensor(entry) for entry in spacing])
    if isinstance(spacing, (int, float)):
        # A product keeps the number an input of the graph; torch.tensor would compile anew for each value.
        return torch.ones((), dtype=torch.float64, device="cpu") * spacing
    return torch.as_tensor(spacing, dtype=torch.float64, device="cpu")


def score_in_graph(
    scorer: Scorer, preds: Images, target: Images, spacing: Spacing | None, states: list[Tensor]
) -> list[Outcome]:
    """`Scorer.score`, but each outcome is the batch's sum, as one image."""
    listed = [not isinstance(images, Tensor) for images in (preds, target)]
    spacing = stack_rows(spacing, listed[1])
    if spacing is not None and not isinstance(spacing, Tensor):
        spacing = torch.atleast_2d(_as_tensor(spacing))
    *sums, faults = _summed_tallies(_detached(preds), _detached(target), listed, spacing, states, scorer.handle)
    return [Outcome(total[None], total, None, faults[index]) for index, total in enumerate(sums)]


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
    scorer = SCORERS[handle]
    outcomes = scorer.score(scorer.readers(*inputs, spacing, at_once=False))
    none = states[0].new_zeros(len(Fault), dtype=torch.int64)
    if not len(outcomes[0].tallies):
        return [*map(torch.zeros_like, states), none.repeat(len(states), 1)]
    for outcome, sums in zip(outcomes, states, strict=True):
        check_fit(outcome.total.device, outcome.total.shape[1], sums)
    faults = torch.stack([none if outcome.faults is None else outcome.faults for outcome in outcomes])
    # The totals are views of one tensor, which an operator's results may not be.
    return [*(outcome.total.clone() for outcome in outcomes), faults]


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
