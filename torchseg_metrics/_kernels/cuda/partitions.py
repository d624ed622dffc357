"""The table of joint counts as a hash table, and the sums over the cells that are in use.

There is room for a cell a pixel, but only the zeroing takes time for cells that stay unused. A slot holds no key,
only the number of a pixel that has it. So a slot is claimed by one compare-and-swap, its key is read from maps
that never change, and no program waits for another. Totals are read only by later launches.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from torchseg_metrics._kernels import partition_rule
from torchseg_metrics._kernels.cuda.launch import Pointer, ceil_div, device_function, kernel, launch, split_program

_cell_terms, _region_iou = device_function(partition_rule.cell_terms), device_function(partition_rule.region_iou)
_SUMS = tl.constexpr(partition_rule.SUMS)
_PIXELS, _CELLS = tl.constexpr(512), tl.constexpr(128)
_MAX_PROGRAMS = 256  # an image, for its cells
_MAX_SLOTS = 2**31 - 1


@triton.jit
def _scrambled(key: tl.tensor) -> tl.tensor:
    key = key.to(tl.int64).to(tl.uint64)
    return (key ^ (key >> 32)) * 0x9E3779B97F4A7C15


@triton.jit
def _find(
    table: Pointer,
    slots: tl.tensor,
    maps: tl.tensor,
    pixels: Pointer,
    own: tl.tensor,
    asked: tl.tensor,
    ON_CELLS: tl.constexpr,
) -> tl.tensor:
    """The slot of each item's labels in two ``maps``, and the item that holds it. ``own`` takes a free slot.

    Items are pixels or, with ``ON_CELLS``, cells whose ``pixels`` are listed.
    """
    pixel = tl.load(pixels + own, asked, other=0) if ON_CELLS else own
    first, second = tl.load(maps[0] + pixel, asked, other=0), tl.load(maps[1] + pixel, asked, other=0)
    mixed = _scrambled(_scrambled(first) + second.to(tl.int64).to(tl.uint64))
    slot = ((mixed >> 32) * slots.to(tl.uint64) >> 32).to(tl.int32)
    holder, searching = own, asked
    while tl.max(searching.to(tl.int32)) > 0:
        # A slot changes once, so a stale copy can only look free, and then the swap tells.
        held = tl.load(table + slot, searching, other=1)
        if tl.min(held) == 0:
            # The swap takes no mask, but no slot holds -1.
            swapped = tl.atomic_cas(table + slot, tl.where(held == 0, 0, -1), own + 1, sem="relaxed")
            held = tl.where(held == 0, tl.where(swapped == 0, own + 1, swapped), held)
        holder = tl.where(searching, held - 1, holder)
        theirs = tl.load(pixels + holder, searching, other=0) if ON_CELLS else holder
        searching &= (tl.load(maps[0] + theirs, searching) != first) | (tl.load(maps[1] + theirs, searching) != second)
        slot = tl.where(searching, tl.where(slot + 1 < slots, slot + 1, 0), slot)
    return slot, holder


@triton.jit
def _differs(maps: tl.tensor, pixel: tl.tensor, step: tl.tensor, inside: tl.tensor, has_next: tl.tensor) -> tl.tensor:
    same = has_next
    for side in tl.static_range(2):
        same &= tl.load(maps[side] + pixel, inside) == tl.load(maps[side] + pixel + step, has_next)
    return ~same


@kernel
def _count_pairs(
    preds: Pointer,
    target: Pointer,
    tables: Pointer,
    cells: Pointer,
    used: Pointer,
    pixels: tl.int32,
    room: tl.int32,
    slots: tl.int32,
    has_void: tl.int32,
    void: tl.int64,
    FIRSTS: tl.constexpr,
) -> None:
    """List each pair of labels as a pixel and a slot. A run from a up to b adds -a and b to its slot's count.

    With ``FIRSTS``, a third row of the table has how far each pair's first pixel is from the end.
    """
    image, tile = split_program(tl.cdiv(pixels, _PIXELS))
    maps = preds + image * pixels, target + image * pixels
    table, cells = tables + (2 + FIRSTS) * image * slots, cells + 2 * image * room
    pixel = tile * _PIXELS + tl.arange(0, _PIXELS)
    inside = pixel < pixels
    opens = _differs(maps, pixel, -1, inside, inside & (pixel > 0))
    closes = _differs(maps, pixel, 1, inside, pixel < pixels - 1)
    asked = inside & (opens | closes) & ((tl.load(maps[1] + pixel, inside).to(tl.int64) != void) | (has_void == 0))
    if tl.max(asked.to(tl.int32)) > 0:
        slot, holder = _find(table, slots, maps, cells, pixel, asked, False)
        amount = tl.where(closes, pixel + 1, 0) - tl.where(opens, pixel, 0)
        tl.atomic_add(table + slots + slot, amount, asked, sem="relaxed")
        if FIRSTS:
            tl.atomic_max(table + slots + slots + slot, pixels - pixel, asked & opens, sem="relaxed")
        is_new = asked & (holder == pixel)
        cell = tl.atomic_add(used + image + 0 * pixel, 1, is_new, sem="relaxed")
        tl.store(cells + cell, pixel, is_new)
        tl.store(cells + room + cell, slot, is_new)


@triton.jit
def _own_cells(used: Pointer, programs: tl.tensor) -> tl.tensor:
    """This program's image, and the start, end and step of its share of that image's cells."""
    image, part = split_program(programs)
    return image, part.to(tl.int64) * _CELLS, tl.load(used + image).to(tl.int64), programs.to(tl.int64) * _CELLS


@triton.jit
def _regions(layout: tl.tensor, image: tl.tensor, cell: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """Where the totals of a cell's two regions are, and the regions' labels."""
    preds, target, cells, tables, pixels, room, slots = layout
    preds, target, cells = preds + image * pixels, target + image * pixels, cells + 2 * image * room
    _, pred = _find(tables + 2 * image * slots, slots, (preds, preds), cells, cell, inside, True)
    _, true = _find(tables + (2 * image + 1) * slots, slots, (target, target), cells, cell, inside, True)
    pixel = tl.load(cells + cell, inside, other=0)
    labels = tl.load(preds + pixel).to(tl.int64), tl.load(target + pixel).to(tl.int64)
    return (2 * image * room + pred, (2 * image + 1) * room + true), labels


@kernel
def _size_regions(
    preds: Pointer,
    target: Pointer,
    cells: Pointer,
    tables: Pointer,
    pixels: tl.int32,
    room: tl.int32,
    slots: tl.int32,
    used: Pointer,
    programs: tl.int32,
    sizes: Pointer,
    pair_tables: Pointer,
) -> None:
    """Put each cell's count in the place of its slot, and add it to its two regions."""
    image, start, end, step = _own_cells(used, programs)
    for first in range(start, end, step):
        cell = (first + tl.arange(0, _CELLS)).to(tl.int32)
        inside, own = cell < end, cells + (2 * image + 1) * room + cell
        n = tl.load(pair_tables + (2 * image + 1) * slots + tl.load(own, inside), inside)
        tl.store(own, n, inside)
        regions, _ = _regions((preds, target, cells, tables, pixels, room, slots), image, cell, inside)
        for side in tl.static_range(2):
            tl.atomic_add(sizes + regions[side], n, inside, sem="relaxed")


