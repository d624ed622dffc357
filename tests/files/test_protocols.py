"""Each protocol from its benchmark's own files, against the official script or its formula."""

import csv
import json
import shutil
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import surface_distance
import torch
from PIL import Image
from sklearn import metrics as peer

from tests import real_masks
from tests.files.test_cli import run
from tests.files.writers import BOX, IDS, MOVED, folders, save
from torchseg_metrics import SegmentationSuite
from torchseg_metrics.files import Report, compare, evaluate
from torchseg_metrics.files.id_maps import read_id_map
from torchseg_metrics.lightning import SegmentationEvaluator
from torchseg_metrics.protocols import PROTOCOLS


def command(tmp_path, *words):
    result = run(*words, "--json", tmp_path / "r.json", "--csv", tmp_path / "r.csv", "--html", tmp_path / "r.html")
    assert result.exit_code == 0, result.stderr
    return Report.load(tmp_path / "r.json")


def suite_values(name, preds, targets):
    return {key: value.item() for key, value in SegmentationSuite.from_protocol(name)(preds, targets).items()}


@pytest.fixture
def cityscapes(tmp_path):
    """The data set's layout, with predictions in train ids, label ids and colours."""
    from cityscapesscripts.helpers.labels import id2label, trainId2label

    train_ids = np.array([id2label[n].trainId % 255 for n in range(34)], np.uint8)
    for kind in ("labelIds", "instanceIds"):
        shutil.copytree(
            real_masks.data_path("cityscapes_ids", kind),
            tmp_path / "gt" / "frankfurt",
            dirs_exist_ok=True,
            copy_function=shutil.copyfile,
        )
        (tmp_path / "gt" / "frankfurt").chmod(0o755)
    for path in (tmp_path / "gt").rglob("*labelIds.png"):
        pred, name = (
            np.roll(train_ids[np.array(Image.open(path))], (4, 8), (0, 1)),
            path.name.replace("gtFine_labelIds", "leftImg8bit"),
        )
        save(tmp_path / "train" / "frankfurt" / name, pred)
        for field in ("id", "color"):
            save(
                tmp_path / field / "frankfurt" / name,
                np.array([getattr(trainId2label[n], field) for n in range(19)], np.uint8)[pred],
            )
    return tmp_path


def test_cityscapes(cityscapes, monkeypatch):
    from cityscapesscripts.evaluation import evalPixelLevelSemanticLabeling as script

    monkeypatch.setattr(np, "in1d", np.isin, raising=False)
    monkeypatch.setattr(script.args, "quiet", True)
    monkeypatch.setattr(script.args, "JSONOutput", False)
    files = [
        sorted(map(str, (cityscapes / name).rglob(end)))
        for name, end in (("id", "*.png"), ("gt", "*labelIds.png"), ("train", "*.png"))
    ]
    official = script.evaluateImgLists(*files[:2], script.args)
    expected = {"iou": official["averageScoreClasses"], "category_iou": official["averageScoreCategories"]}
    assert list(expected.values()) == pytest.approx([0.624687, 0.748971], abs=1e-6)

    targets, preds = ([np.array(Image.open(name)) for name in names] for names in files[1:])
    assert suite_values("cityscapes", preds, targets) == pytest.approx(expected)
    for folder, *more in (["train"], ["color"], ["id", "--pred-map", "cityscapes"]):
        report = command(
            cityscapes, "classes", cityscapes / folder, cityscapes / "gt", "--protocol", "cityscapes", *more
        )
        assert report.summary == pytest.approx(expected) and not report.notes
    assert report.per_class["iou"][13] == pytest.approx(official["classScores"][report.classes[13]])
    assert report.per_group["category_iou"] == pytest.approx(
        {name: official["categoryScores"][name] for name in report.per_group["category_iou"]}
    )
    assert "category_iou/vehicle" in (cityscapes / "r.csv").read_text()
    assert (
        "--pred-map cityscapes"
        in run("classes", cityscapes / "id", cityscapes / "gt", "--protocol", "cityscapes").stderr
    )


