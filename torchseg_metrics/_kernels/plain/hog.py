"""Gradients, cells and blocks for HOG."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.hog_rule import EPSILON, block_difference
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.blocks import block_totals
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS, positions

CELL = 8


def cell_grid(height: int, width: int) -> tuple[int, int]:
    """Rows and columns of cells: enough for one block at least."""
    return max(2, -(-height // CELL)), max(2, -(-width // CELL))


def _cell_totals(values: Tensor) -> Tensor:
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
    return _cell_totals(directions & inside[:, None]).to(torch.uint8)


@primitive
def hog_difference(counts: Tensor, blocks: Tensor) -> Tensor:
    """float64 (N,): the sum of squared differences between two maps' HOG features.

    ``counts`` are the (2, N, 4, rows, columns) ``gradient_counts`` of both maps. Each direction has a bin to
    itself, with gradients of length 1 or, on the diagonals, root 2. Only the first int64 (N, 2) ``blocks``, in
    rows and columns, count.
    """

    def block_sums(cells: Tensor) -> tuple[Tensor, Tensor]:
        """Over each block's four cells: for the straight directions, and for the diagonal ones."""
        sums = widen(cells.unfold(2, 2, 1).unfold(3, 2, 1).sum(dim=(-2, -1)))
        return sums[:, :2].sum(dim=1), sums[:, 2:].sum(dim=1)

    a, b = counts.int()
    lengths = [straight + math.sqrt(2) * diagonal for straight, diagonal in map(block_sums, (a, b))]
    aa, bb, ab = (straight + 2 * diagonal for straight, diagonal in map(block_sums, (a * a, b * b, a * b)))
    squares = block_difference(lengths[0], lengths[1], aa, bb, ab, EPSILON).clamp(min=0)
    inside = (positions(squares, 1) < blocks[:, :1, None]) & (positions(squares, 2) < blocks[:, 1:, None])
    return squares.where(inside, 0.0).sum(dim=(1, 2))
