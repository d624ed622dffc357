"""The callback."""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from functools import partial
from typing import Any, Literal, NamedTuple, Self, Unpack

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor

from torchseg_metrics._inputs import Config, IgnoreIndex, Reader
from torchseg_metrics._inputs.checks import ClassNames, class_name_list, one_of, whole_number
from torchseg_metrics._inputs.shapes import arrange
from torchseg_metrics.core.catalogue import default_ranking
from torchseg_metrics.core.class_value import ClassValue
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.core.suite import DeclaredSuite, Entries, SuiteOptions, protocol_arguments
from torchseg_metrics.lightning._loggers import log_picture, log_scalars, log_text
from torchseg_metrics.lightning._ranks import Shard, from_all_ranks
from torchseg_metrics.lightning._step import read_step
from torchseg_metrics.lightning._worst import WorstImages
from torchseg_metrics.measures.block import BlockMeasure
from torchseg_metrics.measures.object_table import matching_rule
from torchseg_metrics.metrics import ConfusionMatrix, SegmentationSuite, ThresholdCurves
from torchseg_metrics.plots import confusion_picture, curve_picture
from torchseg_metrics.plots._panels import draw_scenes
from torchseg_metrics.plots._scenes import read_scenes
from torchseg_metrics.plots._sheet import MAX_ROWS, is_drawable
from torchseg_metrics.plots._style import ClassColors, style_of
from torchseg_metrics.protocols import PROTOCOLS

Stage = Literal["val", "test"]


class _Run(NamedTuple):
    """One pass over one dataloader."""

    suite: SegmentationSuite
    worst: WorstImages
    shard: Shard


def _stage_prefix(stage: Stage, prefix: str | None) -> str:
    """The stage comes first, so that test results never land on validation keys."""
    named, count = re.subn(r"^(val|test)(?![a-z])", stage, prefix or "")
    return named if count else f"{stage}/{named}"


def _scalars(
    suite: SegmentationSuite, values: Mapping[str, Any], suffix: str
) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The values by key, and for each class's key one that is no path below another."""
    scalars: dict[str, Tensor] = {}
    for key, value in values.items():
        # A matrix has no place among scalars.
        if isinstance(value, Tensor) and value.ndim == 1:
            scalars |= {f"{key}/{label}": entry for label, entry in enumerate(value)}
        elif isinstance(value, Tensor) and value.ndim == 0:
            scalars[key] = value
    members, separator = {id(metric): name for name, metric in suite._own().items()}, suite.class_separator
    views = (
        (key, members[id(view.source)], view.label)
        for key, view in suite._modules.items()
        if isinstance(view, ClassValue)
    )
    of_classes = [(member, label, key.removeprefix(member + separator)) for key, member, label in views]
    counted = [entry[1:] for entry in of_classes if entry[0] == suite._counts_empty()]
    for kind, counts in (suite.empty_counts() or {}).items():
        scalars[suite._set_name(kind)] = counts.sum()
        for label, name in counted:
            scalars[suite._set_name(kind + separator + name)] = counts[label]
            of_classes.append((kind, label, name))
    flat_keys = {}
    for member, label, name in of_classes:
        # Lightning would strip other letters for MLflow, which can leave two classes one name.
        plain = name if re.fullmatch(r"[A-Za-z][\w. -]*", name, re.ASCII) else label
        flat_keys[suite._set_name(member + separator + name) + suffix] = suite._set_name(f"{member}.{plain}") + suffix
    return {key + suffix: value.float() for key, value in scalars.items()}, flat_keys


