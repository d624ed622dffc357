"""Many measures from one reading of each batch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, Self, TypeAlias, Unpack

from torch import Tensor
from torchmetrics import Metric, MetricCollection

from torchseg_metrics._inputs import Config, IgnoreIndex, Images, InputOptions, Reader, Spacing, option
from torchseg_metrics._inputs.checks import ClassNames, class_name_list, flag, one_of
from torchseg_metrics.core.catalogue import (
    MEASURES,
    METRICS,
    SHARED_OPTIONS,
    default_keys,
    default_ranking,
    metric_of,
    shared_options,
)
from torchseg_metrics.core.class_value import ClassValue
from torchseg_metrics.core.ids import Id, Ids
from torchseg_metrics.core.measure import Measure, Pool, input_config
from torchseg_metrics.core.metric import DeclaredState, OtherOptions, SegmentationMetric, StateOptions, update_together
from torchseg_metrics.core.scorer import Scorer
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.core.statistics import intervals
from torchseg_metrics.protocols import PROTOCOLS

Entry: TypeAlias = str | Measure | Metric
Entries: TypeAlias = Sequence[Entry] | Mapping[str, Entry]


def named_entries(metrics: Any) -> dict[str, Any]:
    """Keys, measures or metrics by name, from one of them, a list or a dict."""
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
    return dict(metrics)


def checked_per_key(per_key: Any, names: Collection[str]) -> Mapping[str, Mapping[str, Any]]:
    """`per_key`, for members of these names."""
    per_key = {} if per_key is None else per_key
    if not isinstance(per_key, Mapping) or not all(isinstance(own, Mapping) for own in per_key.values()):
        raise ValueError(
            f'per_key must hold options by key, as {{"hd95": {{"one_empty": 374}}}} does; got {per_key!r}.'
        )
    if strangers := [name for name in per_key if name not in names]:
        raise ValueError(f"Options are set for {strangers[0]}, which is not among the measures: {', '.join(names)}.")
    return per_key


def protocol_arguments(name: str, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A protocol as the suite's arguments. With other `metrics`, its options go to those that take them."""
    protocol = PROTOCOLS[one_of("protocol", name, PROTOCOLS)]
    entries = named_entries(overrides.get("metrics") or protocol.metrics)
    entries = {
        name: protocol.metrics.get(entry, entry) if isinstance(entry, str) else entry for name, entry in entries.items()
    }
    keys = [entry for entry in entries.values() if isinstance(entry, str) and entry in MEASURES]
    taken = {option for key in keys for option in shared_options(MEASURES[key], protocol.options)}
    options = {
        option: value for option, value in protocol.options.items() if option in taken or option not in SHARED_OPTIONS
    }
    per_key = {key: dict(own) for key, own in protocol.per_key.items() if isinstance(entries.get(key), str)}
    for key, own in checked_per_key(overrides.get("per_key"), entries).items():
        per_key[key] = {**per_key.get(key, {}), **own}
    return {**options, **overrides, "metrics": entries, "per_key": per_key}


class SuiteOptions(OtherOptions, total=False):
    """The options that the suite does not spell out."""

    area_weighted: bool
    connectivity: int
    inclusive: bool
    match_iou: float
    pool: Pool
    relative: bool
    scale: int | Literal["auto"]
    stretch: bool
    tolerance: float | Sequence[float]


@dataclass
class DeclaredSuite(DeclaredState):
    """The defaults and meanings of `SuiteOptions`."""

    pool: Pool | None = option(None, "For the members that have this option. None leaves each its own.")
    area_weighted: bool | None = option(None, "Likewise, for the surface measures.")
    match_iou: float | None = option(None, "Likewise, for the measures of objects.")
    inclusive: bool | None = option(None, "Likewise.")
    connectivity: int | None = option(None, "Likewise.")
    relative: bool | None = option(None, "Likewise, for the block error and HOSUR.")
    scale: int | Literal["auto"] | None = option(None, "Likewise, for the block error and HOSUR.")
    stretch: bool | None = option(None, "Likewise, for the measures of soft maps.")
    tolerance: Any = option(None, "That of surface Dice.")


