"""Rates, averages, agreement and the confusion matrix, against scikit-learn; centre-line Dice."""

from functools import partial

import numpy as np
import pytest
import torch
from skimage.morphology import skeletonize
from sklearn import metrics as peer

import torchseg_metrics as tm
from tests import real_masks
from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import functional, plots

PREDS, TARGET = batch(5, images=7)
PREDS[:, 0, :4] = TARGET[:, 1, :4] = torch.arange(4)
PREDS[:, 3, :9] = 255  # no class
SCORES = {
    tm.IoU: peer.jaccard_score,
    tm.Dice: peer.f1_score,
    tm.Precision: peer.precision_score,
    tm.Recall: peer.recall_score,
    partial(tm.FBeta, beta=0.5): partial(peer.fbeta_score, beta=0.5),
}


def pixels(images=slice(None)):
    valid = TARGET[images] != 255
    return TARGET[images][valid].numpy(), PREDS[images][valid].numpy()


def value(metric, device="cpu"):
    return (
        after(metric.to(device), *zip(PREDS.to(device).split(3), TARGET.to(device).split(3), strict=True)).cpu().numpy()
    )


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted", None])
@pytest.mark.parametrize("make", SCORES)
def test_pooled_averages(make, average, first, device):
    metric = make(pool="dataset", average=average, include_background=not first, **OPTIONS)
    expected = SCORES[make](*pixels(), labels=range(first, 4), average=average)
    found = value(metric, device)
    np.testing.assert_allclose(found if average else found[first:], expected, rtol=1e-6)


@pytest.mark.parametrize("channels", [False, True])
def test_averages_by_image(channels):
    options = {"groups": {str(n): [n] for n in (1, 2, 3)}} if channels else {"include_background": False}
    each = partial(peer.f1_score, labels=[1, 2, 3])
    metric, micro = (
        tm.Dice(average="micro", keep_samples=True, **OPTIONS, **options),
        [each(*pixels(n), average="micro") for n in range(7)],
    )
    assert value(metric) == pytest.approx(np.mean(micro)) and metric.average == "micro"
    np.testing.assert_allclose(metric.samples()["dice"], micro, rtol=1e-6)
    by_class = np.mean([each(*pixels(n), average=None) for n in range(7)], axis=0)
    np.testing.assert_allclose(metric.compute_per_class()[-3:], by_class, rtol=1e-6)
    weighted = np.average(by_class, weights=np.bincount(pixels()[0])[1:])
    assert value(tm.Dice(average="weighted", **OPTIONS, **options)) == pytest.approx(weighted)


def test_other_measures_refuse_those_averages():
    with pytest.raises(ValueError, match="pixel counts"):
        tm.HausdorffDistance(average="micro")


def test_specificity_and_volume_difference():
    tables = peer.multilabel_confusion_matrix(*pixels(), labels=range(4))
    np.testing.assert_allclose(
        value(tm.Specificity(average="none", **OPTIONS)), tables[:, 0, 0] / tables[:, 0].sum(1), rtol=1e-6
    )
    preds, target = torch.tensor([[[1, 1, 1, 2]], [[0, 0, 0, 1]]]), torch.tensor([[[1, 1, 0, 0]], [[0, 0, 1, 1]]])
    by_image, pooled = (tm.VolumeDifference(num_classes=3, average="none", pool=pool) for pool in ("image", "dataset"))
    same(by_image(preds, target), torch.tensor([0.75, 0.5, torch.nan]))
    same(pooled(preds, target), torch.tensor([0.25, 0.0, torch.nan]))


@pytest.mark.parametrize(
    ("make", "score"), [(tm.Kappa, peer.cohen_kappa_score), (tm.MatthewsCorrelation, peer.matthews_corrcoef)]
)
def test_agreement_beyond_chance(make, score, device):
    assert value(make(**OPTIONS), device) == pytest.approx(score(*pixels()))
    assert value(make(pool="image", **OPTIONS), device) == pytest.approx(np.mean([score(*pixels(n)) for n in range(7)]))
    assert make()(PREDS == 1, TARGET == 1) == pytest.approx(score(TARGET.ravel() == 1, PREDS.ravel() == 1))
    assert make()(PREDS < 0, TARGET < 0).isnan()
    with pytest.raises(ValueError, match="one label a pixel"):
        make(groups={"a": [1]})


@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
def test_confusion_matrix(normalize, device):
    expected = partial(peer.confusion_matrix, labels=[0, 1, 2, 3, 255], normalize=normalize)
    found = value(tm.ConfusionMatrix(normalize=normalize, **OPTIONS), device)
    assert found.dtype == (np.float32 if normalize else np.int64)
    np.testing.assert_allclose(found, expected(*pixels())[:4, :4], rtol=1e-6)
    each = functional.confusion_matrix(PREDS, TARGET, normalize=normalize, **OPTIONS)
    np.testing.assert_allclose(each[2], expected(*pixels(2))[:4, :4], rtol=1e-6)


def test_counts_stay_exact_past_float32():
    blank, metric = torch.zeros(4097, 4097, dtype=torch.bool), tm.ConfusionMatrix()
    assert metric(blank, blank).tolist() == [[4097**2, 0], [0, 0]]
    with pytest.raises(ValueError, match="fewer than 2048 classes"):
        tm.ConfusionMatrix(num_classes=14176)


def test_the_picture_keeps_names_as_text_and_leaves_out_absent_classes():
    figure = plots.confusion_picture(torch.tensor([[3, 0, 1], [0, 0, 0], [0, 0, 2]]), class_names=["$a_$", "b", "c"])
    figure.canvas.draw()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["$a_$", "c"]
    assert tm.ConfusionMatrix().plot(torch.eye(2).long())[1].images


def test_the_street_scenes():
    keys = {"iou": "iou", "weighted": "iou", "recall": "recall", "precision": "precision", "dice": "dice"}
    suite = tm.SegmentationSuite(
        keys, per_key={"weighted": {"average": "weighted"}}, num_classes=19, ignore_index=255, pool="dataset"
    )
    found = after(suite, *map(real_masks.street_pair, range(6)))
    assert list(map(float, found.values())) == pytest.approx(
        [0.596120, 0.923831, 0.688256, 0.781321, 0.668972], abs=1e-6
    )


def test_centerline_dice_of_two_observers(device):
    first, second = (
        real_masks.read(min(real_masks.data_path("drive", name).iterdir())) for name in ("1st_manual", "2nd_manual")
    )
    first, second = first > first.min(), second > second.min()
    precision, recall = first[skeletonize(second)].mean(), second[skeletonize(first)].mean()
    found = functional.centerline_dice(torch.tensor(second, device=device), first)
    assert found.item() == pytest.approx(2 * precision * recall / (precision + recall))


def test_a_mask_without_a_skeleton_stands_for_it():
    cube = np.zeros((6, 6, 6), bool)
    cube[2:4, 2:4, 2:4] = True
    assert not skeletonize(cube).any()
    assert functional.centerline_dice(np.roll(cube, 1, 0), cube, spatial_dims=3) == 0.5
