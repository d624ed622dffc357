"""Surface measures against MONAI on every real pair, for each class that is in both masks."""

import numpy as np
import pytest
import torch
from monai import metrics as monai
from scipy import ndimage

from tests.measures.checks import assert_close, score
from tests.real_masks import (
    data_path,
    davis_pair,
    names,
    read,
    read_pair,
    spine_pair,
    voc_pair,
    voxel_spacing,
)

PIXEL = (0.7, 1.3)  # These files state no spacing; an uneven one tells the axes apart.
VOXEL = (2.1, 0.7, 1.3)
TOLERANCE = 2.5


def davis():
    return [(*davis_pair(name), PIXEL) for name in names("davis_osvos")]


def streets():
    return [(*read_pair("cityscapes_pspnet", name), None) for name in names("cityscapes_pspnet")]


def voc():
    return [(*voc_pair(name), PIXEL) for name in names("voc_deeplab_rgb")]


def foregrounds(dataset, spacing, threshold=0):
    for model in data_path(dataset).glob("pred*"):
        for name in names(dataset):
            pred, target = (mask > threshold for mask in read_pair(dataset, name, model.name))
            yield pred, target, spacing or voxel_spacing(dataset, "gt", name)


def salient_objects():
    def binary(*parts):
        grey = np.atleast_3d(read(*parts))[..., 0]
        return grey > grey.max() / 2

    for name in names("sod_pysodmetrics"):
        yield binary("sod_pysodmetrics", "pred", name), binary("sod_pysodmetrics", "gt", name), PIXEL
    for model in ("DCL", "DISC", "MDF", "dhsnet", "mc", "rfcn"):
        yield (
            binary("sod_smeasure", "pred", f"0021_{model}.png"),
            binary("sod_smeasure", "gt", "0021.png"),
            PIXEL,
        )


def spine(kind):
    return [(*spine_pair(kind), voxel_spacing("spine_panoptica", kind, "ref.nii.gz"))]


PAIRS = {
    "davis": davis,
    "streets": streets,
    "voc": voc,
    "buildings": lambda: foregrounds("change_levir", PIXEL),
    "salient objects": salient_objects,
    "nuclei": lambda: foregrounds("nuclei_2d", PIXEL),
    "nuclei in 3D": lambda: foregrounds("nuclei_3d_em", VOXEL),
    "lesions": lambda: foregrounds("lesion_metricsreloaded", None, threshold=0.5),
    "spine classes": lambda: spine("semantic"),
    "spine instances": lambda: spine("matched_instance"),
}


def monai_scores(pred, target, spacing):
    """HD, HD95, average distance and surface Dice. Cropping to the masks changes only the time taken."""
    (window,) = ndimage.find_objects((pred | target).view(np.uint8))
    pair = [torch.tensor(mask[window])[None, None] for mask in (pred, target)]
    options = {"include_background": True, "spacing": spacing}
    scores = [
        monai.compute_hausdorff_distance(*pair, **options),
        monai.compute_hausdorff_distance(*pair, percentile=95, **options),
        monai.compute_average_surface_distance(*pair, symmetric=True, **options),
        monai.compute_surface_dice(*pair, [TOLERANCE], **options),
    ]
    return [value.item() for value in scores]


@pytest.mark.filterwarnings("ignore:.*always_return_as_numpy")
@pytest.mark.parametrize("dataset", PAIRS)
def test_real_pairs_agree_with_monai(dataset):
    compared = 0
    for pred, target, spacing in PAIRS[dataset]():
        # Nothing is ignored here: void is one more class.
        options = {"num_classes": 256, "spatial_dims": target.ndim, "spacing": spacing}
        pair = pred[None], target[None]
        ours = torch.cat(
            [
                score("hausdorff_distance", *pair, **options),
                score("hausdorff_distance", *pair, percentile=95, **options),
                score("average_surface_distance", *pair, **options),
                score("surface_dice", *pair, tolerance=TOLERANCE, **options),
            ]
        )
        for label in np.flatnonzero(
            np.bincount(pred.ravel(), minlength=256) * np.bincount(target.ravel(), minlength=256)
        ):
            # MONAI finds the percentile's rank in float32.
            assert_close(ours[:, label], monai_scores(pred == label, target == label, spacing), rtol=1e-4)
            compared += 1
    assert compared
