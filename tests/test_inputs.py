"""Every form of input gives the score of plain int64 labels, and everything else is refused by name."""

from math import inf, nan

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors

import torchseg_metrics as tm
from tests.measures.checks import (
    BACKENDS,
    MEASURES,
    PARTITION,
    PLANAR,
    WITH_SPACING,
    assert_close,
    computed,
    score,
)
from tests.strategies import boxes, discs

FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.uint16, torch.int32, torch.uint32, torch.uint64]
# One measure for each way of reading pixels.
FAMILIES = ["iou", "block_error", "hosur", "variation_of_information", "hausdorff_distance", "boundary_f1"]
THREE = {"num_classes": 3}
every_measure = pytest.mark.parametrize("name", MEASURES)
every_family = pytest.mark.parametrize("name", FAMILIES)


def labels(count, shape=(2, 21, 34)):
    rng = np.random.default_rng(0)
    return tuple(
        torch.tensor(np.stack([painter(rng, shape[1:], np.arange(count)) for _ in range(shape[0])]))
        for painter in (discs, boxes)
    )


def one_hot(labels, count):
    return torch.nn.functional.one_hot(labels, count).movedim(-1, 1)


def logits(labels, count):
    return 6 * one_hot(labels, count).float().contiguous() - 2


def strided(tensor):
    return tensor.repeat_interleave(2, -1)[..., ::2]


def column_major(tensor):
    return tensor.mT.contiguous().mT


def assert_same_score(name, given, plain, options, plain_options=None):
    expected = score(name, *plain, **(options if plain_options is None else plain_options))
    assert_close(score(name, *given, **options), expected, atol=0, rtol=0)


CLASS_FORMS = {
    "channel axis on both": lambda p, t: (p[:, None], t[:, None]),
    "channel axis on the prediction": lambda p, t: (p[:, None], t),
    "channel axis on the target": lambda p, t: (p, t[:, None]),
    "lists": lambda p, t: (list(p), list(t)),
    "a tensor and a list": lambda p, t: (p, list(t)),
    "lists with a channel axis": lambda p, t: (list(p[:, None]), list(t[:, None])),
    "strided": lambda p, t: (strided(p), strided(t)),
    "column-major": lambda p, t: (column_major(p), column_major(t)),
    "torchvision masks": lambda p, t: (tv_tensors.Mask(p), tv_tensors.Mask(t)),
    "float target": lambda p, t: (p, t.float()),
    "bfloat16 target that requires grad": lambda p, t: (p, t.bfloat16().requires_grad_()),
    "logits": lambda p, t: (logits(p, 3), t),
    "logits and a target with a channel axis": lambda p, t: (logits(p, 3), t[:, None]),
    "probabilities": lambda p, t: (logits(p, 3).softmax(1), t),
    "log probabilities with -inf": lambda p, t: (one_hot(p, 3).float().log(), t),
    "channels-last logits": lambda p, t: (logits(p, 3).contiguous(memory_format=torch.channels_last), t),
    "strided logits": lambda p, t: (strided(logits(p, 3)), t),
    "logits that require grad": lambda p, t: (logits(p, 3).requires_grad_() * 2, t),
    "a list of logits": lambda p, t: (list(logits(p, 3)), list(t)),
}
BINARY_FORMS = {
    "bool": lambda p, t: (p.bool(), t.bool(), {}),
    "bool and integers": lambda p, t: (p.bool(), t, {}),
    "floats that are 0 or 1": lambda p, t: (p.float(), t.float(), {}),
    "probabilities": lambda p, t: (0.2 + 0.6 * p, t, {}),
    "probabilities with a channel axis": lambda p, t: (0.2 + 0.6 * p[:, None], t[:, None], {}),
    "a probability at the threshold is background": lambda p, t: (0.5 + 0.25 * p, t, {}),
    "another threshold": lambda p, t: (0.6 + 0.2 * p, t, {"threshold": 0.7}),
    "logits": lambda p, t: (9.0 * p - 4, t, {"from_logits": True}),
    "logits that look like probabilities": lambda p, t: (0.25 * p, t, {"from_logits": True}),
    "logits and a threshold": lambda p, t: (2.0 + p, t, {"from_logits": True, "threshold": 0.9}),
    "infinite logits": lambda p, t: ((p - 0.5) * inf, t, {"from_logits": True}),
    "two channels": lambda p, t: (logits(p, 2), t, {}),
    "unchecked": lambda p, t: (p, t, {"validate_args": False}),
}


