"""The whole suite on real masks through the compiled kernels: crops in the simulator, and all of them on a card."""

import numpy as np
import pytest
import torch

pytest.importorskip("triton")

from tests import real_masks
from tests.triton.simulator import every_seed, simulated
from torchseg_metrics import SegmentationSuite, backend, functional
from torchseg_metrics.metrics import MEASURES

PARTITIONS = [key for key, measure in MEASURES.items() if measure.reads == "ids"]


def street():
    return map(real_masks.street_pair, range(6)), np.s_[:2, 380:560, 900:1211], {"num_classes": 19, "ignore_index": 255}


def objects():
    return map(real_masks.davis_pair, real_masks.names("davis_osvos")), np.s_[:2, 100:330, 200:501], {}


def outlined():
    return [real_masks.voc_pair("1.png")], np.s_[:, 60:260, 100:401], {"num_classes": 21, "ignore_index": 255}


def spine():
    pair = np.unique(np.stack(real_masks.spine_pair()), return_inverse=True)[1].reshape(2, 512, 512, 17)
    spacing = real_masks.voxel_spacing("spine_panoptica", "semantic", "ref.nii.gz")
    return (
        [pair],
        np.s_[:, 220:290, 200:281],
        {"num_classes": int(pair.max()) + 1, "spatial_dims": 3, "spacing": spacing},
    )


def people():
    segmentations, references = next(real_masks.bsds_sample())
    return (
        [(segmentations[0], references)],
        np.s_[..., 50:190, 60:231],
        {"metrics": PARTITIONS, "multi_reference": True},
    )


every_data_set = pytest.mark.parametrize(
    "data", [street, objects, outlined, spine, people], ids=lambda data: data.__name__
)


def tensors(pairs):
    return [torch.from_numpy(np.stack(side).astype(np.int64)) for side in zip(*pairs, strict=True)]


def table(preds, target, options):
    suite = SegmentationSuite(**options, per_class=True, keep_samples=True).to(preds.device)
    suite.update(preds, target)
    return suite.samples()


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-9, equal_nan=True)


@every_seed
@every_data_set
def test_crops_score_in_the_simulator_as_on_the_cpu(data, capability, seed):
    pairs, crop, options = data()
    preds, target = (side[crop] for side in tensors(pairs))
    expected = table(preds, target, options)
    assert (expected["hosur" if "hosur" in expected else "hd95"] > 0).all(), "the crop shows no error"
    with simulated(capability, seed=seed) as simulator, backend("triton"):
        assert_same(table(preds, target, options), expected)
    assert len(simulator.launches) > 15


@every_seed
def test_hosur_of_a_whole_frame_has_all_four_layers(capability, seed):
    pair = tensors([real_masks.davis_pair("blackswan_00016.png")])
    with simulated(capability, seed=seed), backend("triton"):
        assert functional.hosur_parts(*pair, scale=1)[0].tolist() == pytest.approx([0.01360497, 0.00305162], abs=1e-8)


def test_each_padded_frame_has_its_own_scale_in_the_simulator():
    preds, target = (side[:, 380:470, :1500].contiguous() for side in tensors(map(real_masks.street_pair, range(3))))
    target[1, :, 900:] = target[2, :, 500:] = 255
    options = {"metrics": ["relative_hosur", "relative_block_error"], "scale": "auto", **street()[2]}
    expected = table(preds, target, options)
    with simulated(), backend("triton"):
        assert_same(table(preds, target, options), expected)


@pytest.mark.cuda
@every_data_set
def test_whole_masks_score_on_a_card_as_on_the_cpu(data):
    pairs, _, options = data()
    preds, target = tensors(pairs)
    with backend("triton"):
        actual = table(preds.cuda(), target.cuda(), options)
    assert_same(actual, table(preds, target, options))
