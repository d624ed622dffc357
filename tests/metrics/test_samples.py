"""Results for each image: the table, the worst, intervals, and ids that come twice."""

import contextlib
import itertools
import linecache
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.stats import bootstrap

from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import Dice, HausdorffDistance, IoU, SegmentationSuite, functional
from torchseg_metrics.core.catalogue import DEFAULT_KEYS
from torchseg_metrics.core.ids import without_padding

PREDS, TARGET = batch(5, images=6)


def test_the_table_holds_the_functions_scores():
    suite = SegmentationSuite(keep_samples=True, per_class=True, prefix="val/", **OPTIONS)
    suite.update(PREDS[:2], TARGET[:2], ids=torch.tensor([10, 11]))
    suite.update(PREDS[2:5], TARGET[2:5], ids=['ü,"x', Path("a/b.png"), np.int64(7)])
    scores = suite.update_and_score(PREDS[5], TARGET[5], ids="last")
    table = suite.samples()
    assert table["id"] == [10, 11, 'ü,"x', "a/b.png", 7, "last"]
    assert table.keys() == {"id", *suite.keys()}
    for key in set(DEFAULT_KEYS) - {"hd95"}:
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


def test_images_that_share_an_id_all_count_without_keep_samples():
    suite = SegmentationSuite(**OPTIONS)
    for places in ([0, 1, 2], [3, 4], [5]):
        suite.update(PREDS[places], TARGET[places], ids=[7, 7] if len(places) == 2 else torch.tensor(places) % 2)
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


def test_threads_keep_each_score_under_its_own_id():
    suite, target = SegmentationSuite(["iou", "dice"], keep_samples=True), torch.ones(1, 400, dtype=torch.bool)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: suite.update(torch.arange(400)[None] < n, target, ids=[n]), range(400)))
    finally:
        sys.setswitchinterval(interval)
    table = suite.samples()
    ids = torch.tensor(table["id"])
    assert sorted(table["id"]) == list(range(400))
    same([table["iou"], table["dice"]], [ids / 400, 2 * ids / (ids + 400)])


def test_an_interrupt_at_any_line_keeps_the_earlier_batches_and_all_or_none_of_this_one():
    def interrupt_at(step, steps):
        def trace(frame, event, argument):
            if "/core/" not in frame.f_code.co_filename:
                return None
            if (
                event == "line"
                and next(steps) == step
                and "with " not in linecache.getline(frame.f_code.co_filename, frame.f_lineno)
            ):
                raise KeyboardInterrupt
            return trace

        return trace

    before = SegmentationSuite(["iou", "dice"], keep_samples=True, **OPTIONS)
    before.update(PREDS[0], TARGET[0], ids=["a"])
    outcomes = set()
    for step in itertools.count():
        suite, steps = before.clone(), itertools.count()
        sys.settrace(interrupt_at(step, steps))
        try:
            with contextlib.suppress(KeyboardInterrupt):
                suite.update(PREDS[1], TARGET[1], ids=["b"])
        finally:
            sys.settrace(None)
        table = suite.samples()
        outcomes.add(("".join(table["id"]), len(table["iou"]), len(table["dice"])))
        if next(steps) <= step:
            break
    assert outcomes == {("a", 1, 1), ("ab", 2, 2)}


@pytest.mark.parametrize(
    ("ranks", "kept"),
    [
        ([[("a", 1), ("c", 3)], [("b", 2), ("a", 1)]], [[0, 1], [0]]),  # padding
        ([[("a", 1)], [("a", 1)], [("a", 1)]], [[0], [], []]),  # fewer images than ranks
        ([[("a", 1), ("a", 3)], [("a", 2), ("a", 1)]], [[0, 1], [0]]),  # namesakes, and padding
        ([[("a", 1), ("a", 1)], [("a", 1), ("a", 1)]], [[0, 1], [0, 1]]),  # namesakes with one target
        ([[(0, 7), (1, 7), (2, 1)], [(0, 7), (1, 7), (2, 2)]], [[0, 1, 2]] * 2),  # each rank's own count; 7 is blank
        ([[(None, 1)], [(None, 1)]], [[0], [0]]),
    ],
)
def test_only_what_padding_explains_is_dropped(ranks, kept):
    assert without_padding(ranks) == kept
