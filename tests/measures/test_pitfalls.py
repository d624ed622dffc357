"""Small inputs that segmentation metrics often get wrong: first the input, then its whole kind."""

from math import hypot, nan

import numpy as np
import pytest
import torch
from torch import tensor
from torchmetrics import MetricCollection

import torchseg_metrics as tm
from tests.measures.checks import (
    BOUNDARY,
    CLASSWISE,
    DISTANCES,
    MEASURES,
    OVERLAP,
    PARTITION,
    SIMILARITIES,
    assert_close,
    computed,
    score,
)
from tests.measures.rectangles import MOVED, UNALIGNED, edited

every_measure = pytest.mark.parametrize("name", MEASURES)


def perfect(name):
    return float(MEASURES[name].higher_is_better)


@every_measure
def test_non_square_images(name, each_backend):
    dot = tensor([[0, 0, 0, 0], [0, 1, 0, 0]])
    for mask in (dot, dot.T):
        assert_close(score(name, mask, mask), [perfect(name)])


@pytest.mark.parametrize("name", [name for name in MEASURES if name not in ("block_error", "hosur")])
def test_transposing_changes_nothing(name):
    assert_close(score(name, MOVED.T, UNALIGNED.T), score(name, MOVED, UNALIGNED))


@every_measure
@pytest.mark.parametrize("on_void", [0, 1, 255, 77, -3])
def test_the_prediction_on_void_never_matters(name, on_void, each_backend):
    pred, target = tensor([[0, 1], [1, on_void]]), tensor([[0, 1], [1, 255]])
    assert_close(score(name, pred, target, ignore_index=255), [perfect(name)])


def test_a_void_outline_neither_makes_nor_hides_a_contour(each_backend):
    filled = edited(np.zeros((30, 40), int), np.s_[10:20, 10:30], 1)
    target = edited(edited(filled, np.s_[8:22, 8:32], 255), filled == 1, 1)
    preds, targets = np.stack([0 * filled, filled]), np.stack([target, target])
    for name in ["contour_f1", *BOUNDARY]:
        assert_close(score(name, preds, targets, ignore_index=255), [0, 1], note=name)
    for name in ["boundary_displacement_error", *DISTANCES]:
        assert_close(score(name, preds, targets, ignore_index=255), [50, 0], note=name)
    blank, exact = score("hosur", preds, targets, ignore_index=255)
    assert blank > exact == 0


@pytest.mark.parametrize("name", [*SIMILARITIES, *DISTANCES, "miss_rate"])
def test_an_absent_class_is_undefined_and_left_out(name):
    mask, best = tensor([[0, 1], [1, 0]]), perfect(name)
    assert_close(score(name, mask, mask, num_classes=3), [[best, best, nan]])
    assert_close(computed(MEASURES[name](num_classes=3, average="none"), mask, mask), [best, best, nan])
    assert_close(computed(MEASURES[name](num_classes=3), mask, mask), best)


@pytest.mark.parametrize(
    ("name", "skipping_pixels", "dropping_the_class"),
    [("iou", 1, 0.5), ("dice", 1, 2 / 3), ("hausdorff_distance", 0, 1), ("false_alarm_rate", nan, 1)],
)
def test_skipping_pixels_is_not_dropping_a_class(name, skipping_pixels, dropping_the_class):
    pair = tensor([[1, 1]]), tensor([[0, 1]])
    assert_close(score(name, *pair, num_classes=2, ignore_index=0), [[nan, skipping_pixels]])
    assert_close(score(name, *pair, num_classes=2, include_background=False), [[nan, dropping_the_class]])


@pytest.mark.parametrize("name", [*CLASSWISE, "block_error_parts"])
def test_dropping_the_background_shifts_no_column(name):
    pair = edited(MOVED, np.s_[:9], 2), edited(UNALIGNED, np.s_[:14], 2)
    expected = score(name, *pair, num_classes=3).index_fill(1, tensor(0), nan)
    assert_close(score(name, *pair, num_classes=3, include_background=False), expected)


@every_measure
def test_one_channel_logits(name):
    target = tensor([[[0, 1], [0, 0]]])
    logits = 8.0 * target[:, None] - 4
    assert_close(score(name, logits, target, from_logits=True), [perfect(name)])
    assert_close(score(name, -logits, target, from_logits=True), score(name, 1 - target, target))
    with pytest.raises(ValueError, match="from_logits"):
        score(name, logits, target)


def test_negated_logits_miss_the_object():
    target = tensor([[[0, 1], [0, 0]]])
    assert score("iou", 4 - 8.0 * target[:, None], target, from_logits=True) == 0


@every_measure
def test_labels_are_not_taken_for_a_binary_mask(name):
    labels = tensor([[0, 2], [2, 1]])
    assert_close(computed(MEASURES[name](num_classes=3), labels, labels), perfect(name))
    if name in PARTITION:
        assert_close(score(name, labels, labels), [perfect(name)])
    else:
        with pytest.raises(ValueError, match="num_classes"):
            score(name, labels, labels)


