"""From samples to a suite's state, and from that to a report."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from torchseg_metrics import __version__
from torchseg_metrics._inputs import Config, Images, Reader
from torchseg_metrics._inputs.checks import one_of
from torchseg_metrics._kernels.numbers import wide_float
from torchseg_metrics.core.catalogue import default_keys, shared_options
from torchseg_metrics.core.measure import RATIO
from torchseg_metrics.core.suite import checked_per_key, named_entries
from torchseg_metrics.files.modes import Mode, by_index
from torchseg_metrics.files.output import finite
from torchseg_metrics.files.reading import PIXEL_BUDGET, Sample, Source
from torchseg_metrics.files.report import Ratios, Report
from torchseg_metrics.files.survey import Survey
from torchseg_metrics.files.tallies import description
from torchseg_metrics.measures._relative import CanBeRelative
from torchseg_metrics.measures.object_table import matching_rule, table_of
from torchseg_metrics.metrics import MEASURES, Measure, SegmentationMetric, SegmentationSuite
from torchseg_metrics.protocols import PROTOCOLS

_RELATIVE = " (relative)"
"""Ends the name of a member that gives a measure's `Report.relative`."""
_CACHED_PIXELS = 2**22  # A thread's share of a larger batch would leave the CPU's cache.
_INPUTS_OF_ONE_KEY = "groups", "include_background"


@dataclass(frozen=True)
class Scoring:
    """What to score the samples by, and where."""

    mode: Mode
    entries: dict[str, str | Measure] | None
    spacing: list[float] | float | None
    shared: dict[str, Any]
    per_key: Mapping[str, Mapping[str, Any]] | None
    device: torch.device
    batch_size: int
    objects: list[dict[str, Any]] | None = None
    """Receives a row for each object, if it is a list."""

    def run(self, source: Source, survey: Survey, show: Callable[[int], None]) -> SegmentationSuite:
        batch: list[Sample] = []
        most_pixels = (
            min(PIXEL_BUDGET, _CACHED_PIXELS * torch.get_num_threads()) if self.device.type == "cpu" else PIXEL_BUDGET
        )
        with closing(source.samples()) as samples:
            for done, sample in enumerate(samples, 1):
                if done == 1:
                    suite = self._suite(len(sample.shape))
                survey.add(sample)
                batch.append(sample)
                pixels = sum(math.prod(each.shape) for each in batch)
                if len(batch) == self.batch_size or done == len(source.pairs) or pixels >= most_pixels:
                    self._update(suite, batch)
                    batch = []
                show(done)
        return suite

    def _member(self, name: str, entry: str | Measure, own: Mapping[str, Any]) -> tuple[Measure, dict[str, Any]]:
        """A measure with all its options, and the input options that are its alone."""
        measure = MEASURES[entry] if isinstance(entry, str) else entry
        if strangers := sorted(own.keys() - {*measure.options, *_INPUTS_OF_ONE_KEY}):
            raise ValueError(
                f"{name} has no option {strangers[0]}. Its own are: {', '.join(measure.options) or 'none'}."
            )
        inputs = {option: own[option] for option in _INPUTS_OF_ONE_KEY if option in own}
        if inputs.get("groups") is not None:
            inputs["groups"] = by_index(inputs["groups"], self.mode.ids or (0, 1))
        options = shared_options(measure, self.shared) if isinstance(entry, str) else {}
        return measure.with_options(**options | {key: own[key] for key in own if key not in inputs}), inputs

    def _suite(self, dims: int) -> SegmentationSuite:
        options = {**self.mode.inputs, "spatial_dims": dims, "spacing": self.spacing}
        config = Config(**options, any_ids=self.mode.partitions_only)
        entries = self.entries or {key: key for key in self.mode.keys or default_keys(config)}
        per_key, measures, inputs = checked_per_key(self.per_key, entries), {}, {}
        taken = {
            name
            for key in entries.values()
            if isinstance(key, str)
            for name in shared_options(MEASURES[key], self.shared)
        }
        if unused := sorted(self.shared.keys() - taken - {"tolerance"}):
            raise ValueError(
                f"--{unused[0].replace('_', '-')} is an option of none of these measures: {', '.join(entries)}."
            )
        for name, entry in entries.items():
            measure, inputs[name] = measures[name], _ = self._member(name, entry, per_key.get(name, {}))
            if refusal := measure.refusal(config):
                raise ValueError(f"{name} {refusal}")
        for name, measure in list(measures.items()):
            if isinstance(measure, CanBeRelative) and not measure.relative:
                measures[name + _RELATIVE], inputs[name + _RELATIVE] = measure.with_options(relative=True), inputs[name]
        # A rank that evaluates files does so alone, whatever process group it is in.
        options |= {"sync_on_compute": False, "distributed_available_fn": bool}
        return SegmentationSuite(measures, per_key=inputs, multi_reference=True, keep_samples=True, **options).to(
            self.device
        )

    def _update(self, suite: SegmentationSuite, batch: list[Sample]) -> None:
        preds, targets = [], []
        for sample in batch:
            pred, *references = (labels.values for labels in sample.labels)
            pred = pred if sample.labels[0].scores is None else sample.labels[0].scores
            stack = references[0][None] if len(references) == 1 else np.stack(references)
            preds.append(
                torch.from_numpy(pred).to(self.device, wide_float(self.device) if pred.dtype.kind == "f" else None)
            )
            targets.append(torch.from_numpy(stack).to(self.device))
        spacings = [sample.spacing for sample in batch if self.spacing is None and sample.spacing is not None]
        suite.update(preds, targets, ids=[sample.pair.name for sample in batch], spacing=spacings or None)
        if self.objects is not None:
            self.objects.extend(self._object_rows(suite, batch, preds, targets))
        for metric in suite._own().values():
            if _is_array(metric):
                metric._sum_kept()

    def _object_rows(
        self, suite: SegmentationSuite, batch: list[Sample], preds: Images, targets: Images
    ) -> Iterator[dict[str, Any]]:
        dims = len(batch[0].shape)
        rule = matching_rule(metric.measure for metric in suite._own().values()) or MEASURES["object_f1"]
        config = Config(**self.mode.inputs, spatial_dims=dims, multi_reference=True)
        table = table_of(Reader(preds, targets, None, config, at_once=True), rule)  # type: ignore[arg-type]
        voxels = [float(np.prod(np.broadcast_to(self.spacing or sample.spacing or 1, dims))) for sample in batch]
        for values in zip(*table.values(), strict=True):
            row = dict(zip(table, values, strict=True))
            name = "object" if self.mode.classes is None else self.mode.classes[row["class"]]
            yield row | {
                "image": batch[row["image"]].pair.name,
                "class": name,
                "volume": row["size"] * voxels[row["image"]],
            }


