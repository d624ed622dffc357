import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracles
from tests.measures.checks import (
    BACKENDS,
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    computed,
    score,
)
from tests.measures.rectangles import ALIGNED, MOVED, PREDICTIONS, UNALIGNED, edited
from tests.real_masks import davis_pair, street_pair
from tests.strategies import as_batch, cases, some_options
from torchseg_metrics import BlockError

PARTS = ["miss", "foreground_false_alarm", "background_false_alarm"]
STREET = {"num_classes": 19, "ignore_index": 255}
BLOCK_SIZES = st.sampled_from(
    [{}]
    + [
        {"foreground_block": small, "background_block": large}
        for small, large in [((2, 3), (4, 9)), ((5, 2), (5, 2)), ((3, 7), (9, 7)), ((17, 17), (34, 68))]
    ]
)
CURVES = some_options(noise_ratio=[0.05, 0.25, 0.3, 0.5], exponent=[0.25, 0.5, 0.75])
NORMALIZE = some_options(normalize=["errors"])


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("blank", [1, 0, 0]),
        ("inverted", [1, 0, 1]),
        ("region missed", [0.027778, 0, 0]),
        ("scattered misses", [0, 0, 0]),
        ("region invented", [0, 0, 0.020833]),
        ("scattered false alarms", [0, 0, 0]),
    ],
)
def test_aligned_rectangle(prediction, expected, each_backend):
    assert_printed(score("block_error_parts", PREDICTIONS[prediction], ALIGNED), [expected])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0.029508, 0.023868, 0.000936]),
        ({"normalize": "errors"}, [0.078689, 0.136391, 0.006344]),
        ({"exponent": 0.5}, [0.064418, 0.051926, 0.007671]),
    ],
)
def test_moved_rectangle(options, expected, each_backend):
    assert_printed(score("block_error_parts", MOVED, UNALIGNED, **options), [expected])
    assert_printed(score("block_error", MOVED, UNALIGNED, **options), [np.mean(expected)])
    for part, value in zip(PARTS, expected, strict=True):
        assert_printed(score("block_error", MOVED, UNALIGNED, part=part, **options), [value])


def test_real_object(each_backend):
    parts = score("block_error_parts", *davis_pair("blackswan_00016.png"))
    assert_printed(parts, [[0.00288133, 0.00782806, 0.00000053]], 8)


def test_real_street(each_backend):
    (parts,) = score("block_error_parts", *street_pair(0), **STREET)
    assert_printed(parts.double().nanmean(0), [0.06905416, 0.01016763, 0.00175413], 8)
    assert_printed(parts[13], [0.00824116, 0.00416127, 0], 8)


def test_real_streets_through_the_class():
    metric = BlockError(**STREET)
    assert_printed(computed(metric, *map(torch.tensor, street_pair(0))), 0.02699197, 8)
    assert_printed(computed(metric, *map(torch.tensor, street_pair(1))), 0.02517383, 8)


@settings(max_examples=80)
@given(cases(multilabel=True), BLOCK_SIZES, CURVES, NORMALIZE)
def test_parts_match_the_oracle(device, case, sizes, curve, normalize):
    assert_matches_oracle("block_error_parts", case, device, **sizes, **curve, **normalize)


@given(cases(multilabel=True))
def test_score_matches_the_oracle(device, case):
    assert_matches_oracle("block_error", case, device)


@given(cases(), BLOCK_SIZES, CURVES)
def test_map_matches_the_oracle(device, case, sizes, curve):
    options = case.options | sizes | curve
    pairs = zip(case.preds, case.targets, strict=True)
    expected = [oracles.image_scores("block_error_map", [pred], [target], **options)[0] for pred, target in pairs]
    for backend in BACKENDS.values():
        with backend():
            pictures = score("block_error_map", *case.tensors(device), **options)
        for picture, oracle in zip(pictures, expected, strict=True):
            assert_close(picture, np.nan_to_num(oracle))


@given(cases(multilabel=True), st.sampled_from([None, *PARTS]))
def test_class_averages_over_images_then_classes_then_parts(device, case, part):
    parts = oracles.class_scores("block_error_parts", case.preds, case.targets, **case.options)
    parts = oracles.defined_mean(parts.reshape(-1, 3))
    expected = parts[PARTS.index(part)] if part else oracles.defined_mean(parts)
    assert_class_matches(BlockError, case, device, expected, part=part)


def test_enhanced_error_equal_to_the_noise_ratio_takes_no_neighbours(device):
    # R = 5/8, g = 1 and T = 1/4 give a base of 1/2; R = 19/64 gives 1/16, whose root is exactly T.
    target = np.ones((8, 16), int)
    pred = np.hstack([(np.arange(64) >= wrong).reshape(8, 8) for wrong in (40, 19)]).astype(int)
    options = {"foreground_block": (8, 8), "background_block": (8, 8), "noise_ratio": 0.25, "exponent": 0.5}
    for backend in BACKENDS.values():
        with backend():
            parts = score("block_error_parts", as_batch([pred], device), as_batch([target], device), **options)
        assert_close(parts[0, 0], (0.5**0.5 / 2 + 0.25) / 2)


@given(st.integers(0, 1000), st.integers(10, 16), st.booleans())
def test_a_region_scores_worse_than_as_many_scattered_pixels(seed, side, missed):
    rng = np.random.default_rng(seed)
    target = edited(np.zeros((96, 192), int), np.s_[:, :96], 1)
    top, left = rng.integers(0, 96 - side, 2) + np.array([0, 0 if missed else 96])
    region = edited(target, np.s_[top : top + side, left : left + side], not missed)
    # At most one pixel in twelve of any block, which is under the noise ratio.
    lattice = np.argwhere(edited(np.zeros_like(target), np.s_[::3, ::4], 1) & (target == missed))
    scattered = edited(target, tuple(rng.permutation(lattice)[: side * side].T), not missed)
    assert (region != target).sum() == (scattered != target).sum()
    assert score("block_error", region, target) > score("block_error", scattered, target) == 0


def test_a_stray_pixel_of_a_new_class_cannot_improve_the_score():
    stray = edited(MOVED, (0, 0), 2)
    clean, strayed = (score("block_error", pred, UNALIGNED, num_classes=3) for pred in (MOVED, stray))
    assert strayed >= clean > 0


def test_a_class_that_never_appeared_shows_nan():
    pred, target = torch.tensor(edited(MOVED, np.s_[:12, :16], 2)), torch.tensor(UNALIGNED)
    values = computed(BlockError(num_classes=4, average="none"), pred, target)
    assert values.isnan().tolist() == [False, False, False, True]
    assert_close(score("block_error_parts", pred, target, num_classes=4)[0, 3], [np.nan, np.nan, 0])


@pytest.mark.parametrize(
    "options",
    [
        {"background_block": (12, 12)},
        {"foreground_block": (0, 8)},
        {"noise_ratio": 1.0},
        {"noise_ratio": -0.1},
        {"exponent": 0},
        {"normalize": "some"},
        {"part": "hit"},
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        BlockError(**options)
