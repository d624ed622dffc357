"""`scale` and `relative`, against the loop oracles and their definitions."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests import oracles, real_masks
from tests.measures.checks import assert_close, score
from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.test_contract import Operators
from tests.strategies import boxes, cases
from torchseg_metrics import HOSUR, BlockError, SegmentationSuite, functional
from torchseg_metrics.metrics import MEASURES

STREET = {"num_classes": 19, "ignore_index": 255}


def auto(shape):
    return max(1, math.floor(math.hypot(*shape) / 578 + 0.5))


def sampled(pred, target, ignore_index, k):
    pred, target, _ = oracles.unpadded(pred, target, ignore_index)
    k = auto(target.shape) if k == "auto" else k
    places = np.ix_(*(list(range(k // 2, length, k)) or [length - 1] for length in target.shape))
    return pred[places], target[places]


def blocks(k):
    return {"foreground_block": (6 * k, 8 * k), "background_block": (12 * k, 16 * k)}


@given(cases(any_ids=True, references=False), st.sampled_from([2, 3, 7, 50, 2**40]))
def test_hosur_scores_the_sampled_labels(device, case, k):
    void = case.options.get("ignore_index")
    expected = [
        oracles.image_scores("hosur_parts", *zip(sampled(*pair, void, k), strict=True), **case.options)[0]
        if (pair[1] != void).any()
        else [math.nan] * 2
        for pair in zip(case.preds, case.targets, strict=True)
    ]
    assert_close(functional.hosur_parts(*case.tensors(device), scale=k, **case.options).cpu(), expected)


@given(cases(multilabel=True), st.sampled_from([2, 3]))
def test_the_block_error_multiplies_its_blocks(device, case, k):
    expected = oracles.image_scores("block_error_parts", case.preds, case.targets, **case.options, **blocks(k))
    assert_close(functional.block_error_parts(*case.tensors(device), scale=k, **case.options).cpu(), expected)


@pytest.fixture(scope="module")
def sizes():
    """Either side of k's first step, which (408, 765) lies on; a strip too thin for a sample; and k = 3."""
    rng, pairs = np.random.default_rng(0), []
    for shape in ((408, 765), (408, 764), (1, 1500), (700, 1300), (30, 40)):
        target = boxes(rng, shape, np.arange(4), 9)
        pairs.append((np.roll(target, (3, 5), (0, 1)), target))
    assert [auto(target.shape) for _, target in pairs] == [2, 1, 3, 3, 1]
    return pairs


def padded(maps):
    return torch.from_numpy(
        np.stack(
            [np.pad(each, [(0, 720 - len(each)), (0, 1900 - each.shape[1])], constant_values=255) for each in maps]
        )
    )


@pytest.mark.parametrize("form", [padded, lambda maps: list(map(torch.from_numpy, maps))], ids=["padded", "listed"])
def test_auto_is_each_images_own(sizes, form, device):
    preds, target = (form(side) for side in zip(*sizes, strict=True))
    preds, target = (
        side.to(device) if form is padded else [each.to(device) for each in side] for side in (preds, target)
    )
    options = OPTIONS if form is padded else {"num_classes": 4}
    small = [score("hosur", *sampled(*pair, 255, "auto"), scale=1, **OPTIONS)[0] for pair in sizes]
    assert_close(functional.hosur(preds, target, **options).cpu(), small)
    grown = [score("block_error", *pair, **blocks(auto(pair[1].shape)), **OPTIONS)[0] for pair in sizes]
    assert_close(functional.block_error(preds, target, scale="auto", **options).cpu(), grown)
    for shades, pair in zip(functional.block_error_map(preds, target, scale="auto", **options), sizes, strict=True):
        expected = score("block_error_map", *pair, **blocks(auto(pair[1].shape)), **OPTIONS)[0]
        assert_close(shades[: len(expected), : expected.shape[1]].cpu(), expected)


def test_auto_never_waits_for_the_padding():
    maps = torch.empty(2, 1024, 2048, dtype=torch.long, device="meta")
    suite = SegmentationSuite(["hosur", "block_error"], scale="auto", relative=True, **OPTIONS).to("meta")
    with Operators() as operators:
        suite.update(maps, maps)
    assert not [name for name in operators.names if "lift_fresh" in name or "local_scalar" in name]


