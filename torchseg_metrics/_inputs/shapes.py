"""Every accepted layout of predictions and targets, brought to one."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs import hints
from torchseg_metrics._inputs.config import Config

Images: TypeAlias = Tensor | np.ndarray | Sequence[Tensor] | Sequence[np.ndarray]

MAX_PIXELS = 2**31 - 2**10


class Arranged(NamedTuple):
    """Images of one size. `preds` is (N, channels, ...); `target` is (N, references, channels, ...).

    Labels have one channel, unless `multilabel`. A target of groups has one. With `resize`, the sizes may differ.
    """

    preds: Tensor
    target: Tensor


def from_arrays(images: Any, device: torch.device | None = None) -> Any:
    """NumPy arrays, also in a list, as tensors that share their memory where they can. Anything else as it is."""
    if isinstance(images, list | tuple):
        return [from_arrays(image, device) for image in images]
    if not isinstance(images, np.ndarray) or images.dtype.kind not in "biuf" or np.ma.isMaskedArray(images):
        return images
    if not (images.dtype.isnative and images.flags.writeable) or any(
        n < 0 or n % images.itemsize for n in images.strides
    ):
        images = images.astype(images.dtype.newbyteorder("="))
    return torch.from_numpy(images).to(device or "cpu")


def plain_tensor(name: str, value: Any) -> Tensor:
    """A real, dense tensor, without its subclass or its graph."""
    value = from_arrays(value) if isinstance(value, np.ndarray) else value
    if not isinstance(value, Tensor):
        raise ValueError(
            f"{name} must be a tensor, an array of numbers or a list of them, got {type(value).__name__}. "
            + hints.for_objects(name, value)
        )
    if value.is_complex() or value.layout != torch.strided or value.is_nested:
        raise ValueError(f"{name} must be dense and real, got a {value.layout} tensor of {value.dtype}.")
    if type(value) is not Tensor:
        value = value.as_subclass(Tensor)
    return value.detach() if value.requires_grad else value


def _refusal(problem: str, preds: Tensor, target: Tensor) -> ValueError:
    return ValueError(f"Got preds of shape {tuple(preds.shape)} and target of shape {tuple(target.shape)}: {problem}")


def _check_channels(channels: int, is_scores: bool, config: Config) -> str | None:
    """What is wrong with the number of channels in a prediction that has one label a pixel, if anything."""
    classes = config.num_classes if config.groups is None else config.stored_classes
    if is_scores and config.pred_map is not None:
        lacking = [channel for channel in range(max(channels, 2)) if channel not in config.pred_map]
        return f"pred_map maps the winning channel, but does not list {lacking[0]}." if lacking else None
    if is_scores and classes is None and channels > 2 and not config.any_ids:
        return f"binary scores have one or two channels. For {channels} classes pass num_classes={channels}."
    if is_scores and classes is not None and channels != classes and (channels, classes) != (1, 2):
        cure = f"Pass num_classes={channels}."
        if channels == 1:
            cure = "For whole-number labels pass preds.long(); for one object's probability, leave num_classes out."
        return (
            f"float predictions are scores, so num_classes={classes} needs {classes} channels on axis 1, "
            f"not {channels}. {cure}"
        )
    return None


def _object_planes(preds: Tensor, target: Tensor, config: Config, plane: int) -> tuple[Tensor, Tensor]:
    if preds.is_floating_point():
        raise ValueError(
            f'With objects="{config.objects}" preds holds integers, not scores. For whole numbers pass preds.long().'
        )
    if config.objects == "ids":
        return preds, target
    if preds.shape[-1:] != (2,) or target.shape[-1:] != (2,) or target.is_floating_point():
        raise _refusal(
            'objects="panoptic" needs integers, with (class, instance) along a last axis of 2.', preds, target
        )
    return preds[..., plane], target[..., plane]


def _arrange(preds: Any, target: Any, config: Config, plane: int, *, listed: bool) -> Arranged:
    if not (isinstance(preds, Tensor) and isinstance(target, Tensor)):
        device = next((side.device for side in (preds, target) if isinstance(side, Tensor)), None)
        preds, target = (
            from_arrays(side, device) if isinstance(side, np.ndarray) else side for side in (preds, target)
        )
    preds, target = plain_tensor("preds", preds), plain_tensor("target", target)
    if preds.device != target.device:
        raise ValueError(f"preds is on {preds.device} and target on {target.device}. Move them to one device.")
    if config.objects != "components":
        preds, target = _object_planes(preds, target, config, plane)
    dims, references = config.spatial_dims, config.multi_reference
    target_has_channels = config.multilabel and config.groups is None
    pred_axes, target_axes = list(preds.shape[:-dims]), list(target.shape[:-dims])
    if min(preds.ndim, target.ndim) < dims:
        raise _refusal(hints.for_axes(preds, target, config), preds, target)
    if listed or len(target_axes) == references + target_has_channels:
        # One image, which may have a batch axis of 1 on either side.
        pred_axes = pred_axes if len(pred_axes) == 2 else [1, *pred_axes]
        target_axes = target_axes if len(target_axes) == references + 2 else [1, *target_axes]
    elif not pred_axes:
        pred_axes = [1]
    if not references:
        target_axes.insert(1, 1)
    if not config.multilabel:
        pred_axes += [1] * (len(pred_axes) == 1)
    if not target_has_channels:
        target_axes += [1] * (len(target_axes) == 2)
    if len(pred_axes) != 2 or len(target_axes) != 3 or (listed and target_axes[0] != 1):
        raise _refusal(hints.for_axes(preds, target, config), preds, target)

    size, pred_size = target.shape[-dims:], preds.shape[-dims:]
    if pred_size != size and not (config.resize and preds.is_floating_point()):
        problem: str | None = f"the sizes differ. {hints.for_sizes(preds, target, config)}"
    elif pred_axes[0] != target_axes[0]:
        problem = f"the batch sizes differ; {hints.for_axes(preds, target, config)}"
    elif 0 in (*size, *pred_size, pred_axes[1], *target_axes[1:]):
        problem = "only the batch axis may be empty."
    elif math.prod(size) > MAX_PIXELS:
        problem = f"an image has at most {MAX_PIXELS} pixels. Score it in tiles."
    elif config.multilabel and config.groups is not None:
        fits = (pred_axes[1], target_axes[2]) == (len(config.groups), 1)
        problem = None if fits else hints.for_axes(preds, target, config)
    elif config.multilabel:
        fits = pred_axes[1] == target_axes[2] and config.num_classes in (None, pred_axes[1])
        wanted = config.num_classes or "the same number of"
        problem = None if fits else f"multilabel=True needs {wanted} channels in both, one for each class."
    elif target_axes[2] != 1 or (pred_axes[1] != 1 and not preds.is_floating_point()):
        problem = hints.for_axes(preds, target, config)
    else:
        problem = _check_channels(pred_axes[1], preds.is_floating_point(), config)
    if problem:
        raise _refusal(problem, preds, target)
    return Arranged(preds.view(*pred_axes, *pred_size), target.view(*target_axes, *size))


def arrange(preds: Images, target: Images, config: Config, plane: int = 0) -> list[Arranged]:
    """One `Arranged` for a batch, or one for each image of a list. Of panoptic input, `plane` 1 is the instances."""
    if not isinstance(preds, list | tuple) and not isinstance(target, list | tuple):
        return [_arrange(preds, target, config, plane, listed=False)]
    preds, target = (
        images
        if isinstance(images, list | tuple)
        else list(
            images if isinstance(images, np.ndarray) and images.ndim else torch.atleast_1d(plain_tensor(name, images))
        )
        for name, images in (("preds", preds), ("target", target))
    )
    if len(preds) != len(target):
        raise ValueError(f"Got {len(preds)} predictions and {len(target)} targets; their numbers must match.")
    arranged = [_arrange(*pair, config, plane, listed=True) for pair in zip(preds, target, strict=True)]
    if len({(image.target.device, image.target.shape[2]) for image in arranged}) > 1:
        raise ValueError("The images of a list must be on one device and have the same number of channels.")
    return arranged
