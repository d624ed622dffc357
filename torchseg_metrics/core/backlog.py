"""Updates whose pixels have been read, and whose formulas are yet to run.

A formula costs the same for one image as for a hundred, and on a GPU or a small image it costs more than the pixels.
So formulas run once for many updates, or as soon as anything looks at a state.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics._kernels.paths import is_capturing
from torchseg_metrics.core.scorer import Scorer, Unscored

_MOST_UPDATES = 32
_MOST_COLUMNS = 2**14
"""Over all pairs. It bounds the memory, and beyond it formulas no longer cost the same."""


def additions(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[Callable[[], Any]]:
    """A call, if there are any pairs, that adds each pair's second tensor to its first."""
    if len(pairs) > 1:
        return [partial(torch._foreach_add_, *zip(*pairs, strict=True))]
    return [partial(Tensor.add_, *pair) for pair in pairs]


class Backlog:
    """Of one scorer, on one device. `targets` has for each member its sums and faults, until it is reset."""

    def __init__(self, scorer: Scorer, first: Unscored, targets: list[tuple[Tensor, Tensor] | None]) -> None:
        self.scorer, self.targets, self._layout = scorer, targets, first.layout
        self.updates: list[Unscored] = []

    def takes(self, scorer: Scorer, update: Unscored) -> bool:
        """Whether this update can wait with the others."""
        if scorer is not self.scorer or update.layout != self._layout or not 0 < len(self.updates) < _MOST_UPDATES:
            return False
        return len(self.updates) * update.columns < _MOST_COLUMNS

    def settlement(self) -> list[Callable[[], Any]]:
        """The calls that add the updates to the states, and forget them."""
        if not self.updates or not any(self.targets):
            return []
        if is_capturing(self._layout.device):
            raise RuntimeError(
                "A CUDA graph cannot read a state that earlier updates have yet to reach. Call compute() or reset() "
                "between the warm-up and the capture."
            )
        sums, faults = [], []
        for target, (total, counts) in zip(self.targets, self.scorer.totals(self.updates), strict=True):
            if target is not None:
                sums.append((target[0], total))
                faults += [] if counts is None else [(target[1], counts)]
        return [*additions(sums), *additions(faults), self.updates.clear]
