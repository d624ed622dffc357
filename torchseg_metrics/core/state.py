"""A metric state that survives precision casts, inference mode, empty ranks, CUDA graphs and compilation."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from torchseg_metrics._inputs import Fault
from torchseg_metrics._kernels.numbers import wide_float
from torchseg_metrics.core import ids as image_ids
from torchseg_metrics.core.backlog import Backlog
from torchseg_metrics.core.commit import COMMITTING, check_fit, commit, leave_backlog, outside_graph, settle
from torchseg_metrics.core.passes import Outcome

_KEPT = "_kept_rows", "_kept_ids", "_kept_targets"


class Samples(NamedTuple):
    """The kept images."""

    ids: list[Tensor]
    """Packed."""
    scores: Tensor
    tallies: Tensor


def appended(parts: list[Tensor], part: Tensor) -> list[Tensor]:
    """A new list, whose parts are joined like the digits of a binary counter, so that few stay allocated.

    A small tensor kept from every batch would split the heap's image-sized gaps, and the process would grow by
    about an image a batch.
    """
    parts = list(parts)
    while parts and 2 * len(part) > len(parts[-1]) and (part.dtype, part.device) == (parts[-1].dtype, parts[-1].device):
        part = torch.cat([parts.pop(), part])
    return [*parts, part]


def _own_copy(state: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    """A copy that can be changed in place, also outside inference mode."""
    if isinstance(state, list):
        return list(state)
    with torch.inference_mode(False):
        return state.clone()


def _zeroed(state: Tensor) -> Tensor:
    """Zeros in the state's memory, which a CUDA graph may write to.

    Whoever holds `state`, as torchmetrics' `Running` does, keeps its values.
    """
    if torch.compiler.is_compiling():
        return state.zero_()
    with torch.inference_mode(False):
        memory, state.data = state.detach(), state.clone()
    return memory.zero_()


class TallyState(Metric):
    """Summed tallies and counted faults, of a fixed size, and the images that are kept one by one.

    For each kept image, `_kept_rows` has its score and then its flattened tally, and `_kept_targets` its
    target's fingerprint. States that a subclass adds are left to torchmetrics.
    """

    full_state_update = False
    is_differentiable = False

    _faults: Tensor
    _sums: Tensor
    _fault_counts: Tensor
    """These two lack the backlog. Under the states' own names they are given once it is settled."""
    _backlog: Backlog | None = None
    _kept_rows: list[Tensor]
    _kept_ids: list[Tensor]
    _kept_targets: list[Tensor]
    _counts_updates = False
    """Whether torchmetrics' wrapper does, around a subclass's `update`."""
    _is_captured = False

    def __init__(self, sums_names: Sequence[str], identity: str, lines: int, columns: int, **kwargs: Any) -> None:
        """The sums are saved under the first of `sums_names`, and loaded from any.

        `columns` is 0 until a first batch shows it, for `multilabel` without `num_classes`.
        """
        # A graph or a compiled step changes the state without Python knowing, so nothing is cached.
        super().__init__(**{**kwargs, "compute_with_cache": False})
        self._device = torch.get_default_device()  # Older releases of torchmetrics assume the CPU.
        self._sums_name, self._sums_names = sums_names[0], sums_names
        self._stored_as = {self._sums_name: "_sums", "_faults": "_fault_counts"}
        with torch.inference_mode(False):
            self.add_state(self._sums_name, torch.zeros(lines, columns, dtype=wide_float(self.device)), "sum")
            self.add_state("_faults", torch.zeros(len(Fault), dtype=torch.int64), "sum")
        # MetricCollection merges metrics whose state names match, so one empty state is named after all settings.
        self._marker = f"_identity_{identity}"
        for name in (*_KEPT, self._marker):
            self.add_state(name, [], "cat")
        self._own_states = frozenset(self._defaults)

    @property
    def update_called(self) -> bool:
        # A graph's replays update the state unseen, also after a reset.
        return self._update_count > 0 or self._is_captured

    def __setattr__(self, name: str, value: Any) -> None:
        # States change in place, so a metric takes its own copy of one that it is handed, as by a MetricCollection
        # that merges equal metrics. Only unsync() gets to put the very same tensors back.
        if name in self.__dict__.get("_own_states", ()) and not self._is_synced:
            value = _own_copy(value)
        if name in self.__dict__.get("_stored_as", ()):
            self._store({name: value})
        else:
            super().__setattr__(name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_stored_as", ()):
            return super().__getattr__(name)
        self._settle()
        return self.__dict__[self._stored_as[name]]

    def _store(self, attributes: dict[str, Any]) -> None:
        """Set attributes or states, without copies."""
        if not attributes.keys().isdisjoint(self._stored_as):
            self._settle()
        vars(self).update({self._stored_as.get(name, name): value for name, value in attributes.items()})

    def _settle(self) -> None:
        if self._backlog is not None:
            outside_graph(settle)(self)

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._store({name: _own_copy(getattr(self, name)) for name in self._defaults})

    @contextmanager
    def _replaced(self, **attributes: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in attributes}
        self._store(attributes)
        try:
            yield
        finally:
            self._store(before)

    def _for_added_states(self, method: Callable[..., Any], *args: Any) -> None:
        """Run a method of torchmetrics as if the states that a subclass added were all."""
        if added := self._defaults.keys() - self._own_states:
            tables = {
                name: {key: vars(self)[name][key] for key in sorted(added)} for name in ("_defaults", "_reductions")
            }
            with self._replaced(**tables):
                method(self, *args)

    def _blank_state(self) -> dict[str, Any]:
        blank: dict[str, Any] = {
            name: [] if isinstance(empty, list) else empty.to(self.device, copy=True)
            for name, empty in self._defaults.items()
            if name != self._sums_name
        }
        return blank | {self._sums_name: torch.zeros_like(self._sums)}

    def _widen_to(self, columns: int) -> None:
        if not self._sums.shape[1]:
            setattr(self, self._sums_name, self._sums.new_zeros(len(self._sums), columns))

    def _with_kept(self, outcome: Outcome, ids: Tensor) -> dict[str, Any]:
        assert outcome.scores is not None
        rows = torch.cat([outcome.scores[:, None], outcome.tallies.flatten(1)], dim=1)
        targets = outcome.targets
        if targets is None:
            targets = torch.full((len(rows),), image_ids.UNKNOWN_TARGET, device="cpu")
        parts = rows.cpu() if self.compute_on_cpu else rows, ids, targets
        return {name: appended(getattr(self, name), part) for name, part in zip(_KEPT, parts, strict=True)}

    def _all_rows(self) -> Tensor:
        none = self._sums.new_zeros(0, 1 + self._sums.numel())
        return torch.cat([none, *(rows.to(none) for rows in self._kept_rows)])

    def _samples(self) -> Samples:
        with COMMITTING:
            rows, ids = self._all_rows(), self._kept_ids
        return Samples(ids, rows[:, 0], rows[:, 1:].unflatten(1, self._sums.shape))

    def _total(self) -> Tensor:
        """The (lines, K) tally of everything since the last reset."""
        self._settle()
        if not self._sums.shape[1]:
            return self._sums.new_zeros(len(self._sums), 1)
        if not self._kept_rows:
            return self._sums
        return self._sums + self._all_rows()[:, 1:].sum(dim=0).view(self._sums.shape)

    def _sum_kept(self) -> None:
        """Keep only the sum of the kept images."""
        self._store({self._sums_name: self._total(), **{name: [] for name in _KEPT}})

    def reset(self) -> None:
        """Forget every batch. The state keeps its memory, so a captured CUDA graph stays valid."""
        if self._is_synced:
            self.unsync()
        self._for_added_states(Metric.reset)
        self._update_count, self._forward_cache = 0, None
        if self._backlog is not None:
            outside_graph(leave_backlog)(self)
        vars(self).update(_sums=_zeroed(self._sums), _fault_counts=_zeroed(self._fault_counts))
        vars(self).update({name: [] for name in _KEPT})

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the batches of another metric with the same settings."""
        incoming = incoming_state.metric_state if isinstance(incoming_state, Metric) else incoming_state
        sums = next((incoming[name] for name in self._sums_names if name in incoming), None)
        if not isinstance(sums, Tensor):
            raise ValueError("Only the state of a metric of the same class and settings can be merged.")
        if sums.shape[1]:
            sums, faults = sums.to(self._sums), torch.as_tensor(incoming["_faults"]).to(self._faults)
            check_fit(sums.device, sums.shape[1], self._sums)
            commit([self], [Outcome(sums[None], sums, None, faults)], [None])
            self._update_count += self._counts_updates
            incoming = _with_targets(incoming)
            for name in _KEPT:
                for part in incoming[name]:
                    vars(self)[name] = appended(getattr(self, name), part)
        if added := {name: getattr(self, name) for name in self._defaults.keys() - self._own_states}:
            # torchmetrics takes a metric's own state for the newer one.
            vars(self).update({name: incoming[name] for name in added})
            self._for_added_states(Metric._reduce_states, added)

    def persistent(self, mode: bool = False) -> None:
        """Choose whether checkpoints hold the state."""
        super().persistent(mode)
        self._persistent[self._marker] = False

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # torchmetrics' wrapper counts refused batches too, and its counter defeats torch.compile.
        return super()._wrap_update(update) if self._counts_updates else update

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> nn.Module:
        """Follow a parent's device, but never its dtype."""
        device = fn(torch.zeros(1, device=self.device)).device
        if device != self.device:
            for name, dtype in ((self._sums_name, wide_float(device)), ("_faults", torch.int64)):
                state = getattr(self, name)
                state = torch.zeros_like(state, device="cpu") if state.is_meta else state.cpu()
                setattr(self, name, state.to(dtype).to(device))
        own = {name: getattr(self, name) for name in self._own_states}
        if self._modules or self._buffers or self._parameters or len(self._defaults) > len(own):
            Metric._apply(self, fn, list(own))
        self._device = device
        return self

    def _copy_state_dict(self) -> dict[str, Any]:
        # Syncing replaces the states and changes none, so unsync() can put the very same tensors back.
        return dict(self.metric_state)

    def _sync_dist(self, dist_sync_fn: Callable[..., Any] = gather_all_tensors, process_group: Any = None) -> None:
        def gather(state: Tensor) -> list[Tensor]:
            return dist_sync_fn(state.to(self.device), group=process_group or self.process_group)

        ids = image_ids.as_bytes(image_ids.unpack(self._kept_ids))
        # Every rank sends every state with its full type, also a rank that has seen no batch.
        header = torch.cat([self._faults, self._faults.new_tensor([self._sums.shape[1], len(ids)])])
        headers = torch.stack(gather(header))
        columns, most_ids = headers[:, -2:].amax(dim=0).tolist()
        self._widen_to(columns)
        self._faults = headers[:, :-2].sum(dim=0)
        setattr(self, self._sums_name, torch.stack(gather(self._sums)).sum(dim=0))
        if most_ids:
            targets = torch.cat([header[:0], *(part.to(self.device) for part in self._kept_targets)])
            rows, names, all_targets = gather(self._all_rows()), gather(ids), gather(targets)
            images = [
                list(zip(image_ids.unpack([a]), b.tolist(), strict=True))
                for a, b in zip(names, all_targets, strict=True)
            ]
            ranks = list(enumerate(image_ids.without_padding(images)))
            self._kept_rows = [rows[rank][kept] for rank, kept in ranks]
            self._kept_targets = [all_targets[rank][kept] for rank, kept in ranks]
            self._kept_ids = [image_ids.as_bytes([images[rank][place][0] for rank, kept in ranks for place in kept])]
        self._for_added_states(Metric._sync_dist, dist_sync_fn, process_group)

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
        stored = next((prefix + name for name in self._sums_names if prefix + name in state_dict), None)
        if stored is None:
            # Another measure's images must not be taken in, even with strict=False.
            with self._replaced(_defaults={k: v for k, v in self._defaults.items() if k not in self._own_states}):
                return super()._load_from_state_dict(state_dict, prefix, *args)
        state_dict[prefix + self._sums_name] = state_dict.pop(stored)
        state_dict |= _with_targets(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)
        setattr(self, self._sums_name, self._sums.to(self.device, wide_float(self.device)))
        self._faults = self._faults.to(self.device, torch.int64)
        self._update_count = max(self._update_count, 1)

    def __hash__(self) -> int:
        # torchmetrics hashes the state, which takes longer with every kept batch.
        return id(self)


def _with_targets(state: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """A state with `_kept_targets`, which those of 0.1.0 lack."""
    rows = state.get(prefix + "_kept_rows", ())
    unknown = [torch.full((len(part),), image_ids.UNKNOWN_TARGET, device="cpu") for part in rows]
    return {prefix + "_kept_targets": unknown} | state