@documented(implied=DeclaredSuite)
class SegmentationEvaluator(Callback):
    """Scores every validation and test epoch, and logs the values and a picture of the worst images.

    `validation_step` and `test_step` return `{"preds": ..., "target": ...}`, and optionally `"image"`,
    `"ids"` and `"spacing"`. The keys in the log are `val/iou`, `test/iou` and so on, with `missed` and
    `invented` for the counts of such classes. They are there in time for `ModelCheckpoint` and
    `EarlyStopping`. With several dataloaders they end in `/dataloader_idx_0` and so on.

    The images that a `DistributedSampler` repeats count once, even without ids.

    Args:
        metrics: A suite, which is copied for each dataloader; or what `SegmentationSuite` takes as `metrics`.
        worst_images: Rows in the picture, up to 64, and so the most images that are held. 0 for no picture.
        worst_by: The member that ranks the images. By default `"iou"`, or else the first.
        extract: Makes that dict from the step's outputs and its batch. It returns `None` to skip a batch.
        per_key: As for the suite.
        per_class: As for the suite, like `prefix`, `postfix` and the options below. Not with a suite.
        class_names: As for the suite, and for the picture's legend.
        class_colors: Red, green and blue for each class, from 0 to 255, for the picture.
        prefix: Comes after the stage. If it starts with `val` or `test`, that word becomes the stage, so
            `"val_"` gives `val_iou` and `test_iou`.
        postfix: As for the suite.
    """

    def __init__(
        self,
        metrics: SegmentationSuite | Entries | None = None,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        worst_images: int = 4,
        worst_by: str | None = None,
        extract: Callable[[Any, Any], Mapping[str, Any] | None] | None = None,
        per_key: Mapping[str, Mapping[str, Any]] | None = None,
        per_class: bool = False,
        class_names: ClassNames | None = None,
        class_colors: ClassColors | None = None,
        prefix: str | None = None,
        postfix: str | None = None,
        **options: Unpack[SuiteOptions],
    ) -> None:
        if not isinstance(metrics, SegmentationSuite):
            metrics = SegmentationSuite(
                metrics,
                num_classes=num_classes,
                ignore_index=ignore_index,
                per_key=per_key,
                per_class=per_class,
                class_names=class_names,
                prefix=prefix,
                postfix=postfix,
                **options,
            )
        elif options or per_key or per_class or prefix or postfix or (num_classes, ignore_index) != (None, None):
            raise ValueError("Pass a suite or a suite's options, not both: the suite has its own already.")
        if whole_number("worst_images", worst_images, least=0) > MAX_ROWS:
            raise ValueError(f"worst_images is at most {MAX_ROWS}, got {worst_images}.")
        self._template, self._extract = deepcopy(metrics), extract
        self._template.reset()
        self._runs: dict[Stage, dict[int | None, _Run]] = {"val": {}, "test": {}}

        own = self._template._own()
        if not own:
            raise ValueError("The suite needs a measure of this package, to tell how its inputs are read.")
        ranked = [name for name, metric in own.items() if not isinstance(metric, ConfusionMatrix)]
        self._by = one_of("worst_by", worst_by or default_ranking(ranked or own), own)
        self._new_worst = partial(WorstImages, int(worst_images), bool(own[self._by].measure.higher_is_better))
        # Errors can be drawn if any member knows the classes; otherwise the picture shows regions.
        self._config = min((metric.config for metric in (own[self._by], *own.values())), key=lambda r: r.any_ids)
        blocks = (metric.measure for metric in own.values() if isinstance(metric.measure, BlockMeasure))
        self._block = next(blocks, BlockMeasure())
        self._matching = matching_rule(metric.measure for metric in own.values() if metric.config == self._config)
        self._class_names = metrics.class_names if class_names is None else class_names
        if self._class_names is not None and self._config.groups is None:
            classes = self._config.num_classes or len(self._class_names)
            self._class_names = class_name_list(self._class_names, classes, self._config.ignored_labels)
        self._style = partial(style_of, self._config, class_names=self._class_names, class_colors=class_colors)
        if self._config.columns:
            self._style(self._config.columns)  # Bad colours are refused now, not after an epoch.

    @classmethod
    def from_protocol(cls, name: str, **overrides: Any) -> Self:
        """The callback for `SegmentationSuite.from_protocol`. `overrides` are any of its own arguments."""
        arguments = protocol_arguments(name, overrides)
        arguments.setdefault("class_colors", PROTOCOLS[name].class_colors)
        return cls(**arguments)

    def suite(self, stage: Stage = "val", dataloader_idx: int = 0) -> SegmentationSuite:
        """The suite of the latest epoch, for its `samples()`, `worst()` or `confidence_interval()`."""
        runs = {index or 0: run for index, run in self._runs[one_of("stage", stage, self._runs)].items()}
        if dataloader_idx not in runs:
            raise ValueError(f"No {stage} epoch has run on dataloader {dataloader_idx} in this process.")
        return runs[dataloader_idx].suite

    def _run(self, stage: Stage, index: int | None, trainer: Trainer) -> _Run:
        if index not in self._runs[stage]:
            suite = deepcopy(self._template).to(trainer.strategy.root_device)
            suite.prefix = _stage_prefix(stage, suite.prefix)
            loaders = trainer.test_dataloaders if stage == "test" else trainer.val_dataloaders
            loaders = CombinedLoader(loaders).flattened
            # Without an index, a batch of several loaders holds a part from each.
            loader = loaders[index or 0] if index is not None or len(loaders) == 1 else None
            self._runs[stage][index] = _Run(suite, self._new_worst(), Shard(loader))
        return self._runs[stage][index]

    def _add(self, stage: Stage, trainer: Trainer, outputs: Any, batch: Any, batch_idx: int, index: int | None) -> None:
        source = "test_step" if stage == "test" else "validation_step"
        if self._extract is not None:
            outputs, source = self._extract(outputs, batch), "extract"
            if outputs is None:
                return
        preds, target, image, ids, spacing = read_step(outputs, source, trainer.strategy.root_device)
        suite, worst, shard = self._run(stage, index, trainer)
        names = ids
        if ids is None:
            images = sum(len(part.target) for part in arrange(preds, target, self._config))
            names = indices = shard.indices(batch_idx, images)
            # Ids make the state grow, so only the batches that need them get them.
            if indices and (suite._own()[self._by].keep_samples or shard.repeated.intersection(indices)):
                ids = indices
        if not worst.count:
            suite.update(preds, target, ids=ids, spacing=spacing)
            return
        readers: dict[Config, Reader] = {}
        scores = suite._step(preds, target, {"ids": ids, "spacing": spacing}, ranked=[self._by], readers=readers)
        if self._by in scores:
            # The suite's reader has the winning classes already. It has checked the values, too.
            reader = readers.get(self._config) or Reader(preds, target, spacing, self._config, at_once=False)
            worst.add(scores[self._by], names, partial(read_scenes, reader, image, self._matching))

    def _charts(self, suite: SegmentationSuite, values: Mapping[str, Any]) -> dict[str, Callable[[], Any]]:
        """What draws each matrix, and the curves. Every rank must ask."""
        charts: dict[str, Callable[[], Any]] = {}
        for name, metric in suite._own().items():
            if isinstance(metric, ConfusionMatrix):
                charts[suite._set_name(name)] = partial(
                    confusion_picture, values[suite._set_name(name)], class_names=self._class_names
                )
            elif isinstance(metric, ThresholdCurves) and suite._set_name("curves") not in charts:
                charts[suite._set_name("curves")] = partial(curve_picture, metric.curves())
        return charts

    def _finish(self, stage: Stage, trainer: Trainer, module: LightningModule) -> None:
        # A rank that got no batch from a loader still takes part in its sums.
        for index in sorted({index for seen in from_all_ranks(list(self._runs[stage])) for index in seen}, key=str):
            suite, worst, _ = self._run(stage, index, trainer)
            suffix = "" if index is None else f"/dataloader_idx_{index}"
            values = suite.compute()
            scalars, flat_keys = _scalars(suite, values, suffix)
            charts = self._charts(suite, values)
            if trainer.sanity_checking:
                continue
            log_scalars(module, scalars, flat_keys)
            chosen = worst.collect(trainer.global_rank)
            if not chosen and not charts:
                continue
            log_dir = trainer.log_dir or trainer.default_root_dir  # every rank must ask
            if not trainer.is_global_zero or trainer.fast_dev_run:  # type: ignore[attr-defined]
                continue
            figures = {key: draw() for key, draw in charts.items()}
            if chosen:
                titles = [f"{name}: {self._by} {score:.4g}" for name, score, _ in chosen]
                scenes = [scene for *_, scene in chosen]
                key, style = suite._set_name("worst_images"), self._style(scenes[0].target.shape[1])
                figures[key] = draw_scenes(scenes, titles, self._config, self._block, style)
                if not all(map(is_drawable, (*style.names, *titles))):
                    names = (f"class {label}: {name}" for label, name in enumerate(style.names) if self._class_names)
                    log_text(trainer, key + suffix, [*titles, *names], log_dir)
            for key, figure in figures.items():
                log_picture(trainer, key + suffix, figure, log_dir)
        if trainer.sanity_checking:
            self._runs[stage] = {}

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._runs["val"] = {}

    def on_test_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._runs["test"] = {}

    # Lightning passes dataloader_idx only if there are several dataloaders.
    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        self._add("val", trainer, outputs, batch, batch_idx, dataloader_idx)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int | None = None,
    ) -> None:
        self._add("test", trainer, outputs, batch, batch_idx, dataloader_idx)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish("val", trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._finish("test", trainer, pl_module)
