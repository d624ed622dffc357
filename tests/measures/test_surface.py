import csv

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torchseg_metrics as tm
from tests import oracles
from tests.measures.checks import (
    BOUNDARY,
    DISTANCES,
    WITH_SPACING,
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    score,
)
from tests.measures.rectangles import MOVED, UNALIGNED, edited
from tests.real_masks import data_path, davis_pair
from tests.strategies import Case, boxes, cases, checkerboard, noise, some_options

CASES = cases(volumes=True, multilabel=True, spacing=True)
ONE_EMPTY = some_options(one_empty=[0.0, 373.13, np.nan])
BOTH_EMPTY = some_options(both_empty=[1.0])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("hausdorff_distance", {}, 6.403124),
        ("hausdorff_distance", {"percentile": 95}, 5),
        ("average_surface_distance", {}, 4.303776),
        ("surface_dice", {"tolerance": 4}, 0.549020),
        ("boundary_iou", {}, 0.015544),
    ],
)
def test_moved_rectangle(name, options, expected, each_backend):
    assert_printed(score(name, MOVED, UNALIGNED, **options), [expected])


def test_j_and_f_published_by_davis(each_backend):
    rows = list(csv.DictReader(data_path("davis_osvos", "expected.csv").read_text().splitlines()))
    assert len(rows) == 14
    preds, targets = map(np.stack, zip(*(davis_pair(row["file"]) for row in rows), strict=True))
    for name, column in [("iou", "J"), ("boundary_f1", "F")]:
        assert_printed(score(name, preds, targets, both_empty=1.0), [float(row[column]) for row in rows], 4)


@settings(max_examples=100)
@given(CASES, some_options(percentile=[0, 12.5, 50, 95, 99.9, 100], pooled=[True]), ONE_EMPTY)
def test_hausdorff_matches_the_oracle(device, case, options, empty):
    assert_matches_oracle("hausdorff_distance", case, device, **options, **empty)


@settings(max_examples=60)
@given(CASES, ONE_EMPTY)
def test_average_distance_matches_the_oracle(device, case, empty):
    assert_matches_oracle("average_surface_distance", case, device, **empty)


@settings(max_examples=60)
@given(CASES, some_options(tolerance=[0, 0.5, 1, 2.5, 5, 40]), BOTH_EMPTY, st.booleans())
def test_surface_dice_matches_the_oracle(device, case, options, empty, per_class):
    if per_class and "num_classes" in case.options:
        options = {"tolerance": [1.5 * (index % 4) for index in range(case.options["num_classes"])]}
    assert_matches_oracle("surface_dice", case, device, **options, **empty)


@settings(max_examples=80)
@given(cases(multilabel=True), some_options(tolerance=[0, 1, 2, 5, 70]), BOTH_EMPTY)
def test_boundary_f1_matches_the_oracle(device, case, options, empty):
    assert_matches_oracle("boundary_f1", case, device, **options, **empty)


@settings(max_examples=80)
@given(cases(volumes=True, multilabel=True), some_options(width=[1, 2, 3, 7]), BOTH_EMPTY)
def test_boundary_iou_matches_the_oracle(device, case, options, empty):
    assert_matches_oracle("boundary_iou", case, device, **options, **empty)


@pytest.mark.parametrize(("shape", "width"), [((45, 60), None), ((75, 100), None), ((90, 210), 35)])
def test_band_widths_that_round_at_a_half_or_span_words(shape, width, device):
    target = edited(np.zeros(shape, int), np.s_[2:-3, 4:-1], 1)
    case = Case([np.roll(target, (1, -2), (0, 1))], [target], {})
    assert_matches_oracle("boundary_iou", case, device, width=width)


@pytest.mark.parametrize("name", [*DISTANCES, "boundary_displacement_error"])
@pytest.mark.parametrize(
    ("shape", "spacing"),
    [((210, 230), None), ((210, 230), [0.7, 0.03]), ((30, 24, 70), [0.586, 0.586, 3.3])],
    ids=str,
)
def test_far_apart_and_noisy_masks_match_the_oracle(name, shape, spacing, device):
    rng, labels = np.random.default_rng(0), np.arange(2)
    near, far = (tuple(part(size // 4) for size in shape) for part in (slice, lambda n: slice(-n, None)))
    blank = np.zeros(shape, int)
    preds = [edited(blank, near, painter(rng, shape, labels)[near]) for painter in (noise, checkerboard)]
    targets = [edited(blank, far, noise(rng, shape, labels)[far]), boxes(rng, shape, labels, count=3)]
    assert_matches_oracle(name, Case(preds, targets, {"spatial_dims": len(shape), "spacing": spacing}), device)


@pytest.mark.parametrize("name", DISTANCES | BOUNDARY)
@settings(max_examples=15)
@given(data=st.data())
def test_class_averages_over_images_then_classes(name, device, data):
    case = data.draw(cases(volumes=name != "boundary_f1", multilabel=True, spacing=name in WITH_SPACING))
    expected = oracles.class_scores(name, case.preds, case.targets, **case.options)
    assert_class_matches((DISTANCES | BOUNDARY)[name], case, device, oracles.defined_mean(expected.ravel()))


@pytest.mark.parametrize("name", BOUNDARY)
def test_a_class_that_fills_the_image(name, each_backend):
    full = np.ones((5, 7), int)
    assert_close(score(name, np.stack([full, full, 0 * full]), np.stack([full, 0 * full, full])), [1, 0, 0])


def test_squared_distances_past_32_bits(each_backend):
    pred, target = torch.zeros(2, 2, 70_000, dtype=torch.bool)
    pred[0, 0] = target[0, -1] = True
    assert_close(score("hausdorff_distance", pred, target), [69_999])


@pytest.mark.parametrize(
    ("metric_class", "options"),
    [
        (tm.HausdorffDistance, {"percentile": 101}),
        (tm.HausdorffDistance, {"percentile": -1}),
        (tm.SurfaceDice, {"tolerance": -1}),
        (tm.SurfaceDice, {"tolerance": [1, 2], "num_classes": 3}),
        (tm.BoundaryF1, {"tolerance": -1}),
        (tm.ContourF1, {"tolerance": -1}),
        (tm.BoundaryIoU, {"width": 0}),
    ],
)
def test_bad_options_are_refused_by_name(metric_class, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        metric_class(**options)
