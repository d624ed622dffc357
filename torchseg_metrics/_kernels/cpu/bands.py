"""The band inside every class's outline: an erosion of one bitmap, along one axis after another."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.bitmaps import axes_of, mark_changes, new_bitmaps, shift
from torchseg_metrics._kernels.cpu.jit import in_parallel, kernel, rows_of
from torchseg_metrics._kernels.cpu.runs import LANES
from torchseg_metrics._kernels.cpu.vectors import from_bits, load_clipped, store, where


@kernel
def _band(
    labels: np.ndarray,
    strides: np.ndarray,
    followed: np.ndarray,
    reach: int,
    no_class: int,
    room: np.ndarray,
    band: np.ndarray,
) -> None:
    """A bit of ``corners`` says that a box of one label starts there. The box grows by doubling."""
    corners, changes, later, to_centre = room[0], room[1], room[2], 0
    corners[1 : len(corners) - 1] = -1
    for axis in range(len(strides)):
        stride, has_next, steps = strides[axis], followed[axis], 1
        mark_changes(labels, stride, has_next, changes)
        shift(corners, stride, later)
        for word in range(len(corners)):
            corners[word] &= later[word] & has_next[word] & ~changes[word]
        while steps < 2 * reach:
            more = min(steps, 2 * reach - steps)
            shift(corners, more * stride, later)
            for word in range(len(corners)):
                corners[word] &= later[word]
            steps += more
        to_centre += reach * stride
    shift(corners, -to_centre, later)
    for word in range(len(later) - 2):
        is_core = from_bits(later[word + 1], LANES)
        store(band, word * LANES, where(is_core, no_class, load_clipped(labels, word * LANES, LANES)))


def band_labels(labels: Tensor, widths: Tensor, classes: int) -> Tensor:
    maps, axes, reaches = rows_of(labels), axes_of(labels.shape[1:]), widths.tolist()
    bands, thinnest = np.empty_like(maps), min(labels.shape[1:])

    def task(image: int) -> None:
        _band(maps[image], *axes, min(reaches[image], thinnest), classes, new_bitmaps(3, maps.shape[1]), bands[image])

    in_parallel(task, range(len(maps)), maps.size // 4)
    return torch.from_numpy(bands.reshape(labels.shape))
