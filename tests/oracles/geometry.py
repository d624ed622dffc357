"""Boundaries, surfaces and distances, by walking along every line of the image."""

import math

import numpy as np


def neighbours(valid):
    """Each run of valid pixels along each axis, as an index. Void is skipped, so runs see through it."""
    for axis in range(valid.ndim):
        for rest in np.ndindex(valid.shape[:axis] + valid.shape[axis + 1 :]):
            (positions,) = np.nonzero(valid[(*rest[:axis], slice(None), *rest[axis:])])
            if len(positions):
                yield (*rest[:axis], positions, *rest[axis:])


def boundary_map(labels, valid, *, outside_differs=False):
    """Valid pixels with a face neighbour of another label."""
    boundary = np.zeros(labels.shape, bool)
    for line in neighbours(valid):
        changes = labels[line][1:] != labels[line][:-1]
        boundary[line] |= np.append(changes, outside_differs) | np.append(outside_differs, changes)
    return boundary


def surface(mask, valid):
    return mask & boundary_map(mask, valid, outside_differs=True)


def nearest_distances(sources, goals, spacing=None):
    """For each pixel of `sources`, the distance to the nearest pixel of `goals`, trying them all."""
    scale = np.ones(sources.ndim) if spacing is None else np.asarray(spacing, float)
    candidates = np.argwhere(goals).T
    squares = [(((candidates - p[:, None]) * scale[:, None]) ** 2).sum(0).min() for p in np.argwhere(sources)]
    return np.sqrt(squares)


def diagonal(shape, spacing=None):
    return math.hypot(*(np.multiply(shape, 1 if spacing is None else spacing)))


def f_measure(first, second, tolerance, spacing=None):
    """The harmonic mean of the shares of each map that lie within `tolerance` of the other."""
    if not first.any() or not second.any():
        return float(first.any() == second.any())
    precision = np.mean(nearest_distances(first, second, spacing) <= tolerance)
    recall = np.mean(nearest_distances(second, first, spacing) <= tolerance)
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0
