"""Every measure at once, on Triton against the default CPU back end."""

from functools import partial

import torch
from torch.nn.functional import one_hot

from tests.triton.harness import Case
from tests.triton.masks import code_maps
from torchseg_metrics import SegmentationSuite


def suite_results(preds, target, options):
    suite = SegmentationSuite(**options).to(preds.device)
    suite.update(preds, target)
    return {key: value.cpu() for key, value in suite.compute().items()}


def class_logits(shape):
    preds, target = (codes.long() for codes in code_maps(shape, 3, noise=0.01, side=14))
    logits = one_hot(preds % 3, 3).movedim(-1, 1) + torch.rand(shape[0], 3, *shape[1:])
    options = {"num_classes": 3, "ignore_index": 255, "spatial_dims": len(shape) - 1, "per_class": True}
    return logits.bfloat16(), target.masked_fill(target == 4, 255), options


def object_probabilities(shape):
    preds, target = code_maps(shape, 3, noise=0.01, side=14)
    return (preds == 1) * 0.5 + torch.rand(shape) / 2, target == 1, {}


def mapped_groups(shape):
    preds, target = (codes.long() for codes in code_maps(shape, 4, noise=0.01, side=5))
    options = {"groups": {"whole": [1, 2, 3], "core": [1, 3]}, "area_weighted": True, "spacing": (2, 0.7, 1)}
    maps = {"target_map": {10 * n: n if n < 4 else None for n in range(6)}, "ignore_index": (7, 8)}
    return preds % 4, 10 * target, {"spatial_dims": 3, "per_class": True, **options, **maps}


def panoptic(shape):
    preds, target = (codes.long() for codes in code_maps(shape, 4, noise=0.01, side=7))
    instances = code_maps(shape, 3, side=13)[1].long() - 1
    pairs = (torch.stack(pair, dim=-1) for pair in ((preds % 4, instances.roll(1, -1)), (target, instances)))
    keys = ["panoptic_quality", "object_splits", "aggregated_jaccard_index", "adapted_rand_error", "lesion_f1", "iou"]
    return *pairs, {
        "metrics": keys,
        "objects": "panoptic",
        "num_classes": 4,
        "ignore_index": 5,
        "stuff": [0],
        "inclusive": True,
    }


def instance_ids(shape):
    preds, target = (codes.int() * 1000 for codes in code_maps(shape, 7, noise=0.01))
    return preds, target, {"metrics": ["object_f1", "dice"], "objects": "ids", "ignore_index": 8000}


def components(shape):
    return *object_probabilities(shape)[:2], {"metrics": ["object_ap", "lesion_f1", "lesion_hd95"], "match_iou": 0.1}


def soft_maps(shape):
    return *object_probabilities(shape)[:2], {
        "metrics": ["adaptive_e", "weighted_f", "s_measure", "roc_auc"],
        "stretch": True,
    }


def superpixels(shape):
    preds, target = (codes.long() * 2**40 - 3 for codes in code_maps(shape, 7, noise=0.01))
    return preds, target, {"metrics": ["variation_of_information", "segmentation_covering", "contour_f1"]}


def suite_case(label, arguments, shape, large_shape):
    check = partial(torch.testing.assert_close, rtol=1e-6, atol=1e-7, equal_nan=True)
    return Case(label, suite_results, arguments, (shape,), (large_shape,), check, reference="auto")


SUITE_CASES = [
    suite_case("logits", class_logits, (2, 23, 29), (3, 511, 1023)),
    suite_case("volume", class_logits, (1, 3, 9, 11), (2, 40, 90, 110)),
    suite_case("groups", mapped_groups, (2, 5, 9, 11), (2, 40, 90, 110)),
    suite_case("panoptic", panoptic, (2, 23, 29), (3, 511, 1023)),
    suite_case("instances", instance_ids, (2, 23, 29), (3, 511, 1023)),
    suite_case("components", components, (2, 31, 37), (2, 200, 301)),
    suite_case("soft", soft_maps, (2, 21, 31), (3, 352, 353)),
    suite_case("binary", object_probabilities, (1, 21, 31), (3, 480, 854)),
    suite_case("any-ids", superpixels, (1, 15, 17), (2, 321, 481)),
]
