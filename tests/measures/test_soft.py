"""Measures of soft maps, against PySODMetrics and scikit-learn."""

import json

import lightning as L
import numpy as np
import py_sod_metrics as sod
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from sklearn import metrics as sklearn

import torchseg_metrics as tm
from tests import real_masks
from tests.files.test_cli import run
from tests.files.test_protocols import command
from tests.files.writers import BOX, folders
from tests.metrics.batches import after, same
from torchseg_metrics import functional, plots
from torchseg_metrics.files import compare, evaluate
from torchseg_metrics.lightning import SegmentationEvaluator

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed")
NAMES = {
    **{"mae": "MAE", "max_f": "maxFm", "mean_f": "meanFm", "adaptive_f": "adpFm", "weighted_f": "wFmeasure"},
    **{"s_measure": "Smeasure", "max_e": "maxEm", "mean_e": "meanEm", "adaptive_e": "adpEm"},
}
KEYS = [*NAMES, "roc_auc", "average_precision", "best_iou"]


def by_peer(preds, targets, *, stretch, own_divisor=False):
    measures = mae, f, weighted, s, e = (
        sod.MAE(),
        sod.Fmeasure(),
        sod.WeightedFmeasure(),
        sod.Smeasure(),
        sod.Emeasure(),
    )
    for pred, target in zip(preds, targets, strict=True):
        for measure in measures:
            measure.step(pred, target, normalize=stretch)
        for values in () if own_divisor else (e.adaptive_ems, e.changeable_ems):
            values[-1] = values[-1] * (pred.size - 1) / pred.size
    f, e = (
        [own["curve"].max(), own["curve"].mean(), own["adp"]] for own in (f.get_results()["fm"], e.get_results()["em"])
    )
    return dict(
        zip(
            NAMES, [mae.get_results()["mae"], *f, weighted.get_results()["wfm"], s.get_results()["sm"], *e], strict=True
        )
    )


def scored(preds, targets, keys=NAMES, device="cpu", **options):
    return {
        key: value.item()
        for key, value in after(tm.SegmentationSuite(list(keys), **options).to(device), (preds, targets)).items()
    }


def maps(seed, size=(37, 45)):
    random = np.random.default_rng(seed)
    field = gaussian_filter(random.normal(size=size), 3) * 12
    return 1 / (1 + np.exp(-4 * field + random.normal(size=size))), field > 0.3


@pytest.mark.parametrize("name", ["auto", "torch"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_random_maps(dtype, name, device):
    preds, targets = zip(*(maps(seed, (30 + seed, 45 - seed)) for seed in range(6)), strict=True)
    preds = [pred.astype(dtype) for pred in preds]
    with tm.backend(name):
        assert scored(preds, targets, device=device) == pytest.approx(by_peer(preds, targets, stretch=False), abs=1e-6)


@pytest.mark.parametrize("target", ["empty", "full", "one pixel", "blobs"])
@pytest.mark.parametrize("pred", [0, 0.25, 1, "soft", "perfect"])
def test_constant_maps(pred, target):
    soft, blobs = maps(1)
    target = {"empty": soft < 0, "full": soft >= 0, "one pixel": np.arange(soft.size).reshape(soft.shape) == 500}.get(
        target, blobs
    )
    pred = {"soft": soft, "perfect": 1.0 * target}.get(pred) if isinstance(pred, str) else 0 * soft + pred
    assert scored(pred, target) == pytest.approx(by_peer([pred], [target], stretch=False), abs=1e-6)


def test_a_centroid_in_the_last_row():
    target = torch.zeros(5, 6, dtype=torch.bool)
    target[-1, 1:4] = True
    assert (
        functional.s_measure(target.float(), target).item()
        == pytest.approx(1)
        == functional.e_measure(target, target).item()
    )


def published():
    grey = [
        [
            np.array(Image.open(real_masks.data_path("sod_pysodmetrics", side, name)).convert("L"))
            for name in real_masks.names("sod_pysodmetrics")
        ]
        for side in ("pred", "gt")
    ]
    values = json.loads(real_masks.data_path("sod_pysodmetrics", "expected.json").read_text())["v1_3_0"]
    values = {key: values[name] for key, name in NAMES.items()}
    assert by_peer(*grey, stretch=True, own_divisor=True) == pytest.approx(values)
    return grey, values | {key: value for key, value in by_peer(*grey, stretch=True).items() if key.endswith("_e")}


def test_the_published_values(tmp_path, device):
    (preds, targets), expected = published()
    for dtype, tolerance in ((np.float64, 1e-7), (np.float32, 1e-5)):
        found = tm.SegmentationSuite.from_protocol("sod").to(device)(
            [(x / 255).astype(dtype) for x in preds], [x > 128 for x in targets]
        )
        assert {key: value.item() for key, value in found.items()} == pytest.approx(expected, abs=tolerance)
    report = command(
        tmp_path,
        "binary",
        *(real_masks.data_path("sod_pysodmetrics", side) for side in ("pred", "gt")),
        "--protocol",
        "sod",
    )
    assert report.summary == pytest.approx(expected, abs=1e-7)
    assert compare(report, report).differences["max_f"].a == pytest.approx(expected["max_f"])


def test_files_in_any_depth_beside_measures_of_masks():
    target = real_masks.data_path("sod_smeasure", "gt", "0021.png")
    truth = np.array(Image.open(target)) > 127
    for path in real_masks.data_path("sod_smeasure", "pred").iterdir():
        shades = np.atleast_3d(Image.open(path))[..., 0]
        found = evaluate(path, target, metrics=["mae", "iou"], threshold=0.2).summary
        assert found["mae"] == pytest.approx(np.abs(shades / np.iinfo(shades.dtype).max - truth).mean())
        assert found["iou"] == evaluate(path, target, metrics=["iou"], threshold=0.2).summary["iou"]


def test_only_binary_reads_scores(tmp_path):
    assert (
        "only `binary`"
        in run("classes", *folders(tmp_path, {"a": BOX}, {"a": BOX}), "--num-classes", 2, "--metrics", "mae").stderr
    )


@pytest.mark.parametrize("stretch", [False, True])
def test_void_padding_and_logits(stretch, device):
    pred, target = (torch.tensor(each) for each in maps(2))
    target = target.long().masked_fill(torch.rand(target.shape, generator=torch.Generator().manual_seed(0)) < 0.1, 255)
    options = {"keys": KEYS, "ignore_index": 255, "stretch": stretch}
    expected, pad = scored(pred, target, **options), torch.nn.functional.pad
    spoilt = (
        pad(pred.masked_fill(target == 255, torch.nan), (0, 9, 0, 4), value=7),
        pad(target, (0, 9, 0, 4), value=255),
    )
    assert scored(*(side.to(device) for side in spoilt), device=device, **options) == pytest.approx(expected)
    assert scored(pred.logit(), target, from_logits=True, **options) == pytest.approx(expected)
    assert scored(torch.stack([pred, pred + pred.logit()])[None], target, from_logits=True, **options) == pytest.approx(
        expected
    )
    if not stretch:
        assert expected["mae"] == pytest.approx((pred - target).abs()[target < 2].mean().item())
    assert all(np.isnan(list(scored(pred, 0 * target + 255, **options).values())))


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((1, 2, 4, 4), {}, r"preds\[:, 1\]"),
        ((1, 3, 4, 4), {"num_classes": 3}, "one object"),
        ((1, 4, 4), {"spatial_dims": 3}, "2D"),
    ],
)
def test_refusals(shape, options, message):
    with pytest.raises(ValueError, match=message):
        functional.s_measure(torch.zeros(shape), torch.zeros(1, 4, 4).long(), **options)


