"""Instance ids and panoptic pairs, as one key for each segment. Keys tell apart whatever class codes do."""

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.config import Config
from torchseg_metrics._inputs.shapes import Arranged
from torchseg_metrics._inputs.values import id_dtype
from torchseg_metrics._kernels.plain.labels import label_table

OUTSIDE = -1
"""The key of padding."""


def is_stuff(codes: Tensor, config: Config) -> Tensor:
    """Where class codes are stuff, "no class" or void: one segment each."""
    classes = config.stored_classes
    table = label_table(0, {code: int(code >= classes or code in (config.stuff or ())) for code in range(classes + 2)})
    return kernels.encode_labels(codes, codes, 2, table, table)[0].view(torch.bool)


def instance_of(keys: Tensor, config: Config) -> Tensor:
    """The ids that the user gave."""
    return keys // (config.stored_classes + 2) if config.objects == "panoptic" else keys


def encoded_segments(classes: Arranged, instances: Arranged, config: Config) -> tuple[Arranged, Arranged]:
    """The codes and the keys of panoptic input, each side by itself."""
    sides = zip(classes, instances, (config.pred_table, config.target_table), strict=True)
    ours, theirs = (
        kernels.encode_segments(labels, ids, config.stored_classes, table, config.stuff or ())
        for labels, ids, table in sides
    )
    return Arranged(ours[0], theirs[0]), Arranged(ours[1], theirs[1])


def paired_keys(keys: Arranged, *, is_padded: bool) -> tuple[Tensor, Tensor]:
    """Two (N, references, channels, ...) maps. The prediction's reaches onto void. `is_padded` allows OUTSIDE."""
    target = keys.target.long() if keys.target.is_floating_point() else keys.target
    dtype = id_dtype(keys.preds, target, [OUTSIDE] * is_padded)
    return keys.preds.to(dtype)[:, None].expand_as(target).contiguous(), target.to(dtype).contiguous()
