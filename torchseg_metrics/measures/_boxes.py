"""Cropping masks on the host."""

import numpy as np

Box = tuple[slice, ...]


def box_around(mask: np.ndarray, margin: int = 0) -> Box:
    """The box around a mask that has a pixel, with a margin as far as there is room."""
    box = []
    for _ in range(mask.ndim):
        used = np.flatnonzero(mask.reshape(len(mask), -1).any(axis=1))
        box.append(slice(max(int(used[0]) - margin, 0), int(used[-1]) + 1 + margin))
        mask = np.asarray(mask[box[-1]].any(axis=0))
    return tuple(box)
