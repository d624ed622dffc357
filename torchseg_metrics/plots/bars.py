"""A bar for each class."""

import math
from collections.abc import Mapping

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._inputs.checks import ClassNames, class_name_list
from torchseg_metrics.plots._sheet import LITERAL, blank_figure, shortened

_MAX_BARS = 1000


def class_bars(
    values: Tensor | Mapping[str, Tensor], *, class_names: ClassNames | None = None, title: str | None = None
) -> Figure:
    """Each class's value as a labelled bar. An undefined value has no bar, and says so.

    Args:
        values: (C,) values, as from `compute_per_class()`, or a dict of them to show side by side. At most
            1000 classes.
        class_names: One for each class. By default their numbers.
        title: Shown as it is.

    Examples:
        >>> figure = class_bars({"iou": torch.tensor([0.75, 0.5])}, class_names=["road", "car"])
        >>> [float(bar.get_width()) for bar in figure.axes[0].patches]
        [0.75, 0.5]
    """
    named = values if isinstance(values, Mapping) else {"": values}
    columns = {name: torch.as_tensor(column) for name, column in named.items()}
    shapes = {tuple(column.shape) for column in columns.values()}
    shape = shapes.copy().pop() if len(shapes) == 1 else ()
    if len(shape) != 1 or not 1 <= shape[0] <= _MAX_BARS:
        raise ValueError(
            f"values must be (C,) tensors of one length, with 1 to {_MAX_BARS} classes, as from "
            f"compute_per_class(); got shapes {sorted(shapes)}."
        )
    places = range(shape[0])
    names = [
        shortened(name, 32) for name in class_name_list(places if class_names is None else class_names, len(places))
    ]

    width = 0.6 + 0.08 * max(map(len, names)) + 3.2 * len(columns)
    figure = blank_figure(width, 0.7 + 0.3 * bool(title) + 0.25 * len(places), layout="constrained")
    row = figure.subplots(1, len(columns), squeeze=False)[0]
    for axes, (heading, column) in zip(row, columns.items(), strict=True):
        numbers = column.tolist()
        lengths = [number if math.isfinite(number) else 0 for number in numbers]
        labels = ["undefined" if math.isnan(number) else f"{number:.3g}" for number in numbers]
        axes.bar_label(axes.barh(places, lengths, height=0.7, color="#3d74b8"), labels, padding=3, size=8.5, **LITERAL)
        # Room for the labels beyond the longest bar.
        axes.set(xlim=(min(0, *lengths), 1.2 * (max(0, *lengths) or 1)), ylim=(len(places) - 0.5, -0.5), yticks=[])
        axes.set_title(shortened(heading, 36), loc="left", size=10, **LITERAL)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8.5)
    row[0].set_yticks(places, names, size=9, **LITERAL)
    row[0].tick_params(axis="y", length=0)
    if title:
        figure.suptitle(shortened(title, int(width * 10)), x=0.01, ha="left", size=11, weight="bold", **LITERAL)
    return figure
