"""Every measure as a function of `(preds, target, **options)` that scores each image, in float32.

An undefined score is NaN. With several references, an image's score is the mean over them.
"""

from torchseg_metrics._inputs import InputOptions
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.functional import means as means
from torchseg_metrics.measures.block import BlockOptions, block_error, block_error_map, block_error_parts
from torchseg_metrics.measures.boundary import boundary_f1, boundary_iou
from torchseg_metrics.measures.centerline import centerline_dice
from torchseg_metrics.measures.confusion import confusion_matrix, kappa, matthews_correlation
from torchseg_metrics.measures.contour import boundary_displacement_error, contour_f1
from torchseg_metrics.measures.curves import roc_auc, threshold_curves
from torchseg_metrics.measures.hosur import HosurOptions, hosur, hosur_parts
from torchseg_metrics.measures.lesions import lesion_dice, lesion_hd95
from torchseg_metrics.measures.object_overlap import adapted_rand_error, aggregated_jaccard_index, lesion_f1
from torchseg_metrics.measures.object_table import object_table
from torchseg_metrics.measures.objects import object_ap, object_f1, panoptic_quality
from torchseg_metrics.measures.overlap import dice, empty_counts, iou, pixel_accuracy, volume_difference
from torchseg_metrics.measures.partition import (
    global_consistency_error,
    local_consistency_error,
    object_consistency_error,
    probabilistic_rand_index,
    segmentation_covering,
    variation_of_information,
    variation_of_information_parts,
)
from torchseg_metrics.measures.rates import f_beta, false_alarm_rate, miss_rate, precision, recall, specificity
from torchseg_metrics.measures.soft_cuts import e_measure, f_measure
from torchseg_metrics.measures.soft_maps import mae, s_measure, weighted_f
from torchseg_metrics.measures.surface import average_surface_distance, hausdorff_distance, surface_dice

__all__ = [
    "BlockOptions",
    "HosurOptions",
    "InputOptions",
    "adapted_rand_error",
    "aggregated_jaccard_index",
    "average_surface_distance",
    "block_error",
    "block_error_map",
    "block_error_parts",
    "boundary_displacement_error",
    "boundary_f1",
    "boundary_iou",
    "centerline_dice",
    "confusion_matrix",
    "contour_f1",
    "dice",
    "e_measure",
    "empty_counts",
    "f_beta",
    "f_measure",
    "false_alarm_rate",
    "global_consistency_error",
    "hausdorff_distance",
    "hosur",
    "hosur_parts",
    "iou",
    "kappa",
    "lesion_dice",
    "lesion_f1",
    "lesion_hd95",
    "local_consistency_error",
    "mae",
    "matthews_correlation",
    "miss_rate",
    "object_ap",
    "object_consistency_error",
    "object_f1",
    "object_table",
    "panoptic_quality",
    "pixel_accuracy",
    "precision",
    "probabilistic_rand_index",
    "recall",
    "roc_auc",
    "s_measure",
    "score_images",
    "segmentation_covering",
    "specificity",
    "surface_dice",
    "threshold_curves",
    "variation_of_information",
    "variation_of_information_parts",
    "volume_difference",
    "weighted_f",
]
