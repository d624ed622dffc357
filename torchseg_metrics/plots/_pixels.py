"""Colouring maps of any size, a strip at a time, so that only the shrunken panel is ever whole."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

MAX_SIDE = 1024
_STRIP_PIXELS = 2**18


def packed(colours: Any) -> np.ndarray:
    """(..., 3) colours as one uint32 each, which is quicker to move than three bytes."""
    colours = np.asarray(colours)
    pixels = np.zeros((*colours.shape[:-1], 4), np.uint8)
    pixels[..., :3] = colours
    return pixels.view(np.uint32)[..., 0]


def strips(size: Sequence[int], multiple: int = 1) -> Iterator[slice]:
    """The rows of an (H, W) map, some at a time."""
    rows = max(1, _STRIP_PIXELS // (size[1] * multiple)) * multiple
    return (slice(top, top + rows) for top in range(0, size[0], rows))


def runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The value and the length of each run."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), len(flat) - 1)
    return flat[ends], np.diff(ends, prepend=-1)


def coloured(labels: np.ndarray, colour_of: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Each label's `packed` colour, looked up once for a run."""
    values, lengths = runs(labels)
    return colour_of(values).repeat(lengths).reshape(labels.shape)


def panel(size: Sequence[int], paint: Callable[[slice], np.ndarray]) -> Tensor:
    """uint8 (3, h, w) from `paint`, which gives some rows `packed`. Pixels are averaged, so no thin line drops out."""
    factor, parts = -(-max(size) // MAX_SIDE), []
    for rows in strips(size, factor):
        pixels = paint(rows)
        strip = Image.frombuffer("RGBX", pixels.shape[::-1], pixels, "raw", "RGBX", 0, 1)
        parts.append(np.asarray(strip.reduce(factor))[..., :3])
    return torch.from_numpy(np.concatenate(parts)).permute(2, 0, 1)
