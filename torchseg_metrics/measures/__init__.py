"""One file for each family of measures, with their declarations, functions and classes."""

from torchseg_metrics.measures import (
    block,
    boundary,
    centerline,
    confusion,
    contour,
    hosur,
    lesions,
    object_overlap,
    object_table,
    objects,
    overlap,
    partition,
    rates,
    surface,
)

__all__ = [
    "block",
    "boundary",
    "centerline",
    "confusion",
    "contour",
    "hosur",
    "lesions",
    "object_overlap",
    "object_table",
    "objects",
    "overlap",
    "partition",
    "rates",
    "surface",
]
