"""Each refusal's first hint, followed on the input that most likely caused it, gives the right score."""

import re
from collections import OrderedDict

import pytest
import torch
from torch.nn.functional import interpolate, one_hot
from torch.utils.data import default_collate

from torchseg_metrics import HausdorffDistance, IoU
from torchseg_metrics.functional import hausdorff_distance, surface_dice

CLASSES = torch.zeros(2, 16, 20, dtype=torch.int64)
CLASSES[:, 2:8, 2:10], CLASSES[:, 10:14, 4:16] = 1, 2
OBJECT = (CLASSES == 1).long()
# Predictions that are partly right, so that a blank, a full and a perfect one all score otherwise.
MOVED_CLASSES, MOVED = CLASSES.roll(2, 2), OBJECT.roll(2, 2)
OBJECT_IOU, REST_IOU = 36 / 60, 260 / 284
CLASSES_IOU = (204 / 244 + 36 / 60 + 40 / 56) / 3
OUTLINED = OBJECT.masked_fill(CLASSES == 2, 255)
SHADED = (OBJECT * 225 + (torch.arange(20) * 3 % 30)).long()


def hot(labels):
    return one_hot(labels, 3).movedim(-1, 1)


class ModelOutput(OrderedDict):
    logits = hot(MOVED_CLASSES).float()


LOGITS = hot(MOVED_CLASSES) * 4.0 + 1.5
OVERSHOT = interpolate(MOVED[:, None].float(), scale_factor=4, mode="bicubic")[..., 2::4, 2::4]
HINT = re.compile(r"[Pp]ass ([^;]+?)(?:\.\s|\.$|;|, resized| or more)|with (target > [\d.]+\d)")

CASES = {
    "0/255 target": (MOVED, 255 * OBJECT, {}, OBJECT_IOU),
    "0/255 target of two classes": (MOVED, 255 * OBJECT, {"num_classes": 2}, (OBJECT_IOU + REST_IOU) / 2),
    "0/255 prediction": (255 * MOVED, OBJECT, {"num_classes": 2}, (OBJECT_IOU + REST_IOU) / 2),
    "-1/1 target": (MOVED, 2 * OBJECT - 1, {}, OBJECT_IOU),
    "anti-aliased target": (MOVED, SHADED, {}, OBJECT_IOU),
    "void beside an object": (MOVED.maximum((CLASSES == 2).long()), OUTLINED, {}, OBJECT_IOU),
    "void as -100": (MOVED, OUTLINED.masked_fill(OUTLINED == 255, -100), {}, OBJECT_IOU),
    "class ids": (MOVED_CLASSES, CLASSES, {}, CLASSES_IOU),
    "too few classes": (MOVED_CLASSES, CLASSES, {"num_classes": 2}, CLASSES_IOU),
    "class scores": (LOGITS, CLASSES, {}, CLASSES_IOU),
    "other channels": (LOGITS, CLASSES, {"num_classes": 5}, CLASSES_IOU),
    "logits with a one-hot target": (LOGITS, hot(CLASSES), {}, CLASSES_IOU),
    "logits with a float one-hot target": (LOGITS, hot(CLASSES).float(), {"num_classes": 3}, CLASSES_IOU),
    "both one-hot": (hot(MOVED_CLASSES), hot(CLASSES).bool(), {}, CLASSES_IOU),
    "overlapping masks": (MOVED[:, None].repeat(1, 2, 1, 1), OBJECT[:, None].repeat(1, 2, 1, 1), {}, OBJECT_IOU),
    "volumes": (MOVED[:, None].repeat(1, 12, 1, 1), OBJECT[:, None].repeat(1, 12, 1, 1), {}, OBJECT_IOU),
    "scores of volumes": (LOGITS[None].movedim(2, 1), CLASSES[None], {"num_classes": 3}, CLASSES_IOU),
    "references": (MOVED, OBJECT[:, None].repeat(1, 3, 1, 1), {}, OBJECT_IOU),
    "logits": (MOVED * 8.0 - 4, OBJECT, {}, OBJECT_IOU),
    "small logits": (MOVED * 0.6 - 0.3, OBJECT, {}, OBJECT_IOU),
    "overshoot": (OVERSHOT, OBJECT, {}, OBJECT_IOU),
    "float shades": (MOVED * 200.0 + 20, OBJECT, {}, OBJECT_IOU),
    "float labels": (MOVED_CLASSES.float(), CLASSES, {"num_classes": 3}, CLASSES_IOU),
    "classes last": (LOGITS.movedim(1, -1), CLASSES, {"num_classes": 3}, CLASSES_IOU),
    "a target's last axis": (MOVED, OBJECT[..., None], {}, OBJECT_IOU),
    "soft target": (MOVED, SHADED / 255, {}, OBJECT_IOU),
    "float shades in a target": (MOVED, SHADED + 0.5, {}, OBJECT_IOU),
    "ids through ToTensor": (MOVED_CLASSES, CLASSES / 255, {"num_classes": 3}, CLASSES_IOU),
    "0/1 through ToTensor": (MOVED, OBJECT / 255, {}, OBJECT_IOU),
    "torchvision's dict": (OrderedDict(out=LOGITS), CLASSES, {"num_classes": 3}, CLASSES_IOU),
    "a model's output": (ModelOutput(), CLASSES, {"num_classes": 3}, CLASSES_IOU),
}


