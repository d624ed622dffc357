"""From folders to a report."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from torchseg_metrics import __version__
from torchseg_metrics._inputs import Config
from torchseg_metrics._inputs.checks import one_of, usable_device, whole_number
from torchseg_metrics.core.catalogue import default_keys, shared_options
from torchseg_metrics.core.measure import RATIO
from torchseg_metrics.core.suite import named_entries
from torchseg_metrics.files.geometry import Geometry, unit_name
from torchseg_metrics.files.modes import MODES, Mode
from torchseg_metrics.files.output import finite
from torchseg_metrics.files.pairing import pair_files, printable
from torchseg_metrics.files.pictures import draw
from torchseg_metrics.files.reading import PIXEL_BUDGET, Sample, Source
from torchseg_metrics.files.report import Ratios, Report
from torchseg_metrics.files.survey import Survey
from torchseg_metrics.files.tallies import description
from torchseg_metrics.measures._relative import CanBeRelative
from torchseg_metrics.metrics import MEASURES, Measure, SegmentationMetric, SegmentationSuite

_RELATIVE = " (relative)"
"""Ends the name of a member that gives a measure's `Report.relative`."""


def evaluate(
    pred: str | Path,
    target: str | Path | Sequence[str | Path],
    *,
    mode: Literal["binary", "classes", "regions"] = "binary",
    ignore_index: int | None = None,
    pred_prefix: str = "",
    pred_suffix: str = "",
    target_prefix: str = "",
    target_suffix: str = "",
    subset: bool = False,
    ignore_geometry: bool = False,
    reverse_axes: bool = False,
    metrics: Sequence[str | Measure] | Mapping[str, str | Measure] | None = None,
    spacing: float | Sequence[float] | None = None,
    unit: str | None = None,
    tolerance: float | None = None,
    scale: int | Literal["auto"] | None = None,
    device: str | torch.device = "auto",
    batch_size: int = 8,
    progress: bool = False,
    **options: Any,
) -> Report:
    """Score saved predictions against their targets, as the command line does.

    Args:
        pred: A folder of masks, or one file.
        target: The same, or a list with one for each reference.
        mode: Whether masks hold one object class, class ids or arbitrary region ids.
        ignore_index: The targets' stored value for pixels to skip.
        pred_prefix: The beginning of the predictions' names. Files without it are passed over, with a note.
        pred_suffix: The same for their ending.
        target_prefix: The same for the targets.
        target_suffix: The same for the targets.
        subset: Score only the targets that have a prediction, as for one fold.
        ignore_geometry: Take voxels to correspond as they are stored, whatever the headers say.
        reverse_axes: The predictions have their axes in the opposite order.
        metrics: Keys such as `"iou"` and `"hd95"`, or measures of your own. By default the standard ones that apply.
        spacing: The pixel size on each axis. By default the target's own, or else 1.
        unit: The unit to convert the files' voxel sizes to, or that of `spacing`.
        tolerance: That of `surface_dice`, in the spacing's units.
        scale: That of the block error and HOSUR. By default 1 for the former, and "auto" for the latter.
        device: Where to score. By default, CUDA if there is any.
        batch_size: The most images to score at once.
        progress: Show a progress bar on a terminal's standard error.
        **options: The mode's own, named as on the command line. For `"binary"`: `threshold`, `from_logits`,
            `nonzero`, `soft`, `mixed`, `full_scale`, `pred_background` and `target_background`.
            For `"classes"`: `num_classes`, `labels`, `colors`, `class_names` and
            `include_background`. For `"regions"`: `level`.

    Raises:
        ValueError: If files do not pair, cannot be read or do not fit the mode. It names the files.
    """
    make_mode = MODES[one_of("mode", mode, MODES)]
    own = list(inspect.signature(make_mode).parameters)[1:]
    if unknown := [name for name in options if name not in own]:
        raise ValueError(f"mode={mode!r} has no option {unknown[0]}. Its own are {', '.join(own)}.")
    if ignore_index is not None:
        ignore_index = whole_number("ignore_index", ignore_index)
    chosen = make_mode(ignore_index, **options)
    entries = None if metrics is None else _entries(metrics)
    shared = {name: value for name, value in (("tolerance", tolerance), ("scale", scale)) if value is not None}
    steps = None if spacing is None else np.asarray(spacing, float).squeeze().tolist()
    targets = [Path(target)] if isinstance(target, str | Path) else [Path(each) for each in target]
    if not targets:
        raise ValueError("target is an empty list.")

    naming: dict[str, Any] = {
        "pred_prefix": pred_prefix,
        "pred_suffix": pred_suffix,
        "target_prefix": target_prefix,
        "target_suffix": target_suffix,
    }
    pairs, notes = pair_files(Path(pred), targets, subset=subset, **naming)
    geometry = Geometry(ignore_geometry, reverse_axes, is_volume=isinstance(steps, list) and len(steps) == 3)
    source = Source(pairs, chosen.pred_reader, chosen.target_reader, geometry, options.get("level"), unit_name(unit))
    scoring = _Scoring(
        chosen, entries, steps, shared, usable_device(device), whole_number("batch_size", batch_size, least=1)
    )
    survey = Survey(source, chosen, len(targets), has_spacing=steps is not None)
    with _progress_bar(len(pairs), progress) as show:
        suite = scoring.run(source, survey, show)
    survey.check_folders()

    surface_dice = suite._own().get("surface_dice")
    settings = {
        "mode": mode,
        "pred": printable(str(pred)),
        "targets": [printable(str(each)) for each in targets],
        **{name: text or None for name, text in naming.items()},
        "subset": subset,
        "ignore_geometry": ignore_geometry,
        "reverse_axes": reverse_axes,
        "ignore_index": ignore_index,
        **chosen.settings,
        "spacing": steps,
        **survey.settings(steps),
        "tolerance": None if surface_dice is None else np.asarray(surface_dice.tolerance).tolist(),
        "scale": {key: metric.scale for key, metric in _asked(suite).items() if "scale" in metric.measure.options},
        "device": str(scoring.device),
    }
    report = _report(suite, chosen, settings, notes + survey.notes())
    report.draw = partial(draw, source, chosen, steps, scale or 1)
    return report