@pytest.mark.parametrize(
    ("metric_class", "dataset", "image"),
    [
        (tm.IoU, 0.775, 0.625),
        (tm.Dice, (6 / 7 + 8 / 9) / 2, (6 / 7 + 1 / 2) / 2),
        (tm.MissRate, (0 + 1 / 5) / 2, (0 + 1 / 2) / 2),
        (tm.FalseAlarmRate, (1 / 5 + 0) / 2, (1 / 2 + 0) / 2),
    ],
)
def test_pooling(metric_class, dataset, image):
    preds, targets = (
        tensor([[[0, 0], [0, 0]], [[1, 1], [1, 1]]]),
        tensor([[[0, 0], [0, 1]], [[1, 1], [1, 1]]]),
    )
    assert_close(computed(metric_class(num_classes=2, pool="dataset"), preds, targets), dataset)
    assert_close(computed(metric_class(num_classes=2, pool="image"), preds, targets), image)


def test_surface_measures_pool_the_two_directions(each_backend):
    row = torch.arange(12)[None]
    assert_close(score("average_surface_distance", row <= 10, row == 0), [55 / 12])
    assert_close(score("surface_dice", row <= 10, row == 0, tolerance=2), [4 / 12])


def test_which_percentile(each_backend):
    row = torch.arange(30)[None]
    pair = (row < 10) | (row == 29), row < 10
    assert_close(score("hausdorff_distance", *pair, percentile=95), [10])
    assert_close(score("hausdorff_distance", *pair, percentile=95, pooled=True), [0])


@pytest.mark.parametrize("name", [*DISTANCES, "boundary_displacement_error"])
@pytest.mark.parametrize("spacing", [(1, 1), (2, 0.5)])
def test_one_empty_mask_among_ten_counts_as_the_diagonal(name, spacing):
    full = tensor(UNALIGNED).repeat(10, 1, 1)
    one_blank = full.index_fill(0, tensor(3), 0)
    for pair in [(one_blank, full), (full, one_blank)]:
        mean = computed(MEASURES[name](spacing=spacing), *pair)
        assert_close(mean, hypot(100 * spacing[0], 130 * spacing[1]) / 10)


@pytest.mark.parametrize("name", [*SIMILARITIES, *DISTANCES])
def test_missed_and_invented_classes_are_counted(name):
    metric = MEASURES[name](num_classes=4)
    metric.update(tensor([[[0, 2]], [[0, 0]], [[1, 2]]]), tensor([[[0, 1]], [[0, 1]], [[1, 2]]]))
    counts = {kind: values.tolist() for kind, values in metric.empty_counts().items()}
    assert counts == {"missed": [0, 2, 0, 0], "invented": [0, 0, 1, 0]}


@pytest.mark.parametrize(("width", "expected"), [(1, 10 / 30), (3, 30 / 42)])
def test_small_objects(width, expected, each_backend):
    box = edited(np.zeros((12, 12), int), np.s_[3:9, 3:9], 1)
    assert_close(score("boundary_iou", np.roll(box, 1, 1), box, width=width), [expected])


def test_look_alike_metrics_stay_apart_in_a_collection():
    def members():
        return {name: metric_class() for name, metric_class in MEASURES.items()} | {
            "median": tm.HausdorffDistance(percentile=50),
            "spaced": tm.HausdorffDistance(spacing=(2, 1)),
            "tolerant": tm.SurfaceDice(tolerance=4),
            "wide": tm.BoundaryIoU(width=9),
            "miss": tm.BlockError(part="miss"),
            "root": tm.BlockError(exponent=0.5),
            "few keypoints": tm.HOSUR(max_keypoints=3),
            "split": tm.VariationOfInformation(part="split"),
            "iou by image": OVERLAP["iou"](pool="image"),
        }

    collection, alone = MetricCollection(members()), members()
    for pred in (UNALIGNED, MOVED):
        for metric in [collection, *alone.values()]:
            metric.update(tensor(pred), tensor(UNALIGNED))
    assert collection.compute() == {name: metric.compute() for name, metric in alone.items()}


@every_measure
def test_a_shared_name_is_not_a_repeat(name):
    preds, targets = tensor(np.stack([UNALIGNED] + [0 * MOVED] * 9)), tensor(UNALIGNED).expand(10, -1, -1)
    metric = MEASURES[name]()
    for part in (slice(3), slice(3, 10)):
        metric.update(preds[part], targets[part], ids=["a.png"] * len(preds[part]))
    assert_close(metric.compute(), computed(MEASURES[name](), preds, targets))
    assert name != "iou" or metric.compute() == pytest.approx(0.1)


@every_measure
def test_a_bfloat16_parent_does_not_round_the_sums(name):
    pair = tensor([[[1, 1, 0, 0]]]), tensor([[[1, 0, 0, 0]]])
    metric = torch.nn.ModuleList([MEASURES[name]()]).to(torch.bfloat16)[0]
    for count in (299, 299, 1, 1):
        metric.update(*(mask.expand(count, 1, 4) for mask in pair))
    assert_close(metric.compute(), score(name, *pair)[0])