@kernel
def _visit_cells(
    preds: Pointer,
    target: Pointer,
    cells: Pointer,
    tables: Pointer,
    pixels: tl.int32,
    room: tl.int32,
    slots: tl.int32,
    used: Pointer,
    programs: tl.int32,
    sizes: Pointer,
    met: Pointer,
    best: Pointer,
    sums: Pointer,
    has_background: tl.int32,
    background: tl.int64,
    SUM: tl.constexpr,
) -> None:
    """Give each region its best IoU and the size of the objects that it meets, or with ``SUM`` add up the terms."""
    image, start, end, step = _own_cells(used, programs)
    for first in range(start, end, step):
        cell = (first + tl.arange(0, _CELLS)).to(tl.int32)
        inside = cell < end
        regions, labels = _regions((preds, target, cells, tables, pixels, room, slots), image, cell, inside)
        n = tl.load(cells + (2 * image + 1) * room + cell, inside, other=1).to(tl.float64)
        a, b = tl.load(sizes + regions[0], inside, other=1), tl.load(sizes + regions[1], inside, other=1)
        objects = (labels[0] != background) | (has_background == 0), (labels[1] != background) | (has_background == 0)
        # The bits of positive floats are in the floats' order.
        best_bits = best + regions[1] - (image + 1) * room
        if SUM:
            a, b = a.to(tl.float64), b.to(tl.float64)
            terms = _cell_terms(
                n,
                (a, b),
                (tl.log(a / n), tl.log(b / n)),
                (objects[0].to(tl.float64), objects[1].to(tl.float64)),
                (_at_least_one(met + regions[0], inside), _at_least_one(met + regions[1], inside)),
                tl.load(best_bits, inside).to(tl.float64, bitcast=True),
            )
            for column in tl.static_range(_SUMS):
                tl.atomic_add(sums + image * _SUMS + column, tl.sum(tl.where(inside, terms[column], 0)), sem="relaxed")
        else:
            tl.atomic_add(met + regions[0], b, inside & objects[0] & objects[1], sem="relaxed")
            tl.atomic_add(met + regions[1], a, inside & objects[0] & objects[1], sem="relaxed")
            iou = _region_iou(n, a.to(tl.float64), b.to(tl.float64))
            tl.atomic_max(best_bits, iou.to(tl.int64, bitcast=True), inside, sem="relaxed")