def _is_array(metric: SegmentationMetric) -> bool:
    """Whether its value is no single number. Reports keep nothing of such a one for each image."""
    return bool(metric._member.score_shape) and metric._member.value(metric._sums).ndim > 0


def checked_entries(metrics: Any, protocol: str | None) -> dict[str, str | Measure]:
    """Keys or measures by name. A protocol may have more keys."""
    known = {**MEASURES, **({} if protocol is None else PROTOCOLS[one_of("protocol", protocol, PROTOCOLS)].metrics)}
    is_list = isinstance(metrics, list | tuple) and all(isinstance(entry, str) for entry in metrics)
    return {
        name: entry if isinstance(entry, Measure) else one_of("Each name in --metrics", entry, known)
        for name, entry in named_entries(list(dict.fromkeys(metrics)) if is_list else metrics).items()
    }


def _asked(suite: SegmentationSuite) -> dict[str, SegmentationMetric]:
    return {key: metric for key, metric in suite._own().items() if not key.endswith(_RELATIVE)}


def report_of(
    suite: SegmentationSuite, mode: Mode, settings: dict[str, Any], names: list[str], notes: list[str]
) -> Report:
    """The results of a suite that has seen the images with these names."""
    values, asked = suite.compute(), _asked(suite)
    members = {key: metric for key, metric in asked.items() if not _is_array(metric)}
    for key in suite._own().keys() - members.keys():
        suite.pop(key)
    table, ends = suite.samples(), suite.confidence_interval()
    columns = {key: finite(table[key].tolist()) for key in members}
    ratios = {key: metric.sample_ratios() for key, metric in members.items() if metric.measure.is_mean_of_ratios}
    per_class = {
        key: finite(metric.compute_per_class().tolist()) for key, metric in members.items() if metric.has_class_axis
    }
    usual = Config(**mode.inputs).groups
    regrouped = {key: metric.config.groups for key, metric in members.items() if metric.config.groups != usual}
    counting = (metric for key, metric in members.items() if "missed" in metric.measure.notes and key not in regrouped)
    counts = next((metric.empty_counts() for metric in counting), None)
    surface_dice = asked.get("surface_dice")
    settings["tolerance"] = None if surface_dice is None else np.asarray(surface_dice.tolerance).tolist()
    settings["scale"] = {key: metric.scale for key, metric in asked.items() if "scale" in metric.measure.options}
    return Report(
        version=__version__,
        summary={key: finite(values[key].item()) for key in members},
        intervals={key: finite(ends[key].tolist()) for key in members},
        higher_is_better={key: metric.higher_is_better for key, metric in members.items()},
        classes=mode.classes,
        per_class={key: own for key, own in per_class.items() if key not in regrouped},
        per_group={
            key: dict(zip(regrouped[key] or map(str, mode.ids or ()), own, strict=True))
            for key, own in per_class.items()
            if key in regrouped
        },
        empty_counts=None if counts is None else {kind: n.flatten().tolist() for kind, n in counts.items()},
        settings=settings,
        notes=notes,
        images=[{"name": name} | {key: columns[key][row] for key in members} for row, name in enumerate(names)],
        ratios={key: Ratios(*(half.to(torch.float64, copy=True) for half in pair)) for key, pair in ratios.items()},
        measures={
            key: description(metric.measure, len(metric.config.labels), metric.has_class_axis)
            for key, metric in asked.items()
        },
        rows={
            key: {
                name: rows.to(torch.float64, copy=True)
                for name, rows in metric.sample_rows().items()
                if name not in ("missed", "invented", *RATIO * (key in ratios))
            }
            for key, metric in members.items()
        },
        arrays={key: finite(value.tolist()) for key, value in values.items() if value.ndim},
        relative={key: finite(values[key + _RELATIVE].item()) for key in members if key + _RELATIVE in values},
        _instances={key: metric.measure for key, metric in members.items()},
    )