def _passed_by(name: str, setting: str, wanted: Any, own: Any) -> ValueError:
    return ValueError(
        f"The suite has {setting}={wanted!r}, but its options do not reach {name}, which is an instance "
        f"made with {setting}={own!r}. Give the instance its own {setting}, or name the member by its key."
    )


def _member(
    name: str, entry: Any, options: Mapping[str, Any], shared: Mapping[str, Any], own: Mapping[str, Any], config: Config
) -> Metric:
    if not isinstance(entry, Measure | Metric):
        key = one_of("Each name in metrics", entry, METRICS)
        return METRICS[key](**{**options, **shared_options(MEASURES[key], shared), **own})
    if own and isinstance(entry, Metric):
        raise ValueError(f"per_key has options for {name}, which is an instance with its own. Name it by its key.")
    metric = metric_of(entry, **{**options, **own}) if isinstance(entry, Measure) else entry
    if not isinstance(metric, SegmentationMetric):
        return metric
    measure = metric.measure
    idle = {"validate_args", *["spacing"] * (not measure.uses_spacing), *["num_classes"] * metric.config.any_ids}
    for setting in sorted(options.keys() & InputOptions.__optional_keys__ - metric._given - idle):
        if (wanted := getattr(config, setting)) != (kept := getattr(metric.config, setting)):
            raise _passed_by(name, setting, wanted, kept)
    for setting, wanted in shared_options(measure, shared).items():
        if wanted != (kept := measure.options[setting]) == measure.__dataclass_fields__[setting].default:
            raise _passed_by(name, setting, wanted, kept)
    return metric


def _class_values(
    name: str, metric: SegmentationMetric, class_names: ClassNames | None, separator: str
) -> dict[str, ClassValue]:
    class_names = class_names if metric.config.groups is None else list(metric.config.groups)
    classes = metric.config.columns or len(class_names or ())
    if not classes:
        raise ValueError("per_class=True with multilabel=True needs num_classes or class_names.")
    names = (
        list(map(str, range(classes)))
        if class_names is None
        else class_name_list(class_names, classes, metric.config.ignored_labels, "different names")
    )
    if len(set(names)) != classes:
        raise ValueError(f"class_names needs {classes} different names, one for each class; got {names}.")
    metric._widen_to(classes)
    scored = (label for label in range(classes) if label not in metric.config.unscored_classes)
    return {f"{name}{separator}{names[label]}": ClassValue(metric, label) for label in scored}


