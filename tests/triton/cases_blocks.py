from functools import partial

import torch

from tests.triton.harness import Case, assert_equal
from tests.triton.masks import code_maps
from torchseg_metrics._kernels import block_sums
from torchseg_metrics._kernels.block_rule import BLOCKS, ERROR_SUM, WRONG_BLOCKS

LARGE = ((3, 511, 1023),)


def block_maps(shape, classes, first_class=0, blocks=((6, 8), (12, 16)), rule=(0.1, 0.9), scale=1, **options):
    return *code_maps(shape, classes, **options), classes, first_class, *blocks, *rule, None, scale


def own_scales(shape):
    return *block_maps(shape, 4, side=23)[:-2], torch.arange(shape[0]) * 2 % 3 + 1, 4


def on_the_cutoff(shape):
    """With T = 1/4 and t = 1, a quarter object that is all missed has ER = T exactly, so ME = ER."""
    target = torch.zeros(shape, dtype=torch.uint8)
    target[:, :3, :4] = target[:, :6, 8:16] = 1
    return torch.zeros_like(target), target, 2, 1, (6, 8), (12, 16), 0.25, 1.0, None, 1


def same_sums(actual, expected):
    assert_equal(actual[:, [BLOCKS, WRONG_BLOCKS]], expected[:, [BLOCKS, WRONG_BLOCKS]])
    # Each block's power may round the other way.
    assert ((actual - expected)[:, ERROR_SUM].abs() <= expected[:, WRONG_BLOCKS]).all()
    assert actual.is_contiguous()


def block_case(label, shapes, **options):
    return Case(label, block_sums, partial(block_maps, **options), shapes, LARGE, same_sums)


CASES = [
    block_case("classes", ((3, 27, 37), (1, 1, 1)), classes=5, side=19),
    block_case("binary-noise", ((1, 25, 33),), classes=2, first_class=1, noise=0.5, rule=(0.15, 0.5)),
    block_case("odd-blocks", ((2, 13, 21),), classes=300, blocks=((5, 3), (5, 9)), noise=0.0, side=9),
    block_case("scaled", ((2, 75, 101),), classes=3, side=31, scale=3),
    Case("own-scales", block_sums, own_scales, ((3, 50, 71),), LARGE, same_sums),
    Case("on-the-cutoff", block_sums, on_the_cutoff, ((1, 13, 17),), check=same_sums),
]
