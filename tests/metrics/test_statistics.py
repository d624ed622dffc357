"""Intervals and the paired test hold their levels, in seeded simulations of overlap scores."""

import numpy as np
import pytest
import torch
from scipy.stats import permutation_test

from torchseg_metrics import Dice, IoU, SegmentationSuite
from torchseg_metrics.core.statistics import Series, intervals, swap_test

TRIALS = 300


def overlaps(generator, images, misses):
    """A model's shared and joint pixels, on objects of very different sizes that it finds well or not at all."""
    sizes = np.exp(generator.normal(6, 0.7, images))
    found = generator.beta(6, 1.5, (2, images)) * (generator.random((2, images)) >= misses)
    return [torch.from_numpy(np.stack([share * sizes, sizes], axis=1)) for share in found]


def as_tallies(metric, counts):
    shared, union = counts.T
    ratio = (shared, union) if metric.pool == "dataset" else (2 * shared / (shared + union), union * 0 + 1)
    return torch.stack([*ratio, 0 * union, 0 * union], dim=1)[..., None]


@pytest.mark.parametrize("misses", [0, 0.05])
@pytest.mark.parametrize("images", [6, 10, 20, 50, 200])
@pytest.mark.parametrize("kind", [IoU, Dice])
def test_a_95_percent_interval_covers_at_least_90(kind, images, misses):
    metric, generator = kind(), np.random.default_rng(images)
    truth = metric._member.value(as_tallies(metric, overlaps(generator, 400_000, misses)[0]).sum(dim=0))
    series = [metric._series(as_tallies(metric, overlaps(generator, images, misses)[0])) for _ in range(TRIALS)]
    low, high = torch.stack(intervals(series, 0.95, 1000, 0)).T
    assert ((low <= truth) & (truth <= high)).double().mean() >= 0.9
    values = torch.stack([each.reduction(each.tallies.sum(dim=0)) for each in series])
    assert (high - low).median() < 2.5 * 2 * 1.96 * values.std(), "so wide that it says nothing"


def pooled(sums):
    return sums[..., 0] / sums[..., 1]


@pytest.mark.parametrize("images", [2, 3, 5, 6, 7, 8, 10, 15, 30, 200])
def test_equal_models_seldom_get_a_winner(images):
    generator = np.random.default_rng(images)
    p_values = [swap_test(*overlaps(generator, images, 0.05), pooled, 1000, seed) for seed in range(1000)]
    assert np.mean(np.array(p_values) <= 0.05) <= (0.07 if images >= 6 else 0)


def test_the_exact_p_value_is_scipys():
    a, b = overlaps(np.random.default_rng(0), 9, 0)
    b[:, 0] *= 0.8
    both = torch.cat([a, b]).numpy()
    expected = permutation_test(
        (np.arange(9), np.arange(9, 18)),
        lambda one, other: pooled(both[one].sum(axis=0)) - pooled(both[other].sum(axis=0)),
        permutation_type="samples",
    )
    assert swap_test(a, b, pooled, 1000, 0) == pytest.approx(expected.pvalue)


def test_too_few_images_give_no_interval_for_the_value_or_for_a_rare_class():
    target = torch.tensor([[[0, 1, 1]]] * 7 + [[[0, 1, 2]]] * 5)
    suite = SegmentationSuite(["iou"], num_classes=3, per_class=True, keep_samples=True)
    suite.update(target[7:].roll(1, 2), target[7:])
    assert all(ends.isnan().all() for ends in suite.confidence_interval().values())
    suite.update(target[:7], target[:7])
    assert {key for key, ends in suite.confidence_interval().items() if ends.isnan().any()} == {"iou/2"}


@pytest.mark.parametrize("difference", [0, 1e-150, 1])
def test_series_that_share_columns_get_the_intervals_that_they_get_alone(difference):
    torch.manual_seed(0)
    first = torch.randint(1, 9, (300, 2, 3)).double()
    first[:, 0, 0] = torch.arange(300) == 7
    second = first.clone()
    second[200:, 0, 0] += difference
    series = [Series(each, lambda sums: (sums[:, 0] > 0) / sums[:, 1]) for each in (first, second)]
    alone = [intervals([each], 0.9, 200, 0)[0] for each in series]
    torch.testing.assert_close(intervals(series, 0.9, 200, 0), alone, rtol=1e-12, atol=0)
    assert (alone[0][0, 0], alone[1][0, 0] > 0) == (0, difference > 0)
