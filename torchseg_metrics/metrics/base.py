"""The base of every measure's class."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from typing import Any, ClassVar, Literal, TypedDict

import torch
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from torchseg_metrics._inputs import Images, InputOptions, Spacing
from torchseg_metrics._inputs.checks import flag, one_of, whole_number
from torchseg_metrics._inputs.faults import raise_counted
from torchseg_metrics.functional._measure import Measure
from torchseg_metrics.functional.means import percentile_interval, resampled_sums
from torchseg_metrics.metrics import _ids
from torchseg_metrics.metrics._ids import Id, Ids
from torchseg_metrics.metrics._plan import Outcome, Plan, are_plain
from torchseg_metrics.metrics._state import Samples, TallyState, check_fit

Average = Literal["macro", "none"] | None


class StateOptions(TypedDict, total=False):
    """What every class takes beside the input options.

    Attributes:
        keep_samples: Keep each image's result, for ``samples``, ``worst`` and ``confidence_interval``.
        compute_on_cpu: Keep those results on the CPU, which makes ``update`` wait for the device.
        sync_on_compute: As in torchmetrics, like the rest.
    """

    keep_samples: bool
    compute_on_cpu: bool
    sync_on_compute: bool
    dist_sync_on_step: bool
    process_group: Any
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_with_cache: bool


class MetricOptions(InputOptions, StateOptions, total=False):
    """``InputOptions`` and ``StateOptions``."""


def _changed(settings: Any) -> list[str]:
    """``name=value`` for each field of a dataclass that is not at its default, by name."""
    pairs = ((field, repr(getattr(settings, field.name))) for field in fields(settings) if field.name != "any_ids")
    return sorted(f"{field.name}={value}" for field, value in pairs if value != repr(field.default))


class SegmentationMetric(TallyState):
    """A torchmetrics ``Metric`` that accumulates one measure.

    ``compute()`` gives a float32 scalar: the mean over images for each class, then over the classes that
    have a value. With ``average="none"`` it gives the (C,) values of the classes.

    Attributes:
        key: The measure's name in logs and tables.
    """

    key: ClassVar[str]
    plot_lower_bound = 0.0
    plot_legend_name = "Class"

    def __init__(self, measure: Measure, options: Mapping[str, Any], average: Average = "macro") -> None:
        inputs = {name: value for name, value in options.items() if name not in StateOptions.__optional_keys__}
        own = {name: value for name, value in options.items() if name not in inputs}
        reading, keep_samples = measure.reading(inputs), flag("keep_samples", own.pop("keep_samples", False))
        columns = (reading.num_classes or int(not reading.multilabel)) if measure.has_classes else 1
        if columns:
            measure.check_classes(columns)
        # Only changed settings count, so that a new option does not rename the states in saved checkpoints.
        settings = [*_changed(reading), *_changed(measure), *["keep_samples=True"] * keep_samples]
        digest = hashlib.sha256(", ".join(settings).encode()).hexdigest()[:12]
        super().__init__(f"{self.key}_{digest}", 2 * measure.parts + len(measure.notes), columns, **own)
        self.measure, self.reading, self.keep_samples = measure, reading, keep_samples
        self.average = one_of("average", average, ("macro", "none", None)) or "none"
        self._plan, self._settings = Plan([(measure, reading)]), settings

    @property
    def has_class_axis(self) -> bool:
        """Whether there is a value for each of several classes."""
        return self.measure.has_classes and self.reading.has_class_axis

    def update(self, preds: Images, target: Images, *, ids: Ids | None = None, spacing: Spacing | None = None) -> None:
        """Add a batch. One that is refused leaves the state as it was.

        Off the CPU, and under ``torch.compile``, bad values are raised by ``compute()`` instead, so that
        this never waits for the device.

        Args:
            preds: Labels or scores.
            target: Labels.
            ids: An integer, string or path for each image. An id that comes again, on any rank, counts once.
            spacing: This batch's spacing, for all images or as one row for each.
        """
        ScoredBatch([self], self._plan, preds, target, ids, spacing).commit()

    def forward(
        self, preds: Images, target: Images, *, ids: Ids | None = None, spacing: Spacing | None = None
    ) -> Tensor:
        """``update``, and return this batch's value: NaN if it has bad values that are yet to be raised."""
        return ScoredBatch([self], self._plan, preds, target, ids, spacing).commit().values()[0]

    def _batch_value(self, outcome: Outcome) -> Tensor:
        total = outcome.tallies.sum(dim=0)
        if not len(outcome.tallies) and self._sums.shape[1]:
            total = torch.zeros_like(self._sums)  # an empty list shows neither its channels nor its device
        if outcome.faults is not None:
            total = total.masked_fill(outcome.faults.any(), math.nan)
        if self.dist_sync_on_step and self.distributed_available_fn():
            gather = self.dist_sync_fn or gather_all_tensors
            total = torch.stack(gather(total, group=self.process_group)).sum(dim=0)
        self._last_batch_total = total
        self._forward_cache = self._value(total)  # type: ignore[assignment]
        return self._forward_cache  # type: ignore[return-value]

    def _value(self, totals: Tensor) -> Tensor:
        if self.average == "none" and self.has_class_axis:
            return self.measure.per_class(totals).float()
        return self.measure.overall(totals).float()

    @contextmanager
    def _all_ranks(self) -> Iterator[None]:
        """The state of all ranks, which is refused if it has bad values."""
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self.sync_on_compute):
            if not self._faults.is_meta:
                raise_counted(self._faults.tolist(), self.reading)
            yield

    def compute(self) -> Tensor:
        """The value over every batch since the last ``reset()``, on all ranks; NaN if it is undefined."""
        with self._all_ranks():
            return self._value(self._total())

    def compute_per_class(self) -> Tensor:
        """The (C,) values of the classes, whatever ``average`` is."""
        with self._all_ranks():
            return self.measure.per_class(self._total()).float()

    def empty_counts(self) -> dict[str, Tensor]:
        """How often each class was ``"missed"`` or ``"invented"``, and so got the worst score: int64 ([C])."""
        if "missed" not in self.measure.notes:
            raise ValueError(f"{type(self).__name__} has no worst score for missed or invented classes to count.")
        with self._all_ranks():
            counts = self._total()[-2:].long()
        return dict(zip(self.measure.notes, counts if self.has_class_axis else counts[:, 0], strict=True))

    def _kept(self) -> Samples:
        if not self.keep_samples:
            raise ValueError("Results for each image need keep_samples=True when the metric or suite is made.")
        with self._all_ranks():
            ids, scores, tallies = self._samples()
        names: list[Id | None] = [place if name is None else name for place, name in enumerate(ids)]
        return Samples(names, scores.cpu(), tallies.cpu())

    def samples(self) -> dict[str, Any]:
        """The table of scores: ``{"id": [...], key: (n,) tensor}``, with a class mean for each image.

        Images that came without ids are numbered in order. With ``average="none"`` the scores are (n, C).
        """
        ids, scores, tallies = self._kept()
        by_class = self.average == "none" and self.has_class_axis
        return {"id": ids, self.key: self._value(tallies) if by_class else scores.float()}

    def sample_ratios(self) -> tuple[Tensor, Tensor]:
        """Each image's (n, parts, K) numerators and denominators, for ``functional.means.mean_of_ratios``."""
        return self.measure.split(self._kept().tallies)

    def worst(self, k: int = 5) -> list[tuple[Id, float]]:
        """The ids and scores of the ``k`` worst images, worst first. Undefined scores are left out."""
        ids, scores, _ = self._kept()
        ranked = [
            (name, score) for name, score in zip(ids, scores.float().tolist(), strict=True) if not math.isnan(score)
        ]
        ranked.sort(key=lambda entry: entry[1], reverse=not self.higher_is_better)
        return ranked[: whole_number("k", k, least=0)]  # type: ignore[return-value]

    def _resampled(self, resamples: int, seed: int) -> Tensor:
        return resampled_sums(self._kept().tallies, resamples=resamples, seed=seed)

    def confidence_interval(self, level: float = 0.95, resamples: int = 1000, seed: int = 0) -> Tensor:
        """A percentile bootstrap of ``compute()``, which resamples images: (2, [C]), low then high."""
        return percentile_interval(self._value(self._resampled(resamples, seed)), level)

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot the current value, or the given ones, with matplotlib. Returns the figure and its axes."""
        return self._plot(val, ax)

    def extra_repr(self) -> str:
        return ", ".join(self._settings)


class ScoredBatch:
    """One batch, checked and scored for several metrics. No state changes before ``commit``."""

    def __init__(
        self,
        metrics: Sequence[SegmentationMetric],
        plan: Plan,
        preds: Images,
        target: Images,
        ids: Ids | None,
        spacing: Spacing | None,
        with_scores: bool = False,
    ) -> None:
        self.metrics, self.has_ids, self._left_graph = metrics, ids is not None, False
        self.ids: Tensor | None = None
        keeps = self.has_ids or any(metric.keep_samples for metric in metrics)
        if not torch.compiler.is_compiling():
            self._score(plan, preds, target, ids, spacing, keeps, with_scores)
            return
        # A state that grows cannot be part of a graph.
        grows = keeps or with_scores or not all(metric._sums.shape[1] for metric in metrics)
        if grows or not (are_plain(preds) and are_plain(target)):
            self._left_graph = True
            torch.compiler.disable(self._score)(plan, preds, target, ids, spacing, keeps, with_scores)
        else:
            self.outcomes = plan.run_compiled(preds, target, spacing, [metric._sums for metric in metrics])

    def _score(
        self,
        plan: Plan,
        preds: Images,
        target: Images,
        ids: Ids | None,
        spacing: Spacing | None,
        keeps: bool,
        with_scores: bool,
    ) -> None:
        device = self.metrics[0].device
        self.outcomes = plan.run(preds, target, spacing, raises=device.type == "cpu", with_scores=keeps or with_scores)
        for metric, (tallies, _, _) in zip(self.metrics, self.outcomes, strict=True):
            if tallies.shape[0]:
                check_fit(tallies, metric._sums)
        if keeps:
            self.ids = _ids.pack(ids, self.outcomes[0].tallies.shape[0])

    def commit(self) -> "ScoredBatch":
        """Add the batch to every metric."""
        if self._left_graph and torch.compiler.is_compiling():
            return torch.compiler.disable(self.commit)()
        for metric, (tallies, scores, faults) in zip(self.metrics, self.outcomes, strict=True):
            if tallies.shape[0]:
                metric._add(tallies, scores, faults, self.ids if self.has_ids or metric.keep_samples else None)
        return self

    def values(self) -> list[Tensor]:
        """Each metric's value for this batch alone."""
        return [metric._batch_value(outcome) for metric, outcome in zip(self.metrics, self.outcomes, strict=True)]
