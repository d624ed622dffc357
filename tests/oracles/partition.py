"""Measures of two partitions of one image. Counts are Python integers, so nothing overflows."""

from collections import Counter
from fractions import Fraction
from math import log2, nan

import numpy as np

from tests.oracles.geometry import boundary_map, diagonal, f_measure, nearest_distances


def _table(pred, target, valid):
    pred, target = pred[valid].tolist(), target[valid].tolist()
    return Counter(zip(pred, target, strict=True)), Counter(pred), Counter(target), len(pred)


def probabilistic_rand_index(pred, target, valid):
    joint, rows, columns, total = _table(pred, target, valid)
    together_in_both, together_in_pred, together_in_target = (
        sum(n * (n - 1) // 2 for n in counts.values()) for counts in (joint, rows, columns)
    )
    disagreements = together_in_pred + together_in_target - 2 * together_in_both
    return 1 - disagreements / (total * (total - 1) // 2) if total > 1 else 1.0


def variation_of_information_parts(pred, target, valid):
    joint, rows, columns, total = _table(pred, target, valid)
    split = sum(n * log2(columns[t] / n) for (_, t), n in joint.items())
    merge = sum(n * log2(rows[p] / n) for (p, _), n in joint.items())
    return np.array([split, merge]) / total


def variation_of_information(pred, target, valid):
    return variation_of_information_parts(pred, target, valid).sum()


def _refinement_errors(pred, target, valid):
    joint, rows, columns, total = _table(pred, target, valid)
    return np.array([[n - n * n / rows[p], n - n * n / columns[t]] for (p, t), n in joint.items()]) / total


def global_consistency_error(pred, target, valid):
    return _refinement_errors(pred, target, valid).sum(0).min()


def local_consistency_error(pred, target, valid):
    return _refinement_errors(pred, target, valid).min(1).sum()


def segmentation_covering(pred, target, valid):
    joint, rows, columns, total = _table(pred, target, valid)
    best = Counter()
    for (p, t), n in joint.items():
        best[t] = max(best[t], n / (rows[p] + columns[t] - n))
    return sum(columns[t] * best[t] for t in columns) / total


def _partial_error(first, second, valid, background):
    joint, own_sizes, other_sizes, _ = _table(first, second, valid)
    own_sizes.pop(background, None)
    met = {label: {} for label in own_sizes}
    for (own, other), n in joint.items():
        if background not in (own, other):
            met[own][other] = n
    error = Fraction(0)
    for own, shared in met.items():
        reach = sum(other_sizes[other] for other in shared)
        agreement = sum(
            Fraction(n, own_sizes[own] + other_sizes[other] - n) * Fraction(other_sizes[other], reach)
            for other, n in shared.items()
        )
        error += own_sizes[own] * (1 - agreement)
    return float(error / own_sizes.total()) if own_sizes else None


def object_consistency_error(pred, target, valid, *, background):
    errors = _partial_error(pred, target, valid, background), _partial_error(target, pred, valid, background)
    if None in errors:
        return nan if errors == (None, None) else 1.0
    return min(errors)


def boundary_displacement_error(pred, target, valid, *, spacing=None):
    pred, target = boundary_map(pred, valid), boundary_map(target, valid)
    if not pred.any() or not target.any():
        return diagonal(valid.shape, spacing) if pred.any() or target.any() else 0.0
    there, back = nearest_distances(pred, target, spacing), nearest_distances(target, pred, spacing)
    return (there.mean() + back.mean()) / 2


def contour_f1(pred, target, valid, *, spacing=None, tolerance=None):
    if tolerance is None:
        tolerance = 0.0075 * diagonal(valid.shape, spacing)
    return f_measure(boundary_map(pred, valid), boundary_map(target, valid), tolerance, spacing)
