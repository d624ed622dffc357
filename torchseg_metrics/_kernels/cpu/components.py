"""Connected components, by a union-find over the runs of each line."""

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, rows_of, signed, volume_shape
from torchseg_metrics._kernels.cpu.runs import LANES, last_of_runs
from torchseg_metrics._kernels.cpu.vectors import lowest_bit

_START, _END, _PARENT = 0, 1, 2


@inlined
def _root(runs: np.ndarray, run: int) -> int:
    while runs[np.uint64(run), _PARENT] != run:
        parent = signed(runs[np.uint64(run), _PARENT])
        runs[np.uint64(run), _PARENT] = runs[np.uint64(parent), _PARENT]
        run = parent
    return run


@inlined
def _join_lines(
    labels: np.ndarray, runs: np.ndarray, own: int, own_stop: int, other: int, other_stop: int, shift: int, reach: int
) -> None:
    """Unite the runs of two lines, ``shift`` pixels apart, that come within ``reach`` columns of each other."""
    while own < own_stop and other < other_stop:
        start, end = signed(runs[np.uint64(own), _START]), signed(runs[np.uint64(own), _END])
        label, earlier = labels[np.uint64(start)], other
        while earlier < other_stop and runs[np.uint64(earlier), _START] + shift < end + reach:
            their_end = runs[np.uint64(earlier), _END] + shift
            if (labels[np.uint64(runs[np.uint64(earlier), _START])] == label) & (their_end + reach > start):
                a, b = _root(runs, own), _root(runs, earlier)
                runs[np.uint64(max(a, b)), _PARENT] = min(a, b)
            other += their_end + reach <= end
            earlier += 1
        own += 1


@kernel
def _label(
    labels: np.ndarray,
    shape: tuple[int, int, int],
    connectivity: int,
    skipped: tuple[bool, int, int],
    runs: np.ndarray,
    firsts: np.ndarray,
    ids: np.ndarray,
) -> None:
    (planes, rows, columns), (has_background, background, highest), count = shape, skipped, signed(0)
    firsts[0] = 0
    for line in range(planes * rows):
        start, stop, first = line * columns, (line + 1) * columns, count
        for chunk in range(start, stop, LANES):
            ends = last_of_runs(labels, chunk, stop)
            while ends:
                end, ends = chunk + lowest_bit(ends) + 1, ends & (ends - 1)
                label, run = signed(labels[np.uint64(start)]), np.uint64(count)
                runs[run, _START], runs[run, _END], runs[run, _PARENT] = start, end, count
                count, start = count + ((label <= highest) & ~(has_background & (label == background))), end
        firsts[line + 1] = count
        # The line above, and the three nearest ones of the plane before.
        for neighbour in range(4 if count > first else 0):
            back, down = (0, -1) if neighbour == 0 else (1, neighbour - 2)
            other, axes = line - back * rows + down, back + abs(down)
            if axes <= connectivity and line >= back * rows and 0 <= line % rows + down < rows:
                span = signed(firsts[other]), signed(firsts[other + 1])
                _join_lines(labels, runs, first, count, *span, (line - other) * columns, signed(axes < connectivity))
    for index in range(count):
        root = runs[index, _PARENT] = runs[np.uint64(runs[index, _PARENT]), _PARENT]
        name, start, end = runs[np.uint64(root), _START] + 1, runs[index, _START], runs[index, _END]
        ids[np.uint64(start)] = name
        for pixel in range(start + 1, end):
            ids[np.uint64(pixel)] = name


def connected_components(labels: Tensor, connectivity: int, background: int | None, classes: int | None) -> Tensor:
    maps, shape = rows_of(labels), volume_shape(labels.shape[1:])
    ids = np.zeros(maps.shape, np.int32)
    skipped = background is not None, background or 0, 2**63 - 1 if classes is None else classes - 1

    def task(image: int) -> None:
        runs, firsts = np.empty((maps.shape[1], 3), np.int32), np.empty(shape[0] * shape[1] + 1, np.int32)
        _label(maps[image], shape, connectivity, skipped, runs, firsts, ids[image])

    in_parallel(task, range(len(maps)), maps.size)
    return torch.from_numpy(ids.reshape(labels.shape))