@documented(implied=DeclaredSuite)
class SegmentationSuite(MetricCollection):
    """A `MetricCollection` that reads a batch once, and shares labels, counts, boundaries and distances.

    Each member gives exactly what it gives alone. The input options go to the members that are made from keys or from
    a `Measure`, `scale` and its like to those made from keys, and `keep_samples` to all.

    Args:
        metrics: By default those of the 21 standard measures that apply. Otherwise keys such as "hd95", measures
            or metrics, in a list or a dict by name. A metric keeps its own options, and may be any torchmetrics
            `Metric`; those get `preds` and `target` as they come.
        per_key: Options for single members, which come before the suite's: `{"hd95": {"one_empty": 374}}`.
        per_class: Add a scalar such as `iou/road` for each scored class of each measure with classes.
        class_names: One name for each class, as a list or a dict by class, for `per_class`. Groups have their own.
        class_separator: Stands between a key and a class's name.
        prefix: Put before every key.
        postfix: Put after every key.

    Examples:
        >>> suite = SegmentationSuite(["iou", "hd95"], prefix="val/")
        >>> suite(torch.tensor([[0, 1, 1]]), torch.tensor([[0, 0, 1]]))
        {'val/iou': tensor(0.5000), 'val/hd95': tensor(0.9500)}
    """

    def __init__(
        self,
        metrics: Entries | None = None,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        per_key: Mapping[str, Mapping[str, Any]] | None = None,
        per_class: bool = False,
        class_names: ClassNames | None = None,
        class_separator: str = "/",
        prefix: str | None = None,
        postfix: str | None = None,
        **options: Unpack[SuiteOptions],
    ) -> None:
        spelled = {"num_classes": num_classes, "ignore_index": ignore_index}
        given: dict[str, Any] = {name: value for name, value in spelled.items() if value is not None} | options
        shared = {name: value for name in SHARED_OPTIONS if (value := given.pop(name, None)) is not None}
        inputs = {name: value for name, value in given.items() if name not in StateOptions.__optional_keys__}
        config, keep_samples = (
            input_config(inputs, SuiteOptions.__annotations__),
            flag("keep_samples", given.get("keep_samples", False)),
        )
        entries = named_entries(default_keys(config) if metrics is None else metrics)
        super().__init__({}, prefix=prefix, postfix=postfix, compute_groups=False)
        self.class_separator, self.class_names, per_key = (
            class_separator,
            class_names,
            checked_per_key(per_key, entries),
        )
        for name, entry in entries.items():
            metric = _member(name, entry, given, shared, per_key.get(name, {}), config)
            try:
                self[name] = metric
            except (KeyError, TypeError) as error:
                raise ValueError(f"{name!r} cannot name a member of a suite: {error.args[0]}.") from None
        taken = {name for metric in self._own().values() for name in shared_options(metric.measure, shared)}
        if unused := sorted(shared.keys() - taken):
            raise ValueError(f"None of {', '.join(entries)} takes the suite's {unused[0]}. Leave it out.")
        for name, metric in self._own().items():
            metric.keep_samples |= keep_samples
            if per_class and metric.has_class_axis:
                # Not through add_module, which refuses the dot in a name such as "St. Bernard".
                self._modules.update(_class_values(name, metric, class_names, class_separator))
        self._scorer = Scorer([metric._member for metric in self._own().values() if not metric._is_customised])

    @classmethod
    def from_protocol(cls, name: str, **overrides: Any) -> Self:
        """A suite that gives a benchmark's own number, from the labels as its files store them.

        Args:
            name: One of `torchseg_metrics.protocols.PROTOCOLS`.
            **overrides: Any argument of the suite. It replaces the protocol's, but `per_key` adds to it.

        Examples:
            >>> label_ids, train_ids = torch.tensor([[7, 7, 8, 0]]), torch.tensor([[0, 1, 1, 5]])
            >>> SegmentationSuite.from_protocol("cityscapes")(train_ids, label_ids)
            {'iou': tensor(0.5000), 'category_iou': tensor(1.)}
        """
        return cls(**protocol_arguments(name, overrides))

    def _own(self) -> dict[str, SegmentationMetric]:
        return {name: metric for name, metric in self._modules.items() if isinstance(metric, SegmentationMetric)}

    def _current_scorer(self, metrics: list[SegmentationMetric]) -> Scorer:
        """The scorer, made anew if members were added or removed."""
        known = self._scorer.members
        if len(known) != len(metrics) or any(a is not b._member for a, b in zip(known, metrics, strict=True)):
            self._scorer = Scorer([metric._member for metric in metrics])
        return self._scorer

    def _step(
        self,
        preds: Images,
        target: Images,
        extras: dict[str, Any],
        *,
        forward: bool = False,
        ranked: Collection[str] = (),
        readers: dict[Config, Reader] | None = None,
    ) -> dict[str, Any]:
        """Update every member. Returns by name their values if `forward`, or else the `ranked` ones' scores."""
        together = {name: metric for name, metric in self._own().items() if not metric._is_customised}
        ids, spacing = extras.get("ids"), extras.get("spacing")
        results: dict[str, Any] = {}
        extras = {name: value for name, value in extras.items() if value is not None}

        # These go between our checks and our commit, so that either side can refuse the batch.
        def update_the_others() -> None:
            for name, metric in self._modules.items():
                if name in together or isinstance(metric, ClassValue):
                    continue
                call, arguments = metric if forward else metric.update, metric._filter_kwargs(**extras)
                if not isinstance(metric, SegmentationMetric):
                    results[name] = call(preds, target, **arguments)
                    continue
                offered = {"ids": ids, "spacing": spacing, "is_ranked": name in ranked, "scores": None}
                with metric._replaced(_offered=offered):
                    value = call(preds, target, **arguments)
                results[name] = value if forward else offered["scores"]

        if together:
            metrics, places = list(together.values()), [place for place, name in enumerate(together) if name in ranked]
            scorer = self._current_scorer(metrics)
            given = preds, target, ids, spacing, places, readers
            outcomes = update_together(metrics, scorer, *given, update_the_others, may_put_off=not forward)
            for (name, metric), outcome in zip(together.items(), outcomes, strict=True) if outcomes else ():
                results[name] = metric._batch_value(outcome) if forward else outcome.scores
        else:
            update_the_others()
        if not forward:
            return {name: results[name].float() for name in ranked if results[name] is not None}
        return {name: results[name] if name in results else metric() for name, metric in self._modules.items()}

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """With prefix and postfix. A foreign member's dict is flattened, to `name_key` where keys clash."""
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
        """Add a batch to every member, as in `SegmentationMetric.update`. `kwargs` are for foreign ones."""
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
        """`update`, and return this batch's values."""
        return self._named(self._step(preds, target, {"ids": ids, "spacing": spacing, **kwargs}, forward=True))

    def update_and_score(
        self, preds: Images, target: Images, *, ids: Ids | None = None, spacing: Spacing | None = None
    ) -> dict[str, Tensor]:
        """`update`, and return each image's (N,) scores by key, without prefix and without waiting."""
        return self._step(preds, target, {"ids": ids, "spacing": spacing}, ranked=self._own())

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
        """The table of scores: `"id"`, then a column for each key of ours. It needs `keep_samples=True`."""
        table: dict[str, Any] = {}
        per_class = cache(lambda source: source._member.class_values(source._kept().tallies).float())
        for name, metric in self._modules.items():
            if isinstance(metric, SegmentationMetric):
                own = metric.samples()
                table["id"], table[self._set_name(name)] = own["id"], own[metric.key]
            elif isinstance(metric, ClassValue):
                table[self._set_name(name)] = per_class(metric.source)[:, metric.label]
        return table

    def worst(self, k: int = 5, by: str | None = None) -> list[tuple[Id, float]]:
        """The ids and scores of the `k` worst images, by one member: `"iou"`, or else the first."""
        own = self._own()
        named = {self._set_name(name): metric for name, metric in own.items()} | own
        return named[one_of("by", by or default_ranking(own), named)].worst(k)

    def confidence_interval(self, level: float = 0.95, resamples: int = 1000, seed: int = 0) -> dict[str, Tensor]:
        """`SegmentationMetric.confidence_interval` for each key of ours."""
        own = self._own()
        sources = {metric.source for metric in self._modules.values() if isinstance(metric, ClassValue)}
        tallies = {metric: metric._kept().tallies for metric in own.values()}
        series = {(metric, False): metric._series(kept) for metric, kept in tallies.items()}
        series |= {(m, True): m._series(kept, by_class=True) for m, kept in tallies.items() if m in sources}
        ends = dict(zip(series, intervals(list(series.values()), level, resamples, seed), strict=True))
        found = {}
        for name, metric in self._modules.items():
            if isinstance(metric, SegmentationMetric):
                found[name] = ends[metric, False].float()
            elif isinstance(metric, ClassValue):
                found[name] = ends[metric.source, True][:, metric.label].float()
        return self._named(found)

    def _counts_empty(self) -> str | None:
        return next((name for name, metric in self._own().items() if "missed" in metric.measure.notes), None)

    def empty_counts(self) -> dict[str, Tensor] | None:
        """`SegmentationMetric.empty_counts` of the first member that has them, if any does."""
        name = self._counts_empty()
        return None if name is None else self._own()[name].empty_counts()
