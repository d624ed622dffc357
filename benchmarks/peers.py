"""The other libraries' calls. Each takes a workload, prepares what it can untimed, and returns the call."""

import math
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from benchmarks.measuring import Call
from benchmarks.workloads import Workload
from torchseg_metrics.features import boundary_map


def read_inputs(workload: Workload) -> Call:
    """One pass over the inputs' bytes, which nothing can beat."""
    flat = [x.movedim(1, -1) if not x.is_contiguous() else x for x in workload.tensors]
    raw = [x.reshape(-1).view(torch.uint8) for x in flat]
    words = [x[: len(x) // 4 * 4].view(torch.float32) for x in raw]
    return lambda: [x.sum() for x in words]


def jaccard(workload: Workload, validate_args: bool = False) -> Call:
    from torchmetrics.classification import MulticlassJaccardIndex

    ignore_index = workload.options.get("ignore_index")
    metric = MulticlassJaccardIndex(workload.classes, ignore_index=ignore_index, validate_args=validate_args)
    return partial(metric.to(workload.target.device).update, workload.preds, workload.target)


def confusion_matrix(workload: Workload) -> Call:
    from torchmetrics.classification import MulticlassConfusionMatrix

    metric = MulticlassConfusionMatrix(workload.classes, workload.options.get("ignore_index"), validate_args=False)
    return partial(metric.to(workload.target.device).update, workload.preds, workload.target)


def enlarged_argmax(workload: Workload) -> Call:
    return lambda: interpolate(workload.preds, workload.target.shape[1:], mode="bilinear").argmax(dim=1)


def argmax(workload: Workload) -> Call:
    return partial(torch.argmax, workload.preds, dim=1)


def skimage_hog(workload: Workload) -> Call:
    from skimage.feature import hog

    ignore_index = workload.options.get("ignore_index")
    maps = torch.cat([boundary_map(x, ignore_index=ignore_index) for x in workload.tensors]).float().cpu().numpy()
    return lambda: [hog(image, cells_per_block=(2, 2), block_norm="L1") for image in maps]


def skimage_voi(workload: Workload) -> Call:
    from skimage.metrics import variation_of_information

    def call() -> object:
        preds, target = (x.cpu().numpy() for x in workload.tensors)
        return list(map(variation_of_information, target, preds))

    return call


def _scored_classes(workload: Workload) -> range:
    has_background = "num_classes" in workload.options and workload.options.get("include_background", True)
    return range(0 if has_background else 1, workload.classes)


def _class_masks(workload: Workload, needed_in: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each image's two masks of every class that is in at least ``needed_in`` of them."""
    for preds, target in zip(*(x.cpu().numpy() for x in workload.tensors), strict=True):
        valid = target != workload.options.get("ignore_index", -1)
        for label in _scored_classes(workload):
            masks = (preds == label) & valid, target == label
            if sum(mask.any() for mask in masks) >= needed_in:
                yield masks


def monai_hd95(workload: Workload) -> Call:
    from monai.metrics import compute_hausdorff_distance

    def one_hot(labels: Tensor) -> Tensor:
        valid = workload.target != workload.options.get("ignore_index", -1)
        return torch.stack([(labels == label) & valid for label in _scored_classes(workload)], dim=1)

    masks, spacing = map(one_hot, workload.tensors), workload.options.get("spacing")
    return partial(compute_hausdorff_distance, *masks, include_background=True, percentile=95, spacing=spacing)


def surface_distance_hd95(workload: Workload) -> Call:
    from surface_distance import compute_robust_hausdorff, compute_surface_distances

    # It fails on an empty mask under NumPy 2, so it is spared those classes.
    masks, spacing = list(_class_masks(workload, needed_in=2)), workload.options.get("spacing", (1, 1))
    return lambda: [compute_robust_hausdorff(compute_surface_distances(b, a, spacing), 95) for a, b in masks]


def surface_distance_both(workload: Workload) -> Call:
    import surface_distance as peer

    def both(preds: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        distances = peer.compute_surface_distances(target, preds, workload.options["spacing"])
        return peer.compute_robust_hausdorff(distances, 95), peer.compute_surface_dice_at_tolerance(distances, 2)

    masks = list(_class_masks(workload, needed_in=2))
    return lambda: [both(*pair) for pair in masks]


def scipy_transforms(workload: Workload) -> Call:
    """One distance transform for each class that an image has."""
    from scipy.ndimage import distance_transform_edt

    masks = [~(target if target.any() else preds) for preds, target in _class_masks(workload, needed_in=1)]
    return lambda: [distance_transform_edt(mask, workload.options.get("spacing")).shape for mask in masks]


def _opencv_masks(workload: Workload) -> tuple[list[list[np.ndarray]], float]:
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    masks = [[mask.astype(np.uint8) for mask in pair] for pair in _class_masks(workload, needed_in=1)]
    return masks, math.hypot(*workload.target.shape[1:])


def opencv_boundary_f1(workload: Workload) -> Call:
    import cv2

    masks, diagonal = _opencv_masks(workload)
    radius = math.ceil(0.008 * diagonal)
    disk = (np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius).astype(np.uint8)
    corner = np.ones((2, 2), np.uint8)

    def shares(pair: list[np.ndarray]) -> list[float]:
        edges = [cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, corner, anchor=(0, 0)) for mask in pair]
        return [
            cv2.countNonZero(a & cv2.dilate(b, disk)) / max(1, cv2.countNonZero(a)) for a, b in (edges, edges[::-1])
        ]

    return lambda: list(map(shares, masks))


def opencv_boundary_iou(workload: Workload) -> Call:
    import cv2

    masks, diagonal = _opencv_masks(workload)
    square = np.ones([2 * max(1, round(0.02 * diagonal)) + 1] * 2, np.uint8)

    def iou(pair: list[np.ndarray]) -> float:
        a, b = (mask - cv2.erode(mask, square, borderType=cv2.BORDER_CONSTANT, borderValue=0) for mask in pair)
        return cv2.countNonZero(a & b) / cv2.countNonZero(a | b)

    return lambda: list(map(iou, masks))


def cc3d_labelling(workload: Workload) -> Call:
    import cc3d

    masks = [image for side in workload.tensors for image in side.cpu().numpy()]
    return lambda: [cc3d.connected_components(image).shape for image in masks]


def stardist_matching(workload: Workload) -> Call:
    from stardist.matching import matching

    pairs = [(b.cpu().numpy(), a.cpu().numpy()) for a, b in zip(workload.preds, workload.target, strict=True)]
    return lambda: [matching(*pair) for pair in pairs]


def panoptic_quality(workload: Workload) -> Call:
    from torchmetrics.detection import PanopticQuality

    metric = PanopticQuality(range(11, 19), range(11), allow_unknown_preds_category=True)
    return partial(metric.to(workload.target.device).update, workload.preds, workload.target)


def lesion_loop(workload: Workload) -> Call:
    """The steps of the BraTS script: for each region and lesion, whole volumes through SciPy and surface-distance."""
    from scipy import ndimage
    from surface_distance import compute_dice_coefficient, compute_robust_hausdorff, compute_surface_distances

    eighteen, all_around = ndimage.generate_binary_structure(3, 2), np.ones((3, 3, 3))

    def scores(preds: np.ndarray, target: np.ndarray) -> tuple[float, float]:
        distances = compute_surface_distances(target, preds, (1, 1, 1)) if preds.any() and target.any() else None
        return compute_dice_coefficient(target, preds), compute_robust_hausdorff(distances, 95) if distances else 374

    def region(preds: np.ndarray, target: np.ndarray) -> list[tuple[float, float]]:
        ids, (grown, count) = (
            ndimage.label(preds, all_around)[0],
            ndimage.label(ndimage.binary_dilation(target, eighteen), all_around),
        )
        lesions = ((grown == n + 1) & target for n in range(count))
        touching = ((np.unique(ids[ndimage.binary_dilation(own, eighteen)]), own) for own in lesions)
        return [scores(preds, target), *(scores(np.isin(ids, names[names > 0]), own) for names, own in touching)]

    volumes = [side[0].cpu().numpy() for side in workload.tensors]
    return lambda: [region(*(np.isin(side, members) for side in volumes)) for members in ((1, 2, 3), (1, 3), (3,))]


def pysodmetrics(workload: Workload, names: tuple[str, ...]) -> Call:
    """From 8-bit maps, which it stretches."""
    import py_sod_metrics

    with warnings.catch_warnings(action="ignore"):
        measures = [getattr(py_sod_metrics, name)() for name in names]
    pairs = list(zip(*((side * 255).byte().cpu().numpy() for side in workload.tensors), strict=True))
    return lambda: [measure.step(*pair) for pair in pairs for measure in measures]


def deeplab_forward(workload: Workload) -> Call:
    from torchvision.models.segmentation import deeplabv3_resnet50

    device, size = workload.target.device, workload.target.shape
    model = deeplabv3_resnet50(weights=None, weights_backbone=None, num_classes=workload.classes).eval()
    model.to(device, torch.bfloat16, memory_format=torch.channels_last)
    images = torch.randn(size[0], 3, *size[1:]).to(device, torch.bfloat16, memory_format=torch.channels_last)
    return torch.inference_mode()(lambda: model(images))


def hotcoco_iou(workload: Workload) -> Call:
    from hotcoco.semantic import SemanticEval

    evaluator = SemanticEval(workload.classes, ignore_index=workload.options.get("ignore_index"))
    preds, target = (side.cpu().numpy() for side in workload.tensors)
    return partial(evaluator.update, target, preds)


def mikan_hd95(workload: Workload) -> Call:
    import mikan

    preds, target = (side[0].byte().cpu().numpy() for side in workload.tensors)
    labels = [label for label in _scored_classes(workload) if (preds == label).any() and (target == label).any()]
    return lambda: mikan.ArrayEvaluator(target, preds, workload.options["spacing"]).labels(labels).metrics("hd95")
