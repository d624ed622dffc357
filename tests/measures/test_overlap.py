import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import confusion_matrix
from torchmetrics.functional import classification

import torchseg_metrics as tm
from tests import oracles
from tests.measures.checks import (
    OVERLAP,
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    computed,
    score,
)
from tests.real_masks import names, read_pair, spine_pair, street_pair, voc_pair
from tests.strategies import cases

CASES = cases(volumes=True, multilabel=True)
ONE_REFERENCE = cases(volumes=True, multilabel=True, references=False)


def test_dice_published_by_panoptica():
    pred, target = spine_pair()
    assert_printed(score("dice", pred[None] > 0, target[None] > 0, spatial_dims=3), [0.973164])


def test_iou_published_by_pysodmetrics():
    metric = tm.IoU()
    for name in names("sod_pysodmetrics"):
        pred, target = read_pair("sod_pysodmetrics", name)
        probability = (pred - pred.min()) / np.ptp(pred)
        metric.update(torch.tensor(probability), torch.tensor(np.atleast_3d(target)[..., 0] > 128))
    assert_printed(metric.compute(), 0.740746)


def test_real_streets_agree_with_torchmetrics():
    preds, target = (torch.tensor(np.stack(side)).long() for side in zip(*map(street_pair, (0, 1)), strict=True))
    options = {"num_classes": 19, "ignore_index": 255}
    for metric, peer in [
        (tm.IoU(**options), classification.multiclass_jaccard_index),
        (tm.Dice(pool="dataset", **options), classification.multiclass_f1_score),
    ]:
        assert_close(computed(metric, preds, target), peer(preds, target, validate_args=False, **options))
    accuracy = classification.multiclass_accuracy(preds, target, average="micro", validate_args=False, **options)
    assert_close(computed(tm.PixelAccuracy(**options), preds, target), accuracy)


def test_real_rates_agree_with_scikit_learn(each_backend):
    pred, target = voc_pair("23.png")
    table = confusion_matrix(target[target != 255], pred[target != 255], labels=range(21))
    missed, invented = table.sum(1) - table.diagonal(), table.sum(0) - table.diagonal()
    with np.errstate(invalid="ignore"):
        rates = {
            "miss_rate": missed / table.sum(1),
            "false_alarm_rate": invented / (table.sum() - table.sum(1)),
        }
    for name, expected in rates.items():
        assert_close(score(name, pred, target, num_classes=21, ignore_index=255), [expected])


@pytest.mark.parametrize("name", [*OVERLAP, "pixel_accuracy"])
@given(case=CASES)
def test_function_matches_the_oracle(name, device, case):
    assert_matches_oracle(name, case, device)


@pytest.mark.parametrize("name", ["iou", "dice"])
@settings(max_examples=20)
@given(case=CASES)
def test_a_score_for_classes_in_neither_mask(name, device, case):
    assert_matches_oracle(name, case, device, both_empty=1.0)


@pytest.mark.parametrize("name", OVERLAP)
@given(case=ONE_REFERENCE, pool=st.sampled_from([None, "image", "dataset"]))
def test_class_pools_as_asked(name, device, case, pool):
    default = "image" if name == "dice" else "dataset"
    expected = oracles.class_scores(name, case.preds, case.targets, pool=pool or default, **case.options)
    options = {"pool": pool} if pool else {}
    assert_class_matches(OVERLAP[name], case, device, oracles.defined_mean(expected.ravel()), **options)
    if "num_classes" in case.options:
        assert_class_matches(OVERLAP[name], case, device, expected, average="none", **options)


@given(ONE_REFERENCE)
def test_pixel_accuracy_class_pools_pixels_or_images(device, case):
    pairs = zip(case.preds, case.targets, strict=True)
    options = {name: value for name, value in case.options.items() if name != "spatial_dims"}
    right = [oracles.right_pixels(pred, target, **options) for pred, target in pairs]
    assert_class_matches(tm.PixelAccuracy, case, device, oracles.defined_mean(np.concatenate(right)))
    by_image = oracles.defined_mean([oracles.defined_mean(image) for image in right])
    assert_class_matches(tm.PixelAccuracy, case, device, by_image, pool="image")


def test_counts_stay_exact_past_the_range_of_float32(device):
    target = torch.ones(4099, 4099, dtype=torch.bool, device=device)
    pred = target.clone()
    pred[0, 0] = False
    assert_close(score("miss_rate", pred, target), [1 / 4099**2], atol=0)