@dataclass(frozen=True)
class _Scoring:
    mode: Mode
    entries: dict[str, str | Measure] | None
    spacing: list[float] | float | None
    shared: dict[str, Any]
    device: torch.device
    batch_size: int

    def run(self, source: Source, survey: Survey, show: Callable[[int], None]) -> SegmentationSuite:
        batch: list[Sample] = []
        with closing(source.samples()) as samples:
            for done, sample in enumerate(samples, 1):
                if done == 1:
                    suite = self._suite(len(sample.shape))
                survey.add(sample)
                batch.append(sample)
                pixels = sum(math.prod(each.shape) for each in batch)
                if len(batch) == self.batch_size or done == len(source.pairs) or pixels >= PIXEL_BUDGET:
                    self._update(suite, batch)
                    batch = []
                show(done)
        return suite

    def _suite(self, dims: int) -> SegmentationSuite:
        config = Config(spatial_dims=dims, any_ids=self.mode.partitions_only)
        entries = self.entries or {key: key for key in default_keys(config)}
        measures = {name: MEASURES[entry] if isinstance(entry, str) else entry for name, entry in entries.items()}
        if "scale" in self.shared and not any(
            "scale" in MEASURES[key].options for key in entries.values() if isinstance(key, str)
        ):
            raise ValueError("--scale is for the block error and HOSUR, and neither is among these measures.")
        for key, measure in list(measures.items()):
            refusal = "needs scores, and files are read as labels." * (measure.reads == "scores")
            if refusal := refusal or measure.refusal(config) or "":
                raise ValueError(f"{key} {refusal}")
            if isinstance(entries[key], str):
                measures[key] = measure = measure.with_options(**shared_options(measure, self.shared))
            if isinstance(measure, CanBeRelative) and not measure.relative:
                measures[key + _RELATIVE] = measure.with_options(relative=True)
        options = {**self.mode.inputs, "spatial_dims": dims, "spacing": self.spacing}
        # A rank that evaluates files does so alone, whatever process group it is in.
        alone: dict[str, Any] = {"sync_on_compute": False, "distributed_available_fn": bool}
        return SegmentationSuite(measures, multi_reference=True, keep_samples=True, **alone, **options).to(self.device)

    def _update(self, suite: SegmentationSuite, batch: list[Sample]) -> None:
        preds, targets = [], []
        for sample in batch:
            pred, *references = (labels.values for labels in sample.labels)
            stack = references[0][None] if len(references) == 1 else np.stack(references)
            preds.append(torch.from_numpy(pred).to(self.device))
            targets.append(torch.from_numpy(stack).to(self.device))
        spacings = [sample.spacing for sample in batch if self.spacing is None and sample.spacing is not None]
        suite.update(preds, targets, ids=[sample.pair.name for sample in batch], spacing=spacings or None)


def _entries(metrics: Any) -> dict[str, str | Measure]:
    is_list = isinstance(metrics, list | tuple) and all(isinstance(entry, str) for entry in metrics)
    return {
        name: entry if isinstance(entry, Measure) else one_of("Each name in --metrics", entry, MEASURES)
        for name, entry in named_entries(list(dict.fromkeys(metrics)) if is_list else metrics).items()
    }


def _asked(suite: SegmentationSuite) -> dict[str, SegmentationMetric]:
    return {key: metric for key, metric in suite._own().items() if not key.endswith(_RELATIVE)}


def _report(suite: SegmentationSuite, mode: Mode, settings: dict[str, Any], notes: list[str]) -> Report:
    values, table, ends, counts = suite.compute(), suite.samples(), suite.confidence_interval(), suite.empty_counts()
    members = {key: metric for key, metric in _asked(suite).items() if not values[key].ndim}
    columns = {key: finite(table[key].tolist()) for key in members}
    ratios = {key: metric.sample_ratios() for key, metric in members.items() if metric.measure.is_mean_of_ratios}
    return Report(
        version=__version__,
        summary={key: finite(values[key].item()) for key in members},
        intervals={key: finite(ends[key].tolist()) for key in members},
        higher_is_better={key: metric.higher_is_better for key, metric in members.items()},
        classes=mode.classes,
        per_class={
            key: finite(metric.compute_per_class().tolist()) for key, metric in members.items() if metric.has_class_axis
        },
        empty_counts=None if counts is None else {kind: n.flatten().tolist() for kind, n in counts.items()},
        settings=settings,
        notes=notes,
        images=[{"name": name} | {key: columns[key][row] for key in members} for row, name in enumerate(table["id"])],
        ratios={key: Ratios(*(half.to(torch.float64, copy=True) for half in pair)) for key, pair in ratios.items()},
        measures={key: description(metric.measure, len(metric.config.labels)) for key, metric in _asked(suite).items()},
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


@contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not (wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda done: None  # With disable=True, older releases of rich still print a line.
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Scoring", total=total)
        yield lambda done: bar.update(task, completed=done)
