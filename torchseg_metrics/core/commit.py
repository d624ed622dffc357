"""Adding a batch to the states of several metrics: to all of them, or to none."""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from threading import RLock
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from torchseg_metrics._kernels.paths import is_capturing
from torchseg_metrics.core.backlog import Backlog, additions
from torchseg_metrics.core.passes import Outcome
from torchseg_metrics.core.scorer import Scorer, Unscored

if TYPE_CHECKING:
    from torchseg_metrics.core.state import TallyState

COMMITTING = RLock()


def check_fit(device: torch.device, columns: int, sums: Tensor) -> None:
    """Raise unless a batch's tally can be added to a state's sums."""
    if device != sums.device:
        raise ValueError(
            f"The batch is on {device} but the metric is on {sums.device}. Call "
            f".to('{device}') on it, or make it an attribute of the model so that it moves along."
        )
    if sums.shape[1] not in (0, columns):
        raise ValueError(f"This batch has {columns} channels, but earlier ones had {sums.shape[1]}.")


def _check_unsynced(states: Sequence["TallyState"]) -> None:
    if any(state._is_synced for state in states):
        raise RuntimeError("The metric is synced across processes; call unsync() before updating it.")


def _all_at_once(changes: Sequence[Callable[[], Any]]) -> None:
    """Calls of built-in functions. Python handles signals only between its own instructions."""
    deque(map(operator.call, changes), maxlen=0)


def _open_backlog(states: Sequence["TallyState"], scorer: Scorer, update: Unscored) -> Backlog | None:
    backlog = states[0]._backlog
    fits = backlog is not None and backlog.takes(scorer, update) and all(each._backlog is backlog for each in states)
    return backlog if fits else None


def commit_later(
    states: Sequence["TallyState"], scorer: Scorer, update: Unscored, before_commit: Callable[[], None] | None
) -> None:
    """`check_fit` and then `commit`, for a batch whose formulas are yet to run."""
    if _open_backlog(states, scorer, update) is None:
        for state, columns in zip(states, scorer.columns(update.layout), strict=True):
            check_fit(update.layout.device, columns, state._sums)
    if before_commit is not None:
        before_commit()
    _check_unsynced(states)
    with COMMITTING:
        if (backlog := _open_backlog(states, scorer, update)) is None:
            for state, columns in zip(states, scorer.columns(update.layout), strict=True):
                state._settle()
                state._widen_to(columns)
            backlog = Backlog(scorer, update, [(state._sums, state._fault_counts) for state in states])
        changes = [partial(backlog.updates.append, update)]
        for state in states:
            count = state._update_count + (not state._counts_updates)
            changes.append(partial(vars(state).update, _backlog=backlog, _update_count=count))
        _all_at_once(changes)


def commit(states: Sequence["TallyState"], outcomes: Sequence[Outcome], ids: Sequence[Tensor | None]) -> None:
    """Sum a batch into each state or, where it has `ids`, keep its images.

    Neither another thread nor an interrupt can come between the changes.
    """
    _check_unsynced(states)
    if torch.compiler.is_compiling():
        for state, outcome in zip(states, outcomes, strict=True):
            state._sums.add_(outcome.total)
            state._fault_counts.add_(outcome.faults)  # type: ignore[arg-type]
            # Reading the counter would make torch.compile recompile at every step.
            state.__dict__["_update_count"] = 1
        return
    with COMMITTING:
        sums, faults = [], []
        changes: list[Callable[[], Any]] = []
        in_graph = is_capturing(outcomes[0].total.device)
        for state, outcome, names in zip(states, outcomes, ids, strict=True):
            state._widen_to(outcome.total.shape[1])
            changed = {"_update_count": state._update_count + (not state._counts_updates)}
            if names is None:
                sums.append((state._sums, outcome.total))
            elif in_graph:
                raise RuntimeError("A CUDA graph cannot keep ids or samples: its replays would overwrite them.")
            else:
                changed |= state._with_kept(outcome, names)
            faults += [] if outcome.faults is None else [(state._fault_counts, outcome.faults)]
            changes.append(partial(vars(state).update, changed, _is_captured=in_graph or state._is_captured))
        _all_at_once([*changes, *additions(sums), *additions(faults)])


def outside_graph(function: Callable[..., None]) -> Callable[..., None]:
    """Not as a decorator, which would import the compiler."""
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def settle(state: "TallyState") -> None:
    """Add a state's backlog, to it and to those that share it."""
    with COMMITTING:
        if state._backlog is not None:
            _all_at_once([*state._backlog.settlement(), partial(vars(state).update, _backlog=None)])


def leave_backlog(state: "TallyState") -> None:
    """Forget a state's share of its backlog, which asks nothing of the device."""
    with COMMITTING:
        if (backlog := state._backlog) is not None:
            backlog.targets = [None if each is None or each[0] is state._sums else each for each in backlog.targets]
            state._backlog = None
