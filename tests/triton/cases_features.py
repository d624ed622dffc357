from functools import partial

import torch

from tests.triton.harness import Case
from tests.triton.masks import code_maps
from torchseg_metrics._kernels import (
    backend,
    boundary_haar_sums,
    boundary_keypoints,
    edge_flags,
    gradient_counts,
    hog_difference,
    image_extents,
)

LARGE = ((3, 511, 1023), (1, 1024, 2048))


def boundaries(shape, **options):
    preds, target = code_maps(shape, 5, **options)
    with backend("torch"):
        return edge_flags(preds, target, 6)[0], image_extents(target, 6)


def cells(shape):
    counts = torch.randint(17, (2, shape[0], 4, *shape[1:]), dtype=torch.uint8)
    counts *= torch.rand(2, shape[0], 1, *shape[1:]) < 0.4
    blocks = (torch.tensor(shape[1:]) - 1).repeat(shape[0], 1)
    blocks[1:] = (blocks[1:] // 2).clamp(min=1)
    return counts, blocks


def keypoint_search(shape, count, threshold=1e-4, **options):
    return *boundaries(shape, **options), count, threshold


def dots(shape, count, step):
    """A lattice, whose peaks tie in great numbers, and then nothing, which tiles skip."""
    flags = torch.zeros(shape, dtype=torch.uint8)
    flags[:, ::step, : shape[2] * 2 // 3 : step] = 1
    return flags, torch.tensor([shape[1:]] * shape[0]), count, 0.0


def windows(shape):
    """The smallest and a large window, one on a corner, and an unused row."""
    images, height, width = shape
    rows = [[15, height // 2, width // 2], [21, 0, width - 1], [39, height - 1, 2], [0, 0, 0]]
    return boundaries(shape)[0], torch.tensor([rows] * images)


close = partial(torch.testing.assert_close, rtol=1e-12, atol=1e-12)

CASES = [
    Case("regions", gradient_counts, boundaries, ((3, 21, 139), (1, 16, 16), (1, 1, 1)), LARGE),
    Case("noise", gradient_counts, partial(boundaries, noise=0.2), ((2, 19, 23),), LARGE),
    Case("cells", hog_difference, cells, ((3, 9, 37), (1, 2, 2)), ((2, 128, 256),), close),
    Case("strongest", boundary_keypoints, partial(keypoint_search, count=5), ((3, 35, 69), (1, 1, 1)), LARGE),
    Case(
        "all",
        boundary_keypoints,
        partial(keypoint_search, count=300, noise=0.0, side=30),
        ((1, 67, 61),),
        LARGE,
    ),
    Case("ties", boundary_keypoints, partial(dots, count=9, step=8), ((1, 15, 200), (1, 3, 530)), LARGE),
    Case("many-ties", boundary_keypoints, partial(dots, count=40, step=4), ((1, 90, 250),), LARGE),
    Case("windows", boundary_haar_sums, windows, ((2, 35, 47),), LARGE, close),
]
