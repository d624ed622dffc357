"""The result of an evaluation, and its JSON and CSV forms."""

import base64
import csv
import io
import json
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics.files.output import check_destinations, finite, json_text, write_whole
from torchseg_metrics.files.page import html_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 1

_PLAIN_FIELDS = {
    "version": str,
    "summary": dict,
    "intervals": dict,
    "higher_is_better": dict,
    "classes": list | None,
    "per_class": dict,
    "empty_counts": dict | None,
    "settings": dict,
    "notes": list,
    "images": list,
}


class Ratios(NamedTuple):
    """What each image adds to a measure's sums: float64, (images, parts, columns)."""

    numerators: Tensor
    denominators: Tensor


@dataclass
class Report:
    """Every result of one evaluation. An undefined value is None.

    Attributes:
        version: The release that made the report.
        summary: Each measure over all the images.
        intervals: The ends of each measure's 95% bootstrap interval.
        higher_is_better: Each measure's direction.
        classes: The classes' names, where there are classes.
        per_class: For each measure that has a class axis, a value for each class.
        empty_counts: Under `"missed"` and `"invented"`, for each class, the number of images in which only
            the target, or only the prediction, has it.
        settings: What was evaluated, and how.
        notes: Files that were left over or absent.
        images: For each image, its `"name"` and its value for each measure.
        ratios: For each measure, what `compare` resamples.
        draw: Gives the error picture of the image with a name. A loaded report has none.
    """

    version: str
    summary: dict[str, float | None]
    intervals: dict[str, list[float | None]] = field(repr=False)
    higher_is_better: dict[str, bool] = field(repr=False)
    classes: list[str] | None = field(repr=False)
    per_class: dict[str, list[float | None]] = field(repr=False)
    empty_counts: dict[str, list[int]] | None = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    notes: list[str]
    images: list[dict[str, Any]] = field(repr=False)
    ratios: dict[str, Ratios] = field(repr=False, compare=False)
    draw: Callable[[str], "Figure"] | None = field(default=None, repr=False, compare=False)

    def worst(self, k: int, by: str = "iou") -> list[tuple[str, float]]:
        """The names and values of the `k` worst images by one measure, worst first."""
        if by not in self.summary:
            raise ValueError(f"The report has no measure {by!r}. It has {', '.join(self.summary)}.")
        scored = [(image["name"], image[by]) for image in self.images if image[by] is not None]
        return sorted(scored, key=lambda item: item[1], reverse=not self.higher_is_better[by])[:k]

    def save(
        self, *, json: str | Path | None = None, csv: str | Path | None = None, html: str | Path | None = None
    ) -> None:
        """Write the report in any of three forms. If one cannot be written, none is."""
        forms = ((json, _json_text), (csv, _csv_text), (html, html_text))
        wanted = [(Path(path), render) for path, render in forms if path is not None]
        check_destinations(path for path, _ in wanted)
        write_whole({path: render(self) for path, render in wanted})

    @classmethod
    def load(cls, path: str | Path) -> "Report":
        """Open a JSON report saved by this release or an earlier one."""
        try:
            content = json.loads(Path(path).read_bytes())
            stored = content["format_version"]
            if stored == FORMAT_VERSION:
                return cls._from_json(content)
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a report written with --json: {cause}") from error
        raise ValueError(
            f"{path} has format version {stored!r}, and this release reads {FORMAT_VERSION}. Upgrade torchseg-metrics."
        )

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Report":
        for name, kind in _PLAIN_FIELDS.items():
            if not isinstance(content[name], kind):
                raise ValueError(f"its {name!r} is of the wrong type")
        names = {str(image["name"]) for image in content["images"]}
        if not names or len(names) != len(content["images"]):
            raise ValueError("its images are not one or more, each with its own name")
        ratios = {}
        for key in content["summary"]:
            entry = content["ratios"][key]
            if entry["shape"][0] != len(names) or key not in content["higher_is_better"]:
                raise ValueError(f"its entries for {key!r} do not match its images")
            ratios[key] = Ratios(*(_unpacked(entry[half], entry["shape"]) for half in Ratios._fields))
        return cls(**{name: content[name] for name in _PLAIN_FIELDS}, ratios=ratios)


def _json_text(report: Report) -> str:
    ratios = {
        key: {"shape": list(pair.numerators.shape)} | {half: _packed(rows) for half, rows in pair._asdict().items()}
        for key, pair in report.ratios.items()
    }
    plain = {name: getattr(report, name) for name in _PLAIN_FIELDS}
    return json_text({"format_version": FORMAT_VERSION, **plain, "ratios": ratios})


def _packed(values: Tensor) -> str:
    return base64.b64encode(zlib.compress(values.numpy().astype("<f8").tobytes())).decode()


def _unpacked(text: str, shape: list[int]) -> Tensor:
    images, parts, columns = shape
    stream = zlib.decompressobj()
    content = stream.decompress(base64.b64decode(text), 8 * max(math.prod(shape), 0) + 1)
    if not stream.eof:
        raise ValueError("its ratios are damaged")
    return torch.from_numpy(np.frombuffer(content, "<f8").astype(np.float64).reshape(images, parts, columns))


def _csv_text(report: Report) -> str:
    header = ["name", *report.summary]
    rows = [[_inert(image["name"]), *(image[key] for key in report.summary)] for image in report.images]
    for key in report.per_class:
        header += [f"{key}/{name}" for name in report.classes or ()]
        numerators, denominators = report.ratios[key]
        for row, values in zip(rows, finite((numerators / denominators).nanmean(1).float().tolist()), strict=True):
            row += values
    text = io.StringIO()
    # Quoted, because a spreadsheet may take a semicolon or a tab in a name for the start of a cell.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([header, *rows])
    return text.getvalue()


def _inert(text: str) -> str:
    """Spreadsheets run a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
