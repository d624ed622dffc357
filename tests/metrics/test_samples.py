"""Results for each image: the table, the worst, intervals, and ids that come twice."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import bootstrap

from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import Dice, HausdorffDistance, IoU, SegmentationSuite, functional
from torchseg_metrics.metrics import METRICS

PREDS, TARGET = batch(5, images=6)


def test_the_table_holds_the_functions_scores():
    suite = SegmentationSuite(keep_samples=True, per_class=True, prefix="val/", **OPTIONS)
    suite.update(PREDS[:2], TARGET[:2], ids=torch.tensor([10, 11]))
    suite.update(PREDS[2:5], TARGET[2:5], ids=['ü,"x', Path("a/b.png"), np.int64(7)])
    scores = suite.update_and_score(PREDS[5], TARGET[5], ids="last")
    table = suite.samples()
    assert table["id"] == [10, 11, 'ü,"x', "a/b.png", 7, "last"]
    assert table.keys() == {"id", *suite.keys()}
    for key in METRICS.keys() - {"hd95"}:
        expected = getattr(functional, key)(PREDS, TARGET, **OPTIONS).view(6, -1).nanmean(dim=1)
        same(table[f"val/{key}"], expected)
        same(scores[key], expected[5:])
    same(table["val/dice/2"], functional.dice(PREDS, TARGET, **OPTIONS)[:, 2])
    same(suite.compute(), after(SegmentationSuite(per_class=True, prefix="val/", **OPTIONS), (PREDS, TARGET)))


def test_worst_follows_the_direction_and_skips_undefined():
    target = torch.tensor([[[1, 1, 0, 0]]] * 3 + [[[0, 0, 0, 0]]])
    preds = torch.tensor([[[1, 1, 1, 0]], [[0, 0, 0, 1]], [[1, 1, 0, 0]], [[0, 0, 0, 0]]])
    suite = SegmentationSuite(["hausdorff_distance", "iou"], keep_samples=True)
    suite.update(preds, target)
    assert suite.worst(9) == [(1, 0.0), (0, pytest.approx(2 / 3)), (2, 1.0)]
    assert suite.worst(2, by="hausdorff_distance") == [(1, 3.0), (0, 1.0)]


def test_an_id_seen_twice_counts_once_without_keep_samples():
    suite = SegmentationSuite(**OPTIONS)
    for places in ([0, 1, 1], [2, 0], [3, 4, 5, 3]):
        suite.update(PREDS[places], TARGET[places], ids=places if len(places) == 2 else torch.tensor(places))
    plain = SegmentationSuite(**OPTIONS)
    same(suite.compute(), after(plain, (PREDS, TARGET)))
    same(suite.empty_counts(), plain.empty_counts())
    with pytest.raises(ValueError, match="keep_samples=True"):
        suite.samples()


def test_a_reused_id_tensor_is_copied():
    metric, ids = Dice(keep_samples=True, **OPTIONS), torch.tensor([0, 1])
    metric.update(PREDS[:2], TARGET[:2], ids=ids)
    metric.update(PREDS[2:4], TARGET[2:4], ids=ids.add_(2))
    assert metric.samples()["id"] == [0, 1, 2, 3]


def test_the_interval_is_scipys_bootstrap_of_the_pooled_value():
    preds, target = batch(6, images=60)
    valid, labels = (target != 255).numpy()[:, None], np.arange(4)[:, None, None]
    ours, theirs = ((maps.numpy()[:, None] == labels) & valid for maps in (preds, target))
    shared, union = (ours & theirs).sum((2, 3)), (ours | theirs).sum((2, 3))
    expected = bootstrap(
        [np.arange(60)],
        lambda rows: (shared[rows].sum(0) / union[rows].sum(0)).mean(),
        n_resamples=6000,
        confidence_level=0.9,
        method="percentile",
        rng=0,
    ).confidence_interval
    suite = SegmentationSuite(["iou"], keep_samples=True, per_class=True, **OPTIONS)
    by_class = IoU(keep_samples=True, average="none", **OPTIONS)
    suite.update(preds, target)
    by_class.update(preds, target)
    intervals = suite.confidence_interval(0.9, resamples=6000)
    assert intervals["iou"].tolist() == pytest.approx(expected, abs=0.04 * (expected.high - expected.low))
    same(intervals["iou/3"], by_class.confidence_interval(0.9, resamples=6000)[:, 3])


def test_missed_and_invented_are_counted():
    metric = HausdorffDistance(num_classes=3)
    metric.update(torch.tensor([[[0, 2]], [[0, 2]], [[0, 1]]]), torch.tensor([[[0, 1]], [[0, 0]], [[0, 1]]]))
    assert {name: counts.tolist() for name, counts in metric.empty_counts().items()} == {
        "missed": [0, 1, 0],
        "invented": [0, 0, 2],
    }


def test_kept_batches_are_joined_so_that_they_do_not_fragment_the_heap():
    metric = IoU(keep_samples=True, **OPTIONS)
    for step in range(300):
        metric.update(PREDS[0], TARGET[0], ids=[f"{step}.png"] if step < 200 else torch.tensor([step]))
    assert all(len(state) < 16 for state in metric.metric_state.values())
    assert metric.samples()["id"] == [*(f"{step}.png" for step in range(200)), *range(200, 300)]


@pytest.mark.parametrize(
    ("ids", "message"), [([("a", "a", "b"), torch.arange(3)], "Join the parts"), (b"abc", "b'abc'")]
)
def test_ids_of_another_kind_are_not_taken_apart(ids, message):
    with pytest.raises(ValueError, match=message):
        IoU(**OPTIONS).update(PREDS[:3], TARGET[:3], ids=ids)
