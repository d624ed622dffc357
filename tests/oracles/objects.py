"""Objects as sets of pixels. Each function takes one class's objects, as lists of bool masks."""

import numpy as np
import surface_distance
from scipy import ndimage
from scipy.optimize import linear_sum_assignment


def components(mask, connectivity=None):
    ids, count = ndimage.label(mask, ndimage.generate_binary_structure(mask.ndim, connectivity or mask.ndim))
    return [ids == n for n in range(1, count + 1)]


def ious(preds, targets):
    return np.array([[(a & b).sum() / (a | b).sum() for b in targets] for a in preds]).reshape(len(preds), len(targets))


def matched(preds, targets, threshold=0.5, inclusive=False):
    """The matched predictions' places, and their IoUs."""
    table = ious(preds, targets)
    allowed = table >= threshold if inclusive else table > threshold
    rows, columns = linear_sum_assignment(allowed * (table + table.size), maximize=True)
    return rows[allowed[rows, columns]], table[rows, columns][allowed[rows, columns]]


def panoptic_counts(preds, targets, void, crowd):
    """TP, FP, FN and the sum of IoUs."""
    places, found = matched([mask & ~void for mask in preds], targets)
    false = [n for n, mask in enumerate(preds) if n not in places and 2 * (mask & (void | crowd)).sum() <= mask.sum()]
    return len(found), len(false), len(targets) - len(found), found.sum()


def aggregated_jaccard_index(preds, targets):
    shared, union, used = 0, 0, set()
    for target, own in zip(targets, ious(preds, targets).T, strict=True):
        best = min(np.flatnonzero(own == own.max()), key=lambda n: (preds[n] & target).argmax()) if own.any() else None
        partner = target & False if best is None else preds[best]
        shared, union, used = shared + (partner & target).sum(), union + (partner | target).sum(), used | {best}
    union += sum(mask.sum() for n, mask in enumerate(preds) if n not in used)
    return shared / union if union else np.nan


def lesion_f1(preds, targets):
    touches = ious(preds, targets) > 0
    found, false = touches.any(axis=0).sum(), (~touches.any(axis=1)).sum()
    return 2 * found / (found + len(targets) + false) if preds or targets else np.nan


def holding_several(holders, others):
    return sum(sum(2 * (holder & other).sum() > other.sum() for other in others) > 1 for holder in holders)


def lesion_wise(pred, target, spacing, dilation, min_size, one_empty):
    """The mean Dice and HD95, by a loop over whole volumes."""
    shape, everyone = ndimage.generate_binary_structure(pred.ndim, 2), np.ones([3] * pred.ndim)
    grown = ndimage.binary_dilation(target, shape, dilation) if dilation else target
    (ids, count), (reach, lesions), touched, scores = (
        ndimage.label(pred, everyone),
        ndimage.label(grown, everyone),
        {0},
        [],
    )
    for lesion in range(1, lesions + 1):
        own, partners = (reach == lesion) & target, set(ids[reach == lesion].tolist()) - {0}
        touched |= partners
        if own.sum() * np.prod(spacing) <= min_size:
            continue
        mask = np.isin(ids, list(partners))
        distance = one_empty
        if partners:
            distance = surface_distance.compute_robust_hausdorff(
                surface_distance.compute_surface_distances(own, mask, spacing), 95
            )
        scores.append([2 * (own & mask).sum() / (own.sum() + mask.sum()), distance])
    scores += [[0, one_empty]] * (count + 1 - len(touched))
    return np.mean(scores, axis=0) if scores else [np.nan] * 2
