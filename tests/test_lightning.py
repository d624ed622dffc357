import gc
import json
import os
import pickle
import subprocess
import sys
import weakref
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import lightning as L
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, WandbLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader
from torchmetrics.classification import BinaryConfusionMatrix, BinaryPrecision

from tests.metrics.test_contract import Operators
from tests.real_masks import street_pair
from torchseg_metrics import HOSUR, BlockError, IoU, SegmentationSuite
from torchseg_metrics.core.catalogue import DEFAULT_KEYS
from torchseg_metrics.lightning import SegmentationEvaluator
from torchseg_metrics.lightning import evaluator as evaluator_module

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec|GPU available|training batches)")


def item(tenths, name=None, height=4):
    """A full target, and a prediction of so many tenths of it: that is its IoU."""
    preds = (torch.arange(10) < tenths).expand(height, 10)
    return {"preds": preds, "target": torch.ones(height, 10, dtype=torch.bool)} | ({"ids": name} if name else {})


def loader(*tenths, batch_size=2, named=False):
    return DataLoader([item(count, f"{count}.png" if named else None) for count in tenths], batch_size=batch_size)


class Echo(L.LightningModule):
    """Its batches are its outputs, unless ``step`` makes others."""

    def __init__(self, step=None, **metrics):
        super().__init__()
        self.weight, self.step = torch.nn.Parameter(torch.ones(())), step
        for name, metric in metrics.items():
            setattr(self, name, metric)

    def training_step(self, batch):
        return self.weight * 0

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        return batch if self.step is None else self.step(self, batch)

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


class Recorder(Logger):
    name, version = "recorder", 0

    def __init__(self):
        self.rows = []

    def log_metrics(self, metrics, step=None):
        self.rows.append(metrics)

    def log_hyperparams(self, *args):
        pass

    def values(self, key):
        return [row[key] for row in self.rows if key in row]


def quiet_trainer(folder, *callbacks, kind=L.Trainer, **options):
    defaults = {"logger": Recorder(), "accelerator": "cpu", "devices": 1, "enable_checkpointing": False}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False}
    return kind(default_root_dir=folder, callbacks=list(callbacks), **quiet, **(defaults | options))


def watch_pictures(set_attribute):
    """Each picture's figure by its key, in place of logging it."""
    seen = {}
    set_attribute(evaluator_module, "log_picture", lambda _, key, figure, __: seen.setdefault(key, []).append(figure))
    return seen


def titles(figure):
    return [text.get_text() for text in figure.texts if ": " in text.get_text()]


@pytest.fixture
def pictures(monkeypatch):
    return watch_pictures(monkeypatch.setattr)


@pytest.fixture
def validate(tmp_path):
    def run(callback, loaders, model=None, **options):
        trainer = quiet_trainer(tmp_path, *[callback] * (callback is not None), **options)
        return trainer.validate(model or Echo(), loaders, verbose=False)[0]

    return run


def test_every_key_is_logged_with_the_suites_value(validate, pictures, device):
    logged = validate(SegmentationEvaluator(), loader(3, 0, 9, 5, 1, 10), accelerator=device.type)
    suite = SegmentationSuite(prefix="val/")
    suite.update(**next(iter(loader(3, 0, 9, 5, 1, 10, batch_size=6))))
    expected = {key: value.item() for key, value in suite.compute().items()} | {"val/missed": 1, "val/invented": 0}
    assert len(expected) == len(DEFAULT_KEYS) + 2 and logged == pytest.approx(expected, abs=1e-7, nan_ok=True)
    assert logged["val/iou"] == pytest.approx(28 / 60)
    (figure,) = pictures["val/worst_images"]
    assert titles(figure) == ["image 1: iou 0", "image 4: iou 0.1", "image 0: iou 0.3", "image 3: iou 0.5"]
    white = [(np.asarray(axes.images[0].get_array()) == 255).mean() for axes in figure.axes[1::3]]
    assert white == pytest.approx([0, 0.1, 0.3, 0.5])


