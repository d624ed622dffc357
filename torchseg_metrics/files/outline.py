"""What a report leads with, and which images it shows."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any

from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics.files.pairing import name_key

if TYPE_CHECKING:
    from torchseg_metrics.files.report import Report

LEADING = "Main measures"
MAX_PICTURES = 200

_FEW_MEASURES, _WORST_OF_EACH = 9, 3
_OF_VOLUMES = "dice", "iou", "hd95", "surface_dice"
_LEADING = {
    "binary": ("iou", "dice", "boundary_f1", "hd95", "block_error"),
    "classes": ("iou", "pixel_accuracy", "boundary_iou", "hd95"),
    "regions": ("segmentation_covering", "probabilistic_rand_index", "variation_of_information", "contour_f1"),
    "objects": ("object_f1", "object_precision", "object_recall", "panoptic_quality", "aggregated_jaccard_index"),
}


def dimensions(settings: Mapping[str, Any]) -> int | None:
    """Reports of 0.1.0 do not say."""
    sizes = settings.get("voxel_size")
    return None if sizes is None else len(next(iter(sizes.values())) if isinstance(sizes, dict) else sizes)


def grouped(keys: Collection[str], measures: Mapping[str, Any], settings: Mapping[str, Any]) -> dict[str, list[str]]:
    """The few that matter for this kind of input, and then the others by family."""
    mode = settings["mode"]
    usual = _OF_VOLUMES if mode in ("binary", "classes") and dimensions(settings) == 3 else _LEADING[mode]
    leading = (
        list(keys)
        if len(keys) <= _FEW_MEASURES and (settings.get("metrics") or len(keys) < 6)
        else [key for key in usual if key in keys]
    )
    groups = {LEADING: leading or list(keys)[:4]}
    for key in keys:
        if key not in groups[LEADING]:
            groups.setdefault(measures[key]["family"], []).append(key)
    return groups


def natural_order(name: str) -> list[Any]:
    """A sort key that puts 2 before 10."""
    return [
        (len(part.lstrip("0")), part.lstrip("0")) if place % 2 else part
        for place, part in enumerate(re.split(r"(\d+)", name_key(name), flags=re.ASCII))
    ]


def checked_choice(keys: Collection[str], worst_by: str | Sequence[str] | None, pictures: int | None) -> list[str]:
    """The measures to rank by, if any are named."""
    if pictures is not None and whole_number("--pictures", pictures, least=0) > MAX_PICTURES:
        raise ValueError(f"--pictures is at most {MAX_PICTURES}, got {pictures}.")
    return [one_of("--worst-by", key, keys) for key in ([worst_by] if isinstance(worst_by, str) else worst_by or ())]


def _flawed(report: "Report", key: str) -> list[str]:
    """The images whose value is not the best possible, worst first."""
    higher, described = report.higher_is_better[key], report.measures[key]
    best = None if higher is None else described["bounds"][higher]
    if higher is None or (best is None and described["unit"] == "objects"):  # Few matches may be all there are.
        return []
    ranked = report.worst(len(report.images), by=key)
    return [name for name, value in ranked if name not in report._exact and (best is None or abs(value - best) > 1e-7)]


def worst_images(report: "Report", worst_by: str | Sequence[str] | None, pictures: int | None) -> dict[str, list[str]]:
    """The names of the images to show, each with the reasons."""
    keys = (
        checked_choice(report.summary, worst_by, pictures)
        or grouped(report.summary, report.measures, report.settings)[LEADING]
    )
    depth = _WORST_OF_EACH * (1 if len(keys) > 1 else 2) if pictures is None else pictures
    rankings = [
        [
            (name, f"{'Worst' if rank == 1 else f'Number {rank}'} by {report.measures[key]['name']}")
            for rank, name in enumerate(_flawed(report, key)[:depth], 1)
        ]
        for key in keys
    ]
    shown: dict[str, list[str]] = {}
    blank = [(name, "Blank prediction") for name in report.blank[: min(depth, _WORST_OF_EACH)]]
    for name, reason in filter(None, chain.from_iterable(zip_longest(*rankings, blank))):
        if name in shown or pictures is None or len(shown) < pictures:
            shown.setdefault(name, []).append(reason)
    return shown
