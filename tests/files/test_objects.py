"""The `objects` command, the table of objects, the BraTS protocols and the pictures."""

import csv
from collections import Counter

import lightning as L
import numpy as np
import pytest
import torch

from tests import real_masks
from tests.files.test_cli import run
from tests.files.test_protocols import command
from tests.files.writers import BOX, IDS, folders
from tests.metrics.batches import OPTIONS, batch
from tests.oracles.objects import lesion_wise
from torchseg_metrics import SegmentationSuite, backend, plots
from torchseg_metrics._inputs import Config, Reader
from torchseg_metrics.files import compare
from torchseg_metrics.lightning import SegmentationEvaluator
from torchseg_metrics.metrics import MEASURES
from torchseg_metrics.plots._panels import _OBJECT_LEGEND
from torchseg_metrics.plots._scenes import read_scenes


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_nuclei(tmp_path):
    pair = real_masks.data_path("nuclei_2d", "pred_Cellpose"), real_masks.data_path("nuclei_2d", "gt")
    report = command(tmp_path, "objects", *pair, "--objects-csv", tmp_path / "o.csv")
    assert [report.summary[key] for key in ("object_tp", "object_fp", "object_fn")] == [
        304,
        76,
        189,
    ] and not report.notes
    rows = table(tmp_path / "o.csv")
    assert Counter(row["status"] for row in rows) == {"matched": 608, "invented": 76, "missed": 189}
    row = next(row for row in rows if row["status"] == "matched")
    pred, target = real_masks.read_pair("nuclei_2d", row["image"] + ".png", "pred_Cellpose")
    ours, theirs = pred == int(row["match"]), target == int(row["id"])
    assert (int(row["size"]), float(row["iou"])) == (theirs.sum(), (ours & theirs).sum() / (ours | theirs).sum())
    assert row["position"] == " ".join(map(str, np.argwhere(theirs)[0]))
    assert compare(report, report).differences["panoptic_quality"].a == pytest.approx(0.556328, abs=1e-6)
    assert command(tmp_path, "objects", *pair, "--protocol", "stardist").summary["object_ap"] == pytest.approx(
        0.545133, abs=1e-6
    )


@pytest.mark.parametrize(("name", "dilation", "min_size"), [("brats2023-met", 1, 2), ("brats2023-gli", 3, 50)])
def test_brats(tmp_path, name, dilation, min_size):
    pair, expected = [real_masks.data_path("brats_met", side) for side in ("pred", "gt")], []
    for case in real_masks.names("brats_met"):
        volumes = np.stack(real_masks.read_pair("brats_met", case)).round()
        volumes = volumes[
            (slice(None), *(slice(max(0, min(n) - 4), max(n) + 5) for n in volumes.any(axis=0).nonzero()))
        ]
        for members in ((1, 2, 3), (1, 3), (3,)):
            expected.append(lesion_wise(*np.isin(volumes, members), (1, 1, 1), dilation, min_size, 374))
    expected = np.where(np.isnan(expected), [1, 0], expected).reshape(2, 3, 2).mean(axis=0).T
    report = command(tmp_path, "classes", *pair, "--protocol", name)
    np.testing.assert_allclose([report.per_class[key] for key in ("lesion_dice", "lesion_hd95")], expected, rtol=1e-6)
    blank = torch.zeros(4, 4, 4, dtype=torch.uint8)
    assert list(SegmentationSuite.from_protocol(name)(blank, blank).values()) == [1, 0, 1, 0]
    assert list(SegmentationSuite.from_protocol(name)(blank, blank + 3).values()) == [0, 374, 0, 374]


def test_components_in_a_table_with_names_as_text(tmp_path):
    pair = folders(tmp_path, {"=a": IDS % 3}, {"=a": IDS})
    options = "--labels", "0,1,3", "--class-names", "air,+x,y", "--no-background", "--spacing", "2,0.25"
    command(
        tmp_path,
        "classes",
        *pair,
        *options,
        "--metrics",
        "object_f1",
        "--connectivity",
        "1",
        "--objects-csv",
        tmp_path / "o.csv",
    )
    shown = [
        [row[name] for name in ("image", "class", "id", "status", "match", "volume")]
        for row in table(tmp_path / "o.csv")
    ]
    assert shown == [
        ["'=a", "'+x", "1", "matched", "1", "68.0"],
        ["'=a", "y", "2", "missed", "", "112.0"],
        ["'=a", "'+x", "1", "matched", "1", "68.0"],
    ]


def test_what_is_no_map_of_instances(tmp_path):
    assert "binary --metrics object_f1" in run("objects", *folders(tmp_path, {"a": BOX * 255}, {"a": IDS})).stdout
    pair = folders(tmp_path / "n", {"a": BOX}, {"a": IDS.astype(int) - 1}, ".npy")
    assert "a.npy holds the id -1" in run("objects", *pair).stderr


@pytest.mark.parametrize("name", ["auto", "torch"])
@pytest.mark.parametrize("dims", [2, 3])
def test_the_picture_tells_matched_missed_and_invented_apart(dims, name):
    preds, target = torch.zeros(2, *[3] * (dims - 2), 30, 40, dtype=torch.int32)
    preds[..., :9, :9], target[..., :9, :10], target[..., :9, 10:20], preds[..., 20:, 20:] = 7, 1, 2, 5
    with backend(name):
        axes = plots.object_picture(preds, target, objects="ids", spatial_dims=dims).axes[-1]
    pixels = axes.images[0].get_array()
    assert [tuple(pixels[place]) for place in ((4, 4), (4, 15), (25, 25))] == [
        colour for _, colour in _OBJECT_LEGEND[:3]
    ]


def test_the_callback_draws_objects_without_waiting(tmp_path, monkeypatch):
    class Model(L.LightningModule):
        def validation_step(self, seed):
            return dict(zip(("preds", "target"), batch(seed), strict=True))

    figures = []
    monkeypatch.setattr(
        "torchseg_metrics.lightning.evaluator.log_picture", lambda *arguments: figures.append(arguments[2])
    )
    evaluator = SegmentationEvaluator(["object_f1", "iou"], worst_images=1, **OPTIONS)
    L.Trainer(callbacks=[evaluator], accelerator="cpu", default_root_dir=tmp_path, logger=False).validate(
        Model(), [1, 2]
    )
    assert figures[0].axes[-1].get_title("left") == "Objects"
    reader = Reader(*batch(1, device="meta"), None, Config(**OPTIONS), at_once=False)
    assert next(read_scenes(reader, None, MEASURES["object_f1"])).objects.shape == (2, 2, 26, 35)
