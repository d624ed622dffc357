"""From folders to a report."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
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
from torchseg_metrics._inputs import Reading
from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics.files.modes import MODES, Mode
from torchseg_metrics.files.output import finite
from torchseg_metrics.files.pairing import pair_files, printable
from torchseg_metrics.files.pictures import draw
from torchseg_metrics.files.reading import PIXEL_BUDGET, Sample, Source
from torchseg_metrics.files.report import Ratios, Report
from torchseg_metrics.metrics import METRICS, SegmentationMetric, SegmentationSuite


def evaluate(
    pred: str | Path,
    target: str | Path | Sequence[str | Path],
    *,
    mode: Literal["binary", "classes", "regions"] = "binary",
    ignore_index: int | None = None,
    pred_suffix: str = "",
    target_suffix: str = "",
    metrics: Sequence[str] | None = None,
    spacing: float | Sequence[float] | None = None,
    tolerance: float | None = None,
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
        pred_suffix: The ending of the predictions' names. Files without it are passed over.
        target_suffix: The same for the targets.
        metrics: Keys such as `"iou"` and `"hd95"`. By default, every measure that applies.
        spacing: The pixel size on each axis. By default a NIfTI header's, or else 1.
        tolerance: That of `surface_dice`, in the spacing's units.
        device: Where to score. By default, CUDA if there is any.
        batch_size: The most images to score at once.
        progress: Show a progress bar on a terminal's standard error.
        **options: The mode's own, named as on the command line. For `"binary"`: `threshold`, `from_logits`,
            `nonzero` and `soft`. For `"classes"`: `num_classes`, `labels`, `colors`, `class_names` and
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
    keys = None if metrics is None else [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    for key in keys or ():
        one_of("Each name in --metrics", key, METRICS)
    steps = None if spacing is None else np.asarray(spacing, float).squeeze().tolist()
    targets = [Path(target)] if isinstance(target, str | Path) else [Path(each) for each in target]
    if not targets:
        raise ValueError("target is an empty list.")

    pairs, notes = pair_files(Path(pred), targets, pred_suffix=pred_suffix, target_suffix=target_suffix)
    source = Source(pairs, chosen.pred_reader(), [chosen.target_reader() for _ in targets], options.get("level"))
    scoring = _Scoring(chosen, keys, steps, tolerance, _device(device), whole_number("batch_size", batch_size, least=1))
    with _progress_bar(len(pairs), progress) as show:
        # A second pass is needed only when a late file changes what the earlier ones mean.
        suite = scoring.run(source, show) or scoring.run(source, show, is_settled=True)
    assert suite is not None

    settings = {
        "mode": mode,
        "pred": printable(str(pred)),
        "targets": [printable(str(each)) for each in targets],
        "pred_suffix": pred_suffix or None,
        "target_suffix": target_suffix or None,
        "ignore_index": ignore_index,
        **chosen.settings,
        "spacing": steps,
        "tolerance": None if tolerance is None else float(tolerance),
        "device": str(scoring.device),
    }
    report = _report(suite, chosen, settings, notes)
    report.draw = partial(draw, source, chosen, steps)
    return report


@dataclass(frozen=True)
class _Scoring:
    mode: Mode
    keys: list[str] | None
    spacing: list[float] | float | None
    tolerance: float | None
    device: torch.device
    batch_size: int

    def run(self, source: Source, show: Callable[[int], None], *, is_settled: bool = False) -> SegmentationSuite | None:
        """Score every pair; or, once a reader is in doubt, only show it the rest and return None."""
        batch: list[Sample] = []
        in_doubt = False
        with closing(source.samples()) as samples:
            for done, sample in enumerate(samples, 1):
                if done == 1:
                    first, suite = sample, self._suite(len(sample.shape))
                self._check_alike(sample, first)
                in_doubt |= not is_settled and not sample.admit()
                batch = [] if in_doubt else [*batch, sample]
                pixels = sum(math.prod(each.shape) for each in batch)
                if batch and (len(batch) == self.batch_size or done == len(source.pairs) or pixels >= PIXEL_BUDGET):
                    self._update(suite, batch)
                    batch = []
                show(done)
        source.settle()
        return None if in_doubt else suite

    def _suite(self, dims: int) -> SegmentationSuite:
        members: dict[str, SegmentationMetric] = {}
        options = {**self.mode.inputs, "spatial_dims": dims, "spacing": self.spacing}
        options |= {"multi_reference": True, "keep_samples": True}
        for key in METRICS if self.keys is None else self.keys:
            measure = METRICS[key]().measure
            if self.mode.partitions_only and not measure.is_partition:
                refusal = "compares classes, and region ids are not classes. Use `binary` or `classes`."
            elif measure.refusal(Reading(spatial_dims=dims)):
                refusal = "is for 2D images, and these masks are 3D."
            else:
                own = {"tolerance": self.tolerance} if key == "surface_dice" and self.tolerance is not None else {}
                members[key] = METRICS[key](**options, **own)
                continue
            if self.keys is not None:
                raise ValueError(f"{key} {refusal}")
        return SegmentationSuite(members).to(self.device)

    def _check_alike(self, sample: Sample, first: Sample) -> None:
        if len(sample.shape) != len(first.shape):
            raise ValueError(
                f"{sample.pair.pred} is {len(sample.shape)}D, but {first.pair.pred} is {len(first.shape)}D. "
                "Evaluate images and volumes separately."
            )
        if self.spacing is None and (sample.spacing is None) != (first.spacing is None):
            raise ValueError(
                f"Of {sample.pair.pred} and {first.pair.pred}, one has a voxel size and one has none, "
                "so their distances have no common unit. Pass --spacing."
            )

    def _update(self, suite: SegmentationSuite, batch: list[Sample]) -> None:
        preds, targets = [], []
        for sample in batch:
            pred, *references = sample.labels()
            stack = references[0][None] if len(references) == 1 else np.stack(references)
            preds.append(torch.from_numpy(pred).to(self.device))
            targets.append(torch.from_numpy(stack).to(self.device))
        spacings = [sample.spacing for sample in batch if self.spacing is None and sample.spacing is not None]
        suite.update(preds, targets, ids=[sample.pair.name for sample in batch], spacing=spacings or None)


def _report(suite: SegmentationSuite, mode: Mode, settings: dict[str, Any], notes: list[str]) -> Report:
    members = {key: metric for key, metric in suite.items() if isinstance(metric, SegmentationMetric)}
    table = suite.samples()
    names = table["id"]
    columns = {key: finite(table[key].tolist()) for key in members}
    counts = suite.empty_counts()
    return Report(
        version=__version__,
        summary={key: finite(value.item()) for key, value in suite.compute().items()},
        # One image resamples only to itself, which would read as certainty.
        intervals={
            key: finite(ends.tolist()) if len(names) > 1 else [None, None]
            for key, ends in suite.confidence_interval().items()
        },
        higher_is_better={key: bool(metric.higher_is_better) for key, metric in members.items()},
        classes=mode.classes,
        per_class={
            key: finite(metric.compute_per_class().tolist()) for key, metric in members.items() if metric.has_class_axis
        },
        empty_counts=None if counts is None else {kind: n.flatten().tolist() for kind, n in counts.items()},
        settings=settings,
        notes=notes,
        images=[{"name": name} | {key: columns[key][row] for key in members} for row, name in enumerate(names)],
        ratios={key: Ratios(*(half.double() for half in metric.sample_ratios())) for key, metric in members.items()},
    )


def _device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        torch.zeros(1, device=name).item()
    except Exception as error:  # Each back end has its own error for being absent.
        raise ValueError(f"Cannot use --device {name}: {str(error).splitlines()[0]}") from error
    return torch.device(name)


@contextmanager
def _progress_bar(total: int, wanted: bool) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    if not (wanted and (console.is_terminal or console.is_jupyter)):
        yield lambda done: None  # With disable=True, older releases of rich still print a line.
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, transient=True) as bar:
        task = bar.add_task("Scoring", total=total)
        yield lambda done: bar.update(task, completed=done)
