"""The band inside every class's outline: an erosion along one axis after another."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import helper, in_parallel, kernel, rows_of, volume_shape
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs, lowest_bit


@helper
def _erode_across(labels: np.ndarray, core: np.ndarray, lines: int, reach: int, streak: np.ndarray) -> None:
    """Keep the core pixels that have ``reach`` such pixels of their label each way, ``lines`` apart."""
    length = len(labels) // lines
    for i in range(lines):
        streak[i] = 0
    for position in range(length):
        here, previous = labels[position * lines :], labels[max(0, position - 1) * lines :]
        kept = core[position * lines :]
        for i in range(lines):
            run = np.int32(streak[i] + 1) if here[i] == previous[i] else np.int32(1)
            streak[i] = run if kept[i] else np.int32(0)
            kept[i] = 0
        if position >= 2 * reach:
            centre, needed = core[(position - reach) * lines :], np.int32(2 * reach)
            for i in range(lines):
                centre[i] = streak[i] > needed


@kernel
def _band(
    labels: np.ndarray,
    shape: tuple[int, int, int],
    reach: int,
    has_core: bool,
    no_class: int,
    core: np.ndarray,
    streak: np.ndarray,
    band: np.ndarray,
) -> None:
    if not has_core:
        for i in range(len(labels)):
            band[i] = labels[i]
        return
    planes, rows, columns = shape
    area = rows * columns
    for start in range(0, len(labels), columns):
        first, stop = start, start + columns
        for chunk in range(start, stop, LANES):
            ends = last_of_runs(labels, chunk, stop)
            while ends:
                end, ends = chunk + lowest_bit(ends) + 1, ends & (ends - 1)
                if end - first > 2 * reach:
                    middle = core[first + reach :]
                    for i in range(end - first - 2 * reach):
                        middle[i] = 1
                first = end
    # Across the rows of each plane, if it has several; then across the planes.
    for index in range(0 if rows > 1 else planes, planes + 1):
        start, stop, lines = (index * area, (index + 1) * area, columns) if index < planes else (0, len(labels), area)
        _erode_across(labels[start:stop], core[start:stop], lines, reach, streak)
    for i in range(len(labels)):
        band[i] = no_class if core[i] else labels[i]


def band_labels(labels: Tensor, widths: Tensor, classes: int) -> Tensor:
    maps, shape, reaches = rows_of(labels), volume_shape(labels.shape[1:]), widths.tolist()
    bands, thinnest = np.empty_like(maps), min(labels.shape[1:])

    def task(image: int) -> None:
        core, streak = np.zeros(maps.shape[1], np.uint8), np.empty(shape[1] * shape[2], np.int32)
        # The kernel takes the short cut, so that a later, thicker image has nothing left to compile.
        has_core = thinnest > 2 * reaches[image]
        _band(maps[image], shape, reaches[image], has_core, maps.dtype.type(classes), core, streak, bands[image])

    in_parallel(task, range(len(maps)), maps.size // 2)
    return torch.from_numpy(bands.reshape(labels.shape))
