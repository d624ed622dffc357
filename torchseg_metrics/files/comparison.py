"""Whether one set of predictions is better than another on the same images."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics import __version__
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.statistics import MIN_IMAGES, Series, intervals, swap_test
from torchseg_metrics.files.outline import dimensions
from torchseg_metrics.files.output import check_destinations, finite, json_text, write_whole
from torchseg_metrics.files.page import comparison_text
from torchseg_metrics.files.pairing import listing, name_key
from torchseg_metrics.files.report import Report
from torchseg_metrics.files.tallies import flattened, mean_of
from torchseg_metrics.files.wording import TOO_FEW_IMAGES

FORMAT_VERSION = 1
# The others say how predictions were read, which may be just what is being compared.
_SETTINGS_THAT_MUST_MATCH = (
    "mode",
    "num_classes",
    "labels",
    "ignore_index",
    "include_background",
    "spacing",
    "target_map",
    "groups",
)


@dataclass(frozen=True)
class Difference:
    """One measure in two reports.

    Attributes:
        a: Its value in the first.
        b: Its value in the second.
        difference: `b - a`.
        interval: The ends of the difference's bootstrap interval.
        higher_is_better: The measure's direction.
        better: `"a"` or `"b"`, or None if the difference may be chance.
        p_value: How often equally good models would differ at least as much.
    """

    a: float | None
    b: float | None
    difference: float | None
    interval: list[float | None]
    higher_is_better: bool | None
    better: str | None
    p_value: float | None = None


@dataclass(frozen=True)
class Comparison:
    """Paired differences between two reports.

    Attributes:
        differences: One for each measure that both have.
        images: The number of images.
        level: The intervals' confidence level.
        notes: What was left out, or deserves a look.
        per_class: For each measure with classes, the difference of each class that has a value.
        measures: Each measure's description, as in a report.
        settings: Those of the two reports.
    """

    differences: dict[str, Difference]
    images: int
    level: float
    notes: list[str]
    per_class: dict[str, dict[str, Difference]] = field(default_factory=dict, repr=False)
    measures: dict[str, dict[str, Any]] = field(default_factory=dict, repr=False)
    settings: list[dict[str, Any]] = field(default_factory=list, repr=False)

    def save(self, *, json: str | Path | None = None, html: str | Path | None = None) -> None:
        """Write the comparison as JSON, as a page, or both."""
        forms: Any = (json, _json_text), (html, comparison_text)
        wanted = [(Path(path), render) for path, render in forms if path is not None]
        check_destinations(path for path, _ in wanted)
        write_whole({path: render(self) for path, render in wanted})


def _json_text(comparison: Comparison) -> str:
    return json_text({"format_version": FORMAT_VERSION, "version": __version__, **asdict(comparison)})


def compare(
    a: Report | str | Path, b: Report | str | Path, *, level: float = 0.95, resamples: int = 1000, seed: int = 0
) -> Comparison:
    """Each measure in `b` less its value in `a`, with a paired bootstrap interval and a paired permutation test.

    Images are paired by name. Each resample draws the same images from both reports, and redoes the
    measure's own reduction, so a pooled IoU stays pooled. The test names the better report.

    Args:
        a: A report, or the path of its JSON.
        b: The same, for the same images.
        level: The confidence level of the intervals and of the test.
        resamples: The number of bootstrap samples, and the most permutations.
        seed: Fixes the draws.
    """
    if not 0 < level < 1 or resamples < 1:
        raise ValueError(f"level is between 0 and 1 and resamples at least 1, but they are {level} and {resamples}")
    first, second = (each if isinstance(each, Report) else Report.load(each) for each in (a, b))
    for name in _SETTINGS_THAT_MUST_MATCH:
        if (one := first.settings.get(name)) != (other := second.settings.get(name)):
            raise ValueError(f"The reports measure different things: {name} is {one} in A and {other} in B.")
    _check_units(first.settings, second.settings)
    order = _order_of(second, like=first)
    keys = [key for key in first.summary if key in second.summary]
    if not keys:
        raise ValueError("The reports have no measure in common.")

    differences, per_class, notes, dims = {}, {}, [], dimensions(first.settings) or dimensions(second.settings)
    for key in keys:
        one, other = (_settings_of(each, key, dims) for each in (first, second))
        if (scale_a := one["options"].get("scale")) != (scale_b := other["options"].get("scale")):
            notes.append(f"Left out: {key}, at scale {scale_a} in A but {scale_b} in B. Pass both the same --scale.")
            continue
        if (
            key == "boundary_iou"
            and (widths := [each["options"].get("width") for each in (one, other)])[0] != widths[1]
        ):
            notes.append(
                f"Left out: {key}, with width {widths[0]} in A but {widths[1]} in B. Pass both the same --set "
                f"{key}.width."
            )
            continue
        if one != other:
            raise ValueError(f"The reports measure different things: {key} is {one} in A and {other} in B.")
        measure = first._measure(key) or second._measure(key)
        if measure is None and not first.measures[key]["is_mean"]:
            notes.append(f"Left out: {key}, whose formula is not registered here. Compare from Python.")
            continue
        tested = partial(
            _differences,
            first._tallies(key),
            second._tallies(key),
            order,
            first.higher_is_better[key],
            level,
            resamples,
            seed,
        )
        (differences[key],) = tested(mean_of if measure is None else measure.value)
        if measure is not None and (key in first.per_class or key in first.per_group):
            found = zip(first.per_group.get(key) or first.classes or (), tested(measure.class_values), strict=True)
            per_class[key] = {name: each for name, each in found if (each.a, each.b) != (None, None)}

    if not differences:
        raise ValueError(f"The reports have no measure to compare. {' '.join(notes)}")
    if lone := [key for key in first.summary | second.summary if key not in keys]:
        notes.append(f"In only one report: {', '.join(lone)}.")
    if first.settings.get("targets") != second.settings.get("targets"):
        notes.append("The reports name different targets: check that they are the same masks.")
    if len(order) < MIN_IMAGES:
        notes.append(TOO_FEW_IMAGES)
    return Comparison(
        differences,
        len(order),
        level,
        notes,
        per_class,
        {key: second.measures[key] for key in differences},
        [first.settings, second.settings],
    )


def _settings_of(report: Report, key: str, dims: int | None) -> dict[str, Any]:
    """What has to be the same for two values to be compared."""
    described = report.measures[key]
    options = dict(described["options"])
    if described["class"] == "BoundaryIoUMeasure" and options["width"] is None:
        options["width"] = 1 if dims == 3 else "diagonal"
    return {"class": described["class"], "options": options, "groups": list(report.per_group.get(key, ()))}


def _check_units(one: dict[str, Any], other: dict[str, Any]) -> None:
    units = [settings.get("unit") for settings in (one, other)]
    if "unit" not in one or "unit" not in other:
        # 0.1.0 measured in millimetres or pixels, or in the unit of a given spacing.
        differ = one.get("spacing") is None and not {*units} <= {None, "mm", "pixels"}
    else:
        differ = None not in units and units[0] != units[1]
    if differ:
        shown = [unit or "mm or pixels" for unit in units]
        raise ValueError(
            f"The reports measure different things: unit is {shown[0]} in A and {shown[1]} in B. Pass --unit."
        )


def _differences(
    a: Rows,
    b: Rows,
    order: list[int],
    higher: bool | None,
    level: float,
    resamples: int,
    seed: int,
    value: Callable[[Rows], Tensor],
) -> list[Difference]:
    """One for each number that `value` gives."""
    (rows_a, reduction), rows_b = flattened(a, value), flattened(b, value)[0][order]
    values = [reduction(rows.sum(dim=0, keepdim=True)).flatten() for rows in (rows_a, rows_b)]
    paired = Series(torch.stack([rows_a, rows_b], dim=1), lambda sums: reduction(sums[:, 1]) - reduction(sums[:, 0]))
    ends = intervals([paired], level, resamples, seed)[0].view(2, -1)
    p_values = swap_test(rows_a, rows_b, reduction, resamples, seed).flatten()
    found, columns = [], torch.stack([*values, values[1] - values[0], *ends, p_values], dim=1)
    for first, second, change, low, high, p_value in finite(columns.tolist()):
        is_clear = higher is not None and p_value is not None and p_value <= 1 - level + 1e-12
        better = "ab"[(change > 0) == higher] if is_clear else None
        found.append(Difference(first, second, change, [low, high], higher, better, p_value))
    return found


def _order_of(report: Report, *, like: Report) -> list[int]:
    """Where each of the other report's images is in this one."""
    wanted, places = (
        {name_key(str(image["name"])): place for place, image in enumerate(each.images)} for each in (like, report)
    )
    if wanted.keys() != places.keys():
        only_a = [like.images[place]["name"] for key, place in wanted.items() if key not in places]
        only_b = [report.images[place]["name"] for key, place in places.items() if key not in wanted]
        parts = [f"only {side} has {listing(names)}" for side, names in (("A", only_a), ("B", only_b)) if names]
        raise ValueError(f"The reports are not of the same images: {'; '.join(parts)}.")
    return [places[key] for key in wanted]
