import math
from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score, roc_curve
from torchmetrics.classification import BinaryAccuracy

from torchseg_metrics import HausdorffDistance, IoU, SegmentationSuite, meta
from torchseg_metrics.core.catalogue import DEFAULT_KEYS

NAN = math.nan
few_values = st.sampled_from([-math.inf, 0.0, 0.25, 0.5, 1.0, math.inf, NAN])
PRI, VOI = "probabilistic_rand_index", "variation_of_information"


def rand_index(one, other):
    return rand_score(one.flatten(), other.flatten())


def information(one, other):
    return variation_of_information(one.numpy(), other.numpy()).sum()


def best_balanced_accuracy(same, different):
    false_rate, true_rate, _ = roc_curve([1] * len(same) + [0] * len(different), [*same, *different])
    return ((true_rate + 1 - false_rate) / 2).max()


def box(top, side=8):
    mask = torch.zeros(24, 32, dtype=torch.long)
    mask[top : top + side, 8 : 8 + side] = 1
    return mask


@given(st.lists(st.tuples(few_values, few_values, st.booleans()), min_size=1), st.booleans())
def test_accuracy_rate_counts_strict_agreement(rows, higher_is_better):
    right = 0
    for first, second, first_preferred in rows:
        winner, loser = (first, second) if first_preferred else (second, first)
        right += winner > loser if higher_is_better else winner < loser
    rate = meta.accuracy_rate(*zip(*rows, strict=True), higher_is_better=higher_is_better)
    assert rate.dtype == torch.float32
    assert rate.item() == pytest.approx(right / len(rows))


@pytest.mark.parametrize("higher_is_better", [True, False])
@pytest.mark.parametrize("vote", [True, False])
def test_ties_and_nans_are_wrong_whatever_the_vote(higher_is_better, vote):
    assert meta.accuracy_rate([1, NAN, 1, NAN], [1, 1, NAN, NAN], [vote] * 4, higher_is_better=higher_is_better) == 0


def test_scores_come_in_any_container_and_keep_their_precision(device):
    first, second = np.array([1 + 1e-12, 0.0])[::-1], torch.ones(2, device=device, requires_grad=True)
    assert meta.accuracy_rate(first, second, np.array([0, 1]), higher_is_better=True) == 1
    assert meta.accuracy_rate(list(first), list(second.detach()), [False, True], higher_is_better=True) == 1


def test_interval_of_independent_pairs_is_the_binomial_one():
    scores = (torch.arange(200) < 150).float()
    interval = meta.accuracy_interval(scores, [0.5] * 200, [True] * 200, higher_is_better=True, resamples=4000)
    assert interval.tolist() == pytest.approx(np.array(stats.binom.interval(0.95, 200, 0.75)) / 200, abs=0.006)


@pytest.mark.parametrize("name", [str, int, torch.tensor, lambda image: ("val", image)])
def test_repeating_an_images_pairs_does_not_narrow_the_interval(name):
    scores = (torch.arange(50) < 40).float().repeat(7)
    pairs = scores, [0.5] * 350, [True] * 350
    groups = [name(image) for image in range(50)] * 7
    interval = meta.accuracy_interval(*pairs, higher_is_better=True, groups=groups, level=0.9, resamples=4000)
    assert interval.tolist() == pytest.approx(np.array(stats.binom.interval(0.9, 50, 0.8)) / 50, abs=0.021)
    assert meta.accuracy_interval(*pairs, higher_is_better=True, level=0.9).diff() < interval.diff() / 2


