"""Which class is taken for which."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._inputs.checks import ClassNames, class_name_list
from torchseg_metrics.plots._sheet import INK, LITERAL, blank_figure, shortened

_MAX_CLASSES, _MAX_NUMBERED = 60, 25


def confusion_picture(matrix: Tensor, *, class_names: ClassNames | None = None, title: str | None = None) -> Figure:
    """A confusion matrix, in percent of each true class. Of more than 60 classes, the largest are shown.

    Args:
        matrix: (C, C), as from `ConfusionMatrix`. Classes that neither mask has are left out.
        class_names: One for each class. By default their numbers.
        title: Shown as it is.

    Examples:
        >>> [text.get_text() for text in confusion_picture(torch.tensor([[3, 1], [0, 2]])).axes[0].texts]
        ['75', '25', '100']
    """
    matrix = torch.as_tensor(matrix).cpu().double().nan_to_num(0.0)
    if matrix.ndim != 2 or not len(matrix) == matrix.shape[1] > 0:
        raise ValueError(f"matrix must be (C, C), as from ConfusionMatrix; got shape {tuple(matrix.shape)}.")
    names = class_name_list(range(len(matrix)) if class_names is None else class_names, len(matrix))
    sizes = matrix.sum(dim=0) + matrix.sum(dim=1)
    present = int(sizes.count_nonzero()) or len(matrix)
    shown = sizes.argsort(descending=True, stable=True)[: min(present, _MAX_CLASSES)].sort().values
    percent = (100 * matrix / matrix.sum(dim=1, keepdim=True))[shown][:, shown]
    labels, is_numbered = [shortened(names[label], 24) for label in shown.tolist()], len(shown) <= _MAX_NUMBERED

    side = 1.2 + 0.08 * max(map(len, labels)) + max(2.0, (0.34 if is_numbered else 0.16) * len(shown))
    figure = blank_figure(side + 0.9, side + 0.3 * bool(title), layout="constrained")
    axes = figure.subplots()
    cells = axes.imshow(percent.numpy(), cmap="Blues", vmin=0, vmax=100)
    figure.colorbar(cells, shrink=0.7).set_label("% of the true class", size=9, **LITERAL)
    for row, column in (percent >= 0.5).nonzero().tolist() if is_numbered else ():
        share = percent[row, column].item()
        axes.text(column, row, f"{share:.0f}", ha="center", va="center", size=8, color="white" if share > 55 else INK)
    axes.set_xticks(range(len(shown)), labels, rotation=90, size=8.5, **LITERAL)
    axes.set_yticks(range(len(shown)), labels, size=8.5, **LITERAL)
    axes.set_xlabel(
        "Predicted" + f" (the largest {len(shown)} of {present} classes)" * (len(shown) < present), **LITERAL
    )
    axes.set_ylabel("True", **LITERAL)
    axes.tick_params(length=0)
    if title:
        axes.set_title(shortened(title, int(side * 10)), loc="left", size=11, weight="bold", **LITERAL)
    return figure
