from math import log2

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

import torchseg_metrics as tm
from tests import oracles
from tests.measures.checks import (
    REGIONS,
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    computed,
    score,
)
from tests.measures.rectangles import MOVED, UNALIGNED
from tests.real_masks import bsds_sample, names, read, read_pair
from tests.strategies import Case, cases, some_options

CASES = cases(volumes=True, any_ids=True)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("probabilistic_rand_index", {}, 0.872441),
        ("variation_of_information", {}, 0.674984),
        ("global_consistency_error", {}, 0.122662),
        ("local_consistency_error", {}, 0.118488),
        ("segmentation_covering", {}, 0.875613),
        ("object_consistency_error", {}, 0.283439),
        ("object_consistency_error", {"background": None}, 0.381217),
        ("object_consistency_error", {"num_classes": 2}, 0.381217),
        ("object_consistency_error", {"num_classes": 2, "include_background": False}, 0.283439),
    ],
)
def test_moved_rectangle(name, options, expected, each_backend):
    assert_printed(score(name, MOVED, UNALIGNED, **options), [expected])


@pytest.mark.parametrize(
    ("metric_class", "published", "decimals"),
    [
        (tm.ProbabilisticRandIndex, [0.826926, 0.773675, 0.692759, 0.701272, 0.611295], 6),
        (tm.VariationOfInformation, [1.54088, 1.36877, 1.53766, 1.49998, 1.76344], 5),
    ],
)
def test_figures_published_by_the_bsds_benchmark(metric_class, published, decimals):
    levels, references = zip(*bsds_sample(), strict=True)
    references = [torch.tensor(people) for people in references]
    figures = [
        computed(metric_class(multi_reference=True), [torch.tensor(pred) for pred in level], references)
        for level in zip(*levels, strict=True)
    ]
    assert_printed(torch.stack(figures), published, decimals)


@pytest.mark.parametrize(("level", "published"), list(enumerate([0.620023, 0.654023, 0.603416, 0.610002, 0.531197])))
def test_covering_published_by_the_bsds_benchmark(level, published):
    metric = tm.SegmentationCovering(multi_reference=True, keep_samples=True)
    for levels, references in bsds_sample():
        metric.update([torch.tensor(levels[level])], [torch.tensor(references)])
    covered, pixels = (side.flatten().tolist() for side in metric.sample_ratios())
    assert_close(metric.compute(), sum(covered) / sum(pixels), atol=0, rtol=1e-7)
    # The benchmark passes each image's sum through a text file. With six digits kept there, all five figures
    # come out; the exact value of the last is 0.5311978.
    assert round(sum(float(f"{image:.6g}") for image in covered) / sum(pixels), 6) == published


@pytest.mark.parametrize("dataset", ["nuclei_2d", "nuclei_3d_em"])
@pytest.mark.parametrize("model", ["pred_Cellpose", "pred_Stardist"])
def test_real_instances_agree_with_scikit_image_and_scikit_learn(dataset, model, each_backend):
    for name in names(dataset):
        pred, target = read_pair(dataset, name, model)
        options = {"spatial_dims": target.ndim}
        parts = score("variation_of_information_parts", pred[None], target[None], **options)
        assert_close(parts, [variation_of_information(target, pred)])
        rand = score("probabilistic_rand_index", pred[None], target[None], **options)
        assert_close(rand, [rand_score(target.ravel(), pred.ravel())])


def test_sixteen_bit_street_instances_agree_with_scikit_image():
    pred, target = (
        read("cityscapes_ids", "instanceIds", f"frankfurt_000000_00{frame}_gtFine_instanceIds.png")
        for frame in ("0576", "1236")
    )
    assert_close(score("variation_of_information_parts", pred, target), [variation_of_information(target, pred)])


@pytest.mark.parametrize("name", [*REGIONS, "variation_of_information_parts"])
@given(case=CASES)
def test_function_matches_the_oracle(name, device, case):
    assert_matches_oracle(name, case, device)


