"""Each numba kernel against the plain torch version that defines it."""

import pytest
import torch
from torch.nn.functional import interpolate

from tests.triton.cases_objects import tidy_cells
from torchseg_metrics import _kernels as kernels
from torchseg_metrics import backend
from torchseg_metrics._kernels.plain.labels import label_table
from torchseg_metrics._kernels.plain.resizing import resized

SIZES = [
    (1, 1),
    (1, 37),
    (41, 1),
    (2, 2),
    (23, 35),
    (70, 131),
    (9, 700),
    (1, 1, 1),
    (5, 1, 9),
    (21, 18, 3),
    (17, 22, 40),
]
KINDS = ["blobs", "noise", "specks", "noise on blobs"]


def agree(primitive, *args, tidy=lambda result: result, **tolerance):
    with backend("torch"):
        expected = primitive(*args)
    result = primitive(*args)
    torch.testing.assert_close(tidy(result), tidy(expected), **{"rtol": 1e-12, "atol": 1e-12, **tolerance})
    return result


def labels(size, classes, kind):
    if kind == "noise":
        return torch.randint(classes, (3, *size))
    if kind == "specks":
        return torch.randint(classes, (3, *size)) * (torch.rand(3, *size) < 0.004)
    coarse = torch.randn(3, classes, *[3] * len(size))
    return interpolate(coarse, size, mode="bilinear" if len(size) == 2 else "trilinear").argmax(1)


