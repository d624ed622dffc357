"""Chia and Hsieh's block-based error for one object, block by block, in exact fractions."""

from fractions import Fraction
from itertools import product
from math import nan

import numpy as np


def _blocks(target, valid, foreground_block, background_block):
    """The windows of the foreground and of the background blocks, by their place in their own grid."""
    (small_h, small_w), (large_h, large_w) = foreground_block, background_block
    foreground, background = {}, {}
    for top, left in product(range(0, target.shape[0], large_h), range(0, target.shape[1], large_w)):
        tile = np.s_[top : top + large_h, left : left + large_w]
        if target[tile].any():
            for y, x in product(range(top, top + large_h, small_h), range(left, left + large_w, small_w)):
                window = np.s_[y : y + small_h, x : x + small_w]
                if valid[window].any():
                    foreground[y // small_h, x // small_w] = window
        elif valid[tile].any():
            background[top // large_h, left // large_w] = tile
    return foreground, background


def _modified_errors(blocks, wrong, judged, weighed, area, noise_ratio, exponent):
    """ME of each block (eqs. 13-16). R = wrong / judged pixels, and g = weighed pixels / area."""
    noise, exponent = Fraction(str(noise_ratio)), Fraction(str(exponent))
    weight, base = {}, {}  # ER = base ** exponent
    for place, window in blocks.items():
        ratio = Fraction(int(wrong[window].sum()), int(judged[window].sum()) or 1)
        weight[place] = Fraction(int(weighed[window].sum()), area)
        base[place] = 0
        if ratio > noise:
            base[place] = (ratio - noise) / (1 - noise) * noise / (1 + noise - weight[place])

    def enhanced(place):
        return float(base[place]) ** float(exponent)

    def significant(place):
        return base[place] ** exponent.numerator > noise**exponent.denominator

    modified = {}
    for y, x in blocks:
        modified[y, x] = enhanced((y, x))
        if significant((y, x)):
            around = [p for p in product((y - 1, y, y + 1), (x - 1, x, x + 1)) if p in blocks]
            counted = [p for p in around if significant(p) and base[p] <= base[y, x]]
            modified[y, x] = sum(enhanced(p) * weight[p] for p in counted) / sum(weight[p] for p in around)
    return modified


def _parts(pred, target, valid, foreground_block=(6, 8), background_block=(12, 16), noise_ratio=0.1, exponent=0.9):
    foreground, background = _blocks(target, valid, foreground_block, background_block)
    missed, false_alarms, not_object = target & ~pred, pred & ~target, valid & ~target
    for blocks, wrong, judged, weighed, (height, width) in [
        (foreground, missed, target, target, foreground_block),
        (foreground, false_alarms, not_object, not_object, foreground_block),
        (background, false_alarms, valid, false_alarms, background_block),
    ]:
        errors = _modified_errors(blocks, wrong, judged, weighed, height * width, noise_ratio, exponent)
        yield blocks, wrong, errors


def block_error_parts(pred, target, valid, *, normalize="all", **options):
    parts = []
    for blocks, wrong, errors in _parts(pred, target, valid, **options):
        count = len(blocks) if normalize == "all" else sum(wrong[w].any() for w in blocks.values())
        parts.append(sum(errors.values()) / max(count, 1) if blocks else nan)
    return np.array(parts)


def block_error_map(pred, target, valid, **options):
    picture = np.zeros(target.shape)
    for blocks, wrong, errors in _parts(pred, target, valid, **options):
        for place, window in blocks.items():
            picture[window][wrong[window]] = errors[place]
    return picture
