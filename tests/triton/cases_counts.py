from functools import partial

import torch

from tests.triton.harness import Case
from tests.triton.masks import code_maps
from torchseg_metrics._kernels import class_counts, joint_counts, partition_sums

SHAPES = ((3, 37, 45), (2, 32, 32), (1, 3, 5, 7), (1, 1, 1))
LARGE = ((4, 512, 1024), (3, 511, 1023), (1, 90, 100, 110))


def class_maps(shape, classes, **options):
    return *code_maps(shape, classes, **options), classes


def kind_maps(shape, kinds, **options):
    return *code_maps(shape, len(kinds) - 1, **options), kinds


def one_class(shape):
    """One run across every tile, which must not carry on into the next image."""
    return torch.ones(shape, dtype=torch.uint8), torch.ones(shape, dtype=torch.uint8), 2


def joint_maps(shape, classes, background=None, **options):
    return *code_maps(shape, classes, **options), classes, classes + 1, background


def any_ids(shape, void):
    preds, target = (labels.long() * 2**40 - 3 for labels in code_maps(shape, 7))
    return preds, target, None, void, -3


def distinct_ids(shape):
    """The fullest that the tables can be."""
    ids = torch.randperm(torch.Size(shape).numel()).view(shape)
    return -ids, ids // 2, None, None, 0


def joint_case(label, arguments, shapes=SHAPES):
    return Case(
        label, partition_sums, arguments, shapes, LARGE, partial(torch.testing.assert_close, rtol=1e-10, atol=0)
    )


CASES = [
    Case("regions", class_counts, partial(class_maps, classes=19), SHAPES, (*LARGE, (70_000, 2, 3))),
    Case("noise", class_counts, partial(class_maps, classes=2, noise=1), SHAPES[:1], LARGE),
    Case("one-class", class_counts, one_class, SHAPES[:2], LARGE),
    Case("wide-codes", class_counts, partial(class_maps, classes=847), SHAPES[:1], LARGE),
    Case("classes", joint_counts, partial(kind_maps, kinds=list(range(20))), SHAPES, LARGE),
    Case("kinds", joint_counts, partial(kind_maps, kinds=[n % 4 for n in range(301)], noise=1), SHAPES[:1], LARGE),
    joint_case("regions", partial(joint_maps, classes=19)),
    joint_case("noise", partial(joint_maps, classes=2, background=0, noise=1), SHAPES[:1]),
    joint_case("no-void", lambda shape: (*one_class(shape), None, None), SHAPES[:2]),
    joint_case("table-bigger-than-image", partial(joint_maps, classes=2000), SHAPES[:1]),
    joint_case("any-ids", partial(any_ids, void=8 * 2**40 - 3)),
    joint_case("one-id-a-pixel", distinct_ids, SHAPES[:1]),
    joint_case("byte-ids", lambda shape: (*code_maps(shape, 254), None, 255, 1), SHAPES[:1]),
    joint_case("any-ids-no-void", partial(any_ids, void=None), SHAPES[:1]),
]
