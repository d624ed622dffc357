"""Overlap, surface and boundary measures of one class. Both masks are False on void."""

import math
from functools import wraps
from math import nan

import numpy as np

from tests.oracles.geometry import diagonal, f_measure, nearest_distances, surface

# Each overlap measure as a numerator and a denominator, so that a data set can pool them.
RATIOS = {
    "iou": lambda pred, target, valid: ((pred & target).sum(), (pred | target).sum()),
    "dice": lambda pred, target, valid: (2 * (pred & target).sum(), pred.sum() + target.sum()),
    "miss_rate": lambda pred, target, valid: ((target & ~pred).sum(), target.sum()),
    "false_alarm_rate": lambda pred, target, valid: ((pred & ~target).sum(), (valid & ~target).sum()),
}


def _overlap(name):
    def measure(pred, target, valid, *, both_empty=nan):
        numerator, denominator = RATIOS[name](pred, target, valid)
        return numerator / denominator if denominator else both_empty

    return measure


iou, dice, miss_rate, false_alarm_rate = map(_overlap, RATIOS)


def _similarity(measure):
    @wraps(measure)
    def with_empty_cases(pred, target, valid, *, both_empty=nan, **options):
        if pred.any() and target.any():
            return measure(pred, target, valid, **options)
        return 0.0 if pred.any() or target.any() else both_empty

    return with_empty_cases


def _distance(measure):
    @wraps(measure)
    def with_empty_cases(pred, target, valid, *, spacing=None, one_empty=None, **options):
        if pred.any() and target.any():
            return measure(*_surface_distances(pred, target, valid, spacing), **options)
        if pred.any() or target.any():
            return diagonal(valid.shape, spacing) if one_empty is None else one_empty
        return nan

    return with_empty_cases


def _surface_distances(pred, target, valid, spacing):
    pred, target = surface(pred, valid), surface(target, valid)
    return nearest_distances(pred, target, spacing), nearest_distances(target, pred, spacing)


@_distance
def hausdorff_distance(there, back, *, percentile=100, pooled=False):
    groups = [np.concatenate([there, back])] if pooled else [there, back]
    return max(np.percentile(distances, percentile) for distances in groups)


@_distance
def average_surface_distance(there, back):
    return np.concatenate([there, back]).mean()


@_similarity
def surface_dice(pred, target, valid, *, spacing=None, tolerance=2.0):
    return np.mean(np.concatenate(_surface_distances(pred, target, valid, spacing)) <= tolerance)


def _davis_edges(mask):
    edges = np.zeros_like(mask)
    edges[:, :-1] |= mask[:, :-1] != mask[:, 1:]
    edges[:-1] |= mask[:-1] != mask[1:]
    edges[:-1, :-1] |= mask[:-1, :-1] != mask[1:, 1:]
    return edges


@_similarity
def boundary_f1(pred, target, valid, *, tolerance=None):
    if tolerance is None:
        tolerance = math.ceil(0.008 * diagonal(valid.shape))
    return f_measure(_davis_edges(pred), _davis_edges(target), tolerance)


def _band(mask, width):
    framed, band = np.pad(mask, width), np.zeros_like(mask)
    for pixel in np.argwhere(mask).tolist():
        band[tuple(pixel)] = not framed[tuple(slice(i, i + 2 * width + 1) for i in pixel)].all()
    return band


@_similarity
def boundary_iou(pred, target, valid, *, width=None):
    if width is None:
        width = max(1, round(0.02 * diagonal(valid.shape)))
    return iou(_band(pred, width), _band(target, width), valid)
