"""Seeded label maps with the structure that kernels branch on: runs, clean areas, noise, void and padding."""

import torch
from torch.nn.functional import interpolate

from torchseg_metrics._kernels.plain.labels import code_dtype


def regions(shape, labels, side=11):
    """Boxes of about ``side`` pixels, each with one of ``labels``."""
    coarse = torch.randint(len(labels), (shape[0], 1, *(length // side + 2 for length in shape[1:])))
    return torch.tensor(labels)[interpolate(coarse.float(), shape[1:])[:, 0].long()]


def code_maps(shape, classes, noise=0.03, side=11):
    """A shifted, speckled prediction and a target with void; the second image is padded, a third all void."""
    labels = sorted({0, 1, classes // 2, classes - 1})
    target = regions(shape, labels, side)
    preds = target.roll((2, -3), (-2, -1)).where(regions(shape, [True] * 4 + [False], side), classes - 1)
    preds = preds.where(torch.rand(shape) >= noise, regions(shape, [*labels, classes], 1))
    void = regions(shape, [False] * 7 + [True], side)
    void[1:2, ..., shape[-2] * 2 // 3 :, :] = void[1:2, ..., shape[-1] * 3 // 4 :] = void[2:3] = True
    return tuple(labels.masked_fill(void, classes + 1).to(code_dtype(classes)) for labels in (preds, target))


def misaligned(values):
    """The same values, one element into their storage."""
    return torch.cat([values.new_zeros(1), values.flatten()])[1:].view(values.shape)
