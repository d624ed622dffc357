"""Rectangles whose scores were worked out by a separate NumPy implementation."""

import numpy as np


def edited(mask, where, value):
    mask = mask.copy()
    mask[where] = value
    return mask


ALIGNED = edited(np.zeros((96, 128), int), np.s_[24:72, 32:96], 1)
# The last four have 192 wrong pixels each.
PREDICTIONS = {
    "blank": 0 * ALIGNED,
    "inverted": 1 - ALIGNED,
    "region missed": edited(ALIGNED, np.s_[36:48, 48:64], 0),
    "scattered misses": edited(ALIGNED, np.s_[24:72:4, 32:96:4], 0),
    "region invented": edited(ALIGNED, np.s_[0:12, 0:16], 1),
    "scattered false alarms": edited(ALIGNED, np.s_[0:24:4, 0:128:4], 1),
}
UNALIGNED = edited(np.zeros((100, 130), int), np.s_[21:70, 35:90], 1)
MOVED = np.roll(UNALIGNED, (4, -5), (0, 1))
