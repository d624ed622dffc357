"""What docs/migrating.md says of other libraries' averages and conventions."""

import numpy as np
import pytest
import surface_distance
import torch
import torchmetrics
from monai import metrics as monai
from packaging.version import Version
from torchmetrics import segmentation

import torchseg_metrics as tm
from tests.measures.checks import assert_close, assert_printed, computed, score
from tests.measures.rectangles import MOVED, UNALIGNED
from tests.strategies import boxes

CLASSES = 4
as_documented = pytest.mark.skipif(
    Version(torchmetrics.__version__) < Version("1.9"), reason="the manual describes torchmetrics 1.9's averages"
)


@pytest.fixture(scope="module")
def pair():
    """Six images, in which some classes are missed, some invented and some absent."""
    rng = np.random.default_rng(0)
    pair = [torch.tensor(np.stack([boxes(rng, (20, 31), np.arange(CLASSES), 3) for _ in range(6)])) for _ in "pt"]
    assert all(counts.any() for counts in tm.functional.empty_counts(*pair, num_classes=CLASSES).values())
    assert score("iou", *pair, num_classes=CLASSES).isnan().any()
    return pair


@as_documented
def test_torchmetrics_mean_iou_averages_all_images_and_classes_at_once(pair):
    theirs = computed(segmentation.MeanIoU(CLASSES, input_format="index"), *pair)
    assert_close(score("iou", *pair, num_classes=CLASSES).nanmean(), theirs)
    theirs = computed(segmentation.MeanIoU(CLASSES, per_class=True, input_format="index"), *pair)
    assert_close(computed(tm.IoU(num_classes=CLASSES, pool="image", average="none"), *pair), theirs)


@as_documented
def test_torchmetrics_dice_averages_classes_first(pair):
    theirs = computed(segmentation.DiceScore(CLASSES, input_format="index"), *pair)
    assert_close(score("dice", *pair, num_classes=CLASSES).nanmean(1).nanmean(), theirs)
    theirs = computed(segmentation.DiceScore(CLASSES, aggregation_level="global", input_format="index"), *pair)
    assert_close(computed(tm.Dice(num_classes=CLASSES, pool="dataset"), *pair), theirs)


@as_documented
def test_torchmetrics_f1_averages_an_ignored_class_in_as_zero(pair):
    theirs = computed(torchmetrics.classification.MulticlassF1Score(CLASSES, ignore_index=0), *pair)
    ours = computed(tm.Dice(num_classes=CLASSES, pool="dataset", ignore_index=0), *pair)
    assert_close(ours * (CLASSES - 1) / CLASSES, theirs)


@pytest.mark.parametrize(("name", "peer"), [("dice", monai.DiceMetric), ("iou", monai.MeanIoU)])
def test_monai_overlap_and_its_empty_cases(name, peer, pair):
    one_hot = [torch.nn.functional.one_hot(labels, CLASSES).movedim(-1, 1) for labels in pair]
    assert_close(score(name, *one_hot, multilabel=True, both_empty=1.0), peer(ignore_empty=False)(*one_hot))

    theirs = peer()
    theirs(*one_hot)
    in_target = one_hot[1].flatten(2).any(2)
    ours = score(name, *one_hot, multilabel=True).where(in_target, torch.nan)
    assert_close(ours.nanmean(1).nanmean(), theirs.aggregate()[0])


def test_area_weighting_gives_another_surface_dice():
    pieces = surface_distance.compute_surface_distances(UNALIGNED > 0, MOVED > 0, (1, 1))
    assert_printed(surface_distance.compute_surface_dice_at_tolerance(pieces, 4), 0.5483, 4)
    assert_printed(score("surface_dice", MOVED, UNALIGNED, tolerance=4), [0.5490], 4)