@pytest.mark.parametrize("form", CLASS_FORMS)
def test_forms_of_class_labels(form, device):
    plain = [tensor.to(device) for tensor in labels(3)]
    for name in MEASURES:
        assert_same_score(name, CLASS_FORMS[form](*plain), plain, THREE)


@pytest.mark.parametrize("form", BINARY_FORMS)
def test_forms_of_binary_masks(form, device):
    plain = [tensor.to(device) for tensor in labels(2)]
    *given, options = BINARY_FORMS[form](*plain)
    for name in MEASURES:
        assert_same_score(name, given, plain, options, {})


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_every_integer_dtype(dtype, device):
    preds, target = (tensor.to(device) for tensor in labels(3))
    target[:, 5:9] = 100
    for name in FAMILIES:
        given = preds.to(dtype), target.to(dtype)
        assert_same_score(name, given, (preds, target), THREE | {"ignore_index": 100})
        assert_same_score(name, given, (preds, target), {"num_classes": 101})
    assert_same_score("variation_of_information", given, (preds, target), {})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("dtype", "label", "ignore_index"),
    [(torch.uint8, 255, -1), (torch.uint8, 156, -100), (torch.uint8, 0, 256)],
)
def test_an_ignore_index_outside_the_dtype_does_not_wrap(dtype, label, ignore_index, backend):
    preds, target = torch.tensor([[1, 1]], dtype=dtype), torch.tensor([[1, label]], dtype=dtype)
    with BACKENDS[backend]():
        assert score("pixel_accuracy", preds, target, num_classes=256, ignore_index=ignore_index) == 0.5
        assert score("variation_of_information", preds, target, ignore_index=ignore_index) == 1


@every_family
def test_one_image_is_a_batch_of_one(name):
    preds, target = labels(3)
    assert_same_score(name, (preds[0], target[0]), (preds[:1], target[:1]), THREE)
    assert_same_score(name, (logits(preds, 3)[0], target[0]), (preds[:1], target[:1]), THREE)


@every_measure
def test_an_empty_batch_has_no_scores(name):
    preds, target = labels(3)
    columns = score(name, preds, target, **THREE).shape[1:]
    assert score(name, preds[:0], target[:0], **THREE).shape == (0, *columns)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in PLANAR])
def test_forms_of_volumes(name):
    plain = preds, target = labels(3, (2, 5, 8, 9))
    options = THREE | {"spatial_dims": 3}
    channels_last = logits(preds, 3).contiguous(memory_format=torch.channels_last_3d)
    assert_same_score(name, (channels_last, target[:, None]), plain, options)
    assert_same_score(name, (preds[0], target[0]), (preds[:1], target[:1]), options)


@every_family
def test_scores_against_several_references(name):
    preds, target = labels(3)
    references, options = torch.stack([target, target.flip(-1), preds], 1), THREE | {"multi_reference": True}
    assert_same_score(name, (logits(preds, 3), list(references)), (preds, references), options)


@pytest.mark.parametrize("name", [name for name in FAMILIES if name not in PARTITION])
def test_multilabel_scores_are_thresholded_channel_by_channel(name):
    plain = preds, target = [torch.stack([mask > 0, mask > 1, mask != 1], 1) for mask in labels(3)]
    options = THREE | {"multilabel": True}
    assert_same_score(name, (0.1 + 0.8 * preds, target.float()), plain, options)
    assert_same_score(name, (3.0 * preds - 1, target), plain, options | {"from_logits": True}, options)


@every_measure
def test_inputs_are_left_as_they_were(name):
    preds, target = (tensor.to(torch.uint8) for tensor in labels(3))
    target[:, 3] = 255
    before = preds.clone(), target.clone()
    score(name, preds, target, ignore_index=255, **THREE)
    assert torch.equal(preds, before[0])
    assert torch.equal(target, before[1])


