"""`area_weighted=True`, against the surface-distance package."""

import math

import numpy as np
import pytest
import surface_distance as peer
import torch
from scipy.ndimage import gaussian_filter

from tests import real_masks
from torchseg_metrics import SegmentationSuite, backend
from torchseg_metrics.functional import average_surface_distance, boundary_iou, hausdorff_distance, surface_dice
from torchseg_metrics.measures._areas import pattern_areas


def by_peer(pred, target, spacing, tolerance):
    found = peer.compute_surface_distances(target, pred, spacing)
    distances = np.concatenate([found["distances_gt_to_pred"], found["distances_pred_to_gt"]])
    areas = np.concatenate([found["surfel_areas_gt"], found["surfel_areas_pred"]])
    return [
        *(peer.compute_robust_hausdorff(found, percent) for percent in (0, 73.1, 95, 100)),
        np.average(distances, weights=areas),
        np.mean(peer.compute_average_surface_distance(found)),
        peer.compute_surface_dice_at_tolerance(found, tolerance),
    ]


def ours(preds, target, tolerance, **options):
    options |= {"area_weighted": True, "spatial_dims": len(options["spacing"])}
    values = [
        *(hausdorff_distance(preds, target, percentile=percent, **options) for percent in (0, 73.1, 95, 100)),
        *(average_surface_distance(preds, target, pooled=pooled, **options) for pooled in (True, False)),
        surface_dice(preds, target, tolerance=tolerance, **options),
    ]
    return torch.stack(values, dim=-1)[0].cpu().numpy()


@pytest.mark.parametrize("spacing", [(0.7, 1.9), (1, 1, 1), (0.7, 1.3, 2.9), (5, 0.3, 0.4)])
def test_every_patterns_area(spacing):
    tables = peer.lookup_tables
    make = (
        tables.create_table_neighbour_code_to_contour_length
        if len(spacing) == 2
        else tables.create_table_neighbour_code_to_surface_area
    )
    bits = 2 ** len(spacing)
    expected = make(spacing)[
        [int(f"{pattern:0{bits}b}"[::-1], 2) for pattern in range(2**bits)]
    ]  # Its first corner is highest.
    areas = pattern_areas(torch.tensor([spacing], dtype=torch.float64))[0].numpy()
    np.testing.assert_allclose(areas / areas.max(), expected / expected.max(), atol=1e-8)


@pytest.mark.parametrize("name", ["auto", "torch"])
@pytest.mark.parametrize("blur", [0, 1.5])
@pytest.mark.parametrize("size", [(31, 44), (1, 19), (9, 14, 12), (11, 1, 13)])
def test_random_masks_with_void(size, blur, name, device):
    random = np.random.default_rng(len(size))
    pred, target = (gaussian_filter(random.random((3, *size)), (0, *[blur] * len(size))).argmax(0) for _ in range(2))
    pred.flat[:3], target.flat[-3:] = range(3), range(3)
    target.flat[5:8], spacing = 255, random.uniform(0.3, 3, len(size)).tolist()
    with backend(name):
        found = ours(torch.tensor(pred, device=device), target, 1.7, num_classes=3, ignore_index=255, spacing=spacing)
    expected = [by_peer((pred == label) & (target != 255), target == label, spacing, 1.7) for label in range(3)]
    np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_the_spine(device):
    pred, target = real_masks.spine_pair()
    ids, spacing = (
        np.union1d(pred, target).astype(int).tolist(),
        real_masks.voxel_spacing("spine_panoptica", "semantic", "ref.nii.gz"),
    )
    table = {stored: label for label, stored in enumerate(ids)}
    options = {"num_classes": len(ids), "target_map": table, "pred_map": table, "include_background": False}
    found = ours(torch.tensor(pred.astype(int), device=device), target, 1.0, spacing=spacing, **options)
    assert np.nanmean(found[:, 6]) == pytest.approx(0.895377, abs=1e-6)
    assert (found[table[60], 6], found[table[43], 2]) == pytest.approx((0.428172, 1.171880), abs=1e-6)


def test_the_lesions(device):
    name = "CorrectLesion_0007_01.nii.gz"
    pred, target = (mask > 0.5 for mask in real_masks.read_pair("lesion_metricsreloaded", name))
    expected = {
        "hd95": 7.410167,
        "average_surface_distance": 0.718114,
        "surface_dice": 0.803444,
        "precision": 0.875903,
        "f_beta": 0.768207,
        "volume_difference": 0.149110,
        "centerline_dice": 0.730757,
    }
    options = {
        "spacing": real_masks.voxel_spacing("lesion_metricsreloaded", "gt", name),
        "per_key": {"f_beta": {"beta": 2}},
    }
    suite = SegmentationSuite(list(expected), area_weighted=True, tolerance=1, spatial_dims=3, **options).to(device)
    assert {key: value.item() for key, value in suite(pred, target).items()} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("area_weighted", [False, True])
@pytest.mark.parametrize("measure", [hausdorff_distance, average_surface_distance])
def test_empty_cases(measure, area_weighted):
    pred, target = torch.tensor([[0, 1, 0, 0]]), torch.tensor([[0, 0, 0, 0]])
    found = measure(pred, target, num_classes=3, area_weighted=area_weighted, both_empty=0)
    assert found[0, 1:].tolist() == pytest.approx([math.sqrt(17), 0])
    assert measure(pred, target, num_classes=3, area_weighted=area_weighted)[0, 2].isnan()


def test_masd_is_the_mean_of_the_two_directions():
    pred, target = (torch.arange(12)[None] < end for end in (11, 1))
    assert average_surface_distance(pred, target, pooled=False).item() == pytest.approx((55 / 11 + 0) / 2)


def test_no_wait_for_the_device():
    suite = SegmentationSuite(["hd95", "masd", "surface_dice"], num_classes=3, area_weighted=True).to("meta")
    labels = torch.empty(2, 9, 9, dtype=torch.int64, device="meta")
    assert all(value.is_meta for value in suite(labels, labels).values())


def test_a_volumes_band_is_one_voxel():
    box = torch.zeros(10, 10, 100, dtype=torch.bool)
    box[2:8, 2:8, 2:8] = True
    # Shells of 6^3 - 4^3 voxels share five rings of 20.
    assert boundary_iou(box.roll(1, 0), box, spatial_dims=3).item() == pytest.approx(100 / (2 * 152 - 100))
    assert boundary_iou(box.roll(1, 0), box, spatial_dims=3, width="diagonal") > 0.5