@pytest.mark.parametrize(("scale", "streets", "objects"), [(1, 3, 5), ("auto", 0, 2)])
def test_how_often_hosur_prefers_a_blank_to_a_moved_prediction(scale, streets, objects):
    def prefers_blank(pairs, shift, **options):
        moved = ((np.roll(pred, (shift, shift), (0, 1)), target) for pred, target in pairs)
        return sum(score("hosur", *pair, scale=scale, relative=True, **options)[0] > 1 for pair in moved)

    assert prefers_blank(map(real_masks.street_pair, range(6)), 16, **STREET) == streets
    assert prefers_blank(map(real_masks.davis_pair, real_masks.names("davis_osvos")), 12) == objects


@pytest.mark.parametrize("options", [{}, {"multi_reference": True}, {"scale": 2}])
@pytest.mark.parametrize(
    ("kind", "own"),
    [
        (BlockError, {}),
        (BlockError, {"part": "miss", "average": "none"}),
        (BlockError, {"normalize": "errors"}),
        (HOSUR, {}),
        (HOSUR, {"part": "surf", "upright": False}),
        (HOSUR, {"descriptor": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Sigmoid())}),
    ],
)
def test_relative_divides_by_a_blank_under_the_same_reduction(kind, own, options, device):
    preds, target = batch(1, images=5, size=(50, 70), device=device)
    target = torch.stack([target, target.flip(1)], dim=1) if "multi_reference" in options else target
    blank, options = torch.full_like(preds, 255), OPTIONS | options | own
    raw, nothing = (after(kind(**options).to(device), (side, target)) for side in (preds, blank))
    metric = kind(relative=True, keep_samples=True, **options).to(device)
    assert_close(after(metric, (preds[:2], target[:2]), (preds[2:], target[2:])).cpu(), (raw / nothing).cpu())
    assert (metric(blank, target) == 1).all() and metric.plot_upper_bound is None
    options.pop("average", None)
    function = getattr(functional, metric.key)
    expected = function(preds, target, **options) / function(blank, target, **options)
    assert_close(function(preds, target, relative=True, **options).cpu(), expected.cpu())


def test_relative_is_undefined_where_the_blank_is_perfect():
    preds, target = torch.eye(24, dtype=torch.bool), torch.zeros(24, 24, dtype=torch.bool)
    assert functional.hosur(preds, target, relative=True).isnan().all()
    assert BlockError(relative=True)(~target, target).isnan()
    assert functional.block_error_parts(target, ~target, relative=True).isnan().tolist() == [[False, True, True]]
    assert functional.hosur_parts(target, preds, relative=True)[0, 0] == 1


def test_the_parts_have_keys_that_share_one_pass():
    keys = [key for key in MEASURES if key.startswith(("block_error", "hosur"))]
    preds, target = batch(2, images=1, size=(50, 70))
    with Operators() as operators:
        values = SegmentationSuite(keys, **OPTIONS)(preds, target)
    assert [sum(name in each for each in operators.names) for name in ("block_sums", "boundary_keypoints")] == [1, 1]
    inputs = preds.numpy(), target.numpy()
    block = oracles.defined_mean(oracles.image_scores("block_error_parts", *inputs, **OPTIONS)[0])
    expected = [*block, *oracles.image_scores("hosur_parts", *inputs, **OPTIONS)[0]]
    assert_close([values[key] for key in keys[2:]], expected)


def test_a_suite_hands_options_to_the_members_that_know_them():
    suite = SegmentationSuite(scale=2, pool="image", tolerance=3.5, relative=True)
    assert [suite[key].scale for key in ("hosur", "block_error")] == [2, 2] and suite["hosur"].relative
    assert (suite["iou"].pool, suite["surface_dice"].tolerance, suite["boundary_f1"].tolerance) == ("image", 3.5, None)
    with pytest.raises(ValueError, match="None of iou takes the suite's scale"):
        SegmentationSuite(["iou"], scale=2)
    with pytest.raises(ValueError, match="Give the instance its own scale"):
        SegmentationSuite([HOSUR()], scale=1)
    assert SegmentationSuite([HOSUR(scale=3), "block_error"], scale=1)["hosur"].scale == 3


@pytest.mark.parametrize("scale", [0, 1.5, "2", True, None])
@pytest.mark.parametrize("kind", [HOSUR, BlockError])
def test_other_scales_are_refused(kind, scale):
    with pytest.raises(ValueError, match='"auto" or a whole number'):
        kind(scale=scale)


def test_blocks_stop_growing_where_they_would_be_inexact():
    with pytest.raises(ValueError, match="exact up to scale=386"):
        BlockError(scale=387)
    options = {"foreground_block": (128, 128), "background_block": (256, 256), "noise_ratio": 0.100001, **OPTIONS}
    pair = batch(1, size=(900, 1200))
    same(functional.block_error(*pair, scale="auto", **options), functional.block_error(*pair, **options))