def test_ade20k(tmp_path):
    targets = {name[:-4]: real_masks.read("ade20k", "gt", name) for name in real_masks.names("ade20k")}
    preds = {name: np.roll(labels.clip(min=1) - 1, 9, 1) for name, labels in targets.items()}
    true, guessed = (np.concatenate([each.ravel() for each in side.values()]) for side in (targets, preds))
    true, guessed = true[true > 0], guessed[true > 0] + 1
    expected = {
        "iou": peer.jaccard_score(true, guessed, average="macro"),
        "recall": peer.balanced_accuracy_score(true, guessed),
        "pixel_accuracy": peer.accuracy_score(true, guessed),
    }
    pair = folders(tmp_path, preds, targets)
    report = command(tmp_path, "classes", *pair, "--protocol", "ade20k")
    assert (
        report.summary
        == pytest.approx(expected)
        == suite_values("ade20k", list(preds.values()), list(targets.values()))
    )
    with real_masks.data_path("ade20k", "objectInfo150.csv").open() as file:
        assert all(
            ours.split()[0] in row["Name"] for ours, row in zip(report.classes, csv.DictReader(file), strict=True)
        )
    assert "--protocol" in evaluate(*pair, mode="classes", num_classes=151, metrics=["iou"]).notes[0]


def test_voc(tmp_path):
    pairs = [real_masks.voc_pair(name) for name in real_masks.names("voc_deeplab_rgb")]
    guessed, true = (np.concatenate([each.ravel() for each in side]) for side in zip(*pairs, strict=True))
    report = command(
        tmp_path,
        "classes",
        *(real_masks.data_path("voc_deeplab_rgb", side) for side in ("pred", "gt")),
        "--protocol",
        "voc",
    )
    assert report.summary["iou"] == pytest.approx(
        peer.jaccard_score(true[true < 255], guessed[true < 255], average="macro")
    )
    assert report.summary == pytest.approx(suite_values("voc", *zip(*pairs, strict=True)))
    palettes = real_masks.data_path("voc_palette", "gt")
    assert evaluate(palettes, palettes, protocol="voc").summary["iou"] == 1


@pytest.mark.parametrize("name", ["binary", "classes"])
def test_cdnet(tmp_path, name):
    root = real_masks.data_path("cdnet")
    targets = {path.relative_to(root): np.array(Image.open(path).convert("L")) for path in sorted(root.rglob("*.png"))}
    preds = [np.roll(np.isin(levels, (50, 255)), 3, 1).astype(np.uint8) * 255 for levels in targets.values()]
    for path, pred in zip(targets, preds, strict=True):
        save(tmp_path / "results" / path.parent / path.name.replace("gt", "bin"), pred)
    true, guessed = (np.concatenate([each.ravel() for each in side]) for side in (targets.values(), preds))
    counted = ~np.isin(true, (85, 170))
    scores = peer.precision_recall_fscore_support(true[counted] == 255, guessed[counted] == 255, average="binary")
    expected = dict(zip(("precision", "recall", "f_beta"), scores, strict=False))
    assert command(tmp_path, name, tmp_path / "results", root, "--protocol", "cdnet").summary == pytest.approx(expected)
    assert suite_values("cdnet", preds, list(targets.values())) == pytest.approx(expected)
    assert "--protocol cdnet" in run("binary", root, root).stderr


def kidneys(seed):
    """The second case has no tumour, and the third a false one."""
    random, volume = np.random.default_rng(seed), np.zeros((2, 14, 20, 22), np.uint8)
    for side, own in enumerate(volume):
        for label in (1, 3, 2)[: 3 if seed == 0 or (seed, side) == (2, 0) else 2]:
            own[tuple(slice(start, start + 10 - 2 * label) for start in random.integers(1, 5, 3))] = label
    return volume


