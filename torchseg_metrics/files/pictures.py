"""The error picture of one evaluated image."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from torchseg_metrics.files.modes import Mode
from torchseg_metrics.files.reading import Source
from torchseg_metrics.functional import variation_of_information

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw(source: Source, mode: Mode, name: str) -> "Figure":
    """Reads the files again, and shows the prediction against the first reference."""
    from torchseg_metrics import plots  # matplotlib is slow to import.

    pair = next((pair for pair in source.pairs if pair.name == name), None)
    if pair is None:
        raise ValueError(f"No image is named {name!r}.")
    pred, target = map(torch.from_numpy, source.read(pair).labels()[:2])
    if pred.ndim == 3:  # Slices across the shortest axis show the most.
        pred, target = (volume.movedim(int(np.argmin(volume.shape)), 0) for volume in (pred, target))
    if not mode.partitions_only:
        return plots.error_picture(pred, target, spatial_dims=pred.ndim, **mode.inputs)
    title = None
    if pred.ndim == 3:
        worst = int(variation_of_information(pred, target, **mode.inputs).nan_to_num(-1).argmax())
        pred, target, title = pred[worst], target[worst], f"Slice {worst}"
    return plots.region_picture(pred, target, title=title, **mode.inputs)
