import math
import threading
import tracemalloc

import numpy as np
import pytest
import torch

from tests.files.writers import BOX, IDS, MOVED, folders, save
from torchseg_metrics import SegmentationSuite
from torchseg_metrics.core.catalogue import DEFAULT_KEYS
from torchseg_metrics.files import evaluate, reading


def column(report, key):
    return [image[key] for image in report.images]


@pytest.fixture
def decoded(monkeypatch):
    """The files decoded so far, each with its thread."""
    calls, decode = [], reading.decode
    monkeypatch.setattr(
        reading, "decode", lambda path, *rest: calls.append((path, threading.get_ident())) or decode(path, *rest)
    )
    return calls


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_files_score_as_their_tensors_do(tmp_path, device, batch_size):
    targets = {"a": IDS, "b": np.where(MOVED, 255, IDS).T.copy(), "c": IDS[:20, :30]}
    preds = {name: np.roll(mask % 255, 2, axis=0) for name, mask in targets.items()}
    options = {"num_classes": 4, "ignore_index": 255}
    report = evaluate(
        *folders(tmp_path, preds, targets), mode="classes", device=device, batch_size=batch_size, **options
    )
    suite = SegmentationSuite(**options)
    for name in targets:
        suite.update(torch.from_numpy(preds[name]), torch.from_numpy(targets[name]))
    assert list(report.summary) == list(DEFAULT_KEYS)
    assert report.summary == pytest.approx({key: value.item() for key, value in suite.compute().items()}, rel=1e-5)
    assert report.per_class["iou"][2] is None


def test_values_intervals_and_counts(tmp_path):
    blank = 0 * BOX
    preds, targets = {"a": MOVED, "b": blank, "c": BOX, "d": blank}, {"a": BOX, "b": BOX, "c": blank, "d": blank}
    report = evaluate(*folders(tmp_path, preds, targets), metrics=["iou", "hausdorff_distance"])
    assert column(report, "iou") == [pytest.approx(0.6), 0, 0, None]
    assert report.summary == pytest.approx(
        {"iou": 96 / (160 + 128 + 128), "hausdorff_distance": (4 + 2 * math.hypot(24, 40)) / 3}
    )
    assert report.intervals["iou"] == [None, None]  # three images are too few
    assert report.empty_counts == {"missed": [1], "invented": [1]}
    assert report.higher_is_better == {"iou": True, "hausdorff_distance": False}
    assert [name for name, _ in report.worst(9, by="hausdorff_distance")] == ["b", "c", "a"]


def test_one_image_has_no_interval(tmp_path):
    report = evaluate(save(tmp_path / "p.png", MOVED), save(tmp_path / "t.gif", BOX * 255), metrics=["iou"])
    assert (report.images, report.intervals) == ([{"name": "t", "iou": pytest.approx(0.6)}], {"iou": [None, None]})


def test_void_and_the_threshold(tmp_path):
    pair = folders(tmp_path, {"a": MOVED * 200 + 20}, {"a": np.where(MOVED > BOX, 255, BOX).astype(np.uint8)})
    assert evaluate(*pair, metrics=["iou"], ignore_index=255).summary["iou"] == pytest.approx(96 / 128)
    assert evaluate(*pair, metrics=["iou"], ignore_index=255, threshold=0.9).summary["iou"] == 0


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("faint", ["a", "c"])
def test_the_place_of_a_faint_file_does_not_matter(tmp_path, batch_size, faint):
    preds = {faint: BOX + MOVED, "b": np.where(BOX, 230, MOVED * 60).astype(np.uint8)}
    report = evaluate(*folders(tmp_path, preds, dict.fromkeys(preds, BOX)), metrics=["iou"], batch_size=batch_size)
    assert {image["name"]: image["iou"] for image in report.images} == {faint: 0, "b": 1}
    assert report.settings["read_as"] == {"pred": {"faint shades": 1, "shades": 1}, "targets": [{"0/1": 2}]}


def test_a_late_file_can_refuse_the_folder(tmp_path):
    with pytest.raises(ValueError, match=r"a\.png.*b\.png.*--ignore-index 255"):
        evaluate(*folders(tmp_path, {"a": BOX, "b": BOX}, {"a": BOX, "b": BOX * 255}), batch_size=1)


