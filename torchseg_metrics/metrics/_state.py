"""A metric state that survives precision casts, inference mode, empty ranks, CUDA graphs and compilation."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from torchseg_metrics._inputs import Fault
from torchseg_metrics._kernels.numbers import wide_float
from torchseg_metrics.metrics import _ids


class Samples(NamedTuple):
    """The kept images, each id once."""

    ids: list[_ids.Id | None]
    scores: Tensor
    tallies: Tensor


def append_joined(parts: list[Tensor], part: Tensor) -> None:
    """Append, and join parts like the digits of a binary counter, so that few stay allocated.

    A small tensor kept from every batch would split the heap's image-sized gaps, and the process would grow by
    about an image a batch.
    """
    while parts and 2 * len(part) > len(parts[-1]) and (part.dtype, part.device) == (parts[-1].dtype, parts[-1].device):
        part = torch.cat([parts.pop(), part])
    parts.append(part)


def check_fit(tallies: Tensor, sums: Tensor) -> None:
    """Raise unless a batch's (N, rows, K) tallies can be added to a state's sums."""
    if tallies.device != sums.device:
        raise ValueError(
            f"The batch is on {tallies.device} but the metric is on {sums.device}. Call "
            f".to('{tallies.device}') on it, or make it an attribute of the model so that it moves along."
        )
    if sums.shape[1] not in (0, tallies.shape[2]):
        raise ValueError(f"This batch has {tallies.shape[2]} channels, but earlier ones had {sums.shape[1]}.")


def _own_copy(state: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    """A copy that can be changed in place, also outside inference mode."""
    if isinstance(state, list):
        return list(state)
    with torch.inference_mode(False):
        return state.clone()


def _zeroed(state: Tensor) -> Tensor:
    """Zeros in the state's memory, which a CUDA graph may write to.

    Whoever holds ``state``, as torchmetrics' ``Running`` does, keeps its values.
    """
    if torch.compiler.is_compiling():
        return state.zero_()
    with torch.inference_mode(False):
        memory, state.data = state.detach(), state.clone()
    return memory.zero_()


class TallyState(Metric):
    """Summed tallies and counted faults, of a fixed size, and the images that are kept one by one.

    ``_kept_rows`` has a row for each kept image: its score, then its flattened tally.
    """

    full_state_update = False
    is_differentiable = False

    _faults: Tensor
    _kept_rows: list[Tensor]
    _kept_ids: list[Tensor]

    def __init__(self, sums_name: str, rows: int, columns: int, **kwargs: Any) -> None:
        """``columns`` is 0 until a first batch shows it, for ``multilabel`` without ``num_classes``."""
        # A graph or a compiled step changes the state without Python knowing, so nothing is cached.
        super().__init__(**{**kwargs, "compute_with_cache": False})
        # MetricCollection merges metrics whose state names match, so this name holds the settings.
        self._sums_name = sums_name
        with torch.inference_mode(False):
            self.add_state(sums_name, torch.zeros(rows, columns, dtype=wide_float(self.device)), "sum")
            self.add_state("_faults", torch.zeros(len(Fault), dtype=torch.int64), "sum")
        self.add_state("_kept_rows", [], "cat")
        self.add_state("_kept_ids", [], "cat")

    @property
    def _sums(self) -> Tensor:
        return getattr(self, self._sums_name)

    def __setattr__(self, name: str, value: Any) -> None:
        # States change in place, so a metric takes its own copy of one that it is handed, as by a MetricCollection
        # that merges equal metrics. Only unsync() gets to put the very same tensors back.
        if name in vars(self).get("_defaults", ()) and not self._is_synced:
            value = _own_copy(value)
        super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for name in self._defaults:
            vars(self)[name] = _own_copy(state[name])

    def _widen_to(self, columns: int) -> None:
        if not self._sums.shape[1]:
            setattr(self, self._sums_name, self._sums.new_zeros(len(self._sums), columns))

    def _add(self, tallies: Tensor, scores: Tensor | None, faults: Tensor | None, ids: Tensor | None) -> None:
        """Sum a batch in or, with ``ids``, keep its images."""
        if self._is_synced:
            raise RuntimeError("The metric is synced across processes; call unsync() before updating it.")
        self._widen_to(tallies.shape[2])
        if ids is None or scores is None:
            self._sums.add_(tallies.sum(dim=0))
        else:
            rows = torch.cat([scores[:, None], tallies.flatten(1)], dim=1)
            append_joined(self._kept_rows, rows.cpu() if self.compute_on_cpu else rows)
            append_joined(self._kept_ids, ids)
        if faults is not None:
            self._faults.add_(faults)
        # Reading the counter would make torch.compile recompile at every step.
        vars(self)["_update_count"] = 1 if torch.compiler.is_compiling() else self._update_count + 1

    def _all_rows(self) -> Tensor:
        none = self._sums.new_zeros(0, 1 + self._sums.numel())
        return torch.cat([none, *(rows.to(none) for rows in self._kept_rows)])

    def _samples(self) -> Samples:
        ids = _ids.unpack(self._kept_ids)
        places = _ids.first_occurrences(ids)
        rows = self._all_rows()[places]
        return Samples([ids[place] for place in places], rows[:, 0], rows[:, 1:].unflatten(1, self._sums.shape))

    def _total(self) -> Tensor:
        """The (rows, K) tally of everything since the last reset."""
        if not self._sums.shape[1]:
            return self._sums.new_zeros(len(self._sums), 1)
        return self._sums + self._samples().tallies.sum(dim=0) if self._kept_rows else self._sums

    def reset(self) -> None:
        """Forget every batch. The state keeps its memory, so a captured CUDA graph stays valid."""
        if self._is_synced:
            self.unsync()
        self._update_count, self._forward_cache = 0, None
        for name in (self._sums_name, "_faults"):
            vars(self)[name] = _zeroed(getattr(self, name))
        self._kept_rows, self._kept_ids = [], []

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the batches of another metric with the same settings."""
        incoming = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        sums = incoming.get(self._sums_name)
        if not isinstance(sums, Tensor):
            raise ValueError("Only the state of a metric of the same class and settings can be merged.")
        if sums.shape[1]:
            sums = sums[None].to(self._sums)
            check_fit(sums, self._sums)
            self._add(sums, None, torch.as_tensor(incoming["_faults"]).to(self._faults), None)
            self._kept_rows, self._kept_ids = (
                [*getattr(self, name), *incoming[name]] for name in ("_kept_rows", "_kept_ids")
            )

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # torchmetrics' wrapper counts refused batches too, and its counter defeats torch.compile.
        return update

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> nn.Module:
        """Follow a parent's device, but never its dtype."""
        device = fn(torch.zeros(1, device=self.device)).device
        if device != self.device:
            for name, dtype in ((self._sums_name, wide_float(device)), ("_faults", torch.int64)):
                state = getattr(self, name)
                state = torch.zeros_like(state, device="cpu") if state.is_meta else state.cpu()
                setattr(self, name, state.to(dtype).to(device))
            self._device = device
        return self

    def _copy_state_dict(self) -> dict[str, Any]:
        # Syncing replaces the states and changes none, so unsync() can put the very same tensors back.
        return dict(self.metric_state)

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        def gather(state: Tensor) -> list[Tensor]:
            return dist_sync_fn(state.to(self.device), group=process_group or self.process_group)

        ids = _ids.as_bytes(_ids.unpack(self._kept_ids))
        # Every rank sends every state with its full type, also a rank that has seen no batch.
        header = torch.cat([self._faults, self._faults.new_tensor([self._sums.shape[1], len(ids)])])
        headers = torch.stack(gather(header))
        columns, most_ids = headers[:, -2:].amax(dim=0).tolist()
        self._widen_to(columns)
        self._faults = headers[:, :-2].sum(dim=0)
        setattr(self, self._sums_name, torch.stack(gather(self._sums)).sum(dim=0))
        if most_ids:
            self._kept_rows, self._kept_ids = list(gather(self._all_rows())), list(gather(ids))

    @contextmanager
    def sync_context(self, *args: Any, should_unsync: bool = True, **kwargs: Any) -> Iterator[None]:
        """As in torchmetrics, but an error inside leaves the metric as it was."""
        was_synced = self._is_synced
        if not was_synced:
            self.sync(*args, **kwargs)
        try:
            yield
        finally:
            self.unsync(should_unsync and self._is_synced and not was_synced)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        loaded = [name for name in self._defaults if prefix + name in state_dict]
        super()._load_from_state_dict(state_dict, prefix, *args)
        if loaded:
            setattr(self, self._sums_name, self._sums.to(self.device, wide_float(self.device)))
            self._faults = self._faults.to(self.device, torch.int64)
            self._update_count = max(self._update_count, 1)

    def __hash__(self) -> int:
        # torchmetrics hashes the state, which takes longer with every kept batch.
        return id(self)
