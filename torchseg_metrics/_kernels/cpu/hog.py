"""HOG cells of a boundary map, visiting only the pixels that have a gradient."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, signed
from torchseg_metrics._kernels.cpu.runs import run_end
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.plain.hog import CELL, cell_grid


@kernel
def _count_gradients(flags: np.ndarray, height: int, width: int, sloped: np.ndarray, counts: np.ndarray) -> None:
    for y in range(height):
        above, here, below = flags[max(y - 1, 0)], flags[y], flags[min(y + 1, height - 1)]
        inner_above, inner_below, right, inner = above[1:], below[1:], here[2:], sloped[1:]
        for x in range(width - 2):
            inner[x] = ((inner_above[x] ^ inner_below[x]) | (here[x] ^ right[x])) & BETWEEN_LABELS
        sloped[0] = sloped[width - 1] = 1
        x = 0
        while x < width:
            if not sloped[x]:
                x = run_end(sloped, x, width)
            dx = signed(here[min(x + 1, width - 1)] & BETWEEN_LABELS) - (here[max(x - 1, 0)] & BETWEEN_LABELS)
            dy = signed(below[x] & BETWEEN_LABELS) - (above[x] & BETWEEN_LABELS)
            direction = (dx != 0) + (dx * dy != 0) + (dx * dy > 0)
            counts[direction, y // CELL, x // CELL] += (dx != 0) | (dy != 0)
            x += 1


def gradient_counts(flags: Tensor, extents: Tensor) -> Tensor:
    maps, sizes = flags.contiguous().numpy(), extents.tolist()
    counts = np.zeros((len(maps), 4, *cell_grid(*maps.shape[1:])), np.uint8)

    def task(image: int) -> None:
        _count_gradients(maps[image], *sizes[image], np.empty_like(maps[0, 0]), counts[image])

    in_parallel(task, range(len(maps)), maps.size // 4)
    return torch.from_numpy(counts)
