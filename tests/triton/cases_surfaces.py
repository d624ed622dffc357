"""Edges, distances and segments."""

from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import torch
from torch.nn.functional import pad

from tests.triton.harness import Case, assert_equal
from tests.triton.masks import regions
from torchseg_metrics import _kernels
from torchseg_metrics._kernels import backend
from torchseg_metrics._kernels.plain.labels import code_dtype, label_table


def shifted(shape, classes):
    target = regions(shape, range(classes), side=max(5, max(shape) // 6))
    return target.roll((1, -2), (-2, -1)), target


def noisy(shape, classes):
    """Noise, with "no class" in it, against regions."""
    return torch.randint(classes + 1, shape), shifted(shape, classes)[1]


def far_apart(shape, classes):
    """Class 1 in opposite corners; the last class is invented, and the others are absent."""
    preds, target = torch.zeros(2, *shape, dtype=torch.int64)
    preds[..., :4, :3], target[..., -3:, -5:], preds[..., -1, 0] = 1, 1, classes - 1
    return preds, target


def checkered(shape, classes):
    """Every pixel is an edge, and in 2D of four classes: the most that a list has to hold."""
    y, x = torch.meshgrid(torch.arange(shape[-2]), torch.arange(shape[-1]), indexing="ij")
    target = ((2 * (y % 2) + x % 2) % classes).expand(shape)
    return (target + 1) % classes, target


def dense_and_sparse(shape, classes):
    """Scattered queries against a tree that has three levels, from 2,049 points on."""
    return checkered(shape, classes)[0], (torch.rand(shape) < 0.005).long()


def void_pixels(shape):
    """Specks, patches, and runs longer than a tile; the first image is padded, and a third is all void."""
    void = (torch.rand(shape) < 0.05) | (regions(shape, range(6), side=4) == 0)
    void[..., shape[-2] // 2, 2:-2] = True
    void[..., 1:-3, shape[-1] // 3] = True
    void[0, ..., shape[-2] - shape[-2] // 4 :, :] = True
    void[0, ..., shape[-1] - shape[-1] // 5 :] = True
    void[2:3] = True
    return void


def codes(shape, masks, classes, void):
    preds, target = masks(shape, classes)
    if void:
        target = target.masked_fill(void_pixels(shape), classes)
    with backend("torch"):
        return _kernels.encode_labels(preds, target, classes, *[label_table(classes, {classes: classes + 1})] * 2)[:2]


def flag_arguments(shape, masks=shifted, classes=4, void=True):
    return *codes(shape, masks, classes, void), classes + 1 if void else None


def id_arguments(shape):
    """Ids that differ only in their upper 32 bits. The prediction holds the void id as a region."""
    preds, target = ((labels - 2) << 40 for labels in noisy(shape, 3))
    return preds, target.masked_fill(void_pixels(shape), 1 << 40), 1 << 40


def band_arguments(shape, classes=3):
    labels = regions(shape, range(classes + 2), side=max(shape) // 2).to(code_dtype(classes))
    widths = torch.tensor([1, max(2, min(shape[1:]) // 4), 2**40]).repeat(shape[0])[: shape[0]]
    return labels, widths, classes


def with_flags(preds, target, void, classes, first_class):
    with backend("torch"):
        flags = _kernels.edge_flags(preds, target, void)
    spacing = 0.3 + 3 * torch.rand(len(preds), preds.ndim - 1, dtype=torch.float64)
    spacing[1::2] = 1  # which is searched in whole numbers
    return preds, target, flags, spacing, classes, first_class


def surface_arguments(shape, masks=shifted, classes=3, void=False, first_class=0):
    return with_flags(*flag_arguments(shape, masks, classes, void), classes, first_class)


def boundary_arguments(shape):
    return with_flags(*id_arguments(shape), None, 1)


def match_arguments(shape, masks=shifted, classes=3, void=False, first_class=0, radii=(2.0, 1.5, 0.0)):
    preds, target = codes(shape, masks, classes, void)
    with backend("torch"):
        extents = _kernels.image_extents(target, classes + 1)
    radii = torch.tensor(radii, dtype=torch.float64).repeat(shape[0])[: shape[0]]
    return preds, target, extents, radii, classes, first_class


# Plain torch's own square root on the CPU is not correctly rounded.
exact_roots = patch.object(torch.Tensor, "sqrt", lambda squares: torch.from_numpy(np.sqrt(squares.numpy())))


@exact_roots
def nearest_distances(*arguments):
    return _kernels.nearest_distances(*arguments)


@exact_roots
def element_distances(*arguments):
    return _kernels.element_distances(*arguments)


def element_arguments(shape, masks=shifted, classes=3, void=False, first_class=0):
    dims = len(shape) - 1
    maps = (pad(labels, [1, 1] * dims, value=classes + 1) for labels in codes(shape, masks, classes, void))
    areas = torch.randint(1, 2**30, (shape[0], 2**2**dims), dtype=torch.int32)
    return *maps, areas, 0.3 + 3 * torch.rand(shape[0], dims, dtype=torch.float64), classes, first_class


def assert_same_elements(actual, expected):
    assert_same_segments(actual[:2], expected[:2])
    assert_same_segments(*((distances + weights, offsets) for distances, offsets, weights in (actual, expected)))


def sorted_segments(distances, offsets):
    return torch.cat([distances[start:end].sort().values for start, end in pairwise(offsets.tolist())])


def assert_same_segments(actual, expected):
    assert_equal(actual[1], expected[1])
    assert_equal(sorted_segments(*actual), sorted_segments(*expected))


def segments(lengths, draw):
    """Values with an unused tail, and offsets that are not contiguous."""
    offsets = torch.tensor([0, *lengths]).cumsum(0).repeat_interleave(2)[::2]
    return torch.cat([draw(sum(lengths)), torch.full((5,), 0.5)]), offsets


def grid_distances(count):
    return torch.randint(40, (count,)).double().sqrt()


def extreme_values(count):
    """Neighbouring floats, which differ only in the last digit of a select, and both ends of the range."""
    values = 1 + torch.randint(300, (count,)).double() * 2**-52
    values[::7], values[1::11], values[2::13], values[3::17] = 0.0, torch.inf, 5e-324, -0.0
    return values


def total_arguments(lengths, draw=grid_distances, weighted=False):
    weights = torch.randint(1, 2**30, (sum(lengths) + 5,), dtype=torch.int32) if weighted else None
    return *segments(lengths, draw), grid_distances(len(lengths)), weights


def quantile_arguments(lengths, draw=grid_distances):
    values, offsets, _, weights = total_arguments(lengths, draw, weighted=True)
    whole = pad(weights.cumsum(0), (1, 0))[offsets].diff()
    shares = torch.tensor([0.95, 0.0, 1.0, 0.5, 0.2], dtype=torch.float64).repeat(len(lengths))[: len(lengths)]
    return values.abs(), offsets, (whole * shares).long().clamp(min=1), weights


def assert_same_totals(actual, expected):
    torch.testing.assert_close(actual[0], expected[0], rtol=1e-10, atol=0)  # the order of summation differs
    assert_equal(actual[1], expected[1])


def rank_arguments(lengths, draw=grid_distances):
    shares = torch.tensor([0.95, 0.0, 1.0, 0.5, 0.2]).repeat(len(lengths))[: len(lengths)]
    return *segments(lengths, draw), (shares.double() * (torch.tensor(lengths) - 1)).long()


def cases(primitive, arguments, check=assert_equal):
    def case(label, shapes, large_shapes=(), arguments=arguments, **options):
        return Case(label, primitive, partial(arguments, **options), shapes, large_shapes, check)

    return case


flags = cases(_kernels.edge_flags, flag_arguments)
bands = cases(_kernels.band_labels, band_arguments)
distances = cases(nearest_distances, surface_arguments, assert_same_segments)
matches = cases(_kernels.edge_matches, match_arguments)
totals = cases(_kernels.segment_totals, total_arguments, assert_same_totals)
elements = cases(element_distances, element_arguments, assert_same_elements)
quantiles = cases(_kernels.weighted_quantiles, quantile_arguments)
ranks = cases(_kernels.order_statistics, rank_arguments)

IMAGES, VOLUMES = ((4, 481, 853),), ((2, 97, 131, 17),)
LENGTHS = ((9001, 3, 40, 700, 50, 0, 1, 0, 2, 2), (0,), (1,))
LONG = ((3_000_001, 0, 70_000, 4096, 500_000), (0, 5, 300) * 30_000)

CASES = [
    flags("no-void", ((2, 37, 45), (1, 1, 9), (3, 7, 1), (1, 1, 1)), IMAGES, void=False),
    flags("void", ((3, 9, 75), (1, 70, 5), (2, 1, 9), (1, 7, 1)), IMAGES),
    flags("volume-int32", ((2, 5, 7, 9), (1, 1, 6, 5), (1, 37, 2, 1)), VOLUMES, classes=300),
    flags("ids", ((2, 13, 35),), IMAGES, id_arguments),
    bands("uint8", ((3, 37, 45), (2, 11, 301), (1, 290, 3), (1, 1, 5)), (*IMAGES, (2, 1024, 2500))),
    bands("volume-int32", ((2, 9, 11, 13), (1, 3, 3, 3), (1, 5, 1, 5)), VOLUMES, classes=300),
    distances("void", ((3, 13, 37), (1, 1, 9), (1, 7, 1), (1, 1, 1)), IMAGES, void=True),
    distances("noise", ((1, 23, 35),), ((2, 200, 301),), masks=noisy, classes=2, first_class=1),
    distances("far-apart-int32", ((2, 35, 67),), IMAGES, masks=far_apart, classes=255, first_class=1),
    distances("beyond-int32", ((2, 1, 32_700), (2, 1, 47_000)), masks=far_apart, first_class=1),
    distances("deep-tree", ((2, 63, 67),), IMAGES, masks=dense_and_sparse, classes=2, first_class=1),
    distances("checkered", ((1, 5, 13),), ((2, 128, 160),), masks=checkered, classes=2),
    distances("volume", ((2, 9, 10, 3), (1, 1, 5, 6), (1, 11, 1, 1)), ((2, 47, 61, 17),), classes=2, void=True),
    distances("volume-noise", ((2, 9, 9, 9),), ((1, 40, 41, 17),), masks=noisy, first_class=2),
    distances("boundary-ids", ((2, 9, 19),), ((2, 200, 301),), boundary_arguments),
    matches("void", ((3, 13, 37), (1, 1, 9), (1, 7, 1), (1, 1, 1)), ((4, 201, 253),), void=True),
    matches("noise", ((1, 17, 35),), ((2, 200, 301),), masks=noisy, classes=2, first_class=1),
    matches("far-apart", ((2, 9, 35),), IMAGES, masks=far_apart, radii=(28.0, 1e12)),
    matches("beyond-int32", ((2, 1, 32_700), (2, 1, 47_000)), masks=far_apart, radii=(46_900.0, 1e12)),
    matches("int32", ((1, 5, 6),), ((1, 90, 101),), masks=far_apart, classes=255),
    matches("checkered", ((1, 6, 7),), ((3, 128, 160),), masks=checkered, classes=4),
    totals("distances", LENGTHS, LONG),
    totals("extremes", LENGTHS, draw=extreme_values),
    totals("weighted", LENGTHS, LONG, weighted=True),
    quantiles("distances", LENGTHS, LONG),
    quantiles("extremes", ((600, 9, 30, 300, 200, 0, 1, 5, 2, 4),), LONG, draw=extreme_values),
    elements("void", ((3, 13, 37), (1, 1, 9), (1, 1, 1)), IMAGES, void=True),
    elements("checkered", ((1, 5, 13),), ((2, 128, 160),), masks=checkered, classes=4),
    elements("volume", ((2, 9, 10, 3), (1, 1, 5, 6)), ((2, 47, 61, 17),), classes=2, void=True, first_class=1),
    elements("volume-noise", ((1, 5, 6, 7),), ((1, 40, 41, 17),), masks=noisy, classes=9),
    ranks("distances", LENGTHS, LONG),
    ranks("extremes", ((600, 9, 30, 300, 200, 0, 1, 5, 2, 4),), LONG, draw=extreme_values),
]