def test_curves(device):
    preds, targets = (np.stack(side) for side in zip(*map(maps, range(3)), strict=True))
    levels, truth = np.floor(255 * preds).ravel(), targets.ravel()
    metric = tm.ThresholdCurves().to(device)
    assert after(metric, *zip(preds, targets, strict=True)).item() == pytest.approx(
        sklearn.roc_auc_score(truth, levels)
    )
    curves = {name: curve.cpu() for name, curve in metric.curves().items()}
    for name, score in {
        "precision": sklearn.precision_score,
        "recall": sklearn.recall_score,
        "iou": sklearn.jaccard_score,
        "dice": sklearn.f1_score,
    }.items():
        np.testing.assert_allclose(
            curves[name][::51][:-1], [score(truth, levels >= t) for t in range(0, 255, 51)], rtol=1e-6
        )
    false, true, cuts = sklearn.roc_curve(truth, levels, drop_intermediate=False)
    np.testing.assert_allclose(curves["false_alarm_rate"][cuts[1:].astype(int)], false[1:], rtol=1e-6)
    assert metric.best_threshold("roc") == pytest.approx(cuts[np.argmax(true - false)] / 255, abs=1e-6)
    found = scored(preds, targets, ["average_precision", "best_iou", "best_dice", "best_threshold"])
    assert found["average_precision"] == pytest.approx(sklearn.average_precision_score(truth, levels))
    assert [found["best_iou"], found["best_dice"]] == [curves["iou"].max(), curves["dice"].max()]
    assert tm.IoU(threshold=metric.best_threshold())(preds, targets) == found["best_iou"]
    assert found["best_threshold"] == pytest.approx(metric.best_threshold("dice"))
    same(tm.ThresholdCurves(spatial_dims=3)(preds, targets), metric.compute())
    same(functional.threshold_curves(preds, targets, spatial_dims=3)["iou"][0], curves["iou"])
    assert plots.curve_picture(curves).axes[2].get_title("left").startswith(f"Best IoU {found['best_iou']:.3f}")


def test_the_best_threshold_takes_its_own_level():
    shades, metric = torch.tensor([[0, 76, 77, 200]]) / 255, tm.FMeasure()
    assert metric(shades, shades > 0.3) == 1 == metric.curve()[77]
    assert functional.iou(shades, shades > 0.3, threshold=metric.best_threshold()) == 1


def test_the_callback(tmp_path):
    class Model(L.LightningModule):
        def validation_step(self, seed):
            return dict(zip(("preds", "target"), maps(seed), strict=True))

    evaluator = SegmentationEvaluator.from_protocol("sod", metrics=[*NAMES, "roc_auc"])
    (logged,) = L.Trainer(callbacks=[evaluator], accelerator="cpu", default_root_dir=tmp_path, logger=False).validate(
        Model(), [1, 2]
    )
    preds, targets = zip(maps(1), maps(2), strict=True)
    expected = by_peer([255 * pred for pred in preds], [255 * target for target in targets], stretch=True)
    assert {key: logged[f"val/{key}"] for key in NAMES} == pytest.approx(expected, abs=1e-5)
    assert {path.parent.name for path in tmp_path.rglob("*.png")} == {"worst_images", "curves"}


@pytest.mark.parametrize("key", ["max_f", "mean_e", "roc_auc", "relative_hosur"])
def test_a_measure_without_classes_has_its_value_as_its_one_class(key):
    generator = torch.Generator().manual_seed(0)
    metric = tm.SegmentationSuite([key])[key]
    metric.update(torch.rand(2, 24, 32, generator=generator), torch.rand(2, 24, 32, generator=generator) > 0.9)
    assert metric.compute_per_class().tolist() == [metric.compute().item()]
