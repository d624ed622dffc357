"""The named inputs that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate

from benchmarks import masks
from torchseg_metrics.protocols import PROTOCOLS


@dataclass(frozen=True)
class Workload:
    """A batch with its input options. Without ``has_classes``, only partition measures apply."""

    preds: Any
    target: Any
    options: dict[str, Any]
    has_classes: bool = True

    @property
    def tensors(self) -> list[Tensor]:
        return [x for side in (self.preds, self.target) for x in (side if isinstance(side, list) else [side])]

    @property
    def classes(self) -> int:
        return self.options.get("num_classes", 2)

    @property
    def label_bytes(self) -> int:
        """The size of both inputs as int64 labels."""
        return 16 * sum(labels.numel() for labels in (self.target if isinstance(self.target, list) else [self.target]))

    def to(self, device: str) -> "Workload":
        def move(side: Any) -> Any:
            return [x.to(device) for x in side] if isinstance(side, list) else side.to(device)

        return replace(self, preds=move(self.preds), target=move(self.target))


def _street(scale: int) -> Workload:
    return Workload(*masks.street(2 * scale), {"num_classes": 19, "ignore_index": 255})


def _objects(scale: int) -> Workload:
    return Workload(*masks.objects(8 * scale), {})


def _many(scale: int) -> Workload:
    return Workload(*masks.many(min(8 * scale, 16)), {"num_classes": 150, "ignore_index": 255})


def _spine(_: int) -> Workload:
    preds, target = masks.spine()
    classes = int(max(preds.max(), target.max())) + 1
    options = {"num_classes": classes, "spatial_dims": 3, "spacing": masks.SPINE_SPACING, "include_background": False}
    return Workload(preds, target, options)


def _logits(scale: int, dtype: torch.dtype, layout: torch.memory_format = torch.contiguous_format) -> Workload:
    street = _street(scale)
    scores = torch.empty(len(street.preds), 19, *street.preds.shape[1:], dtype=dtype, memory_format=layout)
    return replace(street, preds=scores.uniform_(-4, 4).scatter_(1, street.preds[:, None], 8.0))


def _lesion(_: int) -> Workload:
    return Workload(*masks.lesion(), {"spatial_dims": 3, "spacing": (1.0, 1.0, 1.0)})


def _coarse(scale: int, *, is_random: bool = False) -> Workload:
    """Smooth scores at a quarter of the size, as SegFormer's."""
    many = _many(scale)
    scores = torch.randn(len(many.preds), 150, 128, 128)
    if not is_random:
        winners = torch.zeros_like(scores).scatter_(1, many.preds[:, None, ::4, ::4] % 255, 8.0)
        scores = interpolate(scores[..., :8, :8], (128, 128), mode="bilinear") + avg_pool2d(winners, 5, 1, 2)
    return Workload(scores, many.target, many.options | {"resize": True})


def _label_ids(scale: int) -> Workload:
    """Street, with the target as Cityscapes stores it."""
    street, table = _street(scale), PROTOCOLS["cityscapes"].options["target_map"]
    stored = torch.zeros(256, dtype=torch.int64)
    stored[:19] = torch.tensor([id_ for id_, label in table.items() if label is not None])
    return Workload(street.preds, stored[street.target], {"num_classes": 19, "target_map": table})


