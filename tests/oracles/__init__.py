"""Slow NumPy versions of every measure, which share no code with the package.

The modules beside this one score one object or one partition. Here are the rules that all measures
share: void, padding, classes, references and means. Inputs are sequences of integer label arrays.
"""

import numpy as np

from tests.oracles import block, classwise, hosur, partition

OF_A_CLASS = {"block_error_parts": block.block_error_parts} | {
    name: getattr(classwise, name)
    for name in [
        *classwise.RATIOS,
        "hausdorff_distance",
        "average_surface_distance",
        "surface_dice",
        "boundary_f1",
        "boundary_iou",
    ]
}
OF_A_PARTITION = {"hosur": hosur.hosur, "hosur_parts": hosur.hosur_parts} | {
    name: getattr(partition, name)
    for name in [
        "probabilistic_rand_index",
        "variation_of_information",
        "variation_of_information_parts",
        "global_consistency_error",
        "local_consistency_error",
        "object_consistency_error",
        "segmentation_covering",
        "boundary_displacement_error",
        "contour_f1",
    ]
}
PARTS = {"block_error_parts": (3,), "hosur_parts": (2,), "variation_of_information_parts": (2,)}


def defined_mean(values, axis=0):
    """The mean of the values that are not NaN, or NaN."""
    values = np.asarray(values, float)
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis) / (~np.isnan(values)).sum(axis)


def unpadded(pred, target, ignore_index):
    """The prediction, the target and its valid pixels, without trailing void."""
    valid = np.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    window = tuple(slice(indices.max(initial=-1) + 1) for indices in np.nonzero(valid))
    return pred[window], target[window], valid[window]


def class_masks(pred, target, num_classes=None, ignore_index=None, include_background=True, multilabel=False):
    """For each class its two masks and the valid pixels, or None if it is not scored."""
    if multilabel:
        for index, channels in enumerate(zip(pred, target, strict=True)):
            (masks,) = class_masks(*channels, ignore_index=ignore_index)
            yield masks if index or include_background else None
        return
    pred, target, valid = unpadded(pred, target, ignore_index)
    for label in [1] if num_classes is None else range(num_classes):
        scored = valid.any() and label != ignore_index and (label or include_background)
        yield ((pred == label) & valid, target == label, valid) if scored else None


def right_pixels(pred, target, num_classes=None, ignore_index=None, include_background=True, multilabel=False):
    """Whether each valid pixel is right. With `multilabel`, it counts once in each scored channel."""
    if multilabel and not include_background:
        pred, target = pred[1:], target[1:]
    return (pred == target)[target != ignore_index]


def _split(options):
    """The options that say how to read labels, and those of the measure."""
    names = ("num_classes", "ignore_index", "include_background", "multilabel")
    reading = {name: value for name, value in options.items() if name in names}
    return reading, {name: value for name, value in options.items() if name not in names}


def _pair_score(name, pred, target, options):
    reading, own = _split(options)
    undefined = np.full(PARTS.get(name, ()), np.nan)
    has_classes = reading.get("num_classes") is not None or reading.get("multilabel", False)
    if name == "block_error":
        parts = _pair_score("block_error_parts", pred, target, options)
        return defined_mean(defined_mean(parts.reshape(-1, 3)))
    if name == "block_error_map":
        picture = np.full(target.shape, 0.0 if np.any(target != reading.get("ignore_index")) else np.nan)
        for masks in filter(None, class_masks(pred, target, **reading)):
            window = picture[: masks[0].shape[0], : masks[0].shape[1]]
            np.maximum(window, block.block_error_map(*masks, **own), out=window)
        return picture
    if name == "pixel_accuracy":
        return defined_mean(right_pixels(pred, target, **reading))
    if name in OF_A_PARTITION:
        if name == "object_consistency_error":
            own.setdefault("background", None if has_classes and reading.get("include_background", True) else 0)
            if own["background"] == reading.get("ignore_index"):
                own["background"] = None  # A prediction of "no class" is a region like any other.
        pred, target, valid = unpadded(pred, target, reading.get("ignore_index"))
        return OF_A_PARTITION[name](pred, target, valid, **own) if valid.any() else undefined
    scores = []
    for index, masks in enumerate(class_masks(pred, target, **reading)):
        per_class = {"tolerance": own["tolerance"][index]} if np.ndim(own.get("tolerance")) else {}
        scores.append(OF_A_CLASS[name](*masks, **own | per_class) if masks else undefined)
    return np.array(scores if has_classes else scores[0])


def image_scores(name, preds, targets, *, multi_reference=False, spatial_dims=2, spacing=None, **options):
    """What the function `name` of `torchseg_metrics.functional` should return."""
    scores = []
    for index, (pred, target) in enumerate(zip(preds, targets, strict=True)):
        if spacing is not None:
            options["spacing"] = np.broadcast_to(spacing, (len(preds), spatial_dims))[index]
        references = target if multi_reference else [target]
        scores.append(defined_mean([_pair_score(name, pred, reference, options) for reference in references]))
    return np.array(scores)


def class_scores(name, preds, targets, *, pool="image", **options):
    """For each class, or for the one score of an image, its value over a data set."""
    if pool == "image":
        return defined_mean(image_scores(name, preds, targets, **options))
    sums = 0
    for pred, target in zip(preds, targets, strict=True):
        all_masks = class_masks(pred, target, **_split(options)[0])
        sums += np.array([classwise.RATIOS[name](*masks) if masks else (0, 0) for masks in all_masks])
    with np.errstate(invalid="ignore"):
        return sums[:, 0] / sums[:, 1]