def test_groups_of_unequal_size_weigh_by_their_pairs():
    # Half of all draws hold both groups, and give 3 right of 4.
    interval = meta.accuracy_interval(
        [1, 1, 1, 0], [0.5] * 4, [True] * 4, higher_is_better=True, groups=torch.tensor([7, 7, 7, -1]), level=0.3
    )
    assert interval.tolist() == [0.75, 0.75]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"first": [1.0]}, "lengths are {'first': 1, 'second': 2"),
        ({"first": []}, "first must hold one number for each pair, and at least one"),
        ({"second": torch.ones(2, 3)}, r"second must hold one number.*\(2, 3\)"),
        ({"second": ["a", "b"]}, "second must hold one number"),
        ({"first_preferred": [7, 4]}, "got 7. For counts of votes"),
        ({"first_preferred": [1, NAN]}, "True or False"),
        ({"higher_is_better": None}, "higher_is_better must be one of True, False"),
        ({"groups": ["a"]}, "groups needs one name.*2 pairs"),
        ({"groups": torch.ones(2, 2)}, "groups needs one name"),
        ({"level": 95}, "level must be between 0 and 1"),
        ({"resamples": 0}, "resamples must be an integer of at least 1"),
    ],
)
def test_bad_scores_and_votes_are_refused(changes, message):
    arguments = {"first": [1, 2], "second": [2, 1], "first_preferred": [True, False], "higher_is_better": True}
    with pytest.raises(ValueError, match=message):
        meta.accuracy_interval(**arguments | changes)


def test_table_matches_other_libraries_on_mixed_sizes_and_references(device):
    generator = torch.Generator().manual_seed(0)
    first, second, target = [], [], []
    for image in range(12):
        size = (6 + image % 3, 9 - image % 2)
        first.append(torch.randint(4, size, generator=generator))
        second.append(torch.randint(4, size, generator=generator))
        target.append(torch.randint(3, (1 + image % 3, *size), generator=generator))
    votes = torch.rand(12, generator=generator) < 0.5
    masks = ([mask.to(device) for mask in side] for side in (first, second, target))

    table = meta.accuracy_table(*masks, votes, multi_reference=True, groups=[0, 1, 2, 3] * 3)

    assert tuple(table) == meta.TABLE_I
    for key, score, sign in ((PRI, rand_index, 1), (VOI, information, -1)):
        one, other = (
            np.array([np.mean([score(mask, r) for r in refs]) for mask, refs in zip(side, target, strict=True)])
            for side in (first, second)
        )
        expected = np.sign(sign * (one - other)) == np.where(votes.numpy(), 1, -1)
        assert 0 < expected.mean() < 1
        assert table[key].correct.tolist() == expected.tolist()
        assert table[key].rate == pytest.approx(expected.mean())
        interval = meta.accuracy_interval(one, other, votes, higher_is_better=sign > 0, groups=[0, 1, 2, 3] * 3)
        assert [table[key].low, table[key].high] == pytest.approx(interval.tolist())


def test_every_measure_prefers_the_truth_and_fails_on_a_tie():
    truth, moved = box(4), box(11)
    first, second = torch.stack([truth, moved, moved, moved]), torch.stack([moved, truth, moved, truth])
    table = meta.accuracy_table(first, second, truth.expand(4, -1, -1), [1, 0, 1, 1], metrics=DEFAULT_KEYS)
    assert {key: result.correct.tolist() for key, result in table.items()} == {
        key: [True, True, False, False] for key in DEFAULT_KEYS
    }


def test_renamed_regions_tie():
    generator = torch.Generator().manual_seed(1)
    masks, target = torch.randint(9, (2, 20, 16, 16), generator=generator)
    table = meta.accuracy_table(masks, 100 - masks, target, [True] * 20)
    assert {result.rate for result in table.values()} == {0}


def test_a_shared_mask_is_scored_against_each_of_its_targets():
    high, low = box(2), box(14)
    table = meta.accuracy_table([high] * 3, [low] * 3, [high, low, high], [True] * 3, metrics=["iou"])
    assert table["iou"].correct.tolist() == [True, False, True]


