"""Public masks, byte for byte as their makers saved them, against published values and plain NumPy."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat
from skimage.measure import label
from skimage.metrics import variation_of_information

from tests import real_masks
from tests.files.writers import read, save
from tests.real_masks import data_path
from torchseg_metrics.files import compare, evaluate
from torchseg_metrics.files.binary import BinaryReader
from torchseg_metrics.files.ids import ClassReader, RegionReader

VOI = "variation_of_information"


def run(dataset, pred="pred", target="gt", **options):
    return evaluate(data_path(dataset, pred), data_path(dataset, target), **options)


def pooled_iou(pairs):
    pairs = list(pairs)
    return sum((p & t).sum() for p, t in pairs) / sum((p | t).sum() for p, t in pairs)


def class_ious(pairs, classes):
    counts = sum(
        np.bincount(t[t != 255].astype(int) * classes + p[t != 255], minlength=classes**2) for p, t in pairs
    ).reshape(classes, classes)
    unions = counts.sum(0) + counts.sum(1) - counts.diagonal()
    return [both / union if union else None for both, union in zip(counts.diagonal(), unions, strict=True)]


def stored(dataset, model="pred"):
    return [tuple(map(np.asarray, real_masks.read_pair(dataset, name, model))) for name in real_masks.names(dataset)]


def grey(path):
    return np.asarray(Image.open(path).convert("L"))


def test_davis_gives_the_sites_j_and_f():
    report = run("davis_osvos", metrics=["iou", "boundary_f1"])
    with data_path("davis_osvos", "expected.csv").open() as file:
        expected = {row["file"]: [float(row["J"]), float(row["F"])] for row in csv.DictReader(file)}
    assert len(report.images) == len(expected)
    for image in report.images:
        assert [image["iou"], image["boundary_f1"]] == pytest.approx(expected[image["name"] + ".png"], abs=1e-4)


@pytest.mark.parametrize("options", [{"num_classes": 19, "ignore_index": 255}, {"colors": "cityscapes"}])
def test_cityscapes_by_index_and_by_colour(options):
    report = run("cityscapes_pspnet", mode="classes", metrics=["iou"], **options)
    assert report.per_class["iou"] == pytest.approx(class_ious(stored("cityscapes_pspnet"), 19))


def test_cityscapes_own_file_names():
    suffixes = {"pred_suffix": "_gtFine_instanceIds", "target_suffix": "_gtFine_labelIds"}
    report = run(
        "cityscapes_ids",
        "instanceIds",
        "labelIds",
        mode="regions",
        metrics=["local_consistency_error", VOI],
        **suffixes,
    )
    # Instances split the classes, and never straddle two.
    assert report.summary["local_consistency_error"] == pytest.approx(0, abs=1e-7) and report.summary[VOI] > 0
    assert report.images[0]["name"] == "frankfurt_000000_000576"


def test_voc_colours():
    report = run("voc_deeplab_rgb", mode="classes", colors="voc", metrics=["iou"])
    pairs = [map(np.asarray, real_masks.voc_pair(name)) for name in real_masks.names("voc_deeplab_rgb")]
    assert report.per_class["iou"] == pytest.approx(class_ious(pairs, 21))
    assert report.classes[1] == "aeroplane"
    with pytest.raises(ValueError, match=r"1\.png holds the colour .*--colors"):
        run("voc_deeplab_rgb", mode="classes", num_classes=21)


@pytest.mark.parametrize(
    ("folder", "make_reader"),
    [
        ("voc_palette/gt", lambda: ClassReader(range(21), (255,))),
        ("ade20k/gt", lambda: ClassReader(range(151), (0,))),
        ("cityscapes_ids/labelIds", lambda: ClassReader(range(34))),
        ("cityscapes_ids/instanceIds", RegionReader),
    ],
)
def test_ids_are_read_as_stored_and_refused_as_binary(folder, make_reader):
    paths = sorted(data_path(folder).iterdir())
    for path, labels in zip(paths, read(make_reader(), *paths), strict=True):
        np.testing.assert_array_equal(labels, np.asarray(Image.open(path)))
    with pytest.raises(ValueError, match="--ignore-index"):
        read(BinaryReader(is_target=True), *paths)


def test_ade20ks_own_table_of_names():
    names = data_path("ade20k", "objectInfo150.csv")
    report = run("ade20k", "gt", mode="classes", num_classes=151, ignore_index=0, class_names=names, metrics=["iou"])
    assert (report.classes[1], report.classes[3], report.per_class["iou"][:2]) == ("wall", "sky", [None, 1])


def test_change_detection_models_and_their_comparison():
    models = ("pred_SiamUnet_diff", "pred_BIT", "pred_ChangeFormerV6")
    reports = [run("change_levir", model, metrics=["iou"]) for model in models]
    expected = [pooled_iou((p > 0, t > 0) for p, t in stored("change_levir", model)) for model in models]
    assert [report.summary["iou"] for report in reports] == pytest.approx(expected)
    assert compare(*reports[:2]).differences["iou"].difference == pytest.approx(expected[1] - expected[0])


def test_soft_saliency_maps_and_an_anti_aliased_target():
    names = real_masks.names("sod_pysodmetrics")
    pairs = [[grey(data_path("sod_pysodmetrics", side, name)) > 127 for side in ("pred", "gt")] for name in names]
    assert run("sod_pysodmetrics", metrics=["iou"]).summary["iou"] == pytest.approx(pooled_iou(pairs))


def test_saliency_maps_of_mixed_depths_alone_and_in_one_folder(tmp_path):
    target, expected = data_path("sod_smeasure", "gt", "0021.png"), {}
    for path in data_path("sod_smeasure", "pred").iterdir():
        values = np.atleast_3d(Image.open(path)).max(axis=2)
        expected[path.stem] = pooled_iou([(values > np.iinfo(values.dtype).max / 2, grey(target) > 127)])
        report = run("sod_smeasure", pred_suffix=path.stem.removeprefix("0021"), metrics=["iou"])
        assert report.summary["iou"] == pytest.approx(expected[path.stem])
        shutil.copyfile(target, tmp_path / path.name)
    report = evaluate(data_path("sod_smeasure", "pred"), tmp_path, metrics=["iou"])
    assert {image["name"]: image["iou"] for image in report.images} == pytest.approx(expected)


def test_jpeg_targets_equal_their_clean_copies(tmp_path):
    target = data_path("polyp_kvasir_jpeg", "gt")
    for path in target.iterdir():
        save(tmp_path / f"{path.stem}.png", grey(path) > 127)
    assert evaluate(tmp_path, target, metrics=["iou"]).summary["iou"] == 1
    with pytest.raises(ValueError, match=r"\.jpg has JPEG"):
        evaluate(tmp_path, target, mode="classes", num_classes=2)


def test_the_spine_gives_panopticas_dice_and_its_sparse_classes():
    files = "spine_panoptica", "semantic/pred.nii.gz", "semantic/ref.nii.gz"
    assert run(*files, nonzero=True, metrics=["dice"]).summary["dice"] == pytest.approx(0.973164, abs=1e-6)
    pred, target = map(np.asarray, real_masks.spine_pair())
    ids = np.flatnonzero(np.bincount(target.ravel())).tolist()
    report = run(*files, mode="classes", labels=ids, metrics=["iou"])
    assert report.per_class["iou"] == pytest.approx([pooled_iou([(pred == id_, target == id_)]) for id_ in ids])


def test_the_spines_instances():
    report = run(
        "spine_panoptica",
        "matched_instance",
        "matched_instance",
        mode="regions",
        pred_suffix="pred",
        target_suffix="ref",
        metrics=[VOI],
    )
    expected = variation_of_information(*map(np.asarray, real_masks.spine_pair("matched_instance"))).sum()
    assert report.summary[VOI] == pytest.approx(expected)


def test_soft_lesion_volumes():
    expected = pooled_iou((p > 0.5, t > 0.5) for p, t in stored("lesion_metricsreloaded"))
    assert run("lesion_metricsreloaded", metrics=["iou"]).summary["iou"] == pytest.approx(expected)


@pytest.mark.parametrize("dataset", ["nuclei_2d", "nuclei_3d_em"])
@pytest.mark.parametrize("model", ["pred_Cellpose", "pred_Stardist"])
def test_nuclei(dataset, model):
    expected = [variation_of_information(p, t).sum() for p, t in stored(dataset, model)]
    report = run(dataset, model, mode="regions", metrics=[VOI])
    assert [image[VOI] for image in report.images] == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match="`regions`"):
        run(dataset, model, metrics=["iou"])


@pytest.mark.parametrize(
    ("level", "published"), [(1, [0.826926, 1.54088, 0.620023]), (5, [0.611295, 1.76344, 0.531197])]
)
def test_the_bsds_benchmarks_own_example(level, published):
    metrics = ["probabilistic_rand_index", VOI, "segmentation_covering"]
    report = run("bsds_sample", "segs", "groundTruth", mode="regions", level=level, metrics=metrics)
    assert list(report.summary.values()) == pytest.approx(published, abs=1e-5)


def test_bsds500_hierarchies():
    report = run("BSDS500", "ucm2", "data/groundTruth", mode="regions", level=0.2, metrics=[VOI])
    cut = label(loadmat(data_path("BSDS500", "ucm2/val/101085.mat"))["ucm2"] <= 0.2)[1::2, 1::2]
    people = loadmat(data_path("BSDS500", "data/groundTruth/val/101085.mat"))["groundTruth"].ravel()
    expected = np.mean([variation_of_information(cut, each["Segmentation"][0, 0]).sum() for each in people])
    assert (len(report.images), report.images[0]) == (40, {"name": "val/101085", VOI: pytest.approx(expected)})


@pytest.mark.parametrize("files", [("bsds_sample", "segs", "groundTruth"), ("BSDS500", "ucm2", "data/groundTruth")])
def test_a_prediction_with_several_levels_needs_one_chosen(files):
    with pytest.raises(ValueError, match=r"\.mat.*--level"):
        run(*files, mode="regions")