def test_monitors_see_the_same_epoch_and_nothing_of_the_sanity_check(tmp_path, pictures):
    def step(module, batch):
        tenths = 10 if module.trainer.sanity_checking else [2, 8, 5, 9][module.current_epoch]
        return item(tenths)

    checkpoint, stop = ModelCheckpoint(monitor="val/iou", mode="max"), EarlyStopping("val/iou", mode="max", patience=1)
    evaluator = SegmentationEvaluator(["iou"])
    trainer = quiet_trainer(tmp_path, checkpoint, stop, evaluator, max_epochs=4, enable_checkpointing=True)
    trainer.fit(Echo(step), loader(1), loader(1))
    assert trainer.logger.values("val/iou") == pytest.approx([0.2, 0.8, 0.5])
    assert Path(checkpoint.best_model_path).name.startswith("epoch=1") and stop.stopped_epoch == 2
    assert [titles(figure) for figure in pictures["val/worst_images"]] == [[f"image 0: iou 0.{n}"] for n in (2, 8, 5)]


def test_validate_then_fit_then_test_with_several_loaders(tmp_path, pictures):
    suite = SegmentationSuite(["dice", "iou"], keep_samples=True, prefix="val_")
    evaluator = SegmentationEvaluator(suite, worst_images=1)
    trainer, loaders = quiet_trainer(tmp_path, evaluator, max_epochs=1), [loader(2, 4, named=True), loader(7)]
    for stage, run in (
        ("val", lambda: trainer.validate(Echo(), loaders, verbose=False)),
        ("val", lambda: trainer.fit(Echo(), loader(1), loaders)),
        ("test", lambda: trainer.test(Echo(), dict(enumerate(loaders)), verbose=False)),
    ):
        run()
        values = [trainer.callback_metrics[f"{stage}_iou/dataloader_idx_{index}"].item() for index in (0, 1)]
        assert values == pytest.approx([0.3, 0.7])
    assert titles(pictures["test_worst_images/dataloader_idx_0"][0]) == ["2.png: iou 0.2"]
    assert evaluator.suite("test").samples()["id"] == ["2.png", "4.png"]
    assert evaluator.suite("val", 1).compute()["val_iou"] == pytest.approx(0.7)
    assert not suite["iou"].update_called
    assert pickle.loads(pickle.dumps(evaluator)).suite("test").worst(1)[0][0] == "2.png"


@pytest.mark.filterwarnings("ignore:You passed `Trainer.*16-mixed")
@pytest.mark.parametrize("precision", ["64-true", "16-true", "16-mixed", "bf16-mixed", "bf16-true"])
def test_600_images_in_every_precision(precision, validate, pictures):
    def step(module, batch):
        logits = (batch["preds"] * 2 - 1) * module.weight
        module.iou.update(logits, batch["target"])
        module.log("own", module.iou)
        return {"preds": logits, "target": batch["target"], "image": logits}

    evaluator, model = SegmentationEvaluator(["iou"], from_logits=True), Echo(step, iou=IoU(from_logits=True))
    # One image a step is what stalls a 16-bit sum; the other precisions need not take so long.
    batches = loader(*[4, 6] * 300, batch_size=1 if precision == "bf16-true" else 50)
    logged = validate(evaluator, batches, model, precision=precision)
    assert logged["own"] == logged["val/iou"] == 0.5
    assert titles(pictures["val/worst_images"][0])[0] == "image 0: iou 0.4"


def test_per_class_keys_counts_and_the_legend(validate, pictures):
    names = ["road", "St. Bernard", "sky"]
    batch = {"preds": torch.tensor([[[0, 0, 2, 0]]]), "target": torch.tensor([[[0, 0, 1, 1]]])}
    suite = SegmentationSuite(["iou"], num_classes=3, per_class=True, class_names=names, prefix="ema/")
    logged = validate(SegmentationEvaluator(suite), DataLoader([batch], batch_size=None))
    by_class = {key: [logged[f"val/ema/{key}/{name}"] for name in names] for key in ("iou", "missed", "invented")}
    assert by_class == {"iou": pytest.approx([2 / 3, 0, 0]), "missed": [0, 1, 0], "invented": [0, 0, 1]}
    assert [text.get_text() for text in pictures["val/ema/worst_images"][0].legends[1].get_texts()] == names


