"""How results read, in the terminal and on the page alike."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torchseg_metrics.core.statistics import MIN_IMAGES

if TYPE_CHECKING:
    from torchseg_metrics.files.report import Report

TOO_FEW_IMAGES = f"Fewer than {MIN_IMAGES} images are too few for an interval, or to tell two models apart."


RELATIVE = "Relative is the value over that of a blank prediction: 0 is perfect, and 1 no better than nothing."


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
    return lines + [f"The scale is {scales}."] * bool(scales)


def direction(higher_is_better: bool | None) -> str:
    return {True: "higher", False: "lower", None: "neither"}[higher_is_better]


def empty_text(counts: Mapping[str, Sequence[int]]) -> str:
    missed, invented = sum(counts["missed"]), sum(counts["invented"])
    subject = "Objects" if len(counts["missed"]) == 1 else "Classes"
    text = f"{subject} missed altogether in an image: {missed}. Invented: {invented}."
    return text + (" Each gets the worst score; for distances, the image's diagonal." if missed or invented else "")
