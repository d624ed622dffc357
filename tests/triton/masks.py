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


def spiral(height, width):
    """One line that winds inwards."""
    mask = torch.zeros(height, width, dtype=torch.bool)
    for ring in range(0, (min(height, width) + 1) // 2, 2):
        mask[ring, max(ring - 2, 0) : width - ring] = mask[ring : height - ring, width - 1 - ring] = True
        mask[height - 1 - ring, ring : width - ring] = mask[ring + 2 : height - ring, ring] = True
    return mask


def hard_patterns(shape):
    """uint8 (5, ...): a spiral, combs joined at the bottom and at the top, a checkerboard, and noise."""
    *_, height, width = shape
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    comb = (x % 2 == 0) | (y == height - 1)
    planes = torch.stack([spiral(height, width), comb, comb.flip(0), (x + y) % 2 == 0]).byte()
    if len(shape) == 3:
        planes = torch.stack([planes.roll(z, -1) * (z % 3 < 2) for z in range(shape[0])], dim=1)
    return torch.cat([planes, torch.randint(4, (1, *shape), dtype=torch.uint8)])


def misaligned(values):
    """The same values, one element into their storage."""
    return torch.cat([values.new_zeros(1), values.flatten()])[1:].view(values.shape)
