"""Every accepted layout of predictions and targets, brought to one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from torchseg_metrics._inputs.options import Reading

Images: TypeAlias = Tensor | Sequence[Tensor]

MOST_PIXELS = 2**31 - 2**10


class Arranged(NamedTuple):
    """Images of one size. ``preds`` is (N, channels, ...); ``target`` is (N, references, channels, ...).

    Labels have one channel, unless ``multilabel``.
    """

    preds: Tensor
    target: Tensor


def plain_tensor(name: str, value: Any) -> Tensor:
    """A real, dense tensor, without its subclass or its graph."""
    if not isinstance(value, Tensor):
        raise ValueError(
            f"{name} must be a tensor or a list of tensors, got {type(value).__name__}. "
            "Convert arrays with torch.as_tensor."
        )
    if value.is_complex() or value.layout != torch.strided or value.is_nested:
        raise ValueError(f"{name} must be dense and real, got a {value.layout} tensor of {value.dtype}.")
    if type(value) is not Tensor:
        value = value.as_subclass(Tensor)
    return value.detach() if value.requires_grad else value


def _refusal(problem: str, preds: Tensor, target: Tensor) -> ValueError:
    return ValueError(f"Got preds of shape {tuple(preds.shape)} and target of shape {tuple(target.shape)}: {problem}")


def _axes_advice(reading: Reading) -> str:
    size = "D, H, W" if reading.spatial_dims == 3 else "H, W"
    shape = "N, " + "A, " * reading.multi_reference + "C, " * reading.multilabel + size
    return (
        f"the target should be ({shape}), and preds the same labels or (N, C, {size}) float scores. "
        f"Pass spatial_dims={5 - reading.spatial_dims} for {'images' if reading.spatial_dims == 3 else 'volumes'}, "
        "multilabel=True for one-hot or overlapping masks, or multi_reference=True for several targets an image."
    )


def _check_channels(channels: int, target_channels: int, is_scores: bool, reading: Reading) -> str | None:
    """What is wrong with the channel counts, if anything."""
    classes = reading.num_classes
    if reading.multilabel:
        if channels != target_channels or classes not in (None, channels):
            return f"multilabel=True needs {classes or 'the same number of'} channels in both, one for each class."
    elif target_channels != 1 or (channels != 1 and not is_scores):
        return _axes_advice(reading)
    elif is_scores and classes is None and channels > 2 and not reading.any_ids:
        return f"binary scores have one or two channels. For {channels} classes pass num_classes={channels}."
    elif is_scores and classes is not None and channels != classes and (channels, classes) != (1, 2):
        return (
            f"float predictions are scores, so num_classes={classes} needs {classes} channels on axis 1, "
            f"not {channels}. For labels pass preds.long()."
        )
    return None


def _arrange(preds: Any, target: Any, reading: Reading, *, listed: bool) -> Arranged:
    preds, target = plain_tensor("preds", preds), plain_tensor("target", target)
    if preds.device != target.device:
        raise ValueError(f"preds is on {preds.device} and target on {target.device}. Move them to one device.")
    dims, references = reading.spatial_dims, reading.multi_reference
    pred_axes, target_axes = list(preds.shape[:-dims]), list(target.shape[:-dims])
    if min(preds.ndim, target.ndim) < dims:
        raise _refusal(_axes_advice(reading), preds, target)
    if listed or len(target_axes) == references + reading.multilabel:
        # One image, which may have a batch axis of 1 on either side.
        pred_axes = pred_axes if len(pred_axes) == 2 else [1, *pred_axes]
        target_axes = target_axes if len(target_axes) == references + 2 else [1, *target_axes]
    elif not pred_axes:
        pred_axes = [1]
    if not references:
        target_axes.insert(1, 1)
    if not reading.multilabel:
        pred_axes += [1] * (len(pred_axes) == 1)
        target_axes += [1] * (len(target_axes) == 2)
    if len(pred_axes) != 2 or len(target_axes) != 3 or (listed and target_axes[0] != 1):
        raise _refusal(_axes_advice(reading), preds, target)

    size = target.shape[-dims:]
    if preds.shape[-dims:] != size:
        problem: str | None = "the sizes differ. Resize the scores to the target, and keep classes on axis 1."
    elif pred_axes[0] != target_axes[0]:
        problem = f"the batch sizes differ; {_axes_advice(reading)}"
    elif 0 in (*size, pred_axes[1], *target_axes[1:]):
        problem = "only the batch axis may be empty."
    elif math.prod(size) > MOST_PIXELS:
        problem = f"an image has at most {MOST_PIXELS} pixels. Score it in tiles."
    else:
        problem = _check_channels(pred_axes[1], target_axes[2], preds.is_floating_point(), reading)
    if problem:
        raise _refusal(problem, preds, target)
    return Arranged(preds.view(*pred_axes, *size), target.view(*target_axes, *size))


def arrange(preds: Images, target: Images, reading: Reading) -> list[Arranged]:
    """One ``Arranged`` for a batch, or one for each image of a list."""
    if not isinstance(preds, list | tuple) and not isinstance(target, list | tuple):
        return [_arrange(preds, target, reading, listed=False)]
    preds, target = (
        images if isinstance(images, list | tuple) else list(torch.atleast_1d(plain_tensor(name, images)))
        for name, images in (("preds", preds), ("target", target))
    )
    if len(preds) != len(target):
        raise ValueError(f"Got {len(preds)} predictions and {len(target)} targets; their numbers must match.")
    arranged = [_arrange(*pair, reading, listed=True) for pair in zip(preds, target, strict=True)]
    if len({(image.target.device, image.target.shape[2]) for image in arranged}) > 1:
        raise ValueError("The images of a list must be on one device and have the same number of channels.")
    return arranged