@every_family
def test_scores_that_require_grad_leave_no_graph(name):
    preds, target = labels(3)
    assert not MEASURES[name](**THREE)(logits(preds, 3).requires_grad_(), target).requires_grad


@pytest.mark.parametrize("name", WITH_SPACING)
def test_forms_of_spacing(name, device):
    preds, target = (tensor.to(device) for tensor in labels(3))
    rows = [[0.5, 2.0], [3.0, 1.0]]
    by_image = [score(name, preds[i], target[i], spacing=tuple(rows[i]), **THREE) for i in range(2)]
    expected = torch.cat(by_image).nanmean(0).nanmean()
    for spacing in (rows, torch.tensor(rows), torch.tensor(rows, device=device, dtype=torch.float64)):
        metric = MEASURES[name](spacing=(7, 7), **THREE).to(device)
        assert_close(computed(metric, preds, target, spacing=spacing), expected)


# Few values, so that ties abound; each is exact in every float dtype.
SCORES = torch.tensor([-inf, -3.0, -(2.0**-14), -0.0, 0.0, 2.0**-24, 1.0, 1.0078125, 4096.0, inf])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "last"])
@settings(max_examples=15)
@given(
    count=st.sampled_from([2, 3, 19, 150, 300]),
    shape=st.sampled_from([(1, 1), (3, 5), (9, 67), (70, 131)]),
    values=st.lists(st.integers(0, len(SCORES) - 1), min_size=2, max_size=5, unique=True),
)
def test_scores_become_labels_as_in_argmax(dtype, layout, device, count, shape, values):
    picks = np.random.default_rng(0).choice(values, (2, count, *shape))
    scores = SCORES[picks].to(device, dtype, memory_format=layout)
    for backend in BACKENDS.values():
        with backend():
            assert score("pixel_accuracy", scores, scores.argmax(1), num_classes=count).tolist() == [1, 1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_signed_zeros_tie(dtype, backend, device):
    scores = torch.tensor([[-0.0, 0.0], [0.0, -0.0]], dtype=dtype, device=device).view(1, 2, 1, 2)
    background = torch.zeros(1, 1, 2, dtype=torch.long, device=device)
    with BACKENDS[backend]():
        assert score("pixel_accuracy", scores, background) == 1
        assert score("pixel_accuracy", scores[:, 0], background) == 1
        assert score("pixel_accuracy", scores[:, 0], background, from_logits=True) == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.7, 0.999])
def test_every_half_precision_score_meets_the_threshold_as_it_would_in_float64(dtype, threshold, backend):
    every = torch.arange(-(2**15), 2**15).short().view(dtype)
    every = every[~every.isnan()][None]
    probabilities = every[(every >= 0) & (every <= 1)][None]
    cut = np.log(threshold / (1 - threshold))
    with BACKENDS[backend]():
        target = probabilities.double() > threshold
        assert score("pixel_accuracy", probabilities, target, threshold=threshold) == 1
        assert score("pixel_accuracy", every, every.double() > cut, threshold=threshold, from_logits=True) == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scores_on_void_pixels_may_be_anything(dtype, backend, device):
    preds, target = (tensor.to(device) for tensor in labels(2))
    target[:, 4:7] = 255
    for scores, junk in [(logits(preds, 2), nan), (preds.float(), nan), (preds.float(), 9.0)]:
        scores[..., 4:7, :] = junk
        with BACKENDS[backend]():
            for name in ("iou", "block_error", "contour_f1"):
                assert_same_score(name, (scores.to(dtype), target), (preds, target), {"ignore_index": 255})


def with_value(tensor, value):
    tensor = tensor.clone()
    tensor.view(-1)[-5] = value
    return tensor


