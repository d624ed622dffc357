"""Many measures from one reading of each batch."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, Unpack

from torch import Tensor
from torchmetrics import Metric, MetricCollection

from torchseg_metrics._inputs import Images, Reading, Spacing
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics.functional.means import percentile_interval
from torchseg_metrics.metrics._class_value import ClassValue
from torchseg_metrics.metrics._ids import Id, Ids
from torchseg_metrics.metrics._plan import Plan
from torchseg_metrics.metrics.base import MetricOptions, ScoredBatch, SegmentationMetric
from torchseg_metrics.metrics.catalogue import METRICS


def _applicable_keys(options: Mapping[str, Any]) -> list[str]:
    reading = Reading(spatial_dims=options.get("spatial_dims", 2), multilabel=options.get("multilabel", False))
    return [key for key, make in METRICS.items() if not make().measure.refusal(reading)]


def _members(metrics: Any, options: Mapping[str, Any]) -> dict[str, Metric]:
    if metrics is None:
        metrics = _applicable_keys(options)
    if not isinstance(metrics, Mapping):
        entries = [metrics] if isinstance(metrics, str | Metric) or not isinstance(metrics, Iterable) else list(metrics)
        metrics = {
            getattr(entry, "key", entry if isinstance(entry, str) else type(entry).__name__): entry for entry in entries
        }
        if len(metrics) < len(entries):
            raise ValueError("Two entries of metrics have the same name. Pass a dict to name them yourself.")
    if not metrics:
        raise ValueError("metrics is empty. Leave it out for all measures.")
    instances = [id(entry) for entry in metrics.values() if isinstance(entry, Metric)]
    if len(set(instances)) < len(instances):
        raise ValueError("One instance stands twice in metrics, and would count every batch twice. Use clone().")
    return {
        name: entry if isinstance(entry, Metric) else METRICS[one_of("Each name in metrics", entry, METRICS)](**options)
        for name, entry in metrics.items()
    }


def _class_values(name: str, metric: SegmentationMetric, class_names: Sequence[str] | None) -> dict[str, ClassValue]:
    classes = metric.reading.num_classes or len(class_names or ())
    if not classes:
        raise ValueError("per_class=True with multilabel=True needs num_classes or class_names.")
    names = list(map(str, range(classes) if class_names is None else class_names))
    if len(names) != classes or len(set(names)) != classes:
        raise ValueError(f"class_names needs {classes} different names, one for each class; got {names}.")
    metric._widen_to(classes)
    scored = (label for label in range(classes) if label not in metric.reading.unscored_classes)
    return {f"{name}/{names[label]}": ClassValue(metric, label) for label in scored}


class SegmentationSuite(MetricCollection):
    """A ``MetricCollection`` that reads a batch once, and shares labels, counts, boundaries and distances.

    Each member gives exactly what it gives alone.

    Args:
        metrics: By default every measure that applies to the options. Otherwise keys such as ``"hd95"``, or
            a dict from names to keys or instances. Instances keep their own options, and may be any
            torchmetrics ``Metric``; those get ``preds`` and ``target`` as they come.
        per_class: Add a scalar such as ``iou/road`` for each scored class of each measure with classes.
        class_names: One name for each class, for ``per_class``. By default their numbers.
        prefix: Put before every key.
        postfix: Put after every key.
        **options: For the members that are made from keys. ``keep_samples`` applies to instances too.

    Examples:
        >>> suite = SegmentationSuite(["iou", "hd95"], prefix="val/")
        >>> suite(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        {'val/iou': tensor(0.5000), 'val/hd95': tensor(0.9500)}
    """

    def __init__(
        self,
        metrics: Sequence[str | Metric] | Mapping[str, str | Metric] | None = None,
        *,
        per_class: bool = False,
        class_names: Sequence[str] | None = None,
        prefix: str | None = None,
        postfix: str | None = None,
        **options: Unpack[MetricOptions],
    ) -> None:
        members = _members(metrics, options)
        METRICS["iou"](**options)  # refuses bad options even if no member is made from them
        super().__init__({}, prefix=prefix, postfix=postfix, compute_groups=False)
        for name, metric in members.items():
            try:
                self[name] = metric
            except (KeyError, TypeError) as error:
                raise ValueError(f"{name!r} cannot name a member of a suite: {error.args[0]}.") from None
        self._plan = Plan([])
        for name, metric in self._own().items():
            metric.keep_samples |= bool(options.get("keep_samples"))
            if per_class and metric.has_class_axis:
                # Not through add_module, which refuses the dot in a name such as "St. Bernard".
                self._modules.update(_class_values(name, metric, class_names))
        self._current_plan(list(self._own().values()))

    def _own(self) -> dict[str, SegmentationMetric]:
        return {name: metric for name, metric in self._modules.items() if isinstance(metric, SegmentationMetric)}

    def _default_ranking(self) -> str | None:
        """The member that ranks images unless another is named."""
        own = self._own()
        return "iou" if "iou" in own else next(iter(own), None)

    def _current_plan(self, metrics: list[SegmentationMetric]) -> Plan:
        """The plan, made anew if members were added or removed."""
        planned = self._plan.members
        if len(planned) != len(metrics) or any(
            measure is not metric.measure for (measure, _), metric in zip(planned, metrics, strict=True)
        ):
            self._plan = Plan([(metric.measure, metric.reading) for metric in metrics])
        return self._plan

    def _step(
        self,
        preds: Images,
        target: Images,
        extras: dict[str, Any],
        *,
        forward: bool = False,
        with_scores: bool = False,
    ) -> dict[str, Any]:
        """Update every member. Returns by name their values if ``forward``, or else any scores of images."""
        own, results = self._own(), {}
        metrics, batch = list(own.values()), None
        if own:
            plan = self._current_plan(metrics)
            batch = ScoredBatch(metrics, plan, preds, target, extras.get("ids"), extras.get("spacing"), with_scores)
        extras = {name: value for name, value in extras.items() if value is not None}
        # Foreign members go between our checks and our commit, so that either side can refuse the batch.
        for name, metric in self._modules.items():
            if not isinstance(metric, SegmentationMetric | ClassValue):
                results[name] = (metric if forward else metric.update)(preds, target, **metric._filter_kwargs(**extras))
        if batch is not None:
            batch.commit()
        if not forward:
            outcomes = zip(own, batch.outcomes, strict=True) if batch is not None else ()
            return {
                name: outcome.scores.float() for name, outcome in outcomes if with_scores and outcome.scores is not None
            }
        results.update(zip(own, batch.values() if batch is not None else (), strict=True))
        return {name: results[name] if name in results else metric() for name, metric in self._modules.items()}

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With prefix and postfix. A foreign member's dict is flattened, to ``name_key`` where keys clash."""
        flat: dict[str, Any] = {}
        for name, value in values.items():
            if not isinstance(value, dict):
                flat[name] = value
                continue
            for key, entry in value.items():
                flat[f"{name}_{key}" if key in flat or key in values else key] = entry
        return {self._set_name(name): value for name, value in flat.items()}

    def update(  # type: ignore[override]
        self,
        preds: Images,
        target: Images,
        *,
        ids: Ids | None = None,
        spacing: Spacing | None = None,
        **kwargs: Any,
    ) -> None:
        """Add a batch to every member, as in ``SegmentationMetric.update``. ``kwargs`` are for foreign ones."""
        self._step(preds, target, {"ids": ids, "spacing": spacing, **kwargs})

    def forward(
        self,
        preds: Images,
        target: Images,
        *,
        ids: Ids | None = None,
        spacing: Spacing | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        """``update``, and return this batch's values."""
        return self._named(self._step(preds, target, {"ids": ids, "spacing": spacing, **kwargs}, forward=True))

    def update_and_score(
        self, preds: Images, target: Images, *, ids: Ids | None = None, spacing: Spacing | None = None
    ) -> dict[str, Tensor]:
        """``update``, and return each image's (N,) scores by key, without prefix and without waiting."""
        return self._step(preds, target, {"ids": ids, "spacing": spacing}, with_scores=True)

    def compute(self) -> dict[str, Any]:
        """Every member's value."""
        per_class = cache(SegmentationMetric.compute_per_class)
        return self._named(
            {
                name: per_class(metric.source)[metric.label] if isinstance(metric, ClassValue) else metric.compute()
                for name, metric in self._modules.items()
            }
        )

    def samples(self) -> dict[str, Any]:
        """The table of scores: ``"id"``, then a column for each key of ours. It needs ``keep_samples=True``."""
        table: dict[str, Any] = {}
        per_class = cache(lambda source: source.measure.per_class(source._kept().tallies).float())
        for name, metric in self._modules.items():
            if isinstance(metric, SegmentationMetric):
                own = metric.samples()
                table["id"], table[self._set_name(name)] = own["id"], own[metric.key]
            elif isinstance(metric, ClassValue):
                table[self._set_name(name)] = per_class(metric.source)[:, metric.label]
        return table

    def worst(self, k: int = 5, by: str | None = None) -> list[tuple[Id, float]]:
        """The ids and scores of the ``k`` worst images, by one member: ``"iou"``, or else the first."""
        own = self._own()
        named = {self._set_name(name): metric for name, metric in own.items()} | own
        return named[one_of("by", by or self._default_ranking(), named)].worst(k)

    def confidence_interval(self, level: float = 0.95, resamples: int = 1000, seed: int = 0) -> dict[str, Tensor]:
        """``SegmentationMetric.confidence_interval`` for each key of ours."""
        intervals = {}
        per_class = cache(
            lambda source: percentile_interval(
                source.measure.per_class(source._resampled(resamples, seed)).float(), level
            )
        )
        for name, metric in self._modules.items():
            if isinstance(metric, SegmentationMetric):
                intervals[name] = metric.confidence_interval(level, resamples, seed)
            elif isinstance(metric, ClassValue):
                intervals[name] = per_class(metric.source)[:, metric.label]
        return self._named(intervals)

    def empty_counts(self) -> dict[str, Tensor] | None:
        """``SegmentationMetric.empty_counts`` of the first member that has them, if any does."""
        counting = (metric for metric in self._own().values() if "missed" in metric.measure.notes)
        return next((metric.empty_counts() for metric in counting), None)
