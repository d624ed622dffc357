"""Measures of objects, against SciPy, StarDist, panoptica, scikit-image, loops over sets and published values."""

from collections import Counter

import numpy as np
import pytest
import torch
from scipy import ndimage
from skimage.measure import label
from skimage.metrics import adapted_rand_error

import torchseg_metrics as tm
from tests import real_masks
from tests.metrics.batches import OPTIONS, after, batch, same
from tests.oracles import objects as oracle
from tests.triton.masks import hard_patterns, spiral
from torchseg_metrics import functional
from torchseg_metrics.features import connected_components
from torchseg_metrics.measures import _matching

COUNTS = ["object_tp", "object_fp", "object_fn"]
every_backend = pytest.mark.parametrize("name", ["auto", "torch"])


def values(keys, *batches, device="cpu", **options):
    return [value.item() for value in after(tm.SegmentationSuite(keys, **options).to(device), *batches).values()]


def boxes(seed, size):
    """Two maps of small boxes, so that IoUs of exactly 0.5 are common."""
    random, maps = np.random.default_rng(seed), np.zeros((2, *size), np.int32)
    for name in range(1, 25):
        corner = random.integers(0, size)
        for ids in maps:
            start = corner + random.integers(0, 2, len(size)) * (random.random() < 0.4)
            ids[tuple(map(slice, start, start + random.choice([1, 2, 4], len(size), p=[0.1, 0.7, 0.2])))] = 3 * name
    return maps


@every_backend
@pytest.mark.parametrize("size", [(23, 37), (7, 9, 12)])
def test_components_are_numbered_as_by_scikit_image(size, name, device):
    torch.manual_seed(0)
    patterns = hard_patterns(size)
    assert ndimage.label(spiral(23, 37))[1] == 1
    for connectivity, background in zip(range(1, len(size) + 1), (0, 1, None), strict=False):
        with tm.backend(name):
            found = connected_components(
                patterns.to(device), connectivity=connectivity, background=background, spatial_dims=len(size)
            )
        expected = [
            label(each.numpy(), -1 if background is None else background, connectivity=connectivity)
            for each in patterns
        ]
        np.testing.assert_array_equal(found.cpu(), expected)


@every_backend
@pytest.mark.parametrize("threshold", [0.05, 0.25, 1 / 3, 0.5, 0.75])
@pytest.mark.parametrize("size", [(12, 14), (5, 6, 7)])
def test_ids_against_stardist(size, threshold, name, device):
    from stardist.matching import matching_dataset

    preds, targets = zip(*(boxes(seed, size) for seed in range(12)), strict=True)
    keys = [*COUNTS, "object_f1", "object_precision", "object_recall", "object_ap"]
    options = {"objects": "ids", "match_iou": threshold, "spatial_dims": len(size), "device": device}
    with tm.backend(name):
        found = values([*keys, "panoptic_quality", "panoptic_sq"], (preds, targets), inclusive=True, **options)
        strict = values(["object_tp"], (preds, targets), **options)
    peer = matching_dataset(targets, preds, np.float32(threshold).item(), show_progress=False)
    assert found[:7] == pytest.approx([peer.tp, peer.fp, peer.fn, peer.f1, peer.precision, peer.recall, peer.accuracy])
    sets = [[[ids == n for n in np.unique(ids[ids > 0])] for ids in pair] for pair in zip(preds, targets, strict=True)]
    total = sum(oracle.matched(*pair, threshold, True)[1].sum() for pair in sets)
    assert found[7:] == pytest.approx([total / (peer.tp + peer.fp / 2 + peer.fn / 2), total / peer.tp])
    assert strict == [sum(len(oracle.matched(*pair, threshold)[1]) for pair in sets)]
    assert threshold != 0.5 or strict[0] < peer.tp


@pytest.mark.parametrize("seed", range(4))
def test_ids_against_panoptica(seed):
    import panoptica

    panoptica.disable_citation_reminder()
    pred, target = boxes(seed, (5, 6, 7)).astype(np.uint16)
    evaluator = panoptica.Panoptica_Evaluator(
        expected_input=panoptica.InputType.UNMATCHED_INSTANCE,
        instance_matcher=panoptica.NaiveThresholdMatching(),
        instance_metrics=[panoptica.Metric.IOU],
        global_metrics=[],
    )
    peer = evaluator.evaluate(pred, target, verbose=False)["ungrouped"]
    found = values([*COUNTS, "panoptic_quality"], (pred, target), objects="ids", inclusive=True, spatial_dims=3)
    assert found == pytest.approx([peer.tp, peer.fp, peer.fn, peer.pq])