def test_foreign_members_and_values_that_are_not_scalars(validate, pictures):
    members = {"iou": IoU(num_classes=2, average="none"), "p": BinaryPrecision(), "matrix": BinaryConfusionMatrix()}
    logged = validate(SegmentationEvaluator(members, worst_images=0), loader(5))
    assert logged == {"val/iou/0": 0, "val/iou/1": 0.5, "val/p": 1, "val/missed": 0, "val/invented": 1}
    assert not pictures


def test_sizes_differ_and_undefined_images_are_left_out_but_namesakes_are_not(validate, pictures):
    blank = torch.zeros(3, 3, dtype=torch.bool)
    items = [item(9, "a", 2), item(2, "b", 7), {"preds": blank, "target": blank, "ids": "c"}, item(2, "b", 7)]
    items = [entry | {"image": torch.rand(3, 5, 5)} for entry in items]
    lists = DataLoader(items, 2, collate_fn=lambda rows: {key: [row[key] for row in rows] for key in rows[0]})
    assert validate(SegmentationEvaluator(["miss_rate"]), lists) == {"val/miss_rate": pytest.approx(114 / 160)}
    (figure,) = pictures["val/worst_images"]
    assert titles(figure) == ["b: miss_rate 0.8", "b: miss_rate 0.8", "a: miss_rate 0.1"]
    assert [axes.images[0].get_array().shape[:2] for axes in figure.axes] == [(7, 10)] * 8 + [(2, 10)] * 4


def test_volumes_with_spacing_and_region_ids(validate, pictures):
    target = torch.zeros(2, 3, 6, 6, dtype=torch.long)
    target[:, 1, 2, 2] = 1
    batch = {"preds": target.roll(2, 3), "target": target, "spacing": torch.tensor([[1, 1, 1], [1, 1, 3.0]])}
    batches = DataLoader([batch | {"ids": torch.tensor([70, 71])}], batch_size=None)
    assert validate(SegmentationEvaluator(["hd95"], spatial_dims=3), batches)["val/hd95"] == 4
    regions = DataLoader([{"preds": target * 0 - 4, "target": target << 40}], batch_size=None)
    validate(SegmentationEvaluator(["variation_of_information"], spatial_dims=3), regions)
    volumes, regions = pictures["val/worst_images"]
    assert titles(volumes) == ["image 71: hd95 6, slice 1 of axis 0", "image 70: hd95 2, slice 1 of axis 0"]
    assert regions.axes[2].get_title("left") == "Boundaries"


def test_the_pytorch_lightning_namespace_works_too(tmp_path):
    import pytorch_lightning as pl

    class Model(pl.LightningModule):
        def validation_step(self, batch):
            return batch

    logger = pl.loggers.TensorBoardLogger(tmp_path)
    trainer = quiet_trainer(tmp_path, SegmentationEvaluator(["iou"]), kind=pl.Trainer, logger=logger)
    assert trainer.validate(Model(), loader(5), verbose=False)[0]["val/iou"] == 0.5
    assert EventAccumulator(logger.log_dir).Reload().Tags()["images"] == ["val/worst_images"]


def test_extract_maps_other_outputs_and_skips_batches(validate):
    def extract(outputs, batch):
        return {"preds": outputs, "target": batch["target"]} if outputs.any() else None

    evaluator = SegmentationEvaluator(["iou"], extract=extract, worst_images=0)
    assert validate(evaluator, loader(0, 5, batch_size=1), Echo(lambda _, batch: batch["preds"]))["val/iou"] == 0.5


@pytest.mark.parametrize(
    ("outputs", "came"),
    [(None, "nothing"), (torch.ones(1), "a Tensor"), ({"logits": 1, "target": 1}, "a dict without 'preds'.*'logits'")],
)
def test_a_missing_key_shows_what_to_return(outputs, came, validate):
    with pytest.raises(ValueError, match=f'(?s)validation_step returned {came}.*return {{"preds": logits, "target"'):
        validate(SegmentationEvaluator(["iou"]), loader(1), Echo(lambda *_: outputs))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SegmentationEvaluator(SegmentationSuite(["iou"]), num_classes=3), "not both"),
        (lambda: SegmentationEvaluator(["iou"], worst_by="dice"), "worst_by must be one of 'iou'"),
        (lambda: SegmentationEvaluator(["iou"], worst_images=65), "at most 64"),
        (lambda: SegmentationEvaluator(["iou"], num_classes=3, class_names=["a"]), "needs 3"),
        (lambda: SegmentationEvaluator([BinaryPrecision()]), "needs a measure of this package"),
        (lambda: SegmentationEvaluator(["iou"]).suite("test"), "No test epoch"),
    ],
)
def test_bad_options_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def by_hand(device):
    """What the batch hooks need of a trainer."""
    return SimpleNamespace(val_dataloaders=loader(1), strategy=SimpleNamespace(root_device=torch.device(device)))