def followed(message, inputs, options):
    """Do what the first hint says, word for word."""
    first = HINT.search(message)
    culprit = "preds" if message.startswith("preds") else "target"
    for step in re.split(r" and |, with ", first[1] or first[2]):
        if keyword := re.fullmatch(r"(\w+)=(\S+)", step):
            options[keyword[1]] = eval(keyword[2])
        else:
            name = next((name for name in inputs if name in step), culprit)
            inputs[name] = eval(step, {**inputs, "mask": inputs[culprit]})


@pytest.mark.parametrize("name", CASES)
def test_the_first_hint_gives_the_right_score(name):
    preds, target, options, expected = CASES[name]
    inputs, options = {"preds": preds, "target": target}, dict(options)
    with pytest.raises(ValueError) as refusal:
        IoU(**options)(**inputs)
    followed(str(refusal.value), inputs, options)
    assert IoU(**options)(**inputs).item() == pytest.approx(expected)


def test_a_softmax_is_not_taken_for_sigmoids():
    with pytest.raises(ValueError, match=r"probabilities\. The target is one-hot, so .* leave multilabel out"):
        IoU(multilabel=True)(LOGITS, hot(CLASSES))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_target_that_its_dtype_has_rounded_is_refused(dtype):
    labels = torch.tensor([[3, 2051]])
    with pytest.raises(ValueError, match="integer dtype"):
        IoU(num_classes=3000)(labels, labels.to(dtype))
    assert IoU(num_classes=3000, ignore_index=4096)(labels, torch.tensor([[3, 4096]], dtype=dtype)) == 1


def shifted_dots(images, shift):
    target = torch.zeros(images, 9, 9, dtype=torch.bool)
    target[:, 1, 1] = True
    return target.roll(shift, 1), target


@pytest.mark.parametrize("images", [2, 3])
def test_one_spacing_an_image_is_not_taken_for_one_an_axis(images):
    spacing, inputs = default_collate([0.5, 3.0, 1.0][:images]), shifted_dots(images, 4)
    for given in (spacing, list(spacing)):
        with pytest.raises(ValueError, match=r"pass spacing\[:, None\]"):
            HausdorffDistance().update(*inputs, spacing=given)
    assert hausdorff_distance(*inputs, spacing=spacing[:, None]).tolist() == [2, 12, 4][:images]
    for by_axis in (spacing[None, :2], (0.5, 3.0), torch.tensor([0.5, 0.5])):
        assert hausdorff_distance(*inputs, spacing=by_axis).tolist() == [2] * images


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounded_spacing_is_refused(dtype):
    inputs = shifted_dots(1, 5)
    with pytest.raises(ValueError, match="spacing / 1000"):
        surface_dice(*inputs, spacing=torch.tensor([[0.4, 0.4]], dtype=dtype))
    assert surface_dice(*inputs, spacing=torch.tensor([[400, 400]]) / 1000) == 1