def test_a_large_tangle_is_matched_as_small_ones_are(monkeypatch):
    torch.manual_seed(0)
    pair, options = torch.randint(300, (2, 40, 40)), {"objects": "ids", "match_iou": 0.0}
    sparse = values(["object_tp", "panoptic_sq"], pair, **options)
    monkeypatch.setattr(_matching, "_MAX_DENSE_PAIRS", 10**6)
    assert sparse == pytest.approx(values(["object_tp", "panoptic_sq"], pair, **options))


def test_thresholds_as_they_are_computed_keep_their_ties():
    pred, target = torch.arange(10)[None] < 7, torch.ones(1, 10, dtype=torch.bool)
    for steps in (np.arange(0.5, 1, 0.05), torch.linspace(0.5, 0.95, 10)):
        assert functional.object_ap(pred, target, match_iou=steps, inclusive=True) == 0.5
        assert functional.object_ap(pred, target, match_iou=steps) == 0.4


@every_backend
@pytest.mark.parametrize(("size", "connectivity"), [((15, 19), None), ((15, 19), 1), ((5, 7, 8), 1), ((5, 7, 8), 2)])
def test_components_of_classes_with_void(size, connectivity, name, device):
    random = np.random.default_rng(0)
    target = random.choice([0, 1, 2, 255], (3, *size), p=[0.6, 0.2, 0.15, 0.05])
    preds = np.where(random.random(target.shape) < 0.15, random.choice([0, 1, 2, 255], target.shape), target)
    options = {"num_classes": 3, "ignore_index": 255, "spatial_dims": len(size), "connectivity": connectivity}
    measures = {
        (functional.object_f1, "fp"): lambda a, b: len(a) - len(oracle.matched(a, b)[1]),
        (functional.object_f1, "splits"): lambda a, b: oracle.holding_several(b, a),
        (functional.object_f1, "merges"): oracle.holding_several,
        (functional.panoptic_quality, None): lambda a, b: 2 * oracle.matched(a, b)[1].sum() / (len(a) + len(b)),
        (functional.aggregated_jaccard_index, None): oracle.aggregated_jaccard_index,
        (functional.lesion_f1, None): oracle.lesion_f1,
    }
    sets = [
        [[oracle.components((side == n) & (true != 255), connectivity) for side in (pred, true)] for n in range(3)]
        for pred, true in zip(preds, target, strict=True)
    ]
    for (measure, part), expected in measures.items():
        with tm.backend(name):
            found = measure(torch.tensor(preds, device=device), target, **options, **({"part": part} if part else {}))
        np.testing.assert_allclose(found.cpu(), [[expected(*pair) for pair in image] for image in sets], rtol=1e-6)


@every_backend
def test_adapted_rand_error_is_scikit_images(name, device):
    preds, target = np.stack([boxes(seed, (12, 14)) for seed in range(5)], axis=1)
    with tm.backend(name):
        found = functional.adapted_rand_error(torch.tensor(preds, device=device), target, objects="ids", ignore_index=6)
    expected = [
        adapted_rand_error(b, a * (a != 6), ignore_labels=(0, 6))[0] for a, b in zip(preds, target, strict=True)
    ]
    np.testing.assert_allclose(found.cpu(), expected, rtol=1e-6)