@given(CASES, some_options(background=[None, 0, 1, -7, 2**40]))
def test_any_label_can_be_the_background_of_the_object_error(device, case, options):
    assert_matches_oracle("object_consistency_error", case, device, **options)


@pytest.mark.parametrize("name", [name for name in REGIONS if name != "segmentation_covering"])
@settings(max_examples=15)
@given(case=CASES)
def test_class_is_the_mean_over_images(name, device, case):
    expected = oracles.class_scores(name, case.preds, case.targets, **case.options)
    assert_class_matches(REGIONS[name], case, device, expected)


@given(CASES)
def test_covering_class_pools_pixels_over_images_and_references(device, case):
    covered = pixels = 0
    for pred, target in zip(case.preds, case.targets, strict=True):
        for reference in target if "multi_reference" in case.options else [target]:
            *pair, valid = oracles.unpadded(pred, reference, case.options.get("ignore_index"))
            covered += oracles.partition.segmentation_covering(*pair, valid) * valid.sum() if valid.any() else 0
            pixels += valid.sum()
    assert_class_matches(tm.SegmentationCovering, case, device, covered / pixels if pixels else np.nan)


def test_splitting_a_region_costs_only_the_split_term():
    halves, whole = torch.tensor([[4, 4, 9, 9]]), torch.tensor([[7, 7, 7, 7]])
    assert computed(tm.VariationOfInformation(part="split"), halves, whole) == 1
    assert computed(tm.VariationOfInformation(part="merge"), halves, whole) == 0
    assert computed(tm.VariationOfInformation(part="merge"), whole, halves) == 1


def test_object_error_without_objects(each_backend):
    blank = 0 * UNALIGNED
    preds, targets = np.stack([blank, UNALIGNED, blank]), np.stack([UNALIGNED, blank, blank])
    assert_close(score("object_consistency_error", preds, targets), [1, 1, np.nan])


@pytest.mark.parametrize("name", REGIONS)
def test_many_scattered_ids_match_the_oracle(name, device):
    rng = np.random.default_rng(0)
    ids = rng.integers(-(2**62), 2**62, 700)
    superpixels = rng.choice(ids, (2, 20, 30)).repeat(3, 1).repeat(7, 2)
    assert_matches_oracle(name, Case(list(rng.choice(ids, superpixels.shape)), list(superpixels), {}), device)


def test_one_id_per_pixel(device, each_backend):
    # A table of every pair of ids would take 512 GB.
    side = 512
    pixels = torch.randperm(side * side, generator=torch.Generator().manual_seed(0)).view(side, side)
    pixels = pixels.to(device) * 2**20 - 2**37
    rows = torch.arange(side, device=device)[:, None].expand(side, side)
    preds, targets = torch.stack([pixels, pixels]), torch.stack([pixels.T, rows])
    assert_close(score("variation_of_information_parts", preds, targets), [[0, 0], [log2(side), 0]])
    assert_close(score("probabilistic_rand_index", preds, targets), [1, 1 - 1 / (side + 1)])
    assert_close(score("segmentation_covering", preds, targets), [1, 1 / side])
    assert_close(score("global_consistency_error", preds, targets), [0, 0])
    assert_close(score("object_consistency_error", preds, targets, background=None), [0, 1 - 1 / side])


def test_pair_counts_of_a_512_cubed_volume_do_not_overflow(device):
    pred, target = torch.zeros(2, 1, 512, 512, 512, dtype=torch.uint8, device=device)
    pred[:, :128], target[:, :256] = 1, 1
    total = 512**3
    # Quarters of the volume: the prediction is 1 + 3, the target 2 + 2, and their meet 1 + 1 + 2.
    expected = 1 - (10 + 8 - 2 * 6) * (total // 4) ** 2 / (total * (total - 1))
    assert_close(score("probabilistic_rand_index", pred, target, spatial_dims=3), [expected])
