"""What HOG and SURF see in a grey image, such as a boundary map."""

import math
from typing import Any

import torch
from matplotlib.collections import EllipseCollection, LineCollection
from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._kernels.plain.hog import CELL
from torchseg_metrics.features import hog, surf_keypoints, surf_orientations
from torchseg_metrics.features._grey import image_batch
from torchseg_metrics.features.histograms import BINS
from torchseg_metrics.plots._scenes import as_rgb
from torchseg_metrics.plots._sheet import Row, filled, sheet

_MARK = "#ffa630"


def _one_image(image: Tensor) -> Tensor:
    images = image_batch("image", image)
    if len(images) != 1:
        raise ValueError(f"image must be one grey image, (H, W); got {tuple(image.shape)}.")
    return images.cpu()


def _panel(images: Tensor) -> Tensor:
    return as_rgb(images[None].float(), images.shape[1:])[0]


def _cell_strengths(blocks: Tensor) -> Tensor:
    """(rows, columns, bins): each cell's greatest feature in the blocks that hold it."""
    # Features sum to 1, except in an empty block, which is all ones.
    blocks = (blocks * (blocks.sum(dim=-1, keepdim=True) < 2)).unflatten(-1, (2, 2, BINS))
    rows, columns = blocks.shape[:2]
    cells = blocks.new_zeros(rows + 1, columns + 1, BINS)
    for down, across in ((0, 0), (0, 1), (1, 0), (1, 1)):
        cells[down : down + rows, across : across + columns].clamp_(min=blocks[:, :, down, across])
    return cells


def hog_picture(image: Tensor, *, title: str | None = None) -> Figure:
    """One grey image beside its `features.hog`.

    Each cell has a stroke for each bin. It runs along the edge, across the gradient, and is brighter the
    greater the feature. Empty blocks stay dark.
    """
    images = _one_image(image)
    cells = _cell_strengths(hog(images)[0])
    row, column, bin_ = (cells > 0.01).nonzero(as_tuple=True)
    angles = (bin_ + 0.5) * (math.pi / BINS)
    centres = torch.stack([column, row], dim=1) * CELL + (CELL - 1) / 2
    reach = torch.stack([angles.cos(), angles.sin()], dim=1) * (0.45 * CELL)
    colours = torch.ones(len(centres), 4, dtype=torch.float32)
    colours[:, 3] = (cells[row, column, bin_] / cells.max()).sqrt()

    panels = [("Image", _panel(images)), ("HOG cells", filled((0, 0, 0), images))]
    figure = sheet([Row(panels, str(title or ""))], zoom=1.6)
    segments = torch.stack([centres - reach, centres + reach], dim=1).tolist()
    strokes = LineCollection(segments, colors=colours.numpy(), linewidths=min(1.4, max(0.3, 30 / max(cells.shape[:2]))))
    figure.axes[1].add_collection(strokes, autolim=False)
    return figure


def keypoint_picture(
    image: Tensor, *, max_keypoints: int = 128, upright: bool = True, title: str | None = None
) -> Figure:
    """One grey image with its `features.surf_keypoints`, as circles as wide as their filters.

    With `upright=False` a radius shows each one's dominant orientation.
    """
    images = _one_image(image)
    found = surf_keypoints(images, max_keypoints=max_keypoints)
    used = found[0, :, 0] > 0
    sizes, centres = found[0, used, 0].float(), found[0, used, 1:].flip(1).float()

    figure = sheet([Row([(f"SURF keypoints: {len(sizes)}", _panel(images))], str(title or ""))], zoom=2)
    axes, widths = figure.axes[0], sizes.numpy()
    place: dict[str, Any] = {"units": "xy", "offsets": centres.numpy(), "offset_transform": axes.transData}
    circles = EllipseCollection(widths, widths, 0, facecolors="none", edgecolors=_MARK, linewidths=1, **place)
    axes.add_collection(circles, autolim=False)
    if not upright:
        angles = surf_orientations(images, found)[0, used]
        ends = centres + torch.stack([angles.cos(), angles.sin()], dim=1) * sizes[:, None] / 2
        radii = LineCollection(torch.stack([centres, ends], dim=1).tolist(), colors=_MARK, linewidths=1)
        axes.add_collection(radii, autolim=False)
    return figure
