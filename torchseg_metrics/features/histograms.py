"""Histograms of oriented gradients, as the HOSUR paper defines them (eqs. 1-6)."""

import math

import torch
from torch import Tensor

from torchseg_metrics._kernels.hog_rule import BINS, EPSILON
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.hog import cell_totals, gradients
from torchseg_metrics.features._grey import grey_batch


def hog(images: Tensor) -> Tensor:
    """HOG features: 8x8 cells, blocks of 2x2 cells at a stride of one cell, nine hard bins.

    Gradients are [-1 0 1] with a replicated edge, and the bins cover [-pi/2, pi/2). A feature is
    ``(bin sum + 1e-6) / (the block's magnitude sum + 1e-6)``, so an empty block is all ones. Cells at the
    right and bottom may be cut short, and there are 2x2 at least.

    Convention:
        scikit-image's bins cover [0, pi), it zeroes the gradient across the image's edge, drops cut cells,
        and gives zeros for an empty block. Its ``block_norm="L1"`` is otherwise the same.

    Returns:
        float32 (N, block rows, block columns, 36): a block's cells row by row, then their bins.

    Example:
        >>> step = torch.zeros(16, 16)
        >>> step[:, 8:] = 1
        >>> hog(step).view(4, 9)[:, 4]  # every gradient is horizontal, and the four cells share them
        tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """
    dx, dy = gradients(widen(grey_batch(images)))
    magnitude = torch.hypot(dx, dy)
    bins = ((torch.atan2(dy, dx) / math.pi + 0.5) * BINS).floor().where(dx != 0, 0).remainder(BINS)
    cells = torch.stack([cell_totals(magnitude * (bins == index)) for index in range(BINS)], dim=-1)
    blocks = cells.unfold(1, 2, 1).unfold(2, 2, 1).movedim(3, -1).flatten(3)
    return ((blocks + EPSILON) / (blocks.sum(dim=-1, keepdim=True) + EPSILON)).float()
