"""HOG cells of a boundary map, visiting only the pixels that have a gradient."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, signed
from torchseg_metrics._kernels.cpu.runs import LANES, nonzero
from torchseg_metrics._kernels.cpu.vectors import lowest_bit
from torchseg_metrics._kernels.hog_rule import EPSILON, block_difference
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL, cell_grid

_block_difference = inlined(block_difference)


@kernel
def _count_gradients(flags: np.ndarray, height: int, width: int, sloped: np.ndarray, counts: np.ndarray) -> None:
    for y in range(height):
        above, here, below = flags[max(y - 1, 0)], flags[y], flags[min(y + 1, height - 1)]
        inner_above, inner_below, right, inner = above[1:], below[1:], here[2:], sloped[1:]
        for x in range(width - 2):
            inner[x] = ((inner_above[x] ^ inner_below[x]) | (here[x] ^ right[x])) & BETWEEN_LABELS
        sloped[0] = sloped[width - 1] = 1
        for start in range(0, width, LANES):
            bits = nonzero(sloped, start, width)
            while bits:
                x, bits = start + lowest_bit(bits), bits & (bits - 1)
                at, east, west = np.uint64(x), np.uint64(min(x + 1, width - 1)), np.uint64(max(x - 1, 0))
                dx = signed(here[east] & BETWEEN_LABELS) - (here[west] & BETWEEN_LABELS)
                dy = signed(below[at] & BETWEEN_LABELS) - (above[at] & BETWEEN_LABELS)
                direction = np.uint64((dx != 0) + (dx * dy != 0) + (dx * dy > 0))
                counts[direction, y // CELL, at // np.uint64(CELL)] += (dx != 0) | (dy != 0)


def gradient_counts(flags: Tensor, extents: Tensor) -> Tensor:
    maps, sizes = flags.contiguous().numpy(), extents.tolist()
    counts = np.zeros((len(maps), 4, *cell_grid(*maps.shape[1:])), np.uint8)

    def task(image: int) -> None:
        _count_gradients(maps[image], *sizes[image], np.empty(maps.shape[2] + LANES, np.uint8), counts[image])

    in_parallel(task, range(len(maps)), maps.size // 4)
    return torch.from_numpy(counts)


@kernel
def _sum_differences(a: np.ndarray, b: np.ndarray, rows: int, columns: int, differs: np.ndarray) -> float:
    total = 0.0
    for row in range(rows):
        for x in range(columns + 1):
            differs[x] = 0
        for cells in range(8):
            ours, theirs = a[cells >> 1, row + (cells & 1)], b[cells >> 1, row + (cells & 1)]
            for x in range(columns + 1):
                differs[x] |= ours[x] ^ theirs[x]
        for x in range(columns):
            if not differs[x] | differs[x + 1]:
                continue
            length_a = length_b = 0.0
            aa = bb = ab = 0
            for direction in range(4):
                square, sum_a, sum_b = 1 + (direction >> 1), 0, 0
                for cell in range(4):
                    at = direction, row + (cell >> 1), x + (cell & 1)
                    u, v = signed(a[at]), signed(b[at])
                    sum_a, sum_b = sum_a + u, sum_b + v
                    aa, bb, ab = aa + square * u * u, bb + square * v * v, ab + square * u * v
                length_a, length_b = length_a + np.sqrt(square) * sum_a, length_b + np.sqrt(square) * sum_b
            total += max(_block_difference(length_a, length_b, aa, bb, ab, EPSILON), 0.0)
    return total


def hog_difference(counts: Tensor, blocks: Tensor) -> Tensor:
    (a, b), grids = counts.contiguous().numpy(), blocks.tolist()

    def task(image: int) -> float:
        return _sum_differences(a[image], b[image], *grids[image], np.empty_like(a[0, 0, 0]))

    return torch.from_numpy(np.array(in_parallel(task, range(len(a)), counts.numel())))