@pytest.mark.parametrize("wrap", [dict, lambda metrics: SegmentationSuite(metrics, prefix="val/")])
def test_instances_keep_their_options_and_their_state(wrap):
    truth, stray = box(4), box(4)
    stray[23, 31] = 1
    metrics = {"max": HausdorffDistance(), "median": HausdorffDistance(percentile=50), "iou": IoU()}
    metrics["iou"].update(box(8), truth)
    table = meta.accuracy_table([stray], [box(7)], [truth], [True], metrics=wrap(metrics))
    assert {name: result.rate for name, result in table.items()} == {"max": 0, "median": 1, "iou": 1}
    assert metrics["iou"].compute().item() == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"second": []}, "lengths are {'first': 1, 'second': 0"),
        ({"first": [box(4).tolist()]}, "torch.as_tensor"),
        ({"target": {"masks": box(4)}}, "target must be a tensor"),
        ({"target": [box(4).expand(3, -1, -1)]}, "multi_reference=True"),
        ({"first": [box(4) * 5], "metrics": ["iou"]}, "num_classes"),
        ({"metrics": ["hosr"]}, "must be one of.*'hosur'"),
        ({"metrics": [BinaryAccuracy()]}, "BinaryAccuracy is not one of this package's measures"),
    ],
)
def test_bad_masks_and_measures_are_refused(changes, message):
    arguments = {"first": [box(4)], "second": [box(8)], "target": [box(4)], "first_preferred": [True]}
    with pytest.raises(ValueError, match=message):
        meta.accuracy_table(**arguments | changes)


def test_accuracy_prints_as_percentages():
    assert str(meta.Accuracy(0.925, 0.89, 0.955, torch.ones(1))) == "92.5% (89.0 to 95.5)"


@given(st.lists(st.integers(0, 9), min_size=1), st.lists(st.integers(0, 9), min_size=1))
def test_separation_is_the_best_point_of_the_roc_curve(same, different):
    expected = pytest.approx(best_balanced_accuracy(same, different))
    assert meta.separation_rate(same, different, higher_is_better=True).item() == expected
    assert meta.separation_rate(-np.array(same), -np.array(different), higher_is_better=False).item() == expected


@pytest.mark.parametrize(
    ("same", "different", "expected"),
    [
        ([1, 1], [1, 1, 1], Fraction(1, 2)),
        ([0, 0], [1, 1], Fraction(1, 2)),
        ([1, NAN], [0, 0], Fraction(3, 4)),
        ([1], [0, 0, NAN], Fraction(5, 6)),
        ([NAN], [0], Fraction(1, 2)),
        ([NAN], [NAN], 0),
    ],
)
def test_separation_with_ties_nans_and_the_wrong_direction(same, different, expected):
    assert meta.separation_rate(same, different, higher_is_better=True).item() == pytest.approx(float(expected))


def test_same_image_test_matches_other_libraries(device):
    # The second image's people agree, so the result does not depend on which of them is drawn.
    generator = torch.Generator().manual_seed(2)
    wide = torch.randint(3, (5, 6, 9), generator=generator)
    tall = wide[0].rot90(-1).expand(2, -1, -1)
    result = meta.same_image_test([wide.to(device), tall.to(device, torch.uint16)], metrics=[PRI])[PRI]

    pairs = list(combinations(wide, 2))
    same = [rand_index(*pair) for pair in pairs] + [1]
    led_by_wide = [rand_index(one, wide[0]) for one, _ in pairs]
    outcomes = [best_balanced_accuracy(same, [*led_by_wide, rand_index(tall[0], drawn.rot90())]) for drawn in wide]
    assert len(result.correct) == 22
    assert any(result.rate == pytest.approx(outcome) for outcome in outcomes)
    assert result.low <= result.rate <= result.high < 1


def test_same_image_test_draws_only_other_images():
    images = torch.stack([box(top).expand(3, -1, -1) for top in (0, 5, 10, 15)])
    for seed in range(3):
        assert {result.rate for result in meta.same_image_test(images, seed=seed).values()} == {1}
    assert {result.rate for result in meta.same_image_test(images[[0, 0]]).values()} == {0.5}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "at least two images"),
        ([(2, 4, 5)], r"No other image has the size of image 0, \(4, 5\)"),
        ([(2, 4, 5), (2, 6, 6), (3, 5, 4)], "No other image has the size of image 1"),
        ([(2, 4, 5), (1, 4, 5)], "at least two segmentations.*image 1"),
        ([(4, 5), (4, 5)], r"as \(A, H, W\); image 0"),
    ],
)
def test_same_image_test_refuses_what_it_cannot_pair(shapes, message):
    with pytest.raises(ValueError, match=message):
        meta.same_image_test([torch.zeros(shape, dtype=torch.long) for shape in shapes])
