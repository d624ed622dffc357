import gc
import sys
import tracemalloc
from collections import Counter

import pytest
import torch
from matplotlib import pyplot
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy

from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.test_contract import Operators
from torchseg_metrics import Dice, HausdorffDistance, IoU, SegmentationSuite
from torchseg_metrics.core.catalogue import DEFAULT_KEYS
from torchseg_metrics.metrics import METRICS

BATCHES = batch(1), batch(2)
NAMES = ["road", "St. Bernard", "a/b", "sky"]
CLASS_KEYS = {"iou", "dice", "miss_rate", "false_alarm_rate", "hausdorff_distance", "hd95", "surface_dice"} | {
    "average_surface_distance",
    "boundary_f1",
    "boundary_iou",
    "block_error",
}


def binary(preds, target):
    return preds == 1, (target == 1).long().where(target != 255, 255)


def as_channels(preds, target):
    return [torch.stack([labels == 1, labels % 255 > 0], dim=1) for labels in (preds, target)]


@pytest.mark.parametrize(
    ("options", "convert", "keys"),
    [
        (OPTIONS, lambda *both: both, set(DEFAULT_KEYS)),
        ({**OPTIONS, "include_background": False, "spacing": (2, 0.5)}, lambda *both: both, set(DEFAULT_KEYS)),
        ({"ignore_index": 255}, binary, set(DEFAULT_KEYS)),
        ({**OPTIONS, "multi_reference": True}, lambda p, t: (p, [t, t[:1]]), set(DEFAULT_KEYS)),
        (
            {**OPTIONS, "spatial_dims": 3},
            lambda *both: both,
            set(DEFAULT_KEYS) - {"block_error", "hosur", "boundary_f1"},
        ),
        ({"multilabel": True}, as_channels, CLASS_KEYS | {"pixel_accuracy"}),
    ],
)
def test_each_member_gives_exactly_what_it_gives_alone(options, convert, keys):
    batches = [convert(*inputs) for inputs in BATCHES]
    values = after(SegmentationSuite(**options), *batches)
    assert values.keys() == keys and len(DEFAULT_KEYS) == 21
    assert values == {key: after(METRICS[key](**options), *batches) for key in keys}


def test_intermediates_are_shared():
    suite = SegmentationSuite(ignore_index=255)
    with Operators() as operators:
        suite.update(*binary(*BATCHES[0]))
    calls = Counter(name.split(".")[1] for name in operators.names if name.startswith("torchseg_metrics"))
    assert calls["encode_labels"] == calls["edge_flags"] == calls["partition_sums"] == calls["image_extents"] == 1
    assert calls["nearest_distances"] == 2  # surfaces, and boundary maps


def test_partition_measures_alone_take_any_ids():
    ids = torch.tensor([[2**40, 2**40, -7, 3]])
    assert SegmentationSuite(["variation_of_information", "hosur"])(ids, -ids) == {
        "variation_of_information": 0,
        "hosur": 0,
    }


def test_instances_and_foreign_metrics():
    def members():
        return {
            "median": HausdorffDistance(percentile=50, **OPTIONS),
            "objects": Dice(include_background=False, **OPTIONS),
            "theirs": MulticlassAccuracy(**OPTIONS),
        }

    suite = SegmentationSuite(members() | {"overlap": "iou"}, **OPTIONS)
    alone = members() | {"overlap": IoU(**OPTIONS)}
    same(suite(*BATCHES[0], ids=[1, 2]), {key: metric(*BATCHES[0]) for key, metric in alone.items()})
    with pytest.raises(ValueError, match="out of range"):
        suite.update(BATCHES[0][0] + 1, BATCHES[0][1])
    same(after(suite, BATCHES[1]), {key: after(metric, BATCHES[1]) for key, metric in alone.items()})


def test_members_can_be_added_later():
    suite = SegmentationSuite(["iou"], **OPTIONS)
    suite.add_metrics({"dice": Dice(**OPTIONS)})
    same(after(suite, *BATCHES)["dice"], after(Dice(**OPTIONS), *BATCHES))


def test_per_class_keys_are_flat_scalars():
    options = {**OPTIONS, "include_background": False}
    suite = SegmentationSuite(per_class=True, class_names=NAMES, prefix="train/", **options).clone(prefix="val/")
    assert isinstance(suite, MetricCollection)
    for values, batches in ((suite(*BATCHES[0]), BATCHES[:1]), (after(suite, BATCHES[1]), BATCHES)):
        assert values.keys() == {f"val/{key}" for key in DEFAULT_KEYS} | {
            f"val/{key}/{name}" for key in CLASS_KEYS for name in NAMES[1:]
        }
        for key in CLASS_KEYS:
            expected = after(METRICS[key](average="none", **options), *batches)
            same(torch.stack([values[f"val/{key}/{name}"] for name in NAMES[1:]]), expected[1:])
    same({key: metric.compute() for key, metric in suite.items()}, values)


def test_plot():
    suite = SegmentationSuite(["iou", "hosur"], per_class=True, **OPTIONS)
    after(suite, *BATCHES)
    assert len(suite.plot()) == 6
    assert len(suite.plot(together=True)[1].lines) == 6
    pyplot.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metrics": ["iuo"]}, "one of 'block_error'.*got 'iuo'"),
        ({"metrics": []}, "empty"),
        ({"metrics": 19}, "one of 'block_error'.*got 19"),
        ({"metrics": {"nsd_0.5": "surface_dice"}}, "'nsd_0.5' cannot name a member"),
        ({"metrics": {"worst": "hd95"}}, "'worst' cannot name a member"),
        ({"from_logits": "false"}, "from_logits must be one of True, False"),
        ({"keep_samples": "no"}, "keep_samples must be one of True, False"),
        ({"metrics": ["iou", IoU()]}, "same name"),
        ({"metrics": dict.fromkeys("ab", IoU())}, "twice"),
        ({"metrics": ["hosur"], "spatial_dims": 3}, "2D"),
        ({"num_clases": 3}, "Unknown option num_clases"),
        ({"num_classes": 3, "per_class": True, "class_names": ["a", "b"]}, "3 different names"),
        ({"num_classes": 2, "per_class": True, "class_names": ["a", "a"]}, "2 different names"),
    ],
)
def test_bad_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        SegmentationSuite(**options)


def test_memory_is_flat_over_ten_thousand_steps():
    suite, (preds, target) = SegmentationSuite(**OPTIONS), batch(0, images=1, size=(8, 8))

    def footprint(steps):
        for _ in range(steps):
            suite.update(preds, target)
        sys._clear_type_cache()  # the interpreter's own, which is bounded but fills slowly
        gc.collect()
        return len(gc.get_objects()), tracemalloc.get_traced_memory()[0]

    # Multiples of 32, so that as many updates wait for their formulas each time.
    objects, _ = footprint(96)
    assert footprint(9_728)[0] <= objects + 20
    tracemalloc.start()
    try:
        _, size = footprint(96)
        assert footprint(96)[1] <= size + 10_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("multilabel", [False, True])
def test_an_object_that_is_the_ignore_index_is_not_scored(multilabel):
    masks = torch.tensor([[[[0, 1, 1, 0]]], [[[0, 0, 1, 1]]]])
    values = SegmentationSuite(sorted(CLASS_KEYS), ignore_index=1, multilabel=multilabel)(*masks)
    assert all(value.isnan() for value in values.values())
