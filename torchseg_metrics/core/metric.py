"""The base of every measure's class."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal, TypedDict, Unpack

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.distributed import gather_all_tensors

from torchseg_metrics._inputs import (
    Config,
    IgnoreIndex,
    Images,
    InputOptions,
    OtherInputOptions,
    Reader,
    Spacing,
    option,
)
from torchseg_metrics._inputs.checks import flag, one_of, whole_number
from torchseg_metrics._inputs.faults import raise_counted
from torchseg_metrics._inputs.shapes import from_arrays
from torchseg_metrics._kernels import paths
from torchseg_metrics.core import ids as image_ids
from torchseg_metrics.core.commit import check_fit, commit, commit_later
from torchseg_metrics.core.compiled import are_plain, score_in_graph
from torchseg_metrics.core.identity import changed_settings, digest, is_built_in
from torchseg_metrics.core.ids import Id, Ids
from torchseg_metrics.core.measure import Measure
from torchseg_metrics.core.passes import Outcome
from torchseg_metrics.core.scorer import Scorer
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.core.state import Samples, TallyState
from torchseg_metrics.core.statistics import Series, intervals
from torchseg_metrics.core.tallies import Member

Average = Literal["macro", "micro", "weighted", "none"] | None


class StateOptions(TypedDict, total=False):
    """What every class takes beside the input options. All but `keep_samples` come from torchmetrics."""

    keep_samples: bool
    compute_on_cpu: bool
    sync_on_compute: bool
    dist_sync_on_step: bool
    process_group: Any
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_with_cache: bool


class MetricOptions(InputOptions, StateOptions, total=False):
    """`InputOptions` and `StateOptions`."""


class OtherOptions(OtherInputOptions, StateOptions, total=False):
    """The options that constructors do not spell out."""


@dataclass
class DeclaredState:
    """The defaults and meanings of `StateOptions`."""

    keep_samples: bool = option(False, "Keep each image's result, for samples(), worst() and confidence_interval().")
    compute_on_cpu: bool = option(False, "Keep those results on the CPU, which makes update() wait for the device.")
    sync_on_compute: bool = option(True, "Whether compute() gathers from all ranks.")
    dist_sync_on_step: bool = option(False, "Whether forward() does.")
    process_group: Any = option(None, "The ranks to gather from, if not all.")
    dist_sync_fn: Any = option(None, "The function that gathers, as in torchmetrics.")
    distributed_available_fn: Any = option(None, "The function that says if there are ranks, as in torchmetrics.")
    compute_with_cache: bool = option(
        False, "Has no effect: a compiled step changes the state unseen, so compute() never caches."
    )


@dataclass
class DeclaredAverage:
    """The option of measures with classes."""

    average: Average = option(
        "macro",
        '"macro" gives the mean over the classes that have a value, and "none" their (C,) values. For measures of '
        'pixel counts, "micro" adds up the classes\' counts, and "weighted" weighs classes by their target pixels.',
    )


def described_by(measure: Measure | type[Measure]) -> dict[str, Any]:
    """What torchmetrics and the suite read from a metric."""
    lower, upper = (None if math.isinf(bound) else float(bound) for bound in measure.bounds)
    bounds = {"plot_lower_bound": lower, "plot_upper_bound": upper}
    return {"key": measure.key, "higher_is_better": measure.higher_is_better, **bounds}


def averaged(measure: Measure, average: Average) -> Measure:
    """The measure that counts what this `average` needs."""
    if one_of("average", average, ("macro", "micro", "weighted", "none", None)) not in ("micro", "weighted"):
        return measure
    if "average" not in measure.options:
        raise ValueError(
            f"average={average!r} is for measures of each class's pixel counts, such as IoU, but not {measure.key}."
        )
    return measure.with_options(average=average)


@documented(DeclaredAverage, implied=DeclaredState)
class SegmentationMetric(TallyState):
    """A torchmetrics `Metric` that accumulates one `Measure`, a built-in one or your own.

    `compute()` gives a float32 value. Each option can be read back as an attribute. A subclass may override `update`
    and `compute` and add states, as in torchmetrics.

    Args:
        measure: The measure, with its own options.
    """

    key = ""
    plot_legend_name = "Class"
    _offered: dict[str, Any] | None = None
    """A suite's arguments for this step, which a subclass's `update` need not pass on."""
    _is_one_batch = False
    _declared: Measure | None = None
    """The measure that it was made with, while it goes on with the state of an earlier release."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._counts_updates = cls.update is not SegmentationMetric.update

    def __init__(
        self,
        measure: Measure,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        if not isinstance(measure, Measure) or not measure.key:
            raise TypeError(f"measure must be an instance of a Measure that has a key, got {measure!r}.")
        measure = averaged(measure, average)
        given = {
            name: value
            for name, value in (("num_classes", num_classes), ("ignore_index", ignore_index))
            if value is not None
        }
        inputs = {
            name: value for name, value in (given | options).items() if name not in StateOptions.__optional_keys__
        }
        own: dict[str, Any] = {name: value for name, value in options.items() if name not in inputs}
        config, keep_samples = measure.config(inputs), flag("keep_samples", own.pop("keep_samples", False))
        columns = (config.columns or int(not config.multilabel)) if measure.has_classes else 1
        if columns:
            measure.check_classes(columns)
        for name, value in described_by(measure).items():
            # What a user's class says of itself comes first.
            if is_built_in(type(self)) or getattr(type(self), name) in (None, ""):
                vars(self)[name] = value
        member, settings = Member(measure, config), changed_settings(measure, config)
        identity = digest(member.identity, keep_samples, id(type(self).update))
        super().__init__(_state_names(self.key, settings), identity, sum(member.lines), columns, **own)
        self.measure, self.config, self.keep_samples = measure, config, keep_samples
        self.average = measure.options.get("average", average) if average == "macro" else average or "none"
        self._scorer, self._settings, self._given = Scorer([member]), settings, frozenset(inputs)

    def __getattr__(self, name: str) -> Any:
        owner = self._owner_of(name)
        return super().__getattr__(name) if owner is None else getattr(owner, name)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass may well store the options that it passed on.
        if (owner := self._owner_of(name)) is not None and is_built_in(type(self)):
            if repr(value) != repr(getattr(owner, name)):
                raise AttributeError(
                    f"{name} is fixed when a metric is made, as its state depends on it. Make a new one."
                )
            return
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *InputOptions.__optional_keys__, *self.measure.options})

    def _owner_of(self, option: str) -> Any:
        if option in InputOptions.__optional_keys__:
            return self.__dict__.get("config")  # torch 2.8 cannot trace vars().
        measure = self.__dict__.get("measure")
        return (
            measure if measure is not None and option != "average" and option in measure.__dataclass_fields__ else None
        )

    @property
    def _member(self) -> Member:
        return self._scorer.members[0]

    @property
    def _is_customised(self) -> bool:
        """Whether a subclass has a say in the result, so that no shortcut may pass its methods by."""
        own, base = type(self), SegmentationMetric
        return own.update is not base.update or own.compute is not base.compute or own.forward is not base.forward

    @property
    def has_class_axis(self) -> bool:
        """Whether there is a value for each of several classes."""
        return self.measure.has_classes and self.config.has_class_axis

    def update(self, preds: Images, target: Images, *, ids: Ids | None = None, spacing: Spacing | None = None) -> None:
        """Add a batch. One that is refused leaves the state as it was.

        Off the CPU, and under `torch.compile`, bad values are raised by `compute()` instead, so that this need not
        wait for the device.

        Args:
            preds: Labels or scores.
            target: Labels.
            ids: An integer, string or path for each image. An image that a sampler repeats on another rank, with
                the same id and target, counts once.
            spacing: This batch's spacing, for all images or as one row for each.
        """
        if self._offered is None:
            update_together([self], self._scorer, preds, target, ids, spacing, may_put_off=True)
            return
        ids = self._offered["ids"] if ids is None else ids
        spacing = self._offered["spacing"] if spacing is None else spacing
        ranked = range(self._offered["is_ranked"])
        self._offered["scores"] = update_together([self], self._scorer, preds, target, ids, spacing, ranked)[0].scores

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """`update`, and return this batch's value: NaN if it has bad values that are yet to be raised."""
        if self._counts_updates or type(self).compute is not SegmentationMetric.compute or self._offered is not None:
            return self._forward_by_own_methods(*args, **kwargs)
        return self._batch_value(update_together([self], self._scorer, *args, **kwargs)[0])

    def _forward_by_own_methods(self, *args: Any, **kwargs: Any) -> Tensor:
        if self.full_state_update:
            self.update(*args, **kwargs)
        alone = {"_update_count": 0, "_to_sync": self.dist_sync_on_step, "_is_one_batch": True}
        with self._replaced(**self._blank_state(), **alone):
            self.update(*args, **kwargs)
            self._update_count = 1  # An empty batch is one too.
            value, batch, self._last_batch_total = self.compute(), self.metric_state, self._total()
        if not self.full_state_update:
            self.merge_state(batch)
        self._forward_cache = value  # type: ignore[assignment]
        return value

    def _batch_value(self, outcome: Outcome) -> Tensor:
        total = outcome.total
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
        by_class = self.average == "none" and self.has_class_axis
        return self.measure.result((self._member.class_values if by_class else self._member.value)(totals))

    @contextmanager
    def _synced(self) -> Iterator[None]:
        """Inside, the state is that of all ranks. It is refused if it has bad values, unless it is one batch's."""
        self._settle()
        with self.sync_context(dist_sync_fn=self.dist_sync_fn, should_sync=self._to_sync):
            if not self._is_one_batch:
                if paths.is_card(self.device):
                    paths.settle()
                if not self._faults.is_meta:
                    raise_counted(self._faults.tolist(), self.config)
            yield

    @contextmanager
    def _all_ranks(self) -> Iterator[Tensor]:
        """The total of the `_synced` state."""
        with self._synced():
            yield self._total().masked_fill(self._faults.any(), math.nan) if self._is_one_batch else self._total()

    def compute(self) -> Tensor:
        """The value over every batch since the last `reset()`, on all ranks; NaN if it is undefined."""
        with self._all_ranks() as total:
            return self._value(total)

    def compute_per_class(self) -> Tensor:
        """The (C,) values of the classes, whatever `average` is."""
        with self._all_ranks() as total:
            return self._member.class_values(total).float()

    def empty_counts(self) -> dict[str, Tensor]:
        """How often each class was "missed" or "invented", and so got the worst score: int64 ([C])."""
        if "missed" not in self.measure.notes:
            raise ValueError(f"{type(self).__name__} has no worst score for missed or invented classes to count.")
        with self._all_ranks() as total:
            rows = self._member.rows(total.long())
        return {name: rows[name] if self.has_class_axis else rows[name][0] for name in ("missed", "invented")}

    def _kept(self) -> Samples:
        if not self.keep_samples:
            raise ValueError("Results for each image need keep_samples=True when the metric or suite is made.")
        with self._synced():
            if self._sums.any():
                raise ValueError(
                    "The state holds batches from a metric without keep_samples=True, so it lacks their images."
                )
            ids, scores, tallies = self._samples()
        return Samples(
            ids, scores.cpu(), tallies.cpu() if tallies.shape[2] else tallies.new_zeros(0, len(self._sums), 1).cpu()
        )

    def samples(self) -> dict[str, Any]:
        """The table of scores: `{"id": [...], key: (n,) tensor}`, with a class mean for each image.

        Images that came without ids are numbered in order. With average="none" the scores are (n, C).
        """
        ids, scores, tallies = self._kept()
        by_class = self.average == "none" and self.has_class_axis
        return {"id": image_ids.names(ids), self.key: self._value(tallies) if by_class else scores.float()}

    def sample_rows(self) -> dict[str, Tensor]:
        """Each image's tally by name, along a first axis. `measure.value` turns any sum of them into a value."""
        return dict(self._member.rows(self._kept().tallies))

    def sample_ratios(self) -> tuple[Tensor, Tensor]:
        """Each image's (n, parts, K) numerators and denominators, for `functional.means.mean_of_ratios`."""
        if not self.measure.is_mean_of_ratios:
            raise ValueError(f"{self.key} is no mean of ratios. Use sample_rows().")
        numerators, denominators, *_ = self._kept().tallies.split(self._member.lines, dim=1)
        return numerators, denominators

    def worst(self, k: int = 5) -> list[tuple[Id, float]]:
        """The ids and scores of the `k` worst images, worst first. Undefined scores are left out."""
        ids, scores, _ = self._kept()
        ranked = [
            (name, score)
            for name, score in zip(image_ids.names(ids), scores.float().tolist(), strict=True)
            if not math.isnan(score)
        ]
        ranked.sort(key=lambda entry: entry[1], reverse=not self.measure.higher_is_better)
        return ranked[: whole_number("k", k, least=0)]

    def _computed_for(self, totals: Tensor) -> Tensor:
        """A subclass's `compute` for each of several totals."""
        values = []
        for total in totals if len(totals) else torch.zeros_like(self._sums)[None]:
            with self._replaced(**{self._sums_name: total.to(self._sums)}, _kept_rows=[], _to_sync=False):
                values.append(torch.as_tensor(self.compute()).cpu())
        return torch.stack(values)[: len(totals)].double()

    def _series(self, tallies: Tensor, *, by_class: bool = False) -> Series:
        if type(self).compute is not SegmentationMetric.compute and not by_class:
            return Series(tallies, self._computed_for)
        by_class |= self.average == "none" and self.has_class_axis
        reduction, measure = self._member.class_values if by_class else self._member.value, self.measure
        return Series(tallies, reduction, measure.bounds, bool(measure.higher_is_better) and "missed" in measure.notes)

    def confidence_interval(self, level: float = 0.95, resamples: int = 1000, seed: int = 0) -> Tensor:
        """A bootstrap interval of `compute()`, which resamples images: (2, [C]), low then high.

        It is NaN for a value that fewer than six images define, as no interval from so few holds its level.
        """
        return intervals([self._series(self._kept().tallies)], level, resamples, seed)[0].float()

    def _score_by(self, measure: Measure) -> None:
        self.measure, self._scorer = measure, Scorer([Member(measure, self.config)])

    def _former_names(self) -> list[str]:
        """What the sums were called before the measure had its later options, if those allow such a state."""
        measure = self._declared or self.measure
        former, declared = measure.former_options(self.config.spatial_dims), measure.__dataclass_fields__
        if not former or any(
            measure.options[name] not in (old, declared[name].default) for name, old in former.items()
        ):
            return []
        return _state_names(self.key, [each for each in self._settings if each.partition("=")[0] not in former])

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        """An earlier release's state goes on under the options that it was scored with, until `reset()`."""
        former = next((prefix + name for name in self._former_names() if prefix + name in state_dict), None)
        if former is not None:
            state_dict[prefix + self._sums_name] = state_dict.pop(former)
        if any(prefix + name in state_dict for name in self._sums_names):
            self._end_former_state()
        super()._load_from_state_dict(state_dict, prefix, *args)
        if former is not None and (self._kept_rows or self._sums.any()):
            self._declared = self.measure
            self._score_by(self.measure.with_options(**self.measure.former_options(self.config.spatial_dims)))

    def _end_former_state(self) -> None:
        if self._declared is not None:
            self._score_by(self._declared)
            self._declared = None

    def state_dict(self, destination: Any = None, prefix: str = "", keep_vars: bool = False) -> dict[str, Any]:  # type: ignore[override]
        """As in torchmetrics."""
        saved = super().state_dict(destination, prefix, keep_vars)
        if self._declared is not None and prefix + self._sums_name in saved:
            saved[prefix + self._former_names()[0]] = saved.pop(prefix + self._sums_name)
        return saved

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the batches of another metric with the same settings."""
        if isinstance(incoming_state, SegmentationMetric):
            for name in (
                self.measure.former_options(self.config.spatial_dims).keys() & incoming_state.measure.options.keys()
            ):
                if (own := getattr(self, name)) != (other := getattr(incoming_state, name)):
                    raise ValueError(f"A state of {name}={other!r} cannot be merged into one of {name}={own!r}.")
        super().merge_state(incoming_state)

    def reset(self) -> None:
        """Forget every batch. The state keeps its memory, so a captured CUDA graph stays valid."""
        super().reset()
        self._end_former_state()

    def plot(self, val: Tensor | Sequence[Tensor] | None = None, ax: Any = None) -> Any:
        """Plot the current value, or the given ones, with matplotlib. Returns the figure and its axes."""
        return self._plot(val, ax)

    def extra_repr(self) -> str:
        return ", ".join(
            [
                *self._settings,
                *["validate_args=False"] * (not self.config.validate_args),
                *["keep_samples=True"] * self.keep_samples,
            ]
        )


def _state_names(key: str, settings: list[str]) -> list[str]:
    """The name of the sums, then those that 0.1.0 gave them under the settings that change no value."""
    inputs = [setting for setting in settings if setting.partition("=")[0] in InputOptions.__optional_keys__]
    own = settings[len(inputs) :]
    idle = product(([], ["validate_args=False"]), ([], ["keep_samples=True"]))
    return [f"{key}_{digest(*inputs, *unchecked, *own, *keeping)}" for unchecked, keeping in idle]


def update_together(
    metrics: Sequence[SegmentationMetric],
    scorer: Scorer,
    preds: Images,
    target: Images,
    ids: Ids | None = None,
    spacing: Spacing | None = None,
    ranked: Collection[int] = (),
    readers: dict[Config, Reader] | None = None,
    before_commit: Callable[[], None] | None = None,
    may_put_off: bool = False,
) -> list[Outcome]:
    """Score a batch for the `scorer`'s metrics, and add it to all or none. See `Scorer.score`.

    `readers` receives those that were used. With `may_put_off`, the formulas may run later, and give no outcomes.
    """
    keeping = [ids is not None or metric.keep_samples for metric in metrics]
    if torch.compiler.is_compiling():
        # A state that grows cannot be part of a graph.
        grows = any(keeping) or len(ranked) > 0 or not all(metric._sums.shape[1] for metric in metrics)
        if grows or scorer.waits or isinstance(spacing, str) or not (are_plain(preds) and are_plain(target)):
            outside = torch.compiler.disable(update_together)
            return outside(metrics, scorer, preds, target, ids, spacing, ranked, readers, before_commit, may_put_off)
        outcomes, packed = score_in_graph(scorer, preds, target, spacing, [metric._sums for metric in metrics]), None
    else:
        if metrics[0].device.type != "cpu":
            preds, target = (from_arrays(images, metrics[0].device) for images in (preds, target))
        used = scorer.readers(preds, target, spacing, at_once=metrics[0].device.type == "cpu")
        if readers is not None:
            readers |= used
        if may_put_off and not (ranked or any(keeping)) and (unscored := scorer.read(used)):
            commit_later(metrics, scorer, unscored, before_commit)
            return []
        outcomes = scorer.score(
            used,
            ranked={*ranked, *(place for place, keeps in enumerate(keeping) if keeps)},
            with_targets=ids is not None and metrics[0].distributed_available_fn(),
        )
        images = outcomes[0].tallies.shape[0]
        for metric, outcome in zip(metrics, outcomes, strict=True) if images else ():
            check_fit(outcome.total.device, outcome.total.shape[1], metric._sums)
        packed = image_ids.pack(ids, images) if any(keeping) else None
    if before_commit is not None:
        before_commit()
    if outcomes[0].tallies.shape[0]:
        commit(metrics, outcomes, [packed if keeps else None for keeps in keeping])
    return outcomes
