"""Boundary maps, connected components, HOG and SURF for batches of grey images, on any device.

Images are (N, H, W), (N, 1, H, W) or one (H, W), in any real dtype. Results always have a batch axis.
"""

from torchseg_metrics.features.boundaries import boundary_map
from torchseg_metrics.features.components import connected_components
from torchseg_metrics.features.histograms import hog
from torchseg_metrics.features.surf import surf_descriptors, surf_keypoints, surf_orientations

__all__ = ["boundary_map", "connected_components", "hog", "surf_descriptors", "surf_keypoints", "surf_orientations"]
