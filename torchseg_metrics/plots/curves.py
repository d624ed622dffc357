"""Curves over the threshold."""

from collections.abc import Mapping

from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics.measures._soft import best_level
from torchseg_metrics.plots._sheet import LITERAL, blank_figure, shortened

_BLUE, _ORANGE = "#3d74b8", "#d9701a"


def curve_picture(curves: Mapping[str, Tensor], *, title: str | None = None) -> Figure:
    """The ROC curve, precision against recall, and IoU and Dice against the threshold, with the best IoU marked.

    Args:
        curves: As from `ThresholdCurves.curves()`, or from `functional.threshold_curves` for one image.
        title: Shown as it is.
    """
    own = {name: curve.cpu().flatten() for name, curve in curves.items()}
    if len(own.get("threshold", ())) != 256:
        raise ValueError("curves must be those of ThresholdCurves.curves(), or of threshold_curves for one image.")
    figure, best = blank_figure(9.6, 3.3 + 0.3 * bool(title), layout="constrained"), best_level(own["iou"])
    lines = (
        ("false_alarm_rate", "recall", "ROC"),
        ("recall", "precision", "Precision and recall"),
        ("threshold", "iou", f"Best IoU {own['iou'][best]:.3f}, from {own['threshold'][best]:.3f} on"),
    )
    for axes, (x, y, heading) in zip(figure.subplots(1, 3), lines, strict=True):
        axes.plot(own[x].numpy(), own[y].numpy(), color=_BLUE, label="IoU")
        axes.plot(own[x][best].item(), own[y][best].item(), "o", color=_BLUE)
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=x.replace("_", " "), ylabel="" if y == "iou" else y)
        axes.set_title(heading, loc="left", size=10, **LITERAL)
        axes.spines[["top", "right"]].set_visible(False)
    axes.plot(own["threshold"].numpy(), own["dice"].numpy(), color=_ORANGE, label="Dice")
    axes.legend(frameon=False, loc="lower center", ncols=2)
    if title:
        figure.suptitle(shortened(title, 96), x=0.01, ha="left", size=11, weight="bold", **LITERAL)
    return figure