# What came, the options, and words that the message must hold.
BAD_VALUES = {
    "probability above 1": (
        lambda p, t: (with_value(p.float(), 1.5), t),
        {},
        ["from_logits=True", ".long()"],
    ),
    "probability below 0": (lambda p, t: (with_value(p.half(), -0.01), t), {}, ["from_logits=True"]),
    "NaN probability": (lambda p, t: (with_value(p.float(), nan), t), {}, ["NaN"]),
    "NaN logit": (lambda p, t: (with_value(p.bfloat16(), nan), t), {"from_logits": True}, ["NaN"]),
    "NaN class score": (lambda p, t: (with_value(logits(p, 3), nan), t), THREE, ["NaN"]),
    "negative NaN class score": (lambda p, t: (with_value(logits(p, 3).half(), -nan), t), THREE, ["NaN"]),
    "fractional target": (lambda p, t: (p, with_value(t.float(), 0.5)), {}, ["whole"]),
    "NaN target": (lambda p, t: (p, with_value(t.float(), nan)), {}, ["whole"]),
    "void without ignore_index": (lambda p, t: (p, with_value(t, 255)), THREE, ["ignore_index"]),
    "target too large": (lambda p, t: (p, with_value(t, 3)), THREE, ["num_classes"]),
    "prediction too large": (lambda p, t: (with_value(p, 3), t), THREE, ["num_classes"]),
    "negative prediction": (lambda p, t: (with_value(p, -1), t), THREE, ["num_classes"]),
    "label that wraps to a class": (lambda p, t: (p, with_value(t, 2**32 + 1)), THREE, ["num_classes"]),
}
BAD_SHAPES = {
    "other width": (lambda p, t: (p[..., 1:], t), {}, ["33", "34"]),
    "other batch size": (lambda p, t: (p[:1], t), {}, ["1", "2"]),
    "other list length": (lambda p, t: (list(p[:1]), list(t)), {}, ["1", "2"]),
    "other size in a list": (lambda p, t: ([p[0], p[1, 1:]], list(t)), {}, ["20", "21"]),
    "extra axis on both": (
        lambda p, t: (one_hot(p, 3), one_hot(t, 3)),
        THREE,
        ["spatial_dims", "multilabel"],
    ),
    "extra axis on the target": (lambda p, t: (p, torch.stack([t, t], 1)), {}, ["multi_reference"]),
    "too few axes": (lambda p, t: (p[0, 0], t[0, 0]), {}, ["34"]),
    "channels other than the classes": (lambda p, t: (logits(p, 4), t), THREE, ["4", "num_classes"]),
    "one channel for three classes": (lambda p, t: (p.float(), t), THREE, ["num_classes"]),
}
REFUSALS = BAD_VALUES | BAD_SHAPES


def assert_refused(words, call, *arguments, **options):
    with pytest.raises(ValueError) as error:
        call(*arguments, **options)
    assert [word for word in words if word not in str(error.value)] == [], str(error.value)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("fault", REFUSALS)
def test_functions_refuse_at_once_and_name_the_cure(fault, backend, device):
    spoil, options, words = REFUSALS[fault]
    given = spoil(*(tensor.to(device) for tensor in labels(2)))
    with BACKENDS[backend]():
        for name in MEASURES:
            assert_refused(words, score, name, *given, **options)


@pytest.mark.parametrize("fault", REFUSALS)
def test_a_refused_batch_leaves_the_state_as_it_was(fault):
    spoil, options, words = REFUSALS[fault]
    for name in FAMILIES:
        metric = MEASURES[name](**options)
        before = computed(metric, *labels(2))
        assert_refused(words, metric.update, *spoil(*labels(2)))
        assert_refused(words, metric, *spoil(*labels(2)))
        assert metric.compute() == before


@every_family
def test_a_bad_image_late_in_a_list_leaves_the_state_as_it_was(name):
    preds, target = labels(3)
    metric = MEASURES[name](**THREE)
    before = computed(metric, preds, target)
    assert_refused(["num_classes"], metric.update, [target[0], preds[1, :9] + 3], [target[0], target[1, :9]])
    assert metric.compute() == before


@pytest.mark.cuda
@pytest.mark.parametrize("fault", BAD_VALUES)
def test_on_cuda_bad_values_are_raised_by_compute(fault):
    spoil, options, words = BAD_VALUES[fault]
    metric = tm.IoU(**options).cuda()
    assert metric(*spoil(*(tensor.cuda() for tensor in labels(2)))).isnan()
    assert_refused(words, metric.compute)


