"""The result of an evaluation, and its JSON form."""

import base64
import json
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics.core.catalogue import default_ranking
from torchseg_metrics.core.measure import RATIO
from torchseg_metrics.files.output import check_destinations, json_text, write_whole
from torchseg_metrics.files.page import report_text
from torchseg_metrics.files.spreadsheets import images_text, objects_text
from torchseg_metrics.files.tallies import description, rebuilt
from torchseg_metrics.metrics import MEASURES, Measure, Rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = 2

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
_ADDED_FIELDS = "measures", "arrays", "relative", "per_group"  # by version 2
_ADDED_LISTS = "confusions", "blank"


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
        measures: For each measure, its plain `"name"`, `"meaning"`, `"bounds"`, `"unit"`, `"pool"` and `"options"`.
        rows: For each measure, whatever else its value needs of each image, by name.
        arrays: The values that are no single number, such as a matrix, as nested lists.
        relative: For the block error and HOSUR, the value as a share of a blank prediction's.
        per_group: For a measure with groups of its own, such as `category_iou`, each one's value by name.
        sizes: For each image and class, its (images, columns) "target_pixels" and "predicted_pixels"; for regions, how
            many each has.
        confusions: The main pairs of a "true" and a wrongly "predicted" class, with their "pixels" and the "share" of
            the true class that these are.
        blank: The images whose prediction has one label throughout, and is wrong.
        objects: With `list_objects`, the rows of `functional.object_table`, with names and each object's "volume".
            They are not part of the JSON.
        draw: Gives the error picture of the image with a name. A loaded report has none.
    """

    version: str
    summary: dict[str, float | None]
    intervals: dict[str, list[float | None]] = field(repr=False)
    higher_is_better: dict[str, bool | None] = field(repr=False)
    classes: list[str] | None = field(repr=False)
    per_class: dict[str, list[float | None]] = field(repr=False)
    empty_counts: dict[str, list[int]] | None = field(repr=False)
    settings: dict[str, Any] = field(repr=False)
    notes: list[str]
    images: list[dict[str, Any]] = field(repr=False)
    ratios: dict[str, Ratios] = field(repr=False, compare=False)
    draw: Callable[[str], "Figure"] | None = field(default=None, repr=False, compare=False)
    measures: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    rows: dict[str, dict[str, Tensor]] = field(default_factory=dict, repr=False, compare=False)
    arrays: dict[str, list[Any]] = field(default_factory=dict, repr=False)
    relative: dict[str, float | None] = field(default_factory=dict, repr=False)
    per_group: dict[str, dict[str, float | None]] = field(default_factory=dict, repr=False)
    objects: list[dict[str, Any]] | None = field(default=None, repr=False, compare=False)
    sizes: dict[str, Tensor] = field(default_factory=dict, repr=False, compare=False)
    confusions: list[dict[str, Any]] = field(default_factory=list, repr=False)
    blank: list[str] = field(default_factory=list, repr=False)
    _exact: set[str] = field(default_factory=set, repr=False, compare=False)
    _instances: dict[str, Measure] = field(default_factory=dict, repr=False, compare=False)

    def _measure(self, key: str) -> Measure | None:
        return self._instances.get(key) or rebuilt(self.measures[key])

    def _tallies(self, key: str) -> Rows:
        """Each image's tally, as the measure's own reduction takes it."""
        rows, measure = dict(self.rows.get(key, {})), self._measure(key)
        if key in self.ratios:
            columns = self.ratios[key].numerators.shape[2:] if measure is None or measure.has_classes else ()
            halves = (half.reshape(len(half), *self.measures[key]["axes"], *columns) for half in self.ratios[key])
            rows |= zip(RATIO, halves, strict=True)
        return rows

    def worst(self, k: int, by: str | None = None) -> list[tuple[str, float]]:
        """The names and values of the `k` worst images by one measure, by default IoU or else the first."""
        by = by or default_ranking(self.summary)
        if by is None or by not in self.summary:
            raise ValueError(f"The report has no measure {by!r}. It has {', '.join(self.summary)}.")
        scored = [(image["name"], image[by]) for image in self.images if image[by] is not None]
        return sorted(scored, key=lambda item: item[1], reverse=not self.higher_is_better[by])[:k]

    def save(
        self,
        *,
        json: str | Path | None = None,
        csv: str | Path | None = None,
        html: str | Path | None = None,
        objects_csv: str | Path | None = None,
        worst_by: str | Sequence[str] | None = None,
        pictures: int | None = None,
    ) -> None:
        """Write the report in any of its forms. If one cannot be written, none is.

        The page has `pictures` of the blank predictions and of the worst images by the measures in `worst_by`, in
        turns. By default those are the leading measures, with three images each.
        """
        page = partial(report_text, worst_by=worst_by, pictures=pictures)
        forms: Any = ((json, _json_text), (csv, images_text), (html, page), (objects_csv, objects_text))
        wanted = [(Path(path), render) for path, render in forms if path is not None]
        check_destinations((path for path, _ in wanted), self.settings)
        write_whole({path: render(self) for path, render in wanted})

    @classmethod
    def load(cls, path: str | Path) -> "Report":
        """Open a JSON report saved by this release or an earlier one."""
        try:
            content = json.loads(Path(path).read_bytes())
            stored = content["format_version"]
            if stored in range(1, FORMAT_VERSION + 1):
                return cls._from_json(content)
        except (ValueError, LookupError, TypeError, AttributeError, zlib.error) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{path} is not a report written with --json: {cause}") from error
        raise ValueError(
            f"{path} has format version {stored!r}, and this release reads up to {FORMAT_VERSION}. Upgrade "
            "torchseg-metrics."
        )

    @classmethod
    def _from_json(cls, content: dict[str, Any]) -> "Report":
        for name, kind in _PLAIN_FIELDS.items():
            if not isinstance(content[name], kind):
                raise ValueError(f"its {name!r} is of the wrong type")
        names = {str(image["name"]) for image in content["images"]}
        if not names or len(names) != len(content["images"]):
            raise ValueError("its images are not one or more, each with its own name")
        ratios, rows = {}, {}
        for key in content["summary"]:
            stored = content.get("rows", {}).get(key, {})
            rows[key] = {name: _unpacked(entry["values"], entry["shape"]) for name, entry in stored.items()}
            if not stored or key in content["ratios"]:
                entry = content["ratios"][key]
                images, parts, columns = entry["shape"]
                ratios[key] = Ratios(*(_unpacked(entry[half], [images, parts, columns]) for half in Ratios._fields))
            lengths = {len(values) for values in (*rows[key].values(), *ratios.get(key, ()))}
            if lengths != {len(names)} or key not in content["higher_is_better"]:
                raise ValueError(f"its entries for {key!r} do not match its images")
        added = {name: dict(content.get(name, {})) for name in _ADDED_FIELDS}
        added |= {name: list(content.get(name, ())) for name in _ADDED_LISTS}  # type: ignore[misc]
        added["sizes"] = {
            name: _unpacked(own["values"], own["shape"]) for name, own in content.get("sizes", {}).items()
        }
        report = cls(**{name: content[name] for name in _PLAIN_FIELDS}, **added, ratios=ratios, rows=rows)  # type: ignore[arg-type]
        if "measures" not in content:
            _describe_first_release(report)
        return report


def _describe_first_release(report: Report) -> None:
    """Add what reports of 0.1.0 lack. Their measures are built-in ones, with no option but the tolerance."""
    for key in report.summary:
        measure = MEASURES[key].with_options(**MEASURES[key].former_options())
        if key == "surface_dice" and report.settings.get("tolerance") is not None:
            measure = measure.with_options(tolerance=report.settings["tolerance"])
        report.measures[key] = description(measure, len(report.classes or [0]), key in report.per_class)
    if "block_error" in report.summary:
        # Which image had a class was not stored, but which classes no image had was.
        seen = [value is not None for value in report.per_class.get("block_error", [0])]
        report.rows["block_error"] = {"seen": torch.tensor(seen, dtype=torch.float64).expand(len(report.images), -1)}


def _json_text(report: Report) -> str:
    ratios = {
        key: {"shape": list(pair.numerators.shape)} | {half: _packed(rows) for half, rows in pair._asdict().items()}
        for key, pair in report.ratios.items()
    }
    rows = {key: _packed_by_name(own) for key, own in report.rows.items() if own}
    plain = {name: getattr(report, name) for name in (*_PLAIN_FIELDS, *_ADDED_FIELDS, *_ADDED_LISTS)}
    packed = {"ratios": ratios, "rows": rows, "sizes": _packed_by_name(report.sizes)}
    return json_text({"format_version": FORMAT_VERSION, **plain, **packed})


def _packed_by_name(arrays: dict[str, Tensor]) -> dict[str, Any]:
    return {name: {"shape": list(values.shape), "values": _packed(values)} for name, values in arrays.items()}


def _packed(values: Tensor) -> str:
    return base64.b64encode(zlib.compress(values.numpy().astype("<f8").tobytes())).decode()


def _unpacked(text: str, shape: list[int]) -> Tensor:
    stream = zlib.decompressobj()
    content = stream.decompress(base64.b64decode(text), 8 * max(math.prod(shape), 0) + 1)
    if not stream.eof:
        raise ValueError("its ratios are damaged")
    return torch.from_numpy(np.frombuffer(content, "<f8").astype(np.float64).reshape(shape))