def panoptic_pair(seed):
    """Class 0 is stuff. There are crowds, void, and predictions of no class."""
    ids, classes = boxes(seed, (12, 14)) // 3, np.array([0, 1, 2, 1, 2, 1, 255])
    pred, target = (np.stack([classes[side % 7], side // 2], axis=-1) for side in ids)
    target[2:5, :, 0], target[7:9, :, :], target[-1, -1] = 255, (1, -1), 0
    return pred, target


@every_backend
def test_panoptic_input(name, device):
    pairs, expected = list(map(panoptic_pair, range(10))), np.zeros((3, 4))
    for (pred, target), kind in ((pair, kind) for pair in pairs for kind in range(3)):
        segments = [
            [(side[..., 0] == kind) & ((side[..., 1] == n) | (kind == 0)) for n in (range(13) if kind else [0])]
            for side in (pred, target)
        ]
        crowd = (target == (kind, -1)).all(axis=-1)
        expected[kind] += oracle.panoptic_counts(
            *([mask for mask in own if mask.any()] for own in segments), target[..., 0] == 255, crowd
        )
    options = {"objects": "panoptic", "num_classes": 3, "ignore_index": 255, "stuff": [0]}
    quality, metric, both = (
        expected[:, 3] / (expected[:, :3] @ [1, 0.5, 0.5]),
        tm.ObjectF1(**options).to(device),
        list(zip(*pairs, strict=True)),
    )
    with tm.backend(name):
        metric.update(*both)
        found = values(["panoptic_quality", "panoptic_things", "panoptic_stuff", "iou"], both, device=device, **options)
    assert torch.stack(list(metric.counts().values()), dim=1).tolist() == expected[:, :3].tolist()
    classes = [np.stack(side)[..., 0] for side in both]
    assert found == pytest.approx(
        [quality.mean(), quality[1:].mean(), quality[0], tm.IoU(num_classes=3, ignore_index=255)(*classes).item()]
    )
    grouped = tm.ObjectF1(groups={"a": [1], "b": [2]}, **options)
    grouped.update(*both)
    assert grouped.counts()["fp"].tolist() == expected[1:, 1].tolist()
    table = functional.object_table(*both, **options)
    counted = Counter(zip(table["side"], table["status"], strict=True))
    assert [
        counted[each] for each in (("target", "matched"), ("prediction", "invented"), ("target", "missed"))
    ] == expected.sum(axis=0)[:3].tolist()


@pytest.mark.parametrize("objects", ["ids", "panoptic"])
def test_void_forgives_but_padding_does_not(objects):
    def false(preds, target):
        options = {"objects": objects, "ignore_index": 9, "part": "fp"}
        if objects == "panoptic":
            preds, target = ([torch.stack([x, x], dim=-1) for x in side] for side in (preds, target))
            return functional.object_f1(preds, target, num_classes=2, **options)[:, 1].tolist()
        return functional.object_f1(preds, target, **options).tolist()

    pred, target = torch.tensor([[1, 1, 1, 0], [0, 0, 0, 0]]), torch.tensor([[9, 9, 0, 0], [0, 0, 0, 0]])
    assert false([pred, pred.flip(1)[:1], pred[:, 1:]], [target, target.flip(1)[:1], target[:, 1:]]) == [0, 1, 1]


def test_one_suite_reads_ids_for_every_kind_of_measure():
    pred, target = map(torch.tensor, boxes(0, (12, 14)))
    keys = ["iou", "hd95", "variation_of_information", "object_f1"]
    found = values(keys, (pred, target.float()), objects="ids")
    assert found[:3] == [*values(keys[:2], (pred > 0, target > 0)), *values(keys[2:3], (pred, target))]
    channels = functional.object_f1(
        torch.stack([pred, target])[None], torch.stack([target] * 2)[None], objects="ids", multilabel=True
    )
    assert channels.tolist() == [[found[3], 1]]


def test_stuff_among_components_is_one_segment():
    pred, target = torch.tensor([[1, 0, 1, 2, 1]]), torch.tensor([[1, 0, 1, 2, 0]])
    assert functional.object_f1(pred, target, num_classes=3, stuff=[1], part="fp").tolist() == [[0, 0, 0]]
    assert functional.object_f1(pred, target, num_classes=3, part="fp").tolist() == [[0, 1, 0]]


@pytest.mark.parametrize("objects", ["ids", "panoptic"])
def test_instances_do_not_wait_and_compile(objects):
    keys = ["object_f1", "panoptic_quality", "aggregated_jaccard_index", "adapted_rand_error", "lesion_f1", "iou"]
    options = {"objects": objects, "inclusive": True, **(OPTIONS if objects == "panoptic" else {"ignore_index": 255})}
    pair = [torch.stack([side, side.flip(1)], dim=-1) if objects == "panoptic" else side for side in batch(1)]
    assert all(
        value.is_meta
        for value in tm.SegmentationSuite(keys, **options).to("meta")(*(side.to("meta") for side in pair)).values()
    )
    suite = tm.SegmentationSuite(keys, **options)
    torch.compiler.reset()
    torch.compile(suite.update, fullgraph=True, backend="aot_eager")(*pair)
    same(suite.compute(), tm.SegmentationSuite(keys, **options)(*pair))
    assert functional.object_f1([], [], **options).shape[0] == 0


@pytest.mark.parametrize(
    ("preds", "options", "message"),
    [
        ([[-1, 1]], {"objects": "ids"}, "negative id"),
        ([[0.5, 1.0]], {"objects": "ids"}, "not scores"),
        ([[0, 1]], {"objects": "ids", "num_classes": 3}, "no classes"),
        ([[0, 1]], {"objects": "panoptic"}, "needs num_classes"),
        ([[0, 1, 1]], {"objects": "panoptic", "num_classes": 2}, "last axis"),
        ([[0, 1]], {"stuff": [2], "num_classes": 2}, "stuff lists"),
        ([[0, 1]], {"connectivity": 3}, "at most 2"),
        ([[0, 1]], {"connectivity": 8}, "connectivity must"),
        ([[0, 1]], {"match_iou": 50}, "match_iou must"),
    ],
)
def test_refusals(preds, options, message):
    with pytest.raises(ValueError, match=message):
        functional.object_f1(torch.tensor(preds), torch.tensor(preds).abs().long(), **options)


@pytest.mark.parametrize(("dilation", "min_size"), [(0, 0), (1, 2.5), (2, 0)])
@pytest.mark.parametrize("spacing", [(0.7, 1.1), (0.7, 1.1, 2.0)])
def test_lesion_wise_scores(spacing, dilation, min_size, device):
    size = (40, 44) if len(spacing) == 2 else (12, 20, 22)
    preds, target = np.stack([boxes(seed, size) % 9 // 3 for seed in range(3)], axis=1)
    options = {
        "num_classes": 4,
        "spacing": spacing,
        "spatial_dims": len(size),
        "dilation": dilation,
        "min_size": min_size,
        "include_background": False,
    }
    both = torch.tensor(preds, device=device), target
    found = torch.stack(
        [functional.lesion_dice(*both, **options), functional.lesion_hd95(*both, one_empty=99, **options)], dim=-1
    )
    expected = [
        [oracle.lesion_wise(a == n, b == n, spacing, dilation, min_size, 99) for n in (1, 2, 3)]
        for a, b in zip(preds, target, strict=True)
    ]
    np.testing.assert_allclose(found[:, 1:].cpu(), expected, rtol=1e-6)


def folder(dataset, model):
    return list(zip(*(real_masks.read_pair(dataset, name, model) for name in real_masks.names(dataset)), strict=True))


def test_nuclei(device):
    pair, options = folder("nuclei_2d", "pred_Cellpose"), {"objects": "ids", "device": device}
    found = values([*COUNTS, "panoptic_quality", "aggregated_jaccard_index", "adapted_rand_error"], pair, **options)
    assert found == pytest.approx([304, 76, 189, 0.556328, 0.480935, 0.512423], abs=1e-6)
    assert values(COUNTS, pair, inclusive=True, **options) == [308, 72, 185]
    assert values(COUNTS, pair, inclusive=True, match_iou=0.1, **options) == [337, 43, 156]
    found = tm.SegmentationSuite.from_protocol("stardist").to(device)(*pair)
    assert list(map(float, found.values())) == pytest.approx([0.705613, 0.545133, 0.560910], abs=1e-6)
    volumes = folder("nuclei_3d_em", "pred_Stardist")
    found = values(
        [*COUNTS, "panoptic_quality", "aggregated_jaccard_index"], volumes, inclusive=True, spatial_dims=3, **options
    )
    assert found == pytest.approx([93, 13, 10, 0.630744, 0.720959], abs=1e-6)


def test_lesions(device):
    def scan(number):
        name = f"CorrectLesion_{number}_01.nii.gz"
        masks = [mask > 0.5 for mask in real_masks.read_pair("lesion_metricsreloaded", name)]
        return masks, {
            "spacing": real_masks.voxel_spacing("lesion_metricsreloaded", "gt", name),
            "spatial_dims": 3,
            "device": device,
        }

    pair, options = scan("0007")
    assert values([*COUNTS, "lesion_f1"], pair, **options) == pytest.approx([67, 76, 104, 0.688742], abs=1e-6)
    assert values(COUNTS, pair, inclusive=True, **options) == [77, 66, 94]
    for number, dilation, min_size, expected in (
        ("0007", 3, 50, [0.150032, 297.359368]),
        ("0001", 3, 50, [0.861697, 6.998974]),
        ("0007", 1, 2, [0.280934, 225.315857]),
    ):
        (pair, options), own = scan(number), {"dilation": dilation, "min_size": min_size}
        per_key = {"lesion_dice": own, "lesion_hd95": own | {"one_empty": 374}}
        assert values(list(per_key), pair, per_key=per_key, **options) == pytest.approx(expected, abs=1e-6, rel=2e-7)


@pytest.mark.parametrize(("crowd", "expected"), [(-1, [0.456362, 0.556385]), (999, [0.455187])])
def test_cityscapes_instances(crowd, expected, device):
    stored = np.stack(
        [real_masks.read(path) for path in sorted(real_masks.data_path("cityscapes_ids", "instanceIds").iterdir())]
    ).astype(int)
    target = np.stack(
        [np.where(stored < 1000, stored, stored // 1000), np.where(stored < 1000, crowd, stored % 1000)], axis=-1
    )
    table = tm.protocols.PROTOCOLS["cityscapes"].options["target_map"]
    options = {"objects": "panoptic", "num_classes": 19, "stuff": range(11), "target_map": table, "pred_map": table}
    found = values(
        ["panoptic_quality", "panoptic_sq"], (np.roll(target, (4, 8), (1, 2)), target), device=device, **options
    )
    assert found[: len(expected)] == pytest.approx(expected, abs=1e-6)