def test_each_file_is_decoded_once_off_the_scoring_thread(tmp_path, decoded):
    masks = {"blank": 0 * BOX, "c": BOX * 255, "d": MOVED * 255}
    evaluate(*folders(tmp_path, masks, masks), metrics=["iou"], batch_size=1)
    assert sorted(path for path, _ in decoded) == sorted(tmp_path.rglob("*.png"))
    assert threading.get_ident() not in {thread for _, thread in decoded}


def test_images_are_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "_MAX_THREADS", 1)
    mask = np.kron(IDS, np.ones((20, 20), np.uint8))
    masks = {str(n): mask for n in range(100)}
    pair = folders(tmp_path, masks, masks, ".npy")
    options = {"mode": "classes", "num_classes": 4, "metrics": ["iou"], "batch_size": 2}
    evaluate(pair[0] / "0.npy", pair[1] / "0.npy", **options)  # Loads the kernels.
    tracemalloc.start()
    try:
        evaluate(*pair, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 30 * mask.nbytes


def test_kept_results_do_not_leave_a_tensor_for_every_batch(tmp_path, monkeypatch):
    pieces, compute = [], SegmentationSuite.compute

    def count_and_compute(suite):
        pieces.extend(len(state) for state in suite["iou"].metric_state.values() if isinstance(state, list))
        return compute(suite)

    monkeypatch.setattr(SegmentationSuite, "compute", count_and_compute)
    preds = {f"{n:02}": np.arange(63)[None] <= n for n in range(63)}
    report = evaluate(*folders(tmp_path, preds, dict.fromkeys(preds, preds["62"])), metrics=["iou"], batch_size=1)
    assert max(pieces) <= 6
    assert report.images == [{"name": name, "iou": pytest.approx((int(name) + 1) / 63)} for name in preds]


def test_large_images_make_small_batches(tmp_path, monkeypatch):
    sizes, update = [], SegmentationSuite.update
    monkeypatch.setattr("torchseg_metrics.files.scoring.PIXEL_BUDGET", 2 * BOX.size)
    monkeypatch.setattr(
        SegmentationSuite,
        "update",
        lambda self, preds, *a, **k: sizes.append(len(preds)) or update(self, preds, *a, **k),
    )
    masks = dict.fromkeys("abcde", BOX)
    evaluate(*folders(tmp_path, masks, masks), metrics=["iou"])
    assert sizes == [2, 2, 1]


def voxel(*place):
    volume = np.zeros((5, 6, 7), np.uint8)
    volume[place] = 1
    return volume


def test_each_volume_has_its_headers_spacing(tmp_path):
    for name, sizes in (("a", [1, 1, 3, 1]), ("b", [0.5, 1, 1, 1])):
        save(tmp_path / "pred" / f"{name}.npy", voxel(3, 1, 2))
        save(tmp_path / "gt" / f"{name}.nii.gz", voxel(1, 1, 1), affine=np.diag(sizes))
    pair = tmp_path / "pred", tmp_path / "gt"
    report = evaluate(*pair, tolerance=3)
    assert column(report, "hd95") == pytest.approx([math.hypot(2, 3), math.hypot(1, 1)])
    assert column(report, "surface_dice") == [0, 1]
    assert "block_error" not in report.summary
    assert column(evaluate(*pair, metrics=["hd95"], spacing=[2, 9, 3]), "hd95") == pytest.approx([5, 5])


@pytest.mark.parametrize(
    ("affine", "cause"),
    [
        (np.diag([1, 1, 1.1, 1]), "1 x 1 x 1.1 and 1 x 1 x 1 mm"),
        (np.diag([-1, 1, 1, 1]), "orientations"),
        (np.eye(4) + 0.5 * np.eye(4, k=3), "0.5 mm apart"),
    ],
)
def test_geometry_that_differs(tmp_path, affine, cause):
    with pytest.raises(ValueError, match=rf"p\.nii and .*t\.nii.*{cause}"):
        evaluate(save(tmp_path / "p.nii", voxel(0), affine=affine), save(tmp_path / "t.nii", voxel(0)))


def test_each_folder_is_a_reference_and_an_image_may_lack_one(tmp_path):
    halves, whole = np.array([[7, 7, 900, 900]], np.uint16), np.zeros((1, 4), np.uint8)
    pred, first = folders(tmp_path, {"a": halves, "b": halves}, {"a": halves + 1, "b": halves})
    second = save(tmp_path / "second" / "a.png", whole).parent
    report = evaluate(pred, [first, second], mode="regions")
    assert column(report, "variation_of_information") == pytest.approx([0.5, 0], abs=1e-6)
    assert "iou" not in report.summary and "hosur" in report.summary
    assert len(report.notes) == 1


def test_sparse_labels_names_and_the_background(tmp_path):
    ids = np.array([0, 41, 0, 26], np.uint8)
    pair = folders(tmp_path, {"a": ids[np.minimum(IDS, 1)]}, {"a": ids[IDS]})
    options = {"mode": "classes", "labels": [0, 41, 26], "metrics": ["iou"]}
    report = evaluate(*pair, **options)
    assert (report.classes, report.per_class["iou"]) == (["0", "41", "26"], pytest.approx([1, 136 / 360, 0]))
    assert report.empty_counts == {"missed": [0, 0, 1], "invented": [0, 0, 0]}
    report = evaluate(*pair, **options, class_names=["air", "bone", "bone"], include_background=False)
    assert (report.classes, report.summary["iou"]) == (["air", "bone (41)", "bone (26)"], pytest.approx(68 / 360))


def test_a_colour_file_says_what_the_classes_are(tmp_path):
    (tmp_path / "colours.csv").write_text("id,name,r,g,b\n0,sky,0,0,200\n1,sea,0,90,90\n255,void,0,0,0\n")
    colours = np.array([(0, 0, 200), (0, 90, 90), (0, 0, 0)], np.uint8)
    pair = folders(tmp_path, {"a": MOVED}, {"a": colours[np.where(MOVED > BOX, 2, BOX)]})
    report = evaluate(*pair, mode="classes", colors=tmp_path / "colours.csv", ignore_index=255, metrics=["iou"])
    assert (report.classes, report.per_class["iou"][1]) == (["sky", "sea"], 0.75)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"pred/a.png": BOX, "gt/a.png": BOX.T}, r"pred.a\.png is 24x40, but .*gt.a\.png is 40x24"),
        ({"pred/a.png": BOX, "gt/a.png": BOX, "pred/b.npy": voxel(0), "gt/b.npy": voxel(0)}, "is 3D, but"),
        ({"pred/a.png": BOX, "gt/a.png": BOX, "pred/b.nii": BOX, "gt/b.nii": BOX}, "no common unit"),
    ],
)
def test_files_that_do_not_go_together(tmp_path, files, message):
    for name, values in files.items():
        save(tmp_path / name, values)
    with pytest.raises(ValueError, match=message):
        evaluate(tmp_path / "pred", tmp_path / "gt", metrics=["iou"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "class"}, "mode"),
        ({"num_classes": 3}, "mode='binary' has no option num_classes"),
        ({"threshold": 128}, "probability"),
        ({"nonzero": True, "threshold": 0.2}, "--nonzero"),
        ({"metrics": ["IOU2"]}, "hd95"),
        ({"metrics": []}, "empty"),
        ({"metrics": ["hosur"]}, "hosur is for 2D"),
        ({"spacing": [1, 1]}, "3 numbers"),
        ({"batch_size": 0}, "batch_size"),
        ({"device": "gpu"}, "--device gpu"),
        ({"device": "cuda:99"}, "--device cuda:99"),
        ({"mode": "regions", "metrics": ["iou"]}, "iou compares classes"),
        ({"mode": "classes"}, "--num-classes"),
        ({"mode": "classes", "num_classes": 1}, "`binary`"),
        ({"mode": "classes", "num_classes": 10**10}, "at most"),
        ({"mode": "classes", "labels": [0, 1, 1]}, "once"),
        ({"mode": "classes", "num_classes": 3, "class_names": "a,b"}, "2 names, but there are 3"),
        ({"mode": "classes", "colors": "ade"}, "no file ade"),
    ],
)
def test_bad_options(tmp_path, options, message):
    path = save(tmp_path / "a.npy", voxel(0))
    with pytest.raises(ValueError, match=message):
        evaluate(path, path, **options)
