"""From folders to a report."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from torchseg_metrics._inputs import Config, IgnoreIndex
from torchseg_metrics._inputs.checks import one_of, usable_device, whole_number
from torchseg_metrics._inputs.config import is_metadata
from torchseg_metrics.core.catalogue import SHARED_OPTIONS
from torchseg_metrics.core.measure import Pool
from torchseg_metrics.core.suite import protocol_arguments
from torchseg_metrics.files.geometry import Geometry, unit_name
from torchseg_metrics.files.modes import MODES, recorded_void, with_scores
from torchseg_metrics.files.pairing import fitting_naming, pair_files, printable
from torchseg_metrics.files.pictures import Painter
from torchseg_metrics.files.reading import Source
from torchseg_metrics.files.report import Report
from torchseg_metrics.files.scoring import Scoring, checked_entries, report_of
from torchseg_metrics.files.survey import Survey
from torchseg_metrics.measures.block import BlockMeasure
from torchseg_metrics.measures.object_table import matching_rule
from torchseg_metrics.metrics import MEASURES, Measure
from torchseg_metrics.protocols import PROTOCOLS


def evaluate(
    pred: str | Path,
    target: str | Path | Sequence[str | Path],
    *,
    mode: Literal["binary", "classes", "regions", "objects"] | None = None,
    protocol: str | None = None,
    ignore_index: IgnoreIndex = None,
    pred_prefix: str = "",
    pred_suffix: str = "",
    target_prefix: str = "",
    target_suffix: str = "",
    subset: bool = False,
    ignore_geometry: bool = False,
    reverse_axes: bool = False,
    metrics: Sequence[str | Measure] | Mapping[str, str | Measure] | None = None,
    per_key: Mapping[str, Mapping[str, Any]] | None = None,
    spacing: float | Sequence[float] | Literal["metadata"] | None = None,
    unit: str | None = None,
    tolerance: float | Sequence[float] | None = None,
    area_weighted: bool | None = None,
    pool: Pool | None = None,
    match_iou: float | None = None,
    inclusive: bool | None = None,
    connectivity: int | None = None,
    stretch: bool | None = None,
    list_objects: bool = False,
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
        mode: Whether masks hold one object class, class ids, region ids or instance ids. By default the first.
        protocol: A benchmark's name. It sets the mode, and whichever options are not given.
        ignore_index: The targets' stored value, or values, for pixels to skip.
        pred_prefix: The beginning of the predictions' names. Files without it are passed over, with a note.
        pred_suffix: The same for their ending.
        target_prefix: The same for the targets.
        target_suffix: The same for the targets.
        subset: Score only the targets that have a prediction, as for one fold.
        ignore_geometry: Take voxels to correspond as they are stored, whatever the headers say.
        reverse_axes: The predictions have their axes in the opposite order.
        metrics: Keys such as `"iou"` and `"hd95"`, or measures of your own. By default the standard ones that apply.
        per_key: Options of single measures, as in `{"hd95": {"one_empty": 374}}`.
        spacing: The pixel size on each axis. By default the target's own, or else 1.
        unit: The unit to convert the files' voxel sizes to, or that of `spacing`.
        tolerance: That of `surface_dice`, in the spacing's units: one number, or one for each class.
        area_weighted: For the surface measures.
        pool: For the measures that have this option.
        match_iou: For the measures of objects.
        inclusive: Likewise.
        connectivity: Likewise.
        stretch: For the measures of soft maps.
        list_objects: Fill in `Report.objects`.
        scale: That of the block error and HOSUR. By default 1 for the former, and "auto" for the latter.
        device: Where to score. By default, CUDA if there is any.
        batch_size: The most images to score at once.
        progress: Show a progress bar on a terminal's standard error.
        **options: The mode's own, named as on the command line. For `"binary"`: `threshold`, `target_threshold`,
            `from_logits`, `nonzero`, `soft`, `mixed`, `full_scale`, `pred_background` and `target_background`.
            For `"classes"`: `num_classes`, `labels`, `colors`, `class_names`, `include_background`
            and `groups`. For both: `target_map` and `pred_map`. For `"regions"`: `level`.

    Raises:
        ValueError: If files do not pair, cannot be read or do not fit the mode. It names the files.
    """
    scored: dict[str, Any] = {
        "metrics": None if metrics is None else checked_entries(metrics, protocol),
        "per_key": per_key,
        "ignore_index": ignore_index,
    }
    scored |= {"tolerance": tolerance, "area_weighted": area_weighted, "pool": pool, "scale": scale}
    scored |= {"match_iou": match_iou, "inclusive": inclusive, "connectivity": connectivity, "stretch": stretch}
    options = {name: value for name, value in (scored | options).items() if value is not None}
    if protocol is not None:
        options, mode = _with_protocol(protocol, options), PROTOCOLS[protocol].mode  # type: ignore[assignment]
    mode = one_of("mode", mode or "binary", MODES)
    entries, per_key = options.pop("metrics", None), options.pop("per_key", None)
    shared = {name: options.pop(name) for name in SHARED_OPTIONS if name in options}
    ignored = Config(ignore_index=options.pop("ignore_index", None)).ignored
    own = list(inspect.signature(MODES[mode]).parameters)[1:]
    if unknown := [name for name in options if name not in own]:
        raise ValueError(f"mode={mode!r} has no option {unknown[0]}. Its own are {', '.join(own)}.")
    chosen = MODES[mode](ignored, **options)
    if any((MEASURES[each] if isinstance(each, str) else each).reads == "scores" for each in (entries or {}).values()):
        chosen = with_scores(chosen)
    if list_objects and chosen.partitions_only:
        raise ValueError("Regions are not objects. For instance ids use `objects`.")
    steps = None if spacing is None or is_metadata(spacing) else np.asarray(spacing, float).squeeze().tolist()
    targets = [Path(target)] if isinstance(target, str | Path) else [Path(each) for each in target]
    if not targets:
        raise ValueError("target is an empty list.")

    naming: dict[str, Any] = {
        "pred_prefix": pred_prefix,
        "pred_suffix": pred_suffix,
        "target_prefix": target_prefix,
        "target_suffix": target_suffix,
    }
    if protocol is not None and not any(naming.values()):
        naming |= fitting_naming(Path(pred), targets[0], PROTOCOLS[protocol].naming)
    pairs, notes = pair_files(Path(pred), targets, subset=subset, **naming)
    geometry = Geometry(ignore_geometry, reverse_axes, is_volume=isinstance(steps, list) and len(steps) == 3)
    source = Source(pairs, chosen.pred_reader, chosen.target_reader, geometry, options.get("level"), unit_name(unit))
    batch_size = whole_number("batch_size", batch_size, least=1)
    scoring = Scoring(
        chosen, entries, steps, shared, per_key, usable_device(device), batch_size, [] if list_objects else None
    )
    survey = Survey(source, chosen, len(targets), has_spacing=steps is not None)
    with _progress_bar(len(pairs), progress) as show:
        suite = scoring.run(source, survey, show)
    survey.check_folders()

    settings = {
        "mode": mode,
        "protocol": protocol,
        "metrics": entries and list(entries),
        "pred": printable(str(pred)),
        "targets": [printable(str(each)) for each in targets],
        **{name: text or None for name, text in naming.items()},
        "subset": subset,
        "ignore_geometry": ignore_geometry,
        "reverse_axes": reverse_axes,
        "ignore_index": recorded_void(ignored),
        **chosen.settings,
        "spacing": steps,
        **survey.settings(steps),
        "device": str(scoring.device),
    }
    measures, census = [metric.measure for metric in suite._own().values()], survey.census
    report = report_of(suite, chosen, settings, [pair.name for pair in pairs], notes + survey.notes())
    report.sizes, report.confusions, report.blank, report._exact = (
        census.sizes(),
        census.confusions(),
        census.blank,
        census.exact,
    )
    block = next((each for each in measures if isinstance(each, BlockMeasure)), BlockMeasure())
    report.draw = Painter(source, chosen, steps, block, matching_rule(measures))
    report.objects = scoring.objects
    return report


def _with_protocol(name: str, given: dict[str, Any]) -> dict[str, Any]:
    options, protocol = protocol_arguments(name, given), PROTOCOLS[name]
    # Files say their own dimensions, and the binary reader knows 0/255 predictions and soft ones.
    for option in {"spatial_dims", "objects", *["pred_map"] * (protocol.mode == "binary")} - given.keys():
        options.pop(option, None)
    return {**protocol.reading, **options}


@contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not (wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda done: None  # With disable=True, older releases of rich still print a line.
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Scoring", total=total)
        yield lambda done: bar.update(task, completed=done)
