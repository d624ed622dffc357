"""Inputs as they come. Each option equals preparing the tensors oneself."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor, list_data_collate
from torch.nn.functional import interpolate, one_hot

from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import BoundaryIoU, HausdorffDistance, IoU, SegmentationSuite, functional, plots
from torchseg_metrics.metrics import MEASURES

PREDS, TARGET = batch(1, images=3)
STORED = torch.tensor([7, -3, 2**40, 0, *[85] * 252])
ID_MAP = {7: 0, -3: 1, 2**40: 2, 0: 3, 85: None}
GROUPS = {"whole": [1, 2, 3], "core": (3, 1), "ground": [0]}
KEYS = [key for key, measure in MEASURES.items() if measure.reads != "scores"]


def scored(preds, target, keys=KEYS, device="cpu", **options):
    moved = ([x.to(device) for x in side] if isinstance(side, list) else side.to(device) for side in (preds, target))
    suite = SegmentationSuite(keys, keep_samples=True, **options).to(device)
    values = after(suite, list(moved))
    return values, {key: column for key, column in suite.samples().items() if key != "id"}


@pytest.mark.parametrize("any_ids", [False, True])
def test_several_ignored_values(any_ids, device):
    keys = [key for key in KEYS if MEASURES[key].reads == "ids"] if any_ids else KEYS
    options, other = {} if any_ids else {"num_classes": 4}, (TARGET == 255) & (PREDS < 2)
    found = scored(PREDS, TARGET.masked_fill(other, -100), keys, device, ignore_index=(255, -100), **options)
    same(found, scored(PREDS, TARGET, keys, ignore_index=255, **options))
    assert IoU(ignore_index=[255]).metric_state.keys() == IoU(ignore_index=255).metric_state.keys()


def test_maps(device):
    preds = PREDS.masked_fill(TARGET.flip(0) == 255, 255)
    found = scored(STORED[preds], STORED[TARGET], KEYS, device, num_classes=4, target_map=ID_MAP, pred_map=ID_MAP)
    same(found, scored(preds, TARGET, **OPTIONS))


def test_with_a_target_map_ignore_index_names_no_class():
    found = functional.iou(
        PREDS, (TARGET + 1) % 256, num_classes=4, ignore_index=0, target_map={n + 1: n for n in range(4)}
    )
    same(found, functional.iou(PREDS, TARGET, **OPTIONS))
    with pytest.raises(ValueError, match="preds holds a label out of range"):
        functional.iou(TARGET, TARGET * 0, ignore_index=255, num_classes=4, target_map={0: 0})


def test_a_pred_map_maps_the_winning_channel():
    scores, merged = one_hot(PREDS + 4 * (TARGET == 1), 8).movedim(-1, 1).float(), {str(n): n % 4 for n in range(8)}
    same(functional.iou(scores, TARGET, pred_map=merged, **OPTIONS), functional.iou(PREDS, TARGET, **OPTIONS))
    with pytest.raises(ValueError, match="does not list 4"):
        functional.iou(scores, TARGET, pred_map={n: n for n in range(4)}, **OPTIONS)
    with pytest.raises(ValueError, match="NaN"):
        functional.iou(scores * torch.nan, TARGET, pred_map=merged | {-1: 0}, **OPTIONS)


def channels(labels):
    masks = torch.stack([torch.isin(labels, torch.tensor(members)) for members in GROUPS.values()], dim=-3)
    return masks.long().masked_fill(labels[..., None, :, :] == 255, 255)


@pytest.mark.parametrize("keys", [["iou", "pixel_accuracy"], None])
@pytest.mark.parametrize("form", ["batch", "list", "references", "scores", "channels"])
def test_groups_are_multilabel_channels(form, keys, device):
    preds, target, options = PREDS, TARGET, {"per_class": True}
    if form == "references":
        target, options["multi_reference"] = torch.stack([TARGET, TARGET.flip(1)], dim=1), True
    plain, own = (channels(preds), channels(target)), {"groups": GROUPS, "include_background": False}
    if form == "list":
        preds, target, *plain = ([x[..., n:, :] for n, x in enumerate(side)] for side in (preds, target, *plain))
    if form == "scores":
        preds = one_hot(preds).movedim(-1, 1).float()
    if form == "channels":
        preds, own["multilabel"] = plain[0] * 0.8, True
    stored = [STORED[x] for x in target] if form == "list" else STORED[target]
    found = scored(preds, stored, keys, device, target_map=ID_MAP, **own, **options)
    same(found, scored(*plain, keys, multilabel=True, ignore_index=255, class_names=list(GROUPS), **options))
    assert "iou/core" in found[0]


def test_groups_in_pieces_beside_their_classes():
    preds, target = (side.repeat(1, 20, 20) for side in (PREDS, TARGET))
    groups = {f"{a}{b}": [a, b] for a in range(4) for b in range(4)}
    suite = SegmentationSuite({"a": "iou", "b": "boundary_iou"}, per_key={"b": {"groups": groups}}, **OPTIONS)
    assert suite(preds, target)["a"] == IoU(**OPTIONS)(preds, target)
    same(suite["b"].compute_per_class()[::5], BoundaryIoU(average="none", **OPTIONS)(preds, target))
    assert plots.error_picture(PREDS[0], TARGET[0], groups=GROUPS, **OPTIONS).legends[1].texts[1].get_text() == "core"


@pytest.mark.parametrize(
    "options",
    [
        {"groups": GROUPS},
        {"groups": GROUPS, "multilabel": True},
        {"num_classes": 4, "target_map": {9: 1}, "pred_map": {9: 1}},
    ],
)
def test_an_empty_batch(options):
    assert functional.iou([], [], **options).shape == (0, options.get("num_classes", 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_map": {0: 0, 1: 1}, "num_classes": 4}, r"id \(\d+\) that target_map does not list"),
        ({"pred_map": {0: 0}, **OPTIONS}, "that pred_map does not list"),
        ({"target_map": {0: 2}}, "num_classes=3"),
        ({"target_map": {0: -1}}, "at least 0"),
        ({"target_map": [0, 1]}, "must be a dict"),
        ({"groups": {"a": [1]}, "ignore_index": 255}, "num_classes=4"),
        ({"groups": {"a": [4]}, **OPTIONS}, "groups names the class 4"),
        ({"groups": {"a": []}}, "has no class"),
        ({"groups": GROUPS, "multilabel": True}, "3 channels in preds"),
        ({"ignore_index": "255"}, "ignore_index must be an integer"),
        ({"align_corners": True}, "resize=True"),
        ({"spacing": "header"}, "metadata"),
        ({"spacing": "metadata", **OPTIONS}, "has none"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        functional.iou(PREDS, TARGET, **options)


def test_tables_read_back_and_tell_states_apart():
    metric, turned = IoU(groups=GROUPS), IoU(groups=dict(reversed(GROUPS.items())))
    assert metric.groups["core"] == (1, 3) and metric.config != turned.config
    assert IoU(target_map={1: 0}).target_map == {1: 0} and metric.clone().config == metric.config
    with pytest.raises(TypeError, match="fixed"):
        metric.groups["core"] = (1,)


@pytest.mark.parametrize(
    "change",
    [
        np.asarray,
        np.asfortranarray,
        lambda x: x.astype(">u2"),
        lambda x: x[::-1].copy()[::-1],
        list,
        lambda x: np.broadcast_to(x, x.shape),
    ],
)
@pytest.mark.filterwarnings("error")
def test_numpy_arrays(change, device):
    metric, preds, target = IoU(**OPTIONS).to(device), change(PREDS.numpy()), change(TARGET.numpy())
    same(metric(preds, target), IoU(**OPTIONS)(PREDS, TARGET))
    same(functional.iou(PREDS.to(device), target, **OPTIONS), functional.iou(PREDS, TARGET, **OPTIONS))


def test_a_masked_array_is_not_unmasked():
    with pytest.raises(ValueError, match="filled"):
        functional.iou(PREDS, np.ma.masked_equal(TARGET.numpy(), 255), num_classes=256)


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(
    "options", [{"num_classes": 4}, {"from_logits": True}, {"from_logits": True, "multilabel": True}]
)
@pytest.mark.parametrize("size", [(26, 35), (9, 13, 11)])
def test_resize(size, options, align_corners, device):
    torch.manual_seed(0)
    count, mode = 1 if options == {"from_logits": True} else 4, "bilinear" if len(size) == 2 else "trilinear"
    scores = torch.randn(2, count, *(side // 3 for side in size), dtype=torch.float64)
    target = torch.randint(options.get("num_classes", 2), (2, count if "multilabel" in options else 1, *size))
    options = options | {"spatial_dims": len(size)}
    expected = functional.iou(interpolate(scores, size, mode=mode, align_corners=align_corners), target, **options)
    for form in (lambda x: x, list):
        same(
            functional.iou(
                form(scores.to(device)), form(target.to(device)), resize=True, align_corners=align_corners, **options
            ),
            expected,
        )


def test_labels_are_not_resized_and_nan_is_found():
    with pytest.raises(ValueError, match="Resize the labels"):
        functional.iou(PREDS[:, ::2], TARGET, resize=True, **OPTIONS)
    scores = torch.zeros(3, 4, 5, 5)
    scores[1, 2, 3, 3] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        functional.iou(scores, TARGET, resize=True, **OPTIONS)


@pytest.mark.parametrize(
    "options", [{"resize": True}, {"groups": GROUPS, "target_map": ID_MAP}, {"ignore_index": (1, 2)}]
)
def test_compiled_and_without_waiting(options):
    scores, options = torch.randn(3, 4, *((7, 9) if "resize" in options else TARGET.shape[1:])), OPTIONS | options
    target = STORED[TARGET] if "groups" in options else TARGET % 255
    metric = IoU(**options)
    torch.compiler.reset()
    torch.compile(metric.update, fullgraph=True, backend="aot_eager")(scores, target)
    same(metric.compute(), IoU(**options)(scores, target))
    assert all(
        value.is_meta
        for value in SegmentationSuite(**options).to("meta")(scores.to("meta"), target.to("meta")).values()
    )


def scan(shift, *steps):
    mask = torch.zeros(1, 8, 9, 10)
    mask[:, 2 + shift : 4 + shift, 2:5, 2:5] = 1
    turned = torch.tensor([[0.6, -0.8, 0, 5], [0.8, 0.6, 0, 6], [0, 0, -1, 7], [0, 0, 0, 1]], dtype=torch.float64)
    return MetaTensor(mask, affine=turned * torch.tensor([*steps, 1]))


def test_spacing_from_metadata(device):
    preds, target = ([scan(shift, 3, 1, 1).to(device), scan(shift, 0.5, 2, 2).to(device)] for shift in (2, 0))
    options = {"spatial_dims": 3, "spacing": "metadata"}
    assert functional.hausdorff_distance(preds, target, **options).tolist() == pytest.approx([6, 1])
    batches = list_data_collate(preds), list_data_collate(target)
    assert HausdorffDistance(**options).to(device)(batches[0].as_tensor(), batches[1]).item() == pytest.approx(3.5)
    metric, bare = HausdorffDistance(spatial_dims=3).to(device), MetaTensor(target[0].as_tensor())
    assert metric([preds[0]], [bare], spacing="metadata").item() == pytest.approx(6)
    with pytest.raises(ValueError, match=r"torch\.stack keeps only"):
        functional.hausdorff_distance(torch.stack(preds), torch.stack(target), **options)
    with pytest.raises(ValueError, match="two voxel sizes"):
        functional.hausdorff_distance(preds[::-1], target, **options)


def test_a_stored_volumes_boundary_iou_keeps_its_band():
    """The name is the one that 0.1.0 gave this state."""
    metric, box = BoundaryIoU(spatial_dims=3), torch.zeros(10, 10, 100, dtype=torch.bool)
    box[2:8, 2:8, 2:8] = True
    sums = torch.tensor([[0.5], [1.0], [0.0], [0.0]], dtype=torch.float64)
    metric.load_state_dict(
        {"boundary_iou_1b7d16f7c118": sums, "_faults": torch.zeros(6), "_kept_rows": [], "_kept_ids": []}
    )
    wide = functional.boundary_iou(box.roll(1, 0), box, spatial_dims=3, width=2)[0]
    same(after(metric, (box.roll(1, 0), box)), (0.5 + wide) / 2)
    metric.reset()
    assert metric.width is None
