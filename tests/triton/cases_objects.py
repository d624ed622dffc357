from functools import partial

import torch

from tests.triton.harness import Case, assert_equal
from tests.triton.masks import code_maps, hard_patterns
from torchseg_metrics._kernels import connected_components, joint_cells


def patterns(shape, connectivity, background):
    return hard_patterns(shape[1:]), connectivity, background, 3


def wide_ids(shape):
    return code_maps(shape, 5, noise=0.3, side=5)[0].long() << 40, 2, 1 << 40, None


def id_maps(shape, noise=0.03):
    return tuple(labels.long() * 2**40 - 3 for labels in code_maps(shape, 7, noise=noise))


def distinct_ids(shape):
    ids = torch.randperm(torch.Size(shape).numel(), dtype=torch.int32).view(shape)
    return -ids, ids // 2


def tidy_cells(cells):
    """In order of their first pixels, with each region named by its own."""
    pixels, first, *regions = cells.long()
    assert all(torch.equal(own[own], own) for own in regions)
    assert all(torch.equal(own[pixels == 0], (pixels == 0).nonzero()[:, 0]) for own in (first, *regions))
    names = [first.scatter_reduce(0, own, first, "amin")[own] for own in regions]
    rows = torch.stack([pixels, first, *names])[:, pixels > 0]
    return rows[:, rows[1].argsort()]


def cell_case(label, arguments, shapes):
    return Case(
        label,
        joint_cells,
        arguments,
        shapes,
        ((3, 511, 1023),),
        lambda a, b: assert_equal(tidy_cells(a), tidy_cells(b)),
    )


def component_case(dims, connectivity, background):
    shapes = ((1, 23, 37), (1, 3, 300), (1, 9, 1), (1, 1, 1)) if dims == 2 else ((1, 5, 9, 11), (1, 4, 1, 5))
    arguments = partial(patterns, connectivity=connectivity, background=background)
    return Case(
        f"{dims}d-{connectivity}",
        connected_components,
        arguments,
        shapes,
        ((1, 1023, 2047) if dims == 2 else (1, 90, 101, 110),),
    )


CASES = [
    *(component_case(*options) for options in ((2, 1, None), (2, 2, 0), (3, 1, 0), (3, 2, None), (3, 3, 0))),
    Case("ids", connected_components, wide_ids, ((3, 21, 33),), ((3, 511, 1023),)),
    cell_case("ids", id_maps, ((3, 37, 45), (1, 3, 5, 7), (1, 1, 1))),
    cell_case("one-id-a-pixel", distinct_ids, ((2, 23, 31),)),
]
