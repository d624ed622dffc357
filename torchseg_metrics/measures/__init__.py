"""One file for each family of measures, with their declarations, functions and classes."""

from torchseg_metrics.measures import block, boundary, contour, hosur, overlap, partition, surface

__all__ = ["block", "boundary", "contour", "hosur", "overlap", "partition", "surface"]