@pytest.fixture(params=[(size, kind) for size in SIZES for kind in KINDS], ids=str)
def case(request):
    size, kind = request.param
    torch.manual_seed(request.param_index)
    classes, used = [(2, 2), (5, 5), (300, 4)][request.param_index % 3]
    preds, target = labels(size, used, kind.split()[0]), labels(size, used, kind.split()[-1])
    preds[torch.rand(preds.shape) < 0.01] = -1
    target[1][labels(size, 4, "blobs")[0] == 0] = -1
    target[1][torch.rand(size) < 0.02] = -1
    target[2, size[0] // 2 :] = target[2, ..., -2:] = -1
    preds, target, _ = agree(
        kernels.encode_labels, preds, target, classes, *[label_table(classes, {-1: classes + 1})] * 2
    )
    return preds, target, classes, used


def sorted_segments(result):
    values, offsets = result
    return [segment.sort().values for segment in values[: offsets[-1]].split(offsets.diff().tolist())]


def test_counts(case):
    preds, target, classes, _ = case
    agree(kernels.image_extents, target, classes + 1)
    agree(kernels.class_counts, preds, target, classes)
    agree(kernels.joint_counts, preds, target, [label % 3 for label in range(classes + 1)])
    agree(kernels.partition_sums, preds, target, classes, classes + 1, None)
    agree(kernels.partition_sums, preds.long() << 40, -target.long(), None, None, 0)


def test_surfaces(case):
    preds, target, classes, used = case
    agree(kernels.edge_flags, preds.long(), target.long(), None)
    agree(kernels.band_labels, preds, torch.tensor([1, 2, 5]), classes)
    flags = agree(kernels.edge_flags, preds, target, classes + 1)
    spacing = torch.rand(3, preds.ndim - 1, dtype=torch.float64) * 3 + 0.1
    spacing[1] = 1
    for groups, first in ((used, 0), (used, 1), (None, 0)):
        values, offsets = agree(
            kernels.nearest_distances, preds, target, flags, spacing, groups, first, tidy=sorted_segments
        )
        agree(kernels.segment_totals, values, offsets, torch.rand(len(offsets) - 1, dtype=torch.float64) * 4, None)
        agree(kernels.order_statistics, values, offsets, (offsets.diff() * torch.rand(len(offsets) - 1)).long())


@pytest.mark.parametrize("size", [(2, 4095), (2, 4097), (3, 9000)])
def test_far_distances_are_exact_on_both_sides_of_float32s_reach(size):
    preds, target = torch.zeros(2, 1, *size, dtype=torch.uint8)
    preds[0, 0, :40], target[0, -1, -1] = 1, 1
    flags, spacing = kernels.edge_flags(preds, target, None), torch.ones(1, 2, dtype=torch.float64)
    agree(kernels.nearest_distances, preds, target, flags, spacing, 2, 1, tidy=sorted_segments, rtol=1e-15, atol=0)


@pytest.mark.parametrize("radius", [0.0, 7.9, 8.0, 19.0, 63.9, 64.0, 200.0])
def test_noise_is_matched_with_few_edges_across_tiles(radius):
    torch.manual_seed(0)
    preds, target = torch.randint(70, (1, 150, 330), dtype=torch.uint8), torch.zeros(1, 150, 330, dtype=torch.uint8)
    target[0, 63:65, 127:129], target[0, 7, 255], target[0, -1, 64] = 1, 65, 2
    extents, radii = torch.tensor([[150, 330]]), torch.tensor([radius], dtype=torch.float64)
    for maps in ((preds, target), (target, preds)):
        agree(kernels.edge_matches, *maps, extents, radii, 70, 0)


def sorted_elements(result):
    values, offsets, weights = result
    return sorted_segments((values, offsets)), sorted_segments((values + weights, offsets))


def test_surface_elements(case):
    *maps, classes, used = case
    dims = maps[0].ndim - 1
    maps = [torch.nn.functional.pad(labels, [1, 1] * dims, value=classes + 1) for labels in maps]
    areas = torch.randint(1, 2**30, (3, 2**2**dims), dtype=torch.int32)
    spacing = torch.rand(3, dims, dtype=torch.float64) * 3 + 0.1
    values, offsets, weights = agree(
        kernels.element_distances, *maps, areas, spacing, used, used % 2, tidy=sorted_elements
    )
    limits = torch.full((len(offsets) - 1,), torch.inf, dtype=torch.float64)
    agree(kernels.segment_totals, values, offsets, torch.rand_like(limits) * 4, weights)
    whole = kernels.segment_totals(values, offsets, limits, weights)[1]
    for share in (0, 0.37, 1):
        agree(kernels.weighted_quantiles, values, offsets, (whole.double() * share).long().clamp(min=1), weights)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("old", "new"),
    [((9, 11), (36, 44)), ((5, 7), (61, 23)), ((1, 1), (3, 4)), ((20, 9), (7, 9)), ((3, 4, 5), (7, 16, 11))],
)
def test_resized_scores_have_the_best_label_but_for_rounding(old, new, dtype, align_corners):
    torch.manual_seed(0)
    scores = torch.randn(2, 21, *old).to(dtype)
    scores[0, 3] += 2
    scores[:, 5], scores[1, 7] = -torch.inf, scores[1, 6]
    large = resized(scores.double(), new, align_corners)
    for name in ("auto", "torch"):
        with backend(name):
            labels = kernels.resized_argmax(scores.movedim(1, -1).contiguous().movedim(-1, 1), new, align_corners, -2)
        assert (large.amax(dim=1) - large.gather(1, labels[:, None].long())[:, 0]).max() < 1e-5
        assert not (labels[1] == 7).any()  # The first of equals wins.


