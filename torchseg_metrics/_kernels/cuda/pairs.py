"""Joint counts where a table of every pair of labels would be too big: sort the pixels, and measure runs."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, kernel, launch, split_program

_TILE = tl.constexpr(512)


@triton.jit
def _holds(preds: Pointer, target: Pointer, index: tl.tensor, pair: tl.tensor, asked: tl.tensor) -> tl.tensor:
    return asked & (tl.load(preds + index, asked) == pair[0]) & (tl.load(target + index, asked) == pair[1])


@kernel
def _measure_runs(
    preds: Pointer,
    target: Pointer,
    table: Pointer,
    pixels: tl.int64,
    tiles: tl.int32,
    has_void: tl.int32,
    void: tl.int64,
    spare_labels: tl.int32,
) -> None:
    """A run's cell is that of its first pixel, which finds the run's end by bisection."""
    image, tile = split_program(tiles)
    preds, target = preds + image * pixels, target + image * pixels
    index = tile.to(tl.int64) * _TILE + tl.arange(0, _TILE)
    inside = index < pixels
    pair = tl.load(preds + index, inside), tl.load(target + index, inside)
    valid = inside & ((pair[1].to(tl.int64) != void) | (has_void == 0))
    opens = valid & ~_holds(preds, target, index - 1, pair, inside & (index > 0))
    last, end = index, tl.where(opens, pixels, index)
    while tl.max(end - last) > 1:
        middle, searching = (last + end) >> 1, end - last > 1
        in_run = _holds(preds, target, middle, pair, searching)
        last, end = tl.where(in_run, middle, last), tl.where(searching & ~in_run, middle, end)
    # Unused cells take many labels, or sums over regions would queue their zeros up on one address.
    spare = (index.to(tl.uint32) % spare_labels.to(tl.uint32)).to(tl.int64)
    cells = table + 3 * image * pixels + index
    tl.store(cells, tl.where(opens, pair[0].to(tl.int64), spare), inside)
    tl.store(cells + pixels, tl.where(opens, pair[1].to(tl.int64), spare), inside)
    tl.store(cells + 2 * pixels, end - index, inside)


def _sorted_pairs(preds: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    preds, order = preds.sort(dim=1)
    target, order = target.gather(1, order).sort(dim=1, stable=True)
    return preds.gather(1, order).contiguous(), target.contiguous()


def sparse_joint_counts(preds: Tensor, target: Tensor, classes: int | None, void: int | None) -> Tensor:
    """``joint_counts`` with a cell for each pixel."""
    preds, target = _sorted_pairs(preds.flatten(1), target.flatten(1))
    images, pixels = target.shape
    table, tiles = target.new_empty(images, 3, pixels, dtype=torch.int64), ceil_div(pixels, _TILE.value)
    launch(
        _measure_runs,
        images * tiles,
        preds,
        target,
        table,
        pixels,
        tiles,
        int(void is not None),
        void or 0,
        classes or 2**31 - 1,
    )
    return table
