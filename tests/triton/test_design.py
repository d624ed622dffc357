"""What agreement on small inputs cannot show: rounding, load width, launches and large offsets."""

import pytest
import torch

pytest.importorskip("triton")

from tests.triton.harness import all_cases, assert_equal, moved
from tests.triton.simulator import operators_of_an_update, record_launches
from torchseg_metrics import SegmentationSuite, _kernels

CASES = {case.name: case for case in all_cases()}


def launches_of(name):
    return record_launches(CASES[name], CASES[name].shapes[0])


def ptx_of(name):
    return "".join(launch.compiled.asm["ptx"] for launch in launches_of(name))


def test_every_primitive_has_a_case():
    assert {case.function_name for case in CASES.values()} == set(_kernels.__all__) - {
        "backend",
        "block_shades",
        "encode_segments",
        "quadrant_moments",
        "score_histograms",
        "score_ranges",
    }  # CPU only


@pytest.mark.parametrize("name", ["block_sums-classes", "boundary_keypoints-strongest"])
def test_ratios_that_may_tie_are_ieee_float64_divisions(name):
    ptx = ptx_of(name)
    assert "div.rn.f64" in ptx
    assert "div.full" not in ptx and "div.approx" not in ptx


@pytest.mark.parametrize(
    "name",
    [
        "argmax_labels-float32-contiguous-5",
        "argmax_labels-bfloat16-contiguous-3",
        "threshold_labels-float32-contiguous",
        "encode_labels-int64",
    ],
)
def test_user_data_is_read_16_bytes_at_a_time(name):
    ptx = ptx_of(name)
    assert "ld.global.v4.b32" in ptx or "ld.global.v2.b64" in ptx


@pytest.mark.parametrize(
    ("name", "launches"),
    [
        ("encode_labels-references", 1),
        ("class_counts-wide-codes", 1),
        ("partition_sums-regions", 4),
        ("block_sums-odd-blocks", 1),
        ("gradient_counts-regions", 1),
        ("boundary_keypoints-all", 5),
        ("boundary_haar_sums-windows", 1),
    ],
)
def test_launches_are_few_whatever_the_images_and_classes(name, launches):
    assert len(launches_of(name)) == launches


@pytest.mark.cuda
@pytest.mark.parametrize(
    "name",
    [
        "argmax_labels-bfloat16-contiguous-3",
        "encode_labels-bool",
        "image_extents-codes",
        "class_counts-regions",
        "block_sums-classes",
        "gradient_counts-regions",
    ],
)
def test_the_last_image_of_a_batch_past_2_to_the_31_pixels(name):
    if torch.cuda.get_device_properties(0).total_memory < 30 * 2**30:
        pytest.skip("needs a card with 30 GB")
    case, images = CASES[name], 2**31 // (511 * 1023) + 2
    one = moved(case.seeded_arguments((1, 511, 1023)), "cuda")
    many = [value.expand(images, *value.shape[1:]).contiguous() if torch.is_tensor(value) else value for value in one]
    expected, actual = case.primitive(*one), case.primitive(*many)
    if isinstance(actual, tuple):
        expected, actual = expected[1], actual[1]
    assert_equal(actual[-1:], expected)


def test_an_update_of_the_suite_asks_little_of_the_host():
    suite = SegmentationSuite(num_classes=19, ignore_index=255).to("meta")
    labels = torch.empty(2, 1024, 2048, dtype=torch.int64, device="meta")
    assert 40 < operators_of_an_update(lambda: suite.update(labels, labels)) <= 150