def test_kits23(tmp_path):
    options, expected = PROTOCOLS["kits23"].options, []
    for case in range(3):
        spacing, (pred, target) = (2.5, 0.75, 0.5 + case / 4), kidneys(case)
        for path, labels in (
            (f"pred/case_{case}", pred),
            (f"gt/case_{case}/segmentation", target),
            (f"gt/case_{case}/imaging", pred),
        ):
            save(tmp_path / f"{path}.nii.gz", labels, affine=np.diag([*spacing, 1]))
        for members, tolerance in zip(((1, 2, 3), (2, 3), (2,)), options["tolerance"], strict=True):
            a, b = np.isin(pred, members), np.isin(target, members)
            if a.any() and b.any():
                distances = surface_distance.compute_surface_distances(b, a, spacing)
                expected.append(
                    [
                        surface_distance.compute_dice_coefficient(b, a),
                        surface_distance.compute_surface_dice_at_tolerance(distances, tolerance),
                    ]
                )
            else:
                expected.append([float(a.any() == b.any())] * 2)
    report = command(tmp_path, "classes", tmp_path / "pred", tmp_path / "gt", "--protocol", "kits23")
    np.testing.assert_allclose(
        list(report.per_class.values()), np.reshape(expected, (3, 3, 2)).mean(axis=0).T, rtol=1e-6
    )
    assert report.classes == ["kidney_and_mass", "mass", "tumor"]
    assert report.measures["surface_dice"]["options"]["tolerance"] == list(options["tolerance"])
    assert compare(report, report).differences["surface_dice"].a == pytest.approx(report.summary["surface_dice"])


def test_the_callback_and_overrides(tmp_path):
    class Model(L.LightningModule):
        def validation_step(self, batch):
            return {"preds": np.array([[[0, 1, 1, 5]]]), "target": torch.tensor([[[7, 7, 8, 255]]])}

    overrides = {"metrics": ["iou", "category_iou", "confusion_matrix"], "ignore_index": 255, "per_class": True}
    evaluator = SegmentationEvaluator.from_protocol("cityscapes", **overrides)
    trainer = L.Trainer(
        callbacks=[evaluator], accelerator="cpu", default_root_dir=tmp_path, logger=False, enable_progress_bar=False
    )
    (logged,) = trainer.validate(Model(), [0], verbose=False)
    assert (logged["val/iou/sidewalk"], logged["val/category_iou/flat"], logged["val/missed/road"]) == (0.5, 1, 0)
    assert {path.parent.name for path in tmp_path.rglob("*.png")} == {"worst_images", "confusion_matrix"}
    assert SegmentationSuite.from_protocol("kits23", metrics=["dice"])["dice"].both_empty == 1
    with pytest.raises(ValueError, match="protocol must be one of"):
        SegmentationSuite.from_protocol("coco")


def test_any_option_on_the_command_line(tmp_path):
    pair = folders(tmp_path, {"a": np.roll(IDS, 2, 1)}, {"a": (IDS + 10).astype(np.uint8) + 100 * MOVED})
    reading = (
        "--target-map",
        "10=0, 11=1, 13=3, 110=void",
        "--ignore-index",
        "111,113",
        "--group",
        "all=1,3",
        "--group",
        "last=3",
    )
    scoring = "--metrics", "iou,hd95,surface_dice", "--tolerance", "1,2", "--area-weighted", "--pool", "image"
    report = command(
        tmp_path, "classes", *pair, *reading, *scoring, "--set", "hd95.one-empty=374", "--set", "iou.average=weighted"
    )
    suite = SegmentationSuite(
        ["iou", "hd95", "surface_dice"],
        per_key={"iou": {"average": "weighted"}},
        groups={"all": [1, 3], "last": [3]},
        ignore_index=255,
        tolerance=(1, 2),
        area_weighted=True,
        pool="image",
    )
    assert report.summary == pytest.approx(
        {key: value.item() for key, value in suite(np.roll(IDS, 2, 1), np.where(MOVED, 255, IDS)).items()}
    )
    assert report.measures["hd95"]["options"]["one_empty"] == 374 and report.settings["ignore_index"] == [111, 113]
    assert report.settings["target_map"]["110"] is None and report.settings["groups"] == {"all": [1, 3], "last": [3]}
    assert compare(report, report).differences["iou"].a == pytest.approx(report.summary["iou"])
    for wrong, message in (
        ("iou.beta=2", "iou has no option beta"),
        ("dice.pool=image", "not among"),
        ("iou", "--set takes"),
    ):
        assert message in run("classes", *pair, *reading, *scoring, "--set", wrong).stderr