def _panoptic(_: int) -> Workload:
    """Train ids with instances. Crowds are ordinary segments, as torchmetrics knows none."""
    table = PROTOCOLS["cityscapes"].options["target_map"]
    classes = torch.tensor([255 if table[id_] is None else table[id_] for id_ in range(34)])
    pairs = (torch.stack([classes[ids.where(ids < 1000, ids // 1000)], ids], dim=-1) for ids in masks.instances())
    return Workload(*pairs, {"objects": "panoptic", "num_classes": 19, "ignore_index": 255, "stuff": range(11)})


def _small(count: int) -> Workload:
    return Workload(*(interpolate(x[:, None].byte(), (128, 128))[:, 0].long() for x in masks.objects(count)), {})


def _changed(base: Workload, change: Callable[[Tensor], Tensor]) -> Workload:
    return replace(base, preds=change(base.preds), target=change(base.target))


def _mixed_sizes(scale: int) -> Workload:
    base = _objects(scale)
    sides = (
        [x[: 480 - 41 * (n % 8), : 854 - 97 * (3 * n % 8)].clone() for n, x in enumerate(side)] for side in base.tensors
    )
    return Workload(*sides, {})


def _references(scale: int) -> Workload:
    preds = torch.stack([masks.regions((321, 481), 25, None, n) for n in range(4 * scale)])
    target = torch.stack([torch.stack([masks.warped(labels, 4, k) for k in range(5)]) for labels in preds])
    return Workload(preds, target, {"multi_reference": True}, has_classes=False)


def _generated(count: int, size: tuple[int, int], regions: int, classes: int | None) -> Workload:
    pair = masks.with_warped_copy([masks.regions(size, regions, classes, n) for n in range(count)])
    return Workload(*pair, {"num_classes": classes} if classes else {}, has_classes=bool(classes))


def _volume(_: int) -> Workload:
    pair = masks.with_warped_copy([masks.organs((512, 512, 300), 100)], pixels=1)
    return Workload(*pair, {"num_classes": 100, "spatial_dims": 3, "spacing": (0.8, 0.8, 1.5)})


def _checkerboard(labels: Tensor) -> Tensor:
    return (sum(torch.meshgrid(*map(torch.arange, labels.shape), indexing="ij")) % 2).contiguous()


BASES: dict[str, Callable[[int], Workload]] = {"street": _street, "objects": _objects, "many": _many, "spine": _spine}
EARLY: dict[str, Callable[[Workload], Tensor]] = {
    "noise": lambda base: torch.randint_like(base.preds, base.classes),
    "one class": lambda base: torch.ones_like(base.preds),
    "upside down": lambda base: base.preds.flip(1),
    "far blobs": lambda base: base.preds.roll([length // 2 for length in base.preds.shape[1:3]], (1, 2)),
    "checkerboard": lambda base: _checkerboard(base.preds),
}
USUAL = BASES | {
    "logits float32": lambda scale: _logits(scale, torch.float32),
    "logits bfloat16": lambda scale: _logits(scale, torch.bfloat16),
    "small 1": lambda _: _small(1),
    "small 8": lambda _: _small(8),
    "lesion": _lesion,
    "coarse": _coarse,
    "label ids": _label_ids,
    "instances": lambda _: Workload(*masks.instances(), {"objects": "ids"}),
    "nuclei": lambda _: Workload(*masks.nuclei(), {"objects": "ids"}),
    "panoptic": _panoptic,
    "soft": lambda scale: Workload(*masks.soft(16 * scale), {}),
    "tumours": lambda _: Workload(*masks.tumours(), {"num_classes": 4, "spatial_dims": 3, "spacing": (1.0, 1.0, 1.0)}),
}
UNUSUAL: dict[str, Callable[[int], Workload]] = {
    "coarse, random": lambda scale: _coarse(scale, is_random=True),
    "odd size": lambda scale: _changed(_street(scale), lambda x: x[:, 7:1004, 11:1944].contiguous()),
    "uint8": lambda scale: _changed(_street(scale), Tensor.byte),
    "uint8 noise": lambda scale: _changed(replace(_street(scale), preds=EARLY["noise"](_street(scale))), Tensor.byte),
    "objects, uint8": lambda scale: _changed(_objects(scale), Tensor.byte),
    "bool": lambda scale: _changed(_objects(scale), Tensor.bool),
    "channels-last bfloat16": lambda scale: _logits(scale, torch.bfloat16, torch.channels_last),
    "mixed sizes": _mixed_sizes,
    "five references": _references,
    "2,000 superpixels": lambda scale: _generated(2 * scale, (1024, 1024), 2000, None),
    "847 classes": lambda scale: _generated(8 * scale, (512, 512), 40, 847),
    "4096x4096": lambda _: _generated(1, (4096, 4096), 900, 8),
    "512x512x300": _volume,
}
NAMES = [*USUAL, *(f"{base}: {early}" for base in BASES for early in EARLY), *UNUSUAL]
SWEPT = ["street", "many", "spine", "small 1", "instances", "soft", "mixed sizes"]
"""Every measure is timed on these, unless others are asked for."""


@lru_cache(maxsize=2)
def load(name: str, device: str) -> Workload:
    """A workload from ``NAMES``. A GPU gets larger batches."""
    torch.manual_seed(0)
    base, _, early = name.partition(": ")
    workload = (USUAL | UNUSUAL)[base](1 if device == "cpu" else 4)
    return (replace(workload, preds=EARLY[early](workload)) if early else workload).to(device)
