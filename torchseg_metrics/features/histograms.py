"""Histograms of oriented gradients, as the HOSUR paper defines them (eqs. 1-6)."""

import math

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.batch import whole_extents
from torchseg_metrics._kernels.hog_rule import BINS, EPSILON
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.edges import positions
from torchseg_metrics._kernels.plain.hog import CELL, cell_grid, gradients
from torchseg_metrics.features._grey import grey_batch, on_binary


def _grey_cells(images: Tensor) -> Tensor:
    """(N, rows, columns, 9) sums of magnitudes."""
    dx, dy = gradients(widen(images))
    bins = ((torch.atan2(dy, dx) / math.pi + 0.5) * BINS).floor().where(dx != 0, 0).long() % BINS
    rows, columns = cell_grid(*images.shape[1:])
    places = (positions(images, 1) // CELL * columns + positions(images, 2) // CELL) * BINS + bins
    sums = dx.new_zeros(len(images), rows * columns * BINS)
    return sums.scatter_add_(1, places.flatten(1), torch.hypot(dx, dy).flatten(1)).view(-1, rows, columns, BINS)


def _binary_cells(images: Tensor) -> Tensor:
    """The same, from counts of the four directions: -90, 0, -45 and 45 degrees."""
    counts = widen(kernels.gradient_counts(images, whole_extents(images)))
    cells = counts.new_zeros(len(images), *counts.shape[2:], BINS)
    for direction, (index, length) in enumerate([(0, 1), (4, 1), (2, math.sqrt(2)), (6, math.sqrt(2))]):
        cells[..., index] = counts[:, direction] * length
    return cells


def hog(images: Tensor) -> Tensor:
    """HOG features: 8x8 cells, blocks of 2x2 cells at a stride of one cell, nine hard bins.

    Gradients are [-1 0 1] with a replicated edge, and the bins cover [-pi/2, pi/2). A feature is
    `(bin sum + 1e-6) / (the block's magnitude sum + 1e-6)`, so an empty block is all ones. Cells at the
    right and bottom may be cut short, and there are 2x2 at least.

    Convention:
        scikit-image's bins cover [0, pi), it zeroes the gradient across the image's edge, drops cut cells,
        and gives zeros for an empty block. Its `block_norm="L1"` is otherwise the same.

    Returns:
        float32 (N, block rows, block columns, 36): a block's cells row by row, then their bins.

    Examples:
        >>> step = torch.zeros(16, 16)
        >>> step[:, 8:] = 1
        >>> hog(step).view(4, 9)[:, 4]  # every gradient is horizontal, and the four cells share them
        tensor([0.2500, 0.2500, 0.2500, 0.2500])
    """
    images = grey_batch(images)
    cells = on_binary(_binary_cells, images) if images.dtype == torch.bool else _grey_cells(images)
    blocks = cells.unfold(1, 2, 1).unfold(2, 2, 1).movedim(3, -1).flatten(3)
    return ((blocks + EPSILON) / (blocks.sum(dim=-1, keepdim=True) + EPSILON)).float()
