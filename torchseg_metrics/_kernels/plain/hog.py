"""Gradients and cells for HOG."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.plain.blocks import block_totals
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS, positions

CELL = 8


def cell_grid(height: int, width: int) -> tuple[int, int]:
    """Rows and columns of cells: enough for one block at least."""
    return max(2, -(-height // CELL)), max(2, -(-width // CELL))


def cell_totals(values: Tensor) -> Tensor:
    """Sum the last two axes over cells."""
    rows, columns = cell_grid(*values.shape[-2:])
    totals = block_totals(values, (CELL, CELL))
    return pad(totals, (0, columns - totals.shape[-1], 0, rows - totals.shape[-2]))


def gradients(images: Tensor) -> tuple[Tensor, Tensor]:
    """[-1 0 1] along x and along y of float (N, H, W) images, with a replicated edge."""
    from kornia.filters import spatial_gradient  # slow to import, and the tuned paths do without it

    with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
        both = spatial_gradient(images[:, None], mode="diff", normalized=False)
    return both[:, 0, 0], both[:, 0, 1]


@primitive
def gradient_counts(flags: Tensor, extents: Tensor) -> Tensor:
    """uint8 (N, 4, rows, columns): each cell's pixels whose gradient is vertical, horizontal, and diagonal
    with ``dx * dy`` below and above 0.

    The image is the boundary map in (N, H, W) ``flags``, cut to ``extents``.
    """
    boundary = (flags & BETWEEN_LABELS).float()
    inside = torch.ones_like(flags, dtype=torch.bool)
    for axis in (1, 2):
        index, extent = positions(flags, axis), extents[:, axis - 1, None, None]
        boundary = boundary.gather(axis, index.minimum(extent - 1).clamp(min=0).expand_as(flags))
        inside &= index < extent
    dx, dy = (gradient.round() for gradient in gradients(boundary))
    directions = torch.stack([(dx == 0) & (dy != 0), (dx != 0) & (dy == 0), dx * dy < 0, dx * dy > 0], dim=1)
    return cell_totals(directions & inside[:, None]).to(torch.uint8)