def test_only_the_worst_few_are_held():
    evaluator, trainer, watched, sizes = SegmentationEvaluator(["iou"], worst_images=2), by_hand("cpu"), [], set()
    for step in range(30):
        batch = {"preds": torch.rand(8, 16, 16) / (1 + step / 30), "target": torch.ones(8, 16, 16, dtype=torch.uint8)}
        batch["image"] = torch.zeros(8, 3, 16, 16, dtype=torch.uint8)
        evaluator.on_validation_batch_end(trainer, None, batch, None, step)
        watched += [weakref.ref(part.untyped_storage()) for part in batch.values()]
        sizes.add(sum(part.untyped_storage().nbytes() for part in evaluator._runs["val"][None].worst.held.scenes[:3]))
    del batch
    gc.collect()
    assert sizes == {2 * 5 * 16 * 16} and not any(watch() for watch in watched)


@pytest.mark.parametrize("size", [(24, 32), (3, 24, 32)])
def test_a_step_never_waits_for_the_device(size):
    """A meta tensor has no values, so reading one raises. Copies from the host are watched for."""

    class NoCopies(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor) and result.is_meta:
                assert "lift_fresh" not in str(operator)
                assert not any(isinstance(given, torch.Tensor) and given.is_cpu and given.ndim for given in args)
            return result

    evaluator = SegmentationEvaluator(["iou"], num_classes=3, ignore_index=255, spatial_dims=len(size))
    trainer, scores = by_hand("meta"), torch.empty(3, 3, *size, device="meta")
    evaluator._run("val", None, trainer)
    target = scores[:, 0].long()
    for step, ids in enumerate([None, ["a", "b", "c"], torch.empty(3, dtype=torch.long, device="meta")]):
        with NoCopies():
            outputs = {"preds": scores, "target": target, "image": scores, "ids": ids}
            evaluator.on_validation_batch_end(trainer, None, outputs, None, step)
    assert evaluator._runs["val"][None].worst.held.scenes.photos.shape == (4, 3, 24, 32)


def test_the_scores_are_read_once_for_the_values_and_the_picture():
    evaluator, trainer = SegmentationEvaluator(num_classes=3), by_hand("cpu")
    outputs = {"preds": torch.rand(3, 3, 24, 32), "target": torch.ones(3, 24, 32, dtype=torch.long)}
    with Operators() as operators:
        evaluator.on_validation_batch_end(trainer, None, outputs, None, 0)
    assert len(evaluator._runs["val"][None].worst.held.scenes.target) == 3
    assert sum("argmax_labels" in name for name in operators.names) == 1


def test_the_picture_goes_to_the_log_folder_if_no_logger_takes_it(validate, tmp_path):
    for logger, folder in ((CSVLogger(tmp_path, "run", 0), tmp_path / "run" / "version_0"), (False, tmp_path)):
        validate(SegmentationEvaluator(["iou"]), loader(5), logger=logger)
        with Image.open(folder / "val" / "worst_images" / "epoch000-step000000.png") as picture:
            assert picture.width > 1000


def test_wandb_gets_the_picture_through_lightnings_logger(validate, tmp_path, monkeypatch):
    for name in ("wandb", "wandb.sdk", "wandb.sdk.lib", "wandb.wandb_run"):
        monkeypatch.setitem(sys.modules, name, MagicMock())
    monkeypatch.setattr("lightning.pytorch.loggers.wandb._WANDB_AVAILABLE", True)
    sys.modules["wandb"].Image = np.array
    run = MagicMock()
    validate(SegmentationEvaluator(["iou"]), loader(5), logger=WandbLogger(experiment=run, save_dir=tmp_path))
    picture_row, scalar_row = (call.args[0] for call in run.log.call_args_list)
    (pixels,) = picture_row["val/worst_images"]
    assert pixels.dtype == np.uint8 and pixels.std() > 10 and scalar_row["val/iou"] == 0.5
    assert not list(tmp_path.rglob("*.png"))


