"""What holds for every measure."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.measures.checks import (
    CLASSWISE,
    MEASURES,
    PARTITION,
    PLANAR,
    WITH_SPACING,
    assert_close,
    assert_matches_oracle,
    computed,
    score,
)
from tests.strategies import Case, as_batch, boxes, cases, checkerboard, corner, discs, noise, predict, void_pixels

VOID = {"num_classes": 4, "ignore_index": 255}
SEEDS = st.integers(0, 2**32 - 1)
few = settings(max_examples=5)
every_measure = pytest.mark.parametrize("name", MEASURES)


def scene(rng, shape=(37, 70)):
    """A prediction, and a target with some void in it."""
    pred, target = discs(rng, shape, np.arange(4)), boxes(rng, shape, np.arange(4))
    return pred, np.where(rng.random(shape) < 0.05, 255, target)


def pad(rng, pred, target, amounts):
    """Void after the target, and noise after the prediction."""
    target = np.pad(target, [(0, amount) for amount in amounts], constant_values=255)
    padded = rng.integers(0, 4, target.shape)
    padded[tuple(map(slice, pred.shape))] = pred
    return padded, target


@every_measure
@few
@given(seed=SEEDS)
def test_padding_changes_nothing(name, each_backend, seed):
    rng = np.random.default_rng(seed)
    for shape in [(37, 70)] if name in PLANAR else [(37, 70), (5, 9, 12)]:
        pair = scene(rng, shape)
        padded = pad(rng, *pair, rng.integers(0, 2 * np.array(shape)))
        options = VOID | {"spatial_dims": len(shape)}
        assert_close(score(name, *padded, **options), score(name, *pair, **options))


@every_measure
@few
@given(data=st.data())
def test_batch_mates_change_nothing(name, device, data):
    case = data.draw(cases(volumes=name not in PLANAR, any_ids=name in PARTITION))
    preds, targets = case.tensors(device)
    alone = [score(name, p[None], t[None], **case.options) for p, t in zip(preds, targets, strict=True)]
    assert_close(score(name, preds, targets, **case.options), torch.cat(alone), atol=0, rtol=0)


@every_measure
def test_a_list_of_mixed_sizes_needs_no_ignore_index(name, device, each_backend):
    rng = np.random.default_rng(0)
    shapes = [(37, 70), (1, 9), (50, 21), (37, 70)]
    preds, targets = (as_batch([boxes(rng, shape, np.arange(4)) for shape in shapes], device) for _ in range(2))
    alone = [score(name, pred, target, num_classes=4) for pred, target in zip(preds, targets, strict=True)]
    assert_close(score(name, preds, targets, num_classes=4), torch.cat(alone))


@every_measure
def test_an_all_void_image_is_undefined_and_left_out(name, each_backend):
    pred, target = map(torch.tensor, scene(np.random.default_rng(0)))
    preds, targets = torch.stack([pred, pred]), torch.stack([torch.full_like(target, 255), target])
    assert score(name, preds, targets, **VOID)[0].isnan().all()
    assert_close(computed(MEASURES[name](**VOID), preds, targets), computed(MEASURES[name](**VOID), pred, target))


@every_measure
def test_several_references_give_the_mean_and_void_ones_are_skipped(name, each_backend):
    rng = np.random.default_rng(1)
    (pred, first), (_, second) = scene(rng), scene(rng)
    references = np.stack([first, np.full_like(first, 255), second])
    expected = torch.stack([score(name, pred, one, **VOID) for one in (first, second)]).nanmean(0)
    assert_close(score(name, pred[None], references[None], multi_reference=True, **VOID), expected)


@pytest.mark.parametrize("name", PARTITION)
@few
@given(seed=SEEDS)
def test_renaming_regions_changes_nothing(name, each_backend, seed):
    rng = np.random.default_rng(seed)
    pair = discs(rng, (37, 70), np.arange(4)), boxes(rng, (37, 70), np.arange(4))
    renamed = [rng.permutation([-(2**40), -1, 255, 2**40 + 255])[labels] for labels in pair]
    options = {"background": None} if name == "object_consistency_error" else {}
    assert_close(score(name, *renamed, **options), score(name, *pair, **options))


@pytest.mark.parametrize("name", [*CLASSWISE, "block_error_parts"])
def test_one_hot_masks_and_binary_masks_score_as_their_class_does(name, each_backend):
    rng = np.random.default_rng(2)
    pair = [torch.tensor(painter(rng, (37, 70), np.arange(4)))[None] for painter in (discs, boxes)]
    expected = score(name, *pair, num_classes=4)
    one_hot = [torch.nn.functional.one_hot(labels, 4).movedim(-1, 1) for labels in pair]
    assert_close(score(name, *one_hot, num_classes=4, multilabel=True), expected)
    assert_close(score(name, *(labels == 2 for labels in pair)), expected[:, 2])


@pytest.mark.parametrize("name", WITH_SPACING)
def test_spacing_follows_its_axes(name, each_backend):
    pair, spacing = scene(np.random.default_rng(3), (6, 9, 14)), [3.0, 0.5, 1.25]
    expected = score(name, *pair, spacing=spacing, spatial_dims=3, **VOID)
    turned = [labels.transpose(2, 0, 1) for labels in pair]
    assert_close(score(name, *turned, spacing=[1.25, 3.0, 0.5], spatial_dims=3, **VOID), expected)


@every_measure
@pytest.mark.parametrize(("count", "void"), [(254, 255), (255, 255), (256, -1), (300, 255)])
def test_class_counts_around_the_range_of_a_byte(name, count, void, device):
    rng, labels = np.random.default_rng(count), np.array([0, void, *range(252, min(count, 258)), count - 1])
    target = boxes(rng, (14, 210), labels, count=12)
    case = Case([predict(rng, target, labels)], [target], {"num_classes": count, "ignore_index": void})
    assert_matches_oracle(name, case, device)


@every_measure
@pytest.mark.parametrize("options", [{}, VOID], ids=["binary", "classes and void"])
def test_wide_images_of_every_texture(name, options, device):
    rng, shape, labels = np.random.default_rng(4), (19, 259), np.arange(options.get("num_classes", 2))
    targets = [painter(rng, shape, labels) for painter in (boxes, discs, noise, checkerboard, corner)]
    preds = [predict(rng, target, labels) for target in targets[:-1]] + [targets[-1][::-1, ::-1]]
    if options:
        targets = [np.where(void_pixels(rng, shape), 255, target) for target in targets]
    assert_matches_oracle(name, Case(preds, targets, options), device)
