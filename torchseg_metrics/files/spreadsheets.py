"""A report's rows as CSV."""

import csv
import io
import math
from typing import TYPE_CHECKING, Any

from torch import Tensor

from torchseg_metrics.files.output import finite

if TYPE_CHECKING:
    from torchseg_metrics.files.report import Report

_OBJECT_COLUMNS = "image", "reference", "side", "class", "id", "status", "match", "iou", "size", "volume", "position"


def images_text(report: "Report") -> str:
    """A row for each image."""
    header = ["name", *report.summary]
    rows = [[_inert(image["name"]), *(image[key] for key in report.summary)] for image in report.images]
    for key in report.per_class | report.per_group:
        header += [f"{key}/{name}" for name in report.per_group.get(key) or report.classes or ()]
        if (measure := report._measure(key)) is None:
            raise ValueError(f"The classes' columns need the measure {key}: register it before writing the CSV.")
        for row, values in zip(rows, finite(measure.class_values(report._tallies(key)).float().tolist()), strict=True):
            row += values
    for name, sizes in _sizes(report).items():
        header += [f"{name}/{each}" for each in report.classes] if report.classes else [name]
        for row, values in zip(rows, sizes.tolist(), strict=True):
            row += values
    return _text([header, *rows])


def _sizes(report: "Report") -> dict[str, Tensor]:
    """The counts, and the pixels' volumes in the spacing's unit."""
    counts, steps = {name: sizes.long() for name, sizes in report.sizes.items()}, report.settings.get("voxel_size", ())
    voxels = [[math.prod(steps[image["name"]] if isinstance(steps, dict) else steps)] for image in report.images]
    scaled = ((name.replace("pixels", "volume"), sizes) for name, sizes in report.sizes.items() if "pixels" in name)
    return counts | {name: sizes * sizes.new_tensor(voxels) for name, sizes in scaled}


def objects_text(report: "Report") -> str:
    """A row for each object."""
    if report.objects is None:
        raise ValueError("This report has no table of objects. Evaluate with list_objects=True.")
    texts = (
        {"image": _inert(row["image"]), "class": _inert(row["class"]), "position": " ".join(map(str, row["position"]))}
        for row in report.objects
    )
    rows = ([(row | own)[name] for name in _OBJECT_COLUMNS] for row, own in zip(report.objects, texts, strict=True))
    return _text([list(_OBJECT_COLUMNS), *rows])


def _text(rows: list[list[Any]]) -> str:
    text = io.StringIO()
    # Quoted, because a spreadsheet may take a semicolon or a tab in a name for the start of a cell.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