@pytest.mark.parametrize("fault", BAD_SHAPES)
def test_shapes_are_checked_even_when_values_are_not(fault):
    spoil, options, words = BAD_SHAPES[fault]
    assert_refused(words, score, "iou", *spoil(*labels(2)), validate_args=False, **options)


@pytest.mark.parametrize("fault", BAD_VALUES)
def test_unchecked_bad_values_do_not_reach_other_images(fault):
    spoil, options, _ = BAD_VALUES[fault]
    for name in FAMILIES:
        unchecked = score(name, *spoil(*labels(2)), validate_args=False, **options)
        assert_close(unchecked[0], score(name, *labels(2), **options)[0])


@pytest.mark.parametrize("name", [name for name in MEASURES if name not in PARTITION])
def test_binary_measures_refuse_more_than_two_labels(name):
    preds, target = labels(2)
    assert_refused(["mask > 0"], score, name, preds, 255 * target)
    assert_refused(["num_classes"], score, name, logits(preds, 3), target)


@every_measure
def test_one_class_is_refused(name):
    assert_refused(["num_classes", "out"], MEASURES[name], num_classes=1)
    assert_refused(["num_classes", "out"], score, name, *labels(2), num_classes=1)


@pytest.mark.parametrize("name", PLANAR)
def test_planar_measures_refuse_volumes(name):
    assert_refused(["2D"], score, name, *labels(2, (2, 5, 8, 9)), spatial_dims=3)
    assert_refused(["2D"], MEASURES[name], spatial_dims=3)


@pytest.mark.parametrize("name", PARTITION)
def test_partition_measures_refuse_multilabel(name):
    masks = [one_hot(mask, 3) for mask in labels(3)]
    assert_refused(["multilabel"], score, name, *masks, multilabel=True, **THREE)
    assert_refused(["multilabel"], MEASURES[name], multilabel=True, **THREE)


def test_multilabel_channels_must_match_the_classes():
    masks = [one_hot(mask, 4) for mask in labels(3)]
    assert_refused(["4", "3 channels"], score, "iou", *masks, multilabel=True, **THREE)


@pytest.mark.parametrize(
    "spacing",
    [(1, 1, 1), (1, 0), (1, -2), (1, nan), (1, inf), [[1, 1]] * 3, torch.tensor([[1, 1], [0, 1]])],
    ids=str,
)
def test_bad_spacing_is_refused(spacing):
    assert_refused(["spacing"], score, "hausdorff_distance", *labels(2), spacing=spacing)
    assert_refused(["spacing"], tm.HausdorffDistance().update, *labels(2), spacing=spacing)


@pytest.mark.parametrize(
    "options",
    [{"threshold": 1.5}, {"spatial_dims": 0}, {"num_classes": 0}, {"pool": "batch"}, {"average": "samples"}],
    ids=str,
)
def test_bad_options_are_refused_by_name(options):
    assert_refused(list(options), tm.IoU, **options)


@pytest.mark.parametrize("images", [1, 2, 3])
def test_spacing_that_a_dataloader_transposed_is_never_misread(images):
    preds, target = torch.zeros(2, images, 4, 4, dtype=torch.bool)
    preds[:, 0, 0] = target[:, 1, 1] = True
    collated, score_with = torch.utils.data.default_collate([(1.0, 5.0)] * images), tm.functional.hausdorff_distance
    with pytest.raises(ValueError, match="DataLoader"):
        score_with(preds, target, spacing=collated)
    rows, expected = torch.stack(collated, dim=1), pytest.approx([26**0.5] * images)
    assert score_with(preds, target, spacing=rows).tolist() == expected
    assert score_with(list(preds), list(target), spacing=list(rows)).tolist() == expected


@pytest.mark.parametrize("options", [{"spacing": 1e200}, {"spacing": (1, 1e-200)}, {"one_empty": 1e300}])
def test_lengths_that_float32_cannot_hold_are_refused(options):
    assert_refused(list(options), score, "hausdorff_distance", *labels(2), **options)
