"""Formulas that run late must not show: `forward` scores at once, and gives the expected states."""

import copy
import pickle
from unittest.mock import patch

import pytest
import torch
from torchmetrics import MetricCollection
from torchmetrics.wrappers import Running

from torchseg_metrics import Dice, IoU, SegmentationSuite
from torchseg_metrics.core import backlog
from torchseg_metrics.metrics import METRICS

CLASSES = {"num_classes": 4, "ignore_index": 255}


def batches(count, channels=None):
    generator = torch.Generator().manual_seed(0)
    for step in range(count):
        shape = 1 + step % 3, *[channels] * bool(channels), 3 + step % 4, 5
        preds, target = torch.randint(2 if channels else 4, (2, *shape), generator=generator)
        preds, target = (side.repeat_interleave(3, -1).repeat_interleave(2, -2) for side in (preds, target))
        target[0, ..., step % 7 * 3 :] = 255  # now and then all void
        yield preds, target


def late_and_at_once(make, inputs):
    late, at_once = make(), make()
    for batch in inputs:
        late.update(*batch)
        at_once(*batch)
    return late, at_once


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-7, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "options",
    [
        {"per_class": True},
        {"include_background": False, "spacing": (0.5, 2), "tolerance": [1, 2, 3, 4], "relative": True, "scale": 2},
        {"area_weighted": True, "pool": "image"},
        {"groups": {"low": [0, 1], "odd": [1, 3], "top": [3]}, "tolerance": [1, 0, 3]},
        {"metrics": {"a": IoU(**CLASSES, average="micro", pool="image"), "b": Dice(**CLASSES, average="weighted")}},
    ],
)
def test_a_suite_gives_the_same_late_as_at_once(options):
    late, at_once = late_and_at_once(lambda: SegmentationSuite(**CLASSES, **copy.deepcopy(options)), batches(40))
    assert all(len(member._backlog.updates) == 7 for member in late._own().values())
    assert_same(late.compute(), at_once.compute())


@pytest.mark.parametrize("key", [key for key, kind in METRICS.items() if kind().measure.reads != "scores"])
def test_every_measure_gives_the_same_on_lists(key):
    lists = [[[image for batch in side for image in batch] for side in zip(*batches(4), strict=True)]] * 3
    late, at_once = late_and_at_once(lambda: METRICS[key](**CLASSES), lists)
    assert_same(late.compute(), at_once.compute())


def test_other_channels_are_refused_at_once():
    late, at_once = late_and_at_once(lambda: Dice(multilabel=True, ignore_index=255), batches(3, channels=3))
    with pytest.raises(ValueError, match="2 channels, but earlier ones had 3"):
        late.update(*next(batches(1, channels=2)))
    assert late.update_count == 3
    assert_same(late.compute_per_class(), at_once.compute_per_class())


def loaded(metric):
    metric.persistent(True)
    other = IoU(**CLASSES)
    other.load_state_dict(metric.state_dict())
    return other


def merged(metric):
    other = IoU(**CLASSES)
    other.merge_state(metric)
    return other


@pytest.mark.parametrize("duplicate", [copy.copy, IoU.clone, lambda m: pickle.loads(pickle.dumps(m)), loaded, merged])
def test_a_duplicate_has_every_update_and_no_later_one(duplicate):
    late, at_once = late_and_at_once(lambda: IoU(**CLASSES), batches(5))
    other = duplicate(late)
    late.update(*next(batches(1)))
    assert_same(other._total(), at_once._total())


def test_a_loaded_state_replaces_what_waits():
    late, _ = late_and_at_once(lambda: IoU(**CLASSES), batches(5))
    _, other = late_and_at_once(lambda: IoU(**CLASSES), batches(2))
    other.persistent(True)
    late.load_state_dict(other.state_dict())
    assert_same(late._total(), other._total())


def test_members_may_be_reset_or_updated_alone():
    late, at_once = late_and_at_once(lambda: SegmentationSuite(["iou", "hd95", "dice"], **CLASSES), batches(5))
    for step, batch in enumerate(batches(6)):
        for suite, call in ((late, "update"), (at_once, "forward")):
            suite["iou"].reset() if step == 1 else getattr(suite["hd95"] if step == 3 else suite, call)(*batch)
    assert_same(late.compute(), at_once.compute())


def test_torchmetrics_wrappers_see_every_update():
    both, window = MetricCollection({"a": IoU(**CLASSES), "b": IoU(**CLASSES)}), Running(IoU(**CLASSES), window=2)
    for batch in batches(6):
        both.update(*batch)
        window.update(*batch)
    whole, last = (late_and_at_once(lambda: IoU(**CLASSES), list(batches(6))[start:])[1] for start in (0, 4))
    assert_same([*both.compute().values(), window.compute()], [whole.compute(), whole.compute(), last.compute()])


def test_inputs_may_change_after_an_update():
    late, at_once = SegmentationSuite(**CLASSES), SegmentationSuite(**CLASSES)
    for preds, target in batches(4):
        spacing = torch.rand(len(preds), 2, dtype=torch.float64) + 0.5
        late.update(preds, target, spacing=spacing)
        at_once(preds, target, spacing=spacing)
        for tensor in (preds, target, spacing):
            tensor.zero_()
    assert_same(late.compute(), at_once.compute())


def test_a_compiled_step_may_follow_eager_ones():
    late, at_once = late_and_at_once(lambda: IoU(**CLASSES), batches(3))
    batch = next(batches(2))
    torch.compile(late.update, backend="eager", fullgraph=True)(*batch)
    at_once(*batch)
    assert_same(late._total(), at_once._total())


def test_a_capture_can_reset_what_waits_but_not_read_it():
    late, _ = late_and_at_once(lambda: IoU(**CLASSES), batches(3))
    with patch.object(backlog, "is_capturing", return_value=True):
        with pytest.raises(RuntimeError, match="between the warm-up and the capture"):
            late.metric_state  # noqa: B018
        late.reset()
    assert not late._total().any()


def test_bad_values_that_a_card_counts_are_not_lost():
    metric = IoU(**CLASSES)
    readers = metric._scorer.readers
    with patch.object(metric._scorer, "readers", lambda *given, at_once: readers(*given, at_once=False)):
        for step, (preds, target) in enumerate(batches(4)):
            metric.update(preds + 9 * (step == 2), target)
    assert len(metric._backlog.updates) == 3
    with pytest.raises(ValueError, match="preds holds a label out of range"):
        metric.compute()


def test_many_columns_do_not_pile_up():
    metric, labels = IoU(num_classes=5000), torch.zeros(2, 3, 3, dtype=torch.int64)
    for _ in range(20):
        metric.update(labels, labels)
        assert metric._backlog is None or len(metric._backlog.updates) <= 2
