import numpy as np
import pytest
from hypothesis import given, settings

from tests import oracles
from tests.measures.checks import (
    CONTOURS,
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    score,
)
from tests.measures.rectangles import MOVED, UNALIGNED, edited
from tests.real_masks import street_pair
from tests.strategies import cases, some_options

CASES = cases(volumes=True, any_ids=True, spacing=True)


def test_moved_rectangle(each_backend):
    assert_printed(score("boundary_displacement_error", MOVED, UNALIGNED), [3.817078])


def test_real_street():
    error = score("boundary_displacement_error", *street_pair(0), num_classes=19, ignore_index=255)
    assert_printed(error, [5.101761])


@settings(max_examples=60)
@given(CASES)
def test_displacement_matches_the_oracle(device, case):
    assert_matches_oracle("boundary_displacement_error", case, device)


@settings(max_examples=60)
@given(CASES, some_options(tolerance=[0, 1, 1.5, 2, 5, 40]))
def test_contour_f1_matches_the_oracle(device, case, options):
    assert_matches_oracle("contour_f1", case, device, **options)


@pytest.mark.parametrize("name", CONTOURS)
@settings(max_examples=15)
@given(case=CASES)
def test_class_is_the_mean_over_images(name, device, case):
    expected = oracles.class_scores(name, case.preds, case.targets, **case.options)
    assert_class_matches(CONTOURS[name], case, device, expected)


def test_images_without_a_boundary(each_backend):
    blank = np.zeros((3, 4), int)
    dot = edited(blank, (1, 1), 1)
    preds, targets = np.stack([blank, blank, dot]), np.stack([blank + 1, dot, blank])
    assert_close(score("boundary_displacement_error", preds, targets), [0, 5, 5])
    assert_close(score("contour_f1", preds, targets), [1, 0, 0])


def test_stripes_one_pixel_wide_have_a_boundary(each_backend):
    stripes = np.array([[0, 1, 0, 1, 0, 1]])
    assert_close(score("boundary_displacement_error", np.array([[0, 1, 1, 1, 1, 1]]), stripes), [10 / 6 / 2])