@pytest.fixture
def mlflow_logger(tmp_path, monkeypatch):
    """The real client, on its file store."""
    pytest.importorskip("mlflow")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    return MLFlowLogger(save_dir=str(tmp_path / "mlruns"))


def test_mlflow_stores_each_class_and_the_picture(validate, mlflow_logger, tmp_path):
    evaluator = SegmentationEvaluator(["iou"], num_classes=2, per_class=True, class_names=["空", "a thing"])
    table = CSVLogger(tmp_path)
    logged = validate(evaluator, loader(5), logger=[mlflow_logger, table])
    client, run = mlflow_logger.experiment, mlflow_logger.run_id
    stored = client.get_run(run).data.metrics
    assert [stored[key] for key in ("val/iou", "val/iou.0", "val/iou.a thing", "val/invented.0")] == [0.25, 0, 0.5, 1]
    assert logged["val/iou.a thing"] == 0.5
    assert "val/iou.a thing" in Path(table.log_dir, "metrics.csv").read_text("utf-8")
    picture, *legend = sorted(client.list_artifacts(run, "val/worst_images"), key=lambda file: file.path)
    # The legend comes as text too, on a machine that has no font for the first name.
    assert [file.path for file in legend] in ([], [picture.path.replace(".png", ".txt")])
    assert picture.path.endswith("epoch000-step000000.png") and picture.file_size > 5000


def test_mlflow_stores_a_suite_that_the_module_logs(mlflow_logger, tmp_path):
    class Logging(Echo):
        def __init__(self):
            super().__init__()
            self.suite = SegmentationSuite(["iou"], num_classes=2, per_class=True, class_separator=".")

        def validation_step(self, batch):
            self.suite.update(batch["preds"], batch["target"])
            self.log_dict(self.suite)

    quiet_trainer(tmp_path, logger=mlflow_logger).validate(Logging(), loader(5), verbose=False)
    assert mlflow_logger.experiment.get_run(mlflow_logger.run_id).data.metrics["iou.1"] == 0.5


class Uneven(torch.utils.data.IterableDataset):
    def __init__(self, *by_rank):
        self.by_rank = by_rank

    def __iter__(self):
        return (item(count, f"{count}.png") for count in self.by_rank[torch.distributed.get_rank()])


def distributed_run(folder):
    """One rank of the test below."""
    pictures = watch_pictures(setattr)
    evaluator = SegmentationEvaluator(["iou", "dice"], worst_images=3)
    trainer = quiet_trainer(folder, evaluator, devices=2, strategy="ddp", max_epochs=1)
    wrapped = DataLoader(loader(0, 10, 8).dataset, sampler=[0, 1, 2])
    padded = [loader(0, 10, 9, 5, 6, named=True), loader(0, 10, 9, 5, 6), wrapped]
    uneven = [DataLoader(Uneven([9, 3, 8, 7, 6], [2, 3]), 2), DataLoader(Uneven([], [5]), 2)]
    trainer.fit(Echo(), loader(1, 1), [*padded, *uneven])
    iou = [trainer.callback_metrics[f"val/iou/dataloader_idx_{index}"].item() for index in range(5)]

    def step(module, batch):
        module.suite.update(**batch)
        module.log_dict(module.suite)

    model = Echo(step, suite=SegmentationSuite(["iou"]))
    own = quiet_trainer(folder, devices=2, strategy="ddp").validate(model, loader(0, 10, 8, named=True), verbose=False)
    results = {"iou": iou, "own": own[0], "titles": [titles(figures[0]) for figures in pictures.values()]}
    Path(folder, f"{trainer.global_rank}.json").write_text(json.dumps(results))
    # Lightning leaves a gloo group open, and its threads can abort an interpreter that is shutting down.
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def test_two_processes_give_the_single_process_values_and_the_worst_of_both(tmp_path):
    script = tmp_path / "run.py"
    script.write_text("from tests.test_lightning import distributed_run\ndistributed_run('.')\n")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "OMP_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, script], cwd=tmp_path, env=environment, capture_output=True, timeout=240)
    assert done.returncode == 0, done.stderr.decode()
    assert b"sync_dist" not in done.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    for results in (first, second):
        assert results["iou"] == pytest.approx([0.6, 0.6, 0.6, 35 / 60, 0.5])
        assert results["own"] == {"iou": pytest.approx(0.6)}
    assert second["titles"] == []
    assert first["titles"] == [
        ["0.png: iou 0", "5.png: iou 0.5", "6.png: iou 0.6"],
        ["image 0: iou 0", "image 3: iou 0.5", "image 4: iou 0.6"],
        ["image 0: iou 0", "image 2: iou 0.8", "image 1: iou 1"],
        ["2.png: iou 0.2", "3.png: iou 0.3", "6.png: iou 0.6"],
        ["5.png: iou 0.5"],
    ]


