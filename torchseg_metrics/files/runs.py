"""Masks are mostly runs of equal pixels, so values are checked and translated once a run."""

from dataclasses import dataclass
from functools import reduce

import numpy as np


@dataclass(frozen=True)
class Runs:
    """An image as runs.

    Attributes:
        values: The value of each run; for colours, rows of channels.
        starts: Each run's first pixel in the flattened image; None if every pixel counts as a run.
        shape: The image's size.
    """

    values: np.ndarray
    starts: np.ndarray | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, image: np.ndarray, *, rgb: bool = False) -> "Runs":
        pixels = image.reshape((-1, image.shape[-1]) if rgb else -1)
        changes = np.ones(len(pixels), bool)
        if rgb:
            differs = pixels[1:] != pixels[:-1]
            changes[1:] = reduce(np.logical_or, differs.T)
        else:
            np.not_equal(pixels[1:], pixels[:-1], out=changes[1:])
        shape = image.shape[:-1] if rgb else image.shape
        if np.count_nonzero(changes) > len(pixels) // 4:  # Soft maps and noise have no runs to speak of.
            return cls(pixels, None, shape)
        starts = np.flatnonzero(changes)
        return cls(pixels[starts], starts, shape)

    def paint(self, values: np.ndarray) -> np.ndarray:
        """The image with a new value for each run."""
        if self.starts is not None:
            values = np.repeat(values, np.diff(self.starts, append=np.prod(self.shape)))
        return values.reshape(self.shape)


def is_grey(colours: np.ndarray) -> np.ndarray:
    return (colours[:, 0] == colours[:, 1]) & (colours[:, 1] == colours[:, 2])


def used_indices(indices: np.ndarray) -> np.ndarray:
    """The palette indices that occur, in order."""
    return np.flatnonzero(np.bincount(indices))
