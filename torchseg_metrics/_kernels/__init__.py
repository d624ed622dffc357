"""The few primitives that touch every pixel.

``plain`` defines each one in torch, with its contract. ``cpu`` (numba) and ``cuda`` (Triton) may hold tuned
functions of the same name in a module of the same name.

Label maps are contiguous, and (N, H, W) or (N, D, H, W). With ``classes`` given they hold the codes of
``encode_labels``: a class, ``classes`` for "no class", or ``classes + 1`` for void in both maps.
"""

from torchseg_metrics._kernels.paths import backend
from torchseg_metrics._kernels.plain.blocks import block_shades, block_sums
from torchseg_metrics._kernels.plain.components import connected_components
from torchseg_metrics._kernels.plain.counts import class_counts, joint_counts
from torchseg_metrics._kernels.plain.distances import edge_matches, element_distances, nearest_distances
from torchseg_metrics._kernels.plain.edges import band_labels, edge_flags
from torchseg_metrics._kernels.plain.hog import gradient_counts, hog_difference
from torchseg_metrics._kernels.plain.labels import (
    argmax_labels,
    encode_labels,
    encode_segments,
    image_extents,
    threshold_labels,
)
from torchseg_metrics._kernels.plain.partitions import joint_cells, partition_sums
from torchseg_metrics._kernels.plain.resizing import resized_argmax
from torchseg_metrics._kernels.plain.sampling import sample_labels
from torchseg_metrics._kernels.plain.segments import order_statistics, segment_totals, weighted_quantiles
from torchseg_metrics._kernels.plain.soft import nearest_objects, quadrant_moments, score_histograms, score_ranges
from torchseg_metrics._kernels.plain.surf import boundary_haar_sums, boundary_keypoints

__all__ = [
    "argmax_labels",
    "backend",
    "band_labels",
    "block_shades",
    "block_sums",
    "boundary_haar_sums",
    "boundary_keypoints",
    "class_counts",
    "connected_components",
    "edge_flags",
    "edge_matches",
    "element_distances",
    "encode_labels",
    "encode_segments",
    "gradient_counts",
    "hog_difference",
    "image_extents",
    "joint_cells",
    "joint_counts",
    "nearest_distances",
    "nearest_objects",
    "order_statistics",
    "partition_sums",
    "quadrant_moments",
    "resized_argmax",
    "sample_labels",
    "score_histograms",
    "score_ranges",
    "segment_totals",
    "threshold_labels",
    "weighted_quantiles",
]
