"""The block paper's example: as many wrong pixels in one region, and scattered."""

from pathlib import Path

import torch
from rich import box
from rich.console import Console
from rich.table import Table
from torch import Tensor

from torchseg_metrics.metrics import HOSUR, BlockError, IoU
from torchseg_metrics.plots import comparison_picture

# Chia and Hsieh 2018, Table 1.
FALSE_ALARMS, MISSES = 540, 165

_HEIGHT, _WIDTH = 144, 192
# Each is a stroke with round ends: x and y of one end, of the other, and the radius.
_PALM = [(114, 92, 114, 96, 26), (102, 76, 128, 78, 13), (114, 110, 114, 150, 17), (98, 102, 68, 76, 6.5)]
_FINGERS = [(96, 72, 86, 26, 5.5), (109, 70, 107, 15, 5.5), (122, 70, 127, 21, 5.5), (135, 78, 150, 42, 5)]
_STAR = (36, 40)


def _lowest(values: Tensor, among: Tensor, count: int) -> Tensor:
    """The `count` pixels of a mask with the lowest values."""
    places = values.masked_fill(~among, torch.inf).flatten().argsort(stable=True)[:count]
    return torch.zeros_like(among).flatten().index_fill(0, places, True).view_as(among)


def hand_masks() -> tuple[Tensor, dict[str, Tensor]]:
    """A hand, and four predictions of it by name: bool (144, 192) masks, the same at every call.

    Two have 540 false alarms, as a star and scattered. Two have 165 misses, as a fingertip and scattered.

    Examples:
        >>> target, predictions = hand_masks()
        >>> [int((preds != target).sum()) for preds in predictions.values()]
        [540, 540, 165, 165]
    """
    # A pixel is the complex number x + iy.
    y, x = torch.meshgrid(*(torch.arange(side, dtype=torch.float64) for side in (_HEIGHT, _WIDTH)), indexing="ij")
    pixels = torch.complex(x, y)
    target = torch.zeros(_HEIGHT, _WIDTH, dtype=torch.bool)
    for x0, y0, x1, y1, radius in _PALM + _FINGERS:
        offset, stroke = pixels - complex(x0, y0), complex(x1 - x0, y1 - y0)
        target |= (offset - stroke * (offset / stroke).real.clamp(0, 1)).abs() <= radius

    from_star = (pixels - complex(*_STAR)) * 1j
    from_point = (from_star.angle() * 2.5 / torch.pi + 0.5).remainder(1).sub(0.5).abs()
    star = from_star.abs() * (1 + 2.6 * from_point)
    fingertip = (pixels - complex(*_FINGERS[1][2:4]) + 6j).abs()
    chance = torch.rand(_HEIGHT, _WIDTH, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return target, {
        "Region false alarm": target | _lowest(star, ~target, FALSE_ALARMS),
        "Scattered false alarm": target | _lowest(chance, ~target, FALSE_ALARMS),
        "Region miss": target & ~_lowest(fingertip + 1000 * ((x - 108).abs() > 8), target, MISSES),
        "Scattered miss": target & ~_lowest(chance, target, MISSES),
    }


def run(output: Path) -> None:
    """Score the four predictions of `hand_masks`, print the table, and save a picture of them to `output`."""
    target, predictions = hand_masks()
    metrics = {"IoU": IoU(), "Block error": BlockError(), "HOSUR": HOSUR()}
    table = Table("Prediction", box=box.SIMPLE_HEAD)
    for heading in ("Wrong pixels", *metrics):
        table.add_column(heading, justify="right")
    for name, preds in predictions.items():
        scores = (f"{metric(preds, target):.5f}" for metric in metrics.values())
        table.add_row(name, str(int((preds != target).sum())), *scores)

    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        "Pixel counts and IoU cannot tell a region of errors from scattered ones.\n"
        "The block error can: it weighs a false object or a lost fingertip above noise.\n"
        "HOSUR compares boundaries, and every stray pixel adds one. For both, 0 is best.\n"
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    figure = comparison_picture(predictions, target)
    # Without a format, matplotlib would add a suffix to a name that has none.
    figure.savefig(output, format=output.suffix[1:] or "png")
    console.print(f"Saved the masks and their error maps to {output}", soft_wrap=True)
