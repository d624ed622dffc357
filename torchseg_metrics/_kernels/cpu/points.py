"""Lists the edge pixels of each class.

A kernel goes through a map once, and notes *words*: rows of a first pixel, a label, and a bit for each of the 64 pixels
from there on that is a point of that label. It returns how many it found, whether or not they had room.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import in_parallel, inlined, kernel, signed, thread_count
from torchseg_metrics._kernels.cpu.runs import LANES, equal_to, first_bits, nonzero, unequal
from torchseg_metrics._kernels.cpu.vectors import bit_count, load_clipped, lowest_bit, prefetch, to_bits
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS

WORD = np.dtype([("start", np.int32), ("label", np.int32), ("bits", np.int64)])
_PIXELS_PER_WORD = 32  # at least, in all but noise


class Points(NamedTuple):
    """One image's flat pixel indices, in segments by class and then by map."""

    pixels: np.ndarray
    offsets: np.ndarray


@inlined
def _note(start: int, label: int, bits: int, scored: tuple[int, int], words: np.ndarray, count: int) -> int:
    word = words[np.uint64(min(count, len(words) - 1))]
    word["start"], word["label"], word["bits"] = start, label, bits
    return count + ((scored[0] <= label) & (label < scored[1]) & (bits != 0))


@kernel
def find_boundary(flags: np.ndarray, words: np.ndarray) -> int:
    """As label 0."""
    count, label = signed(0), signed(0)
    for start in range(0, len(flags), LANES):
        bits = to_bits(load_clipped(flags, start, LANES) & BETWEEN_LABELS != 0)
        count = _note(start, label, bits, (label, label + 1), words, count)
    return count


@kernel
def find_surfaces(labels: np.ndarray, flags: np.ndarray, scored: tuple[int, int], words: np.ndarray) -> int:
    """Of the ``scored`` range of classes."""
    count = signed(0)
    for start in range(0, len(flags), LANES):
        prefetch(labels, start)
        left = nonzero(flags, start, len(flags))
        while left:
            label = signed(labels[np.uint64(start + lowest_bit(left))])
            own = left & equal_to(labels, start, label)
            left, count = left ^ own, _note(start, label, own, scored, words, count)
    return count


@inlined
def _mixed(labels: np.ndarray, start: int, steps: tuple[int, ...]) -> int:
    """Where the pixels that ``steps`` lead to differ. There a pixel is a point of each class among them."""
    mixed = 0
    for corner in range(1, len(steps)):
        mixed |= unequal(labels, start, start + steps[corner], LANES)
    return mixed


@inlined
def _note_mixed(
    labels: np.ndarray,
    start: int,
    mixed: int,
    steps: tuple[int, ...],
    scored: tuple[int, int],
    left: np.ndarray,
    words: np.ndarray,
    count: int,
) -> int:
    """``left`` is room for each corner's pixels whose label is yet to be noted."""
    for corner in range(len(steps)):
        left[corner] = mixed
    waiting = start + lowest_bit(mixed)
    while waiting >= 0:
        label, own, waiting = signed(labels[np.uint64(waiting)]), 0, -1
        for corner in range(len(steps)):
            there = equal_to(labels, start + steps[corner], label)
            own, left[corner] = own | there, left[corner] & ~there
            waiting = max(waiting, (start + steps[corner] + lowest_bit(left[corner])) | -(left[corner] == 0))
        count = _note(start, label, own & mixed, scored, words, count)
    return count


@kernel
def find_elements(
    labels: np.ndarray, steps: tuple[int, ...], scored: tuple[int, int], left: np.ndarray, words: np.ndarray
) -> int:
    """``steps`` lead from a pixel to the corners of its cube. The rim keeps rows from meeting."""
    stop, count = len(labels) - steps[len(steps) - 1], signed(0)
    for start in range(0, stop, LANES):
        mixed = _mixed(labels, start, steps) & first_bits(stop - start)
        if mixed:
            count = _note_mixed(labels, start, mixed, steps, scored, left, words, count)
    return count


@kernel
def find_davis_edges(
    labels: np.ndarray,
    columns: int,
    size: tuple[int, int],
    scored: tuple[int, int],
    left: np.ndarray,
    words: np.ndarray,
) -> int:
    """Within a ``size``. A row's last pixel has no neighbour to the east, so it comes alone."""
    (height, width), count = size, signed(0)
    for y in range(height):
        south, last = columns if y < height - 1 else 0, y * columns + width - 1
        steps = signed(0), signed(1), south, south + 1
        for start in range(y * columns, last, LANES):
            mixed = _mixed(labels, start, steps) & first_bits(last - start)
            if mixed:
                count = _note_mixed(labels, start, mixed, steps, scored, left, words, count)
        own, below = signed(labels[np.uint64(last)]), signed(labels[np.uint64(last + south)])
        for label in (own, below):
            count = _note(last, label, signed(own != below), scored, words, count)
    return count


def words_of(find: Callable[[int, np.ndarray], int], images: Tensor) -> list[np.ndarray]:
    """Those of both maps of one of the images, from a kernel as a function of the map's side and the room."""
    count, pixels = images.shape[0], images.numel()

    def of_map(side: int) -> np.ndarray:
        words = np.empty(pixels // count // _PIXELS_PER_WORD + 1, WORD)
        if (found := find(side, words)) >= len(words):
            find(side, words := np.empty(found + 1, WORD))
        return words[:found]

    # Each map has a thread of its own, if the images leave one free.
    return in_parallel(of_map, (0, 1), pixels if count < thread_count(pixels) else 0)


@kernel
def count_points(preds: np.ndarray, target: np.ndarray, counts: np.ndarray) -> int:
    """Add up each segment's points, from the two maps' words. Returns their number."""
    for side, words in enumerate((preds, target)):
        for index in range(len(words)):
            counts[np.uint64(2 * words[index]["label"] + side)] += bit_count(words[index]["bits"])
    total = 0
    for segment in range(len(counts)):
        total += counts[segment]
    return total


@kernel
def _spell_out(preds: np.ndarray, target: np.ndarray, offsets: np.ndarray, pixels: np.ndarray) -> None:
    """``offsets[1:]`` come as the segments' sizes, and serve as their cursors."""
    cursors, total = offsets[1:], 0
    for segment in range(len(cursors)):
        cursors[segment], total = total, total + cursors[segment]
    for side, words in enumerate((preds, target)):
        for index in range(len(words)):
            start, bits, segment = words[index]["start"], words[index]["bits"], 2 * words[index]["label"] + side
            at = cursors[np.uint64(segment)]
            cursors[np.uint64(segment)] = stop = at + bit_count(bits)
            while at < stop:
                # Most words have few points. A fixed number of writes, which repeat the last one, spares a branch.
                for step in range(4):
                    pixels[np.uint64(min(at + step, stop - 1))] = start + lowest_bit(bits)
                    bits &= bits - (at + step < stop - 1)
                at += 4


def points_of(words: Sequence[np.ndarray], classes: int) -> Points:
    """From the two maps' words."""
    offsets = np.zeros(2 * classes + 1, np.int64)
    pixels = np.empty(count_points(*words, offsets[1:]), np.int32)
    _spell_out(*words, offsets, pixels)
    return Points(pixels, offsets)