def test_a_confusion_matrix_alone(tmp_path):
    pair = folders(tmp_path, {"a": MOVED, "b": BOX}, {"a": BOX, "b": BOX})
    report = command(tmp_path, "binary", *pair, "--metrics", "confusion_matrix", "--batch-size", "1")
    assert report.arrays == {"confusion_matrix": [[1632, 32], [32, 224]]}


def test_an_ignored_value_is_a_shade_in_a_soft_prediction(tmp_path):
    soft = np.where(BOX, 170, np.arange(40, dtype=np.uint8))
    assert (
        evaluate(*folders(tmp_path, {"a": soft}, {"a": BOX}), ignore_index=(85, 170), metrics=["iou"]).summary["iou"]
        == 1
    )


def test_nnunets_regions(tmp_path):
    labels = {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [1, 3], "enhancing tumor": 3, "ignore": 4}
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "regions_class_order": [2, 1, 3]}))
    pair = [real_masks.data_path("brats_met", side) for side in ("pred", "gt")]
    report = command(tmp_path, "classes", *pair, "--class-names", tmp_path / "dataset.json", "--metrics", "dice")
    volumes = [real_masks.read_pair("brats_met", name) for name in real_masks.names("brats_met")]
    dices = [
        [
            surface_distance.compute_dice_coefficient(*(np.isin(x.round(), labels[name]) for x in each))
            for each in volumes
        ]
        for name in report.classes
    ]
    assert report.per_class["dice"] == pytest.approx(np.nanmean(dices, axis=1)) and len(dices) == 3


@pytest.mark.parametrize(
    "text",
    [
        "7=0,8=1,3=void",
        "7 0\r\n8\t1 # kerb\r\n\r\n3 VOID\r\n",
        "\ufeffid,class\n7,0\n8,1\n3,none",
        '{"7": 0, "8": 1,\n"3": null}',
        "7 -> 0\n8: 1\n3;void",
    ],
)
def test_a_map_file(tmp_path, text):
    (tmp_path / "map.txt").write_text(text, encoding="utf-8", newline="")
    assert read_id_map("target_map", tmp_path / "map.txt") == {3: None, 7: 0, 8: 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("7=0\n7=1", "line 2.*another class"),
        ('{"7": 0, "7": 1}', "another class"),
        ("7 0 1", "line 1: expected"),
        ("trainId,id\n0,7", "stored id first"),
        ("3=-1", "3=void"),
    ],
)
def test_a_bad_map_file(tmp_path, text, message):
    (tmp_path / "map.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_id_map("target_map", tmp_path / "map.txt")


def test_boundary_iou_of_the_first_release_is_compared_only_at_its_band(tmp_path):
    stored = json.loads(Path(__file__).with_name("report_version_1.json").read_text())
    for dims in (2, 3):
        mask = BOX if dims == 2 else np.stack([BOX] * 5)
        new = evaluate(
            *folders(tmp_path / str(dims), {"a": mask}, {"a": mask}, ".npy"), metrics=["iou", "boundary_iou"]
        )
        new.save(json=tmp_path / "old.json")
        content = {
            name: value for name, value in json.loads((tmp_path / "old.json").read_text()).items() if name in stored
        }
        content["settings"] = {name: value for name, value in content["settings"].items() if name in stored["settings"]}
        (tmp_path / "old.json").write_text(json.dumps(content | {"format_version": 1}))
        assert ("boundary_iou" in compare(tmp_path / "old.json", new).differences) == (dims == 2)
