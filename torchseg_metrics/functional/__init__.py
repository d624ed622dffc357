"""Every measure as a function of ``(preds, target, **options)`` that scores each image, in float32.

An undefined score is NaN. With several references, an image's score is the mean over them.
"""

from torchseg_metrics._inputs import InputOptions
from torchseg_metrics.functional.block import BlockOptions, block_error, block_error_map, block_error_parts
from torchseg_metrics.functional.boundary import boundary_f1, boundary_iou
from torchseg_metrics.functional.contour import boundary_displacement_error, contour_f1
from torchseg_metrics.functional.hog_surf import HosurOptions, hosur, hosur_parts
from torchseg_metrics.functional.overlap import (
    dice,
    empty_counts,
    false_alarm_rate,
    iou,
    miss_rate,
    pixel_accuracy,
)
from torchseg_metrics.functional.partition import (
    global_consistency_error,
    local_consistency_error,
    object_consistency_error,
    probabilistic_rand_index,
    segmentation_covering,
    variation_of_information,
    variation_of_information_parts,
)
from torchseg_metrics.functional.surface import average_surface_distance, hausdorff_distance, surface_dice

__all__ = [
    "BlockOptions",
    "HosurOptions",
    "InputOptions",
    "average_surface_distance",
    "block_error",
    "block_error_map",
    "block_error_parts",
    "boundary_displacement_error",
    "boundary_f1",
    "boundary_iou",
    "contour_f1",
    "dice",
    "empty_counts",
    "false_alarm_rate",
    "global_consistency_error",
    "hausdorff_distance",
    "hosur",
    "hosur_parts",
    "iou",
    "local_consistency_error",
    "miss_rate",
    "object_consistency_error",
    "pixel_accuracy",
    "probabilistic_rand_index",
    "segmentation_covering",
    "surface_dice",
    "variation_of_information",
    "variation_of_information_parts",
]
