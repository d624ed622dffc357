"""What an update allocates on a card, counted through the launchers on meta tensors."""

import weakref
from unittest.mock import patch

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

pytest.importorskip("triton")

from triton.runtime import JITFunction

from tests.triton.harness import launcher_of
from torchseg_metrics import SegmentationSuite, backend
from torchseg_metrics.measures._matching import OfObjects
from torchseg_metrics.metrics import MEASURES

PARTITIONS = [key for key, measure in MEASURES.items() if measure.reads == "ids" and not measure.only_2d]
OBJECTS = [key for key, measure in MEASURES.items() if isinstance(measure, OfObjects)]
SOFT = [key for key, measure in MEASURES.items() if measure.reads == "scores"]
VOLUME, STREET = (512, 512, 300), (1024, 2048)
ONE_HOT = {"multilabel": True, "spatial_dims": 3}


class PeakBytes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.alive, self.peak = {}, 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "torchseg_metrics":
            with self:
                return launcher_of(operator._schema.name.partition("::")[2])(*args)
        result = operator(*args, **(kwargs or {}))
        given = {id(value.untyped_storage()) for value in tree_leaves((args, kwargs)) if torch.is_tensor(value)}
        for storage in (value.untyped_storage() for value in tree_leaves(result) if torch.is_tensor(value)):
            if id(storage) not in given and id(storage) not in self.alive:
                self.alive[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.alive.pop, id(storage))
        self.peak = max(self.peak, sum(self.alive.values()))
        return result


def maps(*shape, dtype=torch.int64):
    return lambda device: torch.empty(shape, dtype=dtype, device=device).zero_()


def listed(*shapes, dtype=torch.int64):
    return lambda device: [maps(*shape, dtype=dtype)(device) for shape in shapes]


UNEVEN = [(1000, 2000), (2000, 1000), (1500, 1500), (1400, 1100)]
CASES = {
    "labels": (None, maps(8, *STREET), maps(8, *STREET), {"num_classes": 19, "ignore_index": 255}),
    "scaled": (None, maps(8, *STREET), maps(8, *STREET), {"num_classes": 19, "ignore_index": 255, "scale": "auto"}),
    "logits": (None, maps(2, 150, *STREET, dtype=torch.bfloat16), maps(2, *STREET), {"num_classes": 150}),
    "8-bit logits": (["iou"], maps(1, 150, *STREET, dtype=torch.float8_e4m3fn), maps(1, *STREET), {"num_classes": 150}),
    "many classes": (
        [
            key
            for key in reversed(MEASURES)
            if not MEASURES[key].waits and key not in ("confusion_matrix", *OBJECTS, *SOFT)
        ],
        maps(16, 512, 512),
        maps(16, 512, 512),
        {"num_classes": 847},
    ),
    "volume": (None, maps(1, *VOLUME), maps(1, *VOLUME, dtype=torch.float32), {"num_classes": 14, "spatial_dims": 3}),
    "one-hot HD95": (["hd95"], *[maps(1, 14, *VOLUME, dtype=torch.bool)] * 2, ONE_HOT),
    "float one-hot Dice": (["dice"], *[maps(1, 14, *VOLUME, dtype=torch.float32)] * 2, ONE_HOT),
    "int64 one-hot Dice": (["dice"], *[maps(3, 14, 128, 128, 128)] * 2, ONE_HOT),
    "one-hot suite": (None, *[maps(4, 40, 512, 512, dtype=torch.float64)] * 2, {"multilabel": True}),
    "listed one-hot": (None, *[listed(*[(40, 96, 96, 96)] * 3, dtype=torch.float32)] * 2, ONE_HOT),
    "components": (OBJECTS, maps(8, *STREET), maps(8, *STREET), {"num_classes": 19}),
    "instances": (
        ["object_f1"],
        maps(1, *VOLUME),
        maps(1, *VOLUME),
        {"objects": "ids", "spatial_dims": 3, "ignore_index": -1},
    ),
    "soft": (SOFT, maps(8, *STREET, dtype=torch.float32), maps(8, *STREET), {"stretch": True, "from_logits": True}),
    "any ids": (PARTITIONS, maps(1, *VOLUME), maps(1, *VOLUME), {"spatial_dims": 3}),
    "mixed ids": (PARTITIONS[::-1], maps(1, *STREET, dtype=torch.uint32), maps(1, *STREET, dtype=torch.int16), {}),
    "listed ids": (["hosur", *PARTITIONS], listed(*UNEVEN), listed(*UNEVEN), {"ignore_index": -1}),
    "padded lists": (None, listed(*UNEVEN), listed(*UNEVEN), {"num_classes": 19}),
    "references": (None, maps(2, *STREET), maps(2, 9, *STREET), {"num_classes": 19, "multi_reference": True}),
}


def limit(target, options, metrics):
    """32 MB, and four times the prediction and its references as int64 label maps; for objects, eight times."""
    dims, labels = options.get("spatial_dims", 2), 0
    for image in target:
        labels += image.shape[-dims:].numel() * (1 + (len(image) if options.get("multi_reference") else 1))
    return 32 * 2**20 + (8 if set(metrics or ()) & set(OBJECTS) else 4) * 8 * labels


@pytest.mark.parametrize("name", CASES)
def test_memory_stays_within_four_times_the_labels(name):
    metrics, preds, target, options = CASES[name]
    suite, preds, target = SegmentationSuite(metrics, **options).to("meta"), preds("meta"), target("meta")
    with backend("triton"), patch.object(JITFunction, "run", lambda *_, **__: None), PeakBytes() as counted:
        suite.update(preds, target)
    assert limit(target, options, metrics) / 100 < counted.peak <= limit(target, options, metrics)


@pytest.mark.cuda
@pytest.mark.parametrize("name", CASES)
def test_the_cards_allocator_agrees(name):
    if torch.cuda.get_device_properties(0).total_memory < 30 * 2**30:
        pytest.skip("needs a card with 30 GB")
    metrics, preds, target, options = CASES[name]
    suite, preds, target = SegmentationSuite(metrics, **options).cuda(), preds("cuda"), target("cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    suite.update(preds, target)
    peak, allowed = torch.cuda.max_memory_allocated() - before, limit(target, options, metrics)
    del preds, target
    torch.cuda.empty_cache()
    assert peak <= allowed
