"""The picture of a segmentation that HOSUR, BDE and contour F1 read."""

import torch
from torch import Tensor

from torchseg_metrics._inputs import Config, IgnoreIndex, Reader
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics.features._grey import image_batch


def _boundaries(reader: Reader) -> list[Tensor]:
    return [(reader.batch(0).edge_flags()[1] & BETWEEN_LABELS).to(torch.bool)]


def boundary_map(labels: Tensor, *, ignore_index: IgnoreIndex = None, spatial_dims: int = 2) -> Tensor:
    """Mark the pixels that have a face neighbour with another label.

    Args:
        labels: Any integer ids.
        ignore_index: Pixels with this label are void. They are on no boundary, and their neighbours look
            through them to the next valid pixel.
        spatial_dims: 2 or 3.

    Returns:
        bool (N, H, W), or (N, D, H, W).

    Examples:
        >>> boundary_map(torch.tensor([[7, 7, 255, 3, 3]]), ignore_index=255).int()
        tensor([[[0, 1, 0, 1, 0]]], dtype=torch.int32)
    """
    config = Config(ignore_index=ignore_index, spatial_dims=spatial_dims, any_ids=True)
    labels = image_batch("labels", labels, spatial_dims)
    reader = Reader(labels.long() if labels.is_floating_point() else labels, labels, None, config, at_once=True)
    reader.verify("boundary_map", _boundaries)
    return _boundaries(reader)[0]
