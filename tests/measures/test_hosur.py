import kornia
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import oracles
from tests.measures.checks import (
    assert_class_matches,
    assert_close,
    assert_matches_oracle,
    assert_printed,
    score,
)
from tests.measures.rectangles import ALIGNED, MOVED, PREDICTIONS, UNALIGNED
from tests.real_masks import davis_pair, street_pair, voc_pair
from tests.strategies import PLANES, cases, some_options
from torchseg_metrics import HOSUR
from torchseg_metrics.functional import hosur

# Large enough for keypoints in every octave.
ROOMY = st.tuples(st.integers(50, 110), st.integers(50, 140))


@pytest.mark.parametrize(
    ("prediction", "expected"),
    [
        ("blank", [0.486994, 0.015625]),
        ("inverted", [0, 0]),
        ("region missed", [0.069783, 0.001197]),
        ("scattered misses", [0.093551, 0.004100]),
        ("region invented", [0.029130, 0.000520]),
        ("scattered false alarms", [0.133111, 0.003124]),
    ],
)
def test_aligned_rectangle(prediction, expected, each_backend):
    assert_printed(score("hosur_parts", PREDICTIONS[prediction], ALIGNED), [expected])


def test_moved_rectangle(each_backend):
    assert_printed(score("hosur_parts", MOVED, UNALIGNED), [[0.207932, 0.006618]])
    assert_printed(score("hosur", MOVED, UNALIGNED), [(0.207932 + 0.006618) / 2])


def test_real_object(each_backend):
    assert_printed(score("hosur_parts", *davis_pair("blackswan_00016.png"), scale=1), [[0.01360497, 0.00305162]], 8)


def test_real_street(each_backend):
    parts = score("hosur_parts", *street_pair(0), num_classes=19, ignore_index=255, scale=1)
    assert_printed(parts, [[0.04556938, 0.01252505]], 8)


def test_real_object_outlined_in_void(each_backend):
    pred, target = voc_pair("1.png")
    assert_printed(score("hosur", pred, target, ignore_index=255), [0.0080], 4)
    assert_printed(score("hosur", 0 * pred, target, ignore_index=255), [0.0842], 4)


@settings(max_examples=60)
@given(cases(planes=PLANES | ROOMY, any_ids=True), some_options(max_keypoints=[1, 7, 500]))
def test_parts_match_the_oracle(device, case, options):
    assert_matches_oracle("hosur_parts", case, device, **options)


@settings(max_examples=15)
@given(cases(any_ids=True))
def test_class_is_the_mean_over_images(device, case):
    expected = oracles.class_scores("hosur", case.preds, case.targets, **case.options)
    assert_class_matches(HOSUR, case, device, expected)


@pytest.mark.parametrize(
    "options",
    [
        {"upright": False},
        {"descriptor": kornia.feature.SIFTDescriptor(patch_size=32)},
        {"upright": False, "descriptor": kornia.feature.SIFTDescriptor(patch_size=32)},
    ],
    ids=["oriented", "sift", "oriented sift"],
)
def test_other_windows_and_descriptors(options, each_backend):
    nearly = np.roll(UNALIGNED, 1, 0)
    same, near, far = (score("hosur_parts", p, UNALIGNED, **options)[0] for p in (UNALIGNED, nearly, MOVED))
    default = score("hosur_parts", MOVED, UNALIGNED)[0]
    assert 0 == same[1] < near[1] < far[1] != default[1]
    assert far[0] == default[0]

    padded = [np.pad(mask, ((0, 9), (0, 20)), constant_values=255) for mask in (MOVED, UNALIGNED)]
    assert_close(score("hosur_parts", *padded, ignore_index=255, **options)[0], far, rtol=1e-5)
    blank = torch.zeros(20, 20, dtype=torch.long)
    assert_close(score("hosur", blank, blank, **options), [0])


def test_bad_keypoint_count_is_refused():
    with pytest.raises(ValueError, match="max_keypoints"):
        HOSUR(max_keypoints=0)


def test_a_batch_on_several_threads_scores_as_its_images_do_alone():
    torch.manual_seed(0)
    preds, target = torch.randint(3, (2, 7, 9, 9)).repeat_interleave(7, -1).repeat_interleave(7, -2)
    alone, threads = torch.cat([hosur(*pair) for pair in zip(preds, target, strict=True)]), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        torch.testing.assert_close(hosur(preds, target), alone)
    finally:
        torch.set_num_threads(threads)
    assert len(alone.unique()) == 7
