"""The error picture of one evaluated image."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from torchseg_metrics.files.modes import Mode
from torchseg_metrics.files.reading import Source
from torchseg_metrics.measures._matching import Matched
from torchseg_metrics.measures._scale import Scale

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(
    source: Source, mode: Mode, spacing: list[float] | float | None, scale: Scale, rule: Matched | None, name: str
) -> "Figure":
    """Reads the files again, and shows the prediction against the first reference."""
    from torchseg_metrics import plots  # matplotlib is slow to import.

    pair = next((pair for pair in source.pairs if pair.name == name), None)
    if pair is None:
        raise ValueError(f"No image is named {name!r}.")
    sample = source.read(pair)
    pred, target = (torch.from_numpy(labels.values) for labels in sample.labels[:2])
    options = {**mode.inputs, "spatial_dims": pred.ndim, "spacing": spacing or sample.spacing}
    if mode.partitions_only:
        return plots.region_picture(pred, target, **options)
    if rule is not None:
        matching = {"match_iou": np.min(rule.match_iou), "inclusive": rule.inclusive, "connectivity": rule.connectivity}
        return plots.object_picture(pred, target, class_names=mode.classes, **matching, **options)
    return plots.error_picture(pred, target, class_names=mode.classes, scale=scale, **options)