@pytest.mark.parametrize("on_step", [False, True])
def test_log_dict_of_a_suite_in_validate_then_fit(on_step, tmp_path):
    def step(module, batch):
        (module.suite if on_step else module.suite.update)(**batch)
        module.log_dict(module.suite, on_step=on_step, on_epoch=True)
        module.block.update(**batch)
        module.log("x", module.block)

    suite = SegmentationSuite(num_classes=2, per_class=True, class_names=["no.thing", "thing"], prefix="val/")
    model, trainer = Echo(step, suite=suite, block=BlockError(part="miss")), quiet_trainer(tmp_path, max_epochs=2)
    trainer.validate(model, loader(0, 0), verbose=False)
    trainer.fit(model, loader(1), loader(10, 10, 4))
    values, epoch = trainer.logger.values, "_epoch" * on_step
    assert values(f"val/iou/thing{epoch}") == pytest.approx([0, 0.8, 0.8])
    assert values(f"val/iou{epoch}") == pytest.approx([0, 0.4, 0.4])
    assert values(f"val/iou/no.thing{epoch}") == [0, 0, 0]
    assert values("val/iou/thing_step") == pytest.approx([0, 1, 0.4, 1, 0.4] * on_step)
    assert values("x")[1] == values("x")[2] < values("x")[0]
    assert all(len(values(key + epoch)) == 3 for key in suite)


def test_a_validation_loop_on_real_street_scenes(validate):
    def step(module, batch):
        for name, metric in (("block", module.block), ("hosur", module.hosur)):
            metric.update(*batch)
            module.log(name, metric)
        return {"preds": batch[0], "target": batch[1]}

    options = {"num_classes": 19, "ignore_index": 255}
    model = Echo(step, block=BlockError(**options), hosur=HOSUR(scale=1, **options))
    evaluator = SegmentationEvaluator(["block_error", "hosur"], worst_images=0, scale=1, **options)
    one = validate(evaluator, DataLoader([street_pair(0)]), model)
    assert one["block"] == one["val/block_error"] == pytest.approx(0.02699197, abs=1e-8)
    assert one["hosur"] == one["val/hosur"] == pytest.approx((0.04556938 + 0.01252505) / 2, abs=1e-8)
    two = validate(evaluator, DataLoader([street_pair(0), street_pair(1)]), model)
    assert two["block"] == two["val/block_error"] == pytest.approx(0.02517383, abs=1e-8)


def test_the_picture_takes_given_colours_and_names_without_a_font_are_logged_as_text(tmp_path):
    batch, names = {"preds": torch.tensor([[[0, 1]]]), "target": torch.tensor([[[0, 0]]])}, ["road", "\U0010fffd"]
    evaluator = SegmentationEvaluator(["iou"], num_classes=2, class_names=names, class_colors=[(1, 2, 3), (9, 99, 9)])
    quiet_trainer(tmp_path, evaluator).validate(Echo(), DataLoader([batch], batch_size=None), verbose=False)
    (picture,), (legend,) = tmp_path.rglob("*.png"), tmp_path.rglob("*.txt")
    assert {(1, 2, 3), (9, 99, 9)} <= {colour[:3] for _, colour in Image.open(picture).getcolors(2**24)}
    assert f"class 1: {names[1]}" in legend.read_text(encoding="utf-8").splitlines()
