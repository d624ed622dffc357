"""The cures that refusals name. Each is followed blindly, so the first must fit the input at hand.

An error may wait for the device, and so looks at the values. Where they are gone, each cure states its condition.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from torch import Tensor

from torchseg_metrics._inputs.config import Config

DIVERGED = "Has the model diverged, or overflowed its precision?"
_MAX_OVERSHOOT = 0.5
_MAX_LIKELY_CHANNELS = 8


class Found(NamedTuple):
    """A bad value, the tensor that holds it, and the target beside that."""

    example: float
    values: Tensor
    target: Tensor


def _in_order(cures: Mapping[str, str], first: str | None) -> str:
    return " ".join(cures[name] for name in sorted(cures, key=lambda name: name != first))


def _is_one_hot(masks: Tensor, axis: int) -> bool:
    if masks.is_meta or not masks.numel() or masks.shape[axis] < 2:
        return False
    return bool(((masks == 0) | (masks == 1)).all() and ((masks == 1).sum(dim=axis) == 1).all())


def is_overshoot(least: float, most: float) -> bool:
    """Whether scores of this range are probabilities that resizing pushed out. Small logits lie around 0 instead."""
    return least >= -_MAX_OVERSHOOT and most <= 1 + _MAX_OVERSHOOT and (most > 1 or most > -2 * least)


def for_objects(name: str, value: Any) -> str:
    """For something that is no tensor."""
    cures = {
        "torchvision": f'For a torchvision model\'s dict pass {name}["out"].',
        "transformers": f"For a Hugging Face output pass {name}.logits, with resize=True.",
    }
    if hasattr(value, "logits") or isinstance(value, Mapping):
        return _in_order(cures, "transformers" if hasattr(value, "logits") else "torchvision")
    if hasattr(value, "filled"):
        return f"For a masked array pass {name}.filled(255), with ignore_index=255."
    return "Convert it with torch.as_tensor, or a picture with numpy.array."


def for_sizes(preds: Tensor, target: Tensor, config: Config) -> str:
    """For maps of different sizes."""
    dims = config.spatial_dims
    if preds.is_floating_point() and preds.shape[-dims - 1 : -1] == target.shape[-dims:]:
        return f"The classes seem to come last: pass preds.movedim(-1, {-dims - 1})."
    if target.shape[-dims - 1 :] == (*preds.shape[-dims:], 1):
        return "Pass target.squeeze(-1)."
    if preds.is_floating_point():
        return "Pass resize=True to bring the scores to the target's size, and keep classes on axis 1."
    return "Resize the labels to the target, with nearest-neighbour interpolation."


def for_axes(preds: Tensor, target: Tensor, config: Config) -> str:
    """For too many axes, or too few."""
    dims, size = config.spatial_dims, "D, H, W" if config.spatial_dims == 3 else "H, W"
    cures = {
        "dims": f"For {'images' if dims == 3 else 'volumes'} pass spatial_dims={5 - dims}.",
        "one-hot": "For one-hot masks pass their argmax(dim=1), with num_classes.",
        "overlap": "For classes that overlap pass multilabel=True.",
        "references": "For several targets an image pass multi_reference=True.",
    }
    if config.multilabel and config.groups is not None:
        count = len(config.groups)
        return (
            f"multilabel=True needs {count} channels in preds, one for each group: (N, {count}, {size}), against one "
            f"label map. For labels or class scores leave it out. {cures['dims']}"
        )
    first = None
    if target.ndim == dims + 2 and not config.multilabel and not config.multi_reference:
        channels = target.shape[1]
        if preds.ndim < target.ndim + 1 and _is_one_hot(target, 1):
            masks = "target.long().argmax(dim=1)"
            if preds.shape == target.shape and not preds.is_floating_point():
                masks += " and preds.long().argmax(dim=1)"
            first, cures["one-hot"] = "one-hot", f"The target is one-hot: pass {masks}, with num_classes={channels}."
        elif preds.ndim <= target.ndim and preds.shape != target.shape:
            first = "references"
        elif preds.shape == target.shape and (channels == config.num_classes or channels <= _MAX_LIKELY_CHANNELS):
            first = "overlap" if target.is_meta or not target.numel() or target.double().max() <= 1 else None
    shape = "N, " + "A, " * config.multi_reference + "C, " * config.multilabel + size
    return f"the target should be ({shape}), and preds the same labels or (N, C, {size}) float scores. " + _in_order(
        cures, first
    )


def for_labels(name: str, config: Config, found: Found | None) -> str:
    """For a label out of range in `name`."""
    if config.groups is not None and (name == "target" or not config.multilabel):
        config = replace(config, groups=None, multilabel=False, num_classes=config.stored_classes)
    is_binary, first = config.label_count == 2, None
    cures = {"two levels": "For a 0/255 mask, pass mask > 0."} if is_binary else {}
    if name == "target":
        cures["void"] = "If it marks pixels to skip, beside the classes, pass it as ignore_index (often 255)."
    if not config.multilabel:
        cures["classes"] = f"If it is a class, {'raise' if config.num_classes else 'pass'} num_classes."
    cures["map"] = f"If ids stand for other classes, pass {'target' if name == 'target' else 'pred'}_map."
    if found is not None:
        levels = [level for level in found.values.unique().tolist() if level not in config.ignored]
        strangers = [level for level in levels if not 0 <= level < (config.label_count or 0)]
        is_marker = len(strangers) == 1 and not 0 <= strangers[0] < max(255, (config.label_count or 0) + 1)
        if is_binary and levels == [-1, 1]:
            first, cures["two levels"] = "two levels", f"If -1 is the background, pass {name} > 0."
        elif is_binary and len(strangers) == 1 and 1 not in levels and strangers[0] >= 255:
            first = "two levels"
        elif is_marker and name == "target":
            void = (*config.ignored, *strangers) if config.ignored else strangers[0]
            first, cures["void"] = "void", f"If it marks pixels to skip, pass ignore_index={void}."
        elif is_binary and levels[-1] <= 255 and any(128 <= level < 255 for level in levels):
            first, cures["shades"] = "shades", f"If it holds shades from 0 to 255, pass {name} > 127."
        elif "classes" in cures and (ids := [level for level in strangers if level > 0 and level != 255]):
            first, cures["classes"] = "classes", f"If it is a class, pass num_classes={ids[-1] + 1} or more."
    allowed = f"num_classes={config.num_classes} allows only 0 to {(config.num_classes or 0) - 1}"
    return f"but {'a binary mask holds only 0 and 1' if config.labels.start else allowed}. {_in_order(cures, first)}"


def for_probabilities(config: Config, found: Found | None) -> str:
    """For one-channel scores that are no probabilities."""
    cures = {
        "logits": "For logits pass from_logits=True.",
        "overshoot": "For probabilities that resizing pushed past 0 or 1, pass preds.clamp(0, 1).",
        "labels": "For whole-number labels pass preds.long().",
        "bytes": "For shades from 0 to 255 pass preds / 255.",
    }
    if found is None:
        return _in_order(cures, None)
    if found.values.isnan().any():
        return DIVERGED
    least, most = (end.item() for end in found.values.aminmax())
    first = None
    if is_overshoot(least, most):
        first = "overshoot"
    elif least >= 0 and 127 < most <= 255:
        first = "bytes"
    elif least >= 0 and not found.values.frac().any():
        first = "labels"
    elif config.multilabel and _is_one_hot(found.target, 2):
        first = "softmax"
        cures[first] = "The target is one-hot, so for a softmax's logits leave multilabel out, and pass num_classes "
        cures[first] += "and target.argmax(dim=1)."
    return _in_order(cures, first)


def for_fractions(config: Config, found: Found | None) -> str:
    """For a float target that does not hold labels."""
    cures = {
        "soft": "Cut one object's soft mask with target > 0.5.",
        "scaled": "If ToTensor() has divided class ids by 255, pass (target * 255).round().",
        "resized": "Resize label maps with nearest-neighbour interpolation.",
    }
    is_binary = not config.any_ids and config.label_count == 2
    if found is None:
        return _in_order(cures, "soft" if is_binary else "scaled")
    if float(found.example).is_integer():
        return "Keep the target in an integer dtype."
    levels = found.values.unique()
    most, are_bytes = levels[-1].item(), bool(((levels * 255 - (levels * 255).round()).abs() < 1e-3).all())
    if most <= 1 and are_bytes and (not is_binary or levels[levels < 1].max() < 1.5 / 255):
        return _in_order(cures, "scaled")
    if is_binary and 127 < most <= 255:
        cures["soft"] = "Cut shades from 0 to 255 with target > 127.5."
    return _in_order(cures, "soft" if most <= 1 or (is_binary and most > 127) else "resized")
