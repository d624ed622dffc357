"""How results read, in the terminal and on the page alike."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchseg_metrics.core.statistics import MIN_IMAGES
from torchseg_metrics.files.pairing import listing

if TYPE_CHECKING:
    from torchseg_metrics.files.report import Report

_MAX_MATRIX_SIDE = 32

TOO_FEW_IMAGES = f"Fewer than {MIN_IMAGES} images are too few for an interval, or to tell two models apart."


RELATIVE = "Relative is the value over that of a blank prediction: 0 is perfect, and 1 no better than nothing."
POOLING = (
    "Pooled means that the counts of all images are added up first, so large objects weigh more. A mean of images "
    "weighs each image alike. The two can be far apart."
)


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    if abs(value) >= 1000 and value == int(value):
        return f"{value:.0f}"
    return format(value, ".1e" if 0 < abs(value) < 1e-4 else ".4f" if abs(value) < 10 else ".2f")


def interval(ends: Sequence[float | None]) -> str:
    return "n/a" if None in ends else " to ".join(map(number, ends))


def lacking_intervals(report: "Report") -> list[str]:
    """Why some values have no interval, if any has none."""
    lacking = [key for key, value in report.summary.items() if value is not None and None in report.intervals[key]]
    if not lacking:
        return []
    if len(report.images) < MIN_IMAGES:
        return [TOO_FEW_IMAGES]
    return [f"Defined on fewer than {MIN_IMAGES} images, too few for an interval: {', '.join(lacking)}."]


def how_read(settings: Mapping[str, Any]) -> list[str]:
    """How each folder was read, and what distances are measured in. Reports of 0.1.0 do not say."""
    if "read_as" not in settings:
        return []
    folders = zip(
        [settings["pred"], *settings["targets"]],
        [settings["read_as"]["pred"], *settings["read_as"]["targets"]],
        strict=True,
    )
    lines = [
        f"Read {name} as: {', '.join(f'{kind} ({count})' for kind, count in kinds.items())}." for name, kinds in folders
    ]
    sizes, tolerance = settings["voxel_size"], settings["tolerance"]
    size = "each image's own" if isinstance(sizes, dict) else " x ".join(f"{step:g}" for step in sizes)
    units = f"Distances are in {settings['unit'] or 'the unit of --spacing'}; the pixel size is {size}"
    lines.append(units + ("." if tolerance is None else f", and the tolerance of surface_dice {tolerance}."))
    scales = ", ".join(f"{scale} for {key}" for key, scale in settings["scale"].items())
    lines += [f"Protocol: {settings['protocol']}."] if settings.get("protocol") else []
    return lines + [f"The scale is {scales}."] * bool(scales)


def unit_of(described: Mapping[str, Any], settings: Mapping[str, Any]) -> str:
    """A measure's unit, or "" for a plain number."""
    if described["unit"] != "spacing":
        return described["unit"]
    usual = "mm or pixels" if settings.get("spacing") is None else "spacing units"
    return settings.get("unit") or usual


def range_of(described: Mapping[str, Any]) -> str:
    low, high = described["bounds"]
    if low is None:
        return "any number" if high is None else f"at most {high:g}"
    return f"{low:g} or more" if high is None else f"{low:g} to {high:g}"


def pooling(described: Mapping[str, Any]) -> str:
    """How a class's value comes from the images, in a word or two."""
    return {"sum": "sum", "pooled": "pooled"}.get(described["averaged"].partition(" ")[0], "mean of images")


def explanation(described: Mapping[str, Any], higher_is_better: bool | None) -> str:
    """Its range, its direction and how it was averaged."""
    better = "" if higher_is_better is None else f", {direction(higher_is_better)} is better"
    return f"{range_of(described).capitalize()}{better}; {described['averaged']}."


def matrices(report: "Report") -> Iterator[tuple[list[str], list[list[str]]]]:
    """The classes and the cells of each confusion matrix that is small enough to read."""
    for key, matrix in report.arrays.items():
        if report.measures[key]["class"] == "ConfusionMeasure" and len(matrix) <= _MAX_MATRIX_SIDE:
            names = report.classes or ["background", "object"]
            yield names, [[str(cell) if isinstance(cell, int) else number(cell) for cell in row] for row in matrix]


def blank_text(names: Sequence[str]) -> list[str]:
    """Nothing, or what to know about blank predictions."""
    count = f"{len(names)} predictions are" if len(names) > 1 else "1 prediction is"
    warning = "Some measures reward that, such as the consistency errors and the false alarm rate."
    return [f"{count} blank, with one label throughout: {listing(names)}. {warning}"] * bool(names)


def direction(higher_is_better: bool | None) -> str:
    return {True: "higher", False: "lower", None: "neither"}[higher_is_better]


def empty_text(counts: Mapping[str, Sequence[int]]) -> str:
    missed, invented = sum(counts["missed"]), sum(counts["invented"])
    subject = "Objects" if len(counts["missed"]) == 1 else "Classes"
    text = f"{subject} missed altogether in an image: {missed}. Invented: {invented}."
    return text + (
        " Each gets the worst score; for distances, by default the image's diagonal." if missed or invented else ""
    )