def test_two_dimensional_primitives(case):
    preds, target, classes, used = case
    preds, target = preds.flatten(2), target.flatten(2)
    extents = kernels.image_extents(target, classes + 1)
    agree(
        kernels.edge_matches,
        preds,
        target,
        extents,
        torch.tensor([0.0, 2.0, 30.5], dtype=torch.float64),
        used,
        1,
    )
    for steps in ((None, 3), (torch.tensor([1, 5, 2]), 5)):
        agree(kernels.sample_labels, preds, target, extents, *steps, [9, 50], classes + 1)
    if classes == used:
        for options in ((0, (6, 8), (12, 16), 0.1, 0.9), (1, (1, 2), (3, 2), 0.25, 1.0)):
            for scales in ((None, 1), (torch.tensor([5, 1, 2]), 6)):
                agree(kernels.block_sums, preds, target, classes, *options, *scales, rtol=0, atol=0)
                agree(kernels.block_shades, preds, target, classes, *options, *scales, rtol=1e-6)
    flags, other_flags = kernels.edge_flags(preds, target, classes + 1)
    counts = torch.stack([agree(kernels.gradient_counts, side, extents) for side in (flags, other_flags)])
    agree(kernels.hog_difference, counts, ((extents - 1) // 8).clamp(min=1))
    agree(kernels.boundary_haar_sums, flags, agree(kernels.boundary_keypoints, flags, extents, 20, 1e-4))


def test_objects(case):
    preds, target, classes, _ = case
    for connectivity in range(1, preds.ndim):
        ids = agree(kernels.connected_components, preds, connectivity, (None, 0)[connectivity % 2], classes)
    agree(kernels.joint_cells, ids, target.int(), tidy=tidy_cells)
    agree(kernels.joint_cells, preds.long() << 40, -target.long(), tidy=tidy_cells)


@pytest.mark.parametrize("step", [1, 2**40])
def test_segments(step):
    torch.manual_seed(0)
    pairs = torch.randint(-1, 6, (2, 9, 7, 2)).repeat_interleave(
        torch.tensor([1, 90, 3, 1, 1, 70, 2]), dim=2
    ) * torch.tensor([1, step])
    for view in (pairs, pairs.movedim(-1, 0).contiguous().movedim(0, -1), pairs[:, 1:]):
        agree(kernels.encode_segments, *view.unbind(dim=-1), 4, label_table(4, {5: 5}), [1], check_dtype=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_soft_maps(case, dtype):
    preds, target, classes, _ = case
    target = (target % 2).masked_fill(target > classes, 3).byte().flatten(1, -2)
    scores = (torch.randint(256, target.shape).to(dtype) / 255 * (preds.view_as(target) == 1)).masked_fill(
        target == 3, torch.nan
    )
    agree(kernels.score_ranges, scores, target)
    agree(kernels.score_histograms, scores, target)
    agree(
        kernels.quadrant_moments,
        scores,
        target,
        torch.tensor([[1, 1], target.shape[1:], [side // 2 + 1 for side in target.shape[1:]]]),
    )
    agree(kernels.nearest_objects, target)


def test_a_joint_table_outgrows_its_first_size():
    ids = torch.arange(90_000).view(1, 300, 300)
    agree(kernels.partition_sums, ids, ids.flip(1) // 2, None, None, 0, rtol=1e-11)  # sums of 90,000 terms
    agree(kernels.joint_cells, ids % 299 << 20, ids // 301, tidy=tidy_cells)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("channels", [2, 19, 70])
def test_scores(dtype, channels):
    torch.manual_seed(channels)
    special = torch.tensor([0.0, -0.0, 1.0, 0.3, 0.5, -0.85, 1e-40, torch.inf, -torch.inf, torch.nan, -torch.nan])
    shape = (2, channels, 67, 71)
    scores = torch.randn(shape).where(torch.rand(shape) < 0.97, special[torch.randint(len(special), shape)]).to(dtype)
    scores[0, :, :5] = special[torch.randint(2, (channels, 5, 71))]
    scores[0, :, 5] = -torch.inf
    for view in (scores, scores.contiguous(memory_format=torch.channels_last), scores[..., ::2]):
        agree(kernels.argmax_labels, view, -2)
    for cut, probabilities in (
        (0.5, True),
        (0.3, True),
        (0.0, False),
        (-0.85, False),
        (-torch.inf, False),
        (1.0, True),
    ):
        agree(kernels.threshold_labels, scores[:, 0], cut, probabilities, -1)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int8, torch.uint16, torch.int32])
def test_encoding_counts_and_masks_bad_labels(dtype):
    torch.manual_seed(0)
    preds, target = torch.randint(-2, 7, (2, 9, 50)).to(dtype), torch.randint(-2, 7, (6, 9, 50)).to(dtype)
    rules = [(4, {}), (4, {1: 5}), (4, {255: 5}), (4, {-1: 5}), (4, {-2: 5, 2: 5}), (0, {-1: 0, 0: 3, 5: 5, 65535: 1})]
    tables = [label_table(*rule) for rule in rules]
    for pair in zip(tables * 2, tables + tables[::-1], strict=True):
        agree(kernels.encode_labels, preds, target, 4, *pair)
        agree(kernels.encode_labels, preds[:1].expand_as(preds).mT, target.mT, 4, *pair)
        agree(kernels.encode_labels, preds.repeat_interleave(41, dim=2), target.repeat_interleave(41, dim=2), 4, *pair)