@triton.jit
def _at_least_one(totals: Pointer, inside: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.load(totals, inside, other=1), 1).to(tl.float64)


def partition_sums(
    preds: Tensor, target: Tensor, classes: int | None, void: int | None, background: int | None
) -> Tensor:
    images, pixels = len(target), target.shape[1:].numel()
    room = pixels if classes is None else min(pixels, (classes + 1) * classes)
    slots, programs = min(room + room // 2 + 1, _MAX_SLOTS), min(ceil_div(room, _CELLS.value), _MAX_PROGRAMS)
    maps = preds.contiguous(), target.contiguous()

    def zeros(*lengths: int) -> tuple[Tensor, ...]:
        """So many int32 for each image, all filled at once."""
        return target.new_zeros(images * sum(lengths), dtype=torch.int32).split([images * n for n in lengths])

    cells, (pair_tables,) = target.new_empty(images, 2, room, dtype=torch.int32), zeros(2 * slots)
    sums, tables, sizes, used = zeros(2 * _SUMS.value, 2 * slots, 2 * room, 1)
    tiles = images * ceil_div(pixels, _PIXELS.value)
    launch(
        _count_pairs,
        tiles,
        *maps,
        pair_tables,
        cells,
        used,
        pixels,
        room,
        slots,
        int(void is not None),
        void or 0,
        FIRSTS=0,
    )
    layout = *maps, cells, tables, pixels, room, slots, used, programs, sizes
    launch(_size_regions, images * programs, *layout, pair_tables)
    del pair_tables  # Its memory serves what follows.
    best, met = zeros(2 * room, 2 * room)
    sums = sums.view(torch.float64).view(images, -1)
    results = met, best.view(torch.int64), sums, int(background is not None), background or 0
    for is_last in (False, True):
        launch(_visit_cells, images * programs, *layout, *results, SUM=is_last)
    return sums.clone()  # A view would keep the tables allocated.


@kernel
def _write_cells(
    preds: Pointer,
    target: Pointer,
    cells: Pointer,
    tables: Pointer,
    pixels: tl.int32,
    slots: tl.int32,
    used: Pointer,
    pair_tables: Pointer,
    rows: Pointer,
    row_length: tl.int64,
) -> None:
    image, tile = split_program(tl.cdiv(pixels, _PIXELS))
    cell, start = tile * _PIXELS + tl.arange(0, _PIXELS), (image * pixels).to(tl.int32)
    count, first, pred, true = cell * 0, cell, cell, cell
    if tile * _PIXELS < tl.load(used + image):
        inside = cell < tl.load(used + image)
        counts = (
            pair_tables + (3 * image + 1) * slots + tl.load(cells + (2 * image + 1) * pixels + cell, inside, other=0)
        )
        count, first = (
            tl.load(counts, inside, other=0),
            tl.where(inside, pixels - tl.load(counts + slots, inside), cell),
        )
        regions, _ = _regions((preds, target, cells, tables, pixels, pixels, slots), image, cell, inside)
        pred, true = (
            (regions[0] - 2 * image * pixels).to(tl.int32),
            (regions[1] - (2 * image + 1) * pixels).to(tl.int32),
        )
    rows += image * pixels + cell
    tl.store(rows, count, cell < pixels)
    tl.store(rows + row_length, start + first, cell < pixels)
    tl.store(rows + 2 * row_length, start + pred, cell < pixels)
    tl.store(rows + 3 * row_length, start + true, cell < pixels)


def joint_cells(preds: Tensor, target: Tensor) -> Tensor:
    """A cell for every pixel."""
    images, pixels = len(target), target.shape[1:].numel()
    slots, tiles = min(pixels + pixels // 4 + 1, _MAX_SLOTS), images * ceil_div(pixels, _PIXELS.value)
    maps, cells = (preds.contiguous(), target.contiguous()), target.new_empty(images, 2, pixels, dtype=torch.int32)
    lengths = [3 * images * slots, 2 * images * slots, images]
    pair_tables, tables, used = target.new_zeros(sum(lengths), dtype=torch.int32).split(lengths)
    rows = target.new_empty(4, images * pixels, dtype=torch.int32)
    launch(_count_pairs, tiles, *maps, pair_tables, cells, used, pixels, pixels, slots, 0, 0, FIRSTS=1)
    launch(_write_cells, tiles, *maps, cells, tables, pixels, slots, used, pair_tables, rows, rows.shape[1])
    return rows
