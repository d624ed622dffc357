import json

import numpy as np
import pytest
from scipy.stats import bootstrap

from tests.files.writers import folders
from torchseg_metrics.files import Report, compare, evaluate

# Row masks of very different sizes, so that pooled IoU is far from the mean of the images' IoUs.
SIZES = np.random.default_rng(0).integers(10, 400, 60)
FOUND_A = np.minimum(SIZES - 5, 60)
FOUND_B = FOUND_A + np.random.default_rng(1).integers(0, 5, 60)


def report_of(folder, found, **options):
    preds, targets = (
        {f"{n:02}": np.arange(400)[None] < end for n, end in enumerate(ends)} for ends in (found, SIZES[: len(found)])
    )
    return evaluate(*folders(folder, preds, targets), **{"metrics": ["iou", "miss_rate"], **options})


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    return [report_of(tmp_path_factory.mktemp("masks"), found) for found in (FOUND_A, FOUND_B)]


def test_the_interval_is_scipys_paired_bootstrap_of_the_pooled_value(reports):
    def gain(a, b, sizes, axis=-1):
        return (b.sum(axis) - a.sum(axis)) / sizes.sum(axis)

    data = FOUND_A, FOUND_B, SIZES
    expected = bootstrap(data, gain, paired=True, method="percentile", confidence_level=0.9, random_state=0)
    iou, miss_rate = compare(*reports, level=0.9, resamples=10_000).differences.values()
    assert (iou.a, iou.difference) == pytest.approx((FOUND_A.sum() / SIZES.sum(), gain(*data)))
    assert iou.interval == pytest.approx(list(expected.confidence_interval), rel=0.02)
    # Pairing finds a gain that the reports' own, overlapping, intervals would hide.
    assert reports[0].intervals["iou"][1] > reports[1].intervals["iou"][0]
    assert (iou.better, miss_rate.better) == ("b", "b") and miss_rate.difference < 0
    assert compare(*reversed(reports)).differences["iou"].better == "a"


def test_images_pair_by_name_not_by_place(reports, tmp_path):
    reports[1].save(json=tmp_path / "b.json")
    turned = Report.load(tmp_path / "b.json")
    turned.images.reverse()
    turned.ratios = {key: type(pair)(*(half.flip(0) for half in pair)) for key, pair in turned.ratios.items()}
    assert compare(reports[0], turned) == compare(reports[0], tmp_path / "b.json") == compare(*reports)


def test_a_report_is_no_better_than_itself(reports):
    iou = compare(reports[0], reports[0]).differences["iou"]
    assert (iou.difference, iou.interval, iou.better) == (0, [0, 0], None)


def test_one_image_decides_nothing(tmp_path):
    comparison = compare(report_of(tmp_path / "a", [3]), report_of(tmp_path / "b", [9], metrics=["iou", "dice"]))
    comparison.save(json=tmp_path / "c.json")
    content = json.loads((tmp_path / "c.json").read_text())
    assert (content["differences"]["iou"]["interval"], content["differences"]["iou"]["better"]) == ([None] * 2, None)
    assert content["notes"][0] == "In only one report: miss_rate, dice."


@pytest.mark.parametrize(
    ("found", "options", "message"),
    [
        (FOUND_B[:-2], {}, "only A has 58, 59"),
        (FOUND_B, {"spacing": 2}, "spacing is None in A"),
        (FOUND_B, {"mode": "classes", "num_classes": 2}, "mode is binary in A and classes in B"),
        (FOUND_B, {"metrics": ["dice"]}, "no measure in common"),
    ],
)
def test_reports_that_cannot_be_compared(reports, tmp_path, found, options, message):
    with pytest.raises(ValueError, match=message):
        compare(reports[0], report_of(tmp_path, found, **options))
