"""The measures by name, and comparisons that run on every back end."""

from contextlib import nullcontext

import numpy as np
import torch

import torchseg_metrics as tm
from tests import oracles
from torchseg_metrics import functional

OVERLAP = {"iou": tm.IoU, "dice": tm.Dice, "miss_rate": tm.MissRate, "false_alarm_rate": tm.FalseAlarmRate}
DISTANCES = {
    "hausdorff_distance": tm.HausdorffDistance,
    "average_surface_distance": tm.AverageSurfaceDistance,
}
BOUNDARY = {"surface_dice": tm.SurfaceDice, "boundary_f1": tm.BoundaryF1, "boundary_iou": tm.BoundaryIoU}
REGIONS = {
    "probabilistic_rand_index": tm.ProbabilisticRandIndex,
    "variation_of_information": tm.VariationOfInformation,
    "global_consistency_error": tm.GlobalConsistencyError,
    "local_consistency_error": tm.LocalConsistencyError,
    "object_consistency_error": tm.ObjectConsistencyError,
    "segmentation_covering": tm.SegmentationCovering,
}
CONTOURS = {"boundary_displacement_error": tm.BoundaryDisplacementError, "contour_f1": tm.ContourF1}
CLASSWISE = OVERLAP | DISTANCES | BOUNDARY
PARTITION = REGIONS | CONTOURS | {"hosur": tm.HOSUR}
MEASURES = {"block_error": tm.BlockError, "pixel_accuracy": tm.PixelAccuracy} | CLASSWISE | PARTITION

SIMILARITIES = ["iou", "dice", *BOUNDARY]
PLANAR = ["block_error", "hosur", "boundary_f1"]
WITH_SPACING = [*DISTANCES, *CONTOURS, "surface_dice"]
BACKENDS = {"default": nullcontext, "torch": lambda: tm.backend("torch")}


def assert_close(actual, expected, *, atol=1e-7, rtol=2e-6, note=""):
    """Equal shapes, NaN in the same places, and values equal to within float32 rounding."""
    actual, expected = (np.asarray(x.cpu() if torch.is_tensor(x) else x, float) for x in (actual, expected))
    assert actual.shape == expected.shape, note
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol, err_msg=note)


def assert_printed(actual, expected, decimals=6):
    """Equal to a figure that was printed with so many decimals."""
    assert_close(actual, expected, atol=0.5 * 10**-decimals, rtol=1.2e-7)


def score(name, preds, target, **options):
    """The function `name`, on tensors, lists of tensors or arrays."""
    preds, target = (torch.tensor(x) if isinstance(x, np.ndarray) else x for x in (preds, target))
    return getattr(functional, name)(preds, target, **options)


def computed(metric, preds, target, **arguments):
    metric.update(preds, target, **arguments)
    return metric.compute()


def assert_matches_oracle(name, case, device, **options):
    options |= case.options
    expected = oracles.image_scores(name, case.preds, case.targets, **options)
    for label, backend in BACKENDS.items():
        with backend():
            actual = score(name, *case.tensors(device), **options)
        assert (actual.dtype, actual.device.type) == (torch.float32, device.type)
        assert_close(actual, expected, note=f"{name} on the {label} back end")


def assert_class_matches(metric_class, case, device, expected, **options):
    """The class gives `expected` when it meets the images one at a time."""
    options |= case.options
    spacing = options.pop("spacing", None)
    metric = metric_class(**options).to(device)
    for index, (pred, target) in enumerate(zip(*case.tensors(device), strict=True)):
        row = None if spacing is None else [spacing[index] if np.ndim(spacing) == 2 else spacing]
        metric.update(pred[None], target[None], spacing=row)
    assert_close(metric.compute(), expected)
