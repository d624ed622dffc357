"""What `binary`, `classes`, `regions` and `objects` each mean: how folders are read, and what the measures are told."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from torchseg_metrics._inputs.checks import number
from torchseg_metrics._inputs.config import checked_classes, checked_threshold
from torchseg_metrics._inputs.tables import Groups, checked_groups
from torchseg_metrics.files.binary import VOID, BinaryReader
from torchseg_metrics.files.id_maps import MapSource, read_id_map
from torchseg_metrics.files.ids import NO_REGION, ClassReader, InstanceReader, RegionReader
from torchseg_metrics.files.legends import Colour, read_class_names, read_colours, read_regions
from torchseg_metrics.files.reading import Reader

_OBJECT_KEYS = (
    *("object_f1", "object_precision", "object_recall", "object_ap", "panoptic_quality", "panoptic_sq"),
    *("aggregated_jaccard_index", "adapted_rand_error", "object_tp", "object_fp", "object_fn", "object_splits"),
    *("object_merges", "iou", "dice"),
)


@dataclass(frozen=True)
class Mode:
    """One way to read folders.

    Attributes:
        pred_reader: Reads a prediction.
        target_reader: Reads a target.
        inputs: The input options that fit the readers' label maps.
        settings: For the report: the options as they took effect.
        classes: The names of the classes, or of the groups that take their place.
        partitions_only: Whether ids have no meaning, so that only partition measures apply.
        ids: What files store for each class.
        stored_names: The classes' names, also where groups take their place.
        colours: The data set's own for each class.
        keys: The measures unless others are named, if not the default suite.
    """

    pred_reader: Reader
    target_reader: Reader
    inputs: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    partitions_only: bool = False
    ids: Sequence[int] | None = None
    keys: Sequence[str] | None = None
    stored_names: list[str] | None = None
    colours: list[Colour] | None = None


def binary(
    ignored: tuple[int, ...],
    *,
    threshold: float = 0.5,
    target_threshold: float = 0.5,
    from_logits: bool = False,
    nonzero: bool = False,
    soft: bool = False,
    mixed: bool = False,
    full_scale: float | None = None,
    pred_background: int | Sequence[int] | None = None,
    target_background: int | Sequence[int] | None = None,
    target_map: MapSource = None,
    pred_map: MapSource = None,
) -> Mode:
    threshold = checked_threshold(threshold)
    if nonzero and not soft and (from_logits or threshold != 0.5 or full_scale):
        raise ValueError(
            "--nonzero reads ids, so it takes no --threshold, --from-logits or --full-scale without --soft."
        )
    if full_scale is not None:
        full_scale = number("full_scale", full_scale, "above 0", lambda x: 0 < x < math.inf)
    both: dict[str, Any] = {"nonzero": nonzero, "soft": soft, "mixed": mixed}
    own: dict[str, Any] = {"threshold": threshold, "from_logits": from_logits, "full_scale": full_scale}
    backgrounds = {"pred_background": _colour(pred_background), "target_background": _colour(target_background)}
    ours, theirs = read_id_map("pred_map", pred_map), read_id_map("target_map", target_map)
    if ours and (from_logits or threshold != 0.5 or full_scale):
        raise ValueError("--pred-map reads ids, so it takes no --threshold, --from-logits or --full-scale.")
    no_class = () if theirs else ignored
    pred_reader = BinaryReader(False, ignored=no_class, background=backgrounds["pred_background"], **both, **own)
    target_reader = BinaryReader(
        True, checked_threshold(target_threshold), ignored=ignored, background=backgrounds["target_background"], **both
    )
    return Mode(
        ClassReader((0, 1), no_class, None, ours, "--pred-map") if ours else pred_reader,
        ClassReader((0, 1), ignored, None, theirs) if theirs else target_reader,
        {"ignore_index": (VOID,)},
        own
        | both
        | {"target_threshold": target_threshold}
        | {name: colour and list(colour) for name, colour in backgrounds.items()}
        | _recorded(ours, theirs),
    )


def with_scores(mode: Mode) -> Mode:
    """The same, where predictions bring their probabilities."""
    if not isinstance(mode.pred_reader, BinaryReader):
        raise ValueError("Measures of soft maps need scores, which only `binary` reads, and without --pred-map.")
    inputs = mode.inputs | {"threshold": mode.pred_reader.threshold}
    return replace(mode, pred_reader=replace(mode.pred_reader, keeps_scores=True), inputs=inputs)


def _recorded(pred_map: Any, target_map: Any) -> dict[str, Any]:
    maps = {"pred_map": pred_map, "target_map": target_map}
    return {name: table and {str(id_): label for id_, label in table.items()} for name, table in maps.items()}


def _colour(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if len(channels := np.ravel(given)) not in (1, 3):
        raise ValueError(f"A background is one grey value, or red, green and blue; got {given!r}.")
    return tuple(int(channel) for channel in channels)


def classes(
    ignored: tuple[int, ...],
    *,
    num_classes: int | None = None,
    labels: Sequence[int] | None = None,
    colors: str | Path | None = None,
    class_names: str | Path | Sequence[str] | Mapping[int, str] | None = None,
    include_background: bool = True,
    target_map: MapSource = None,
    pred_map: MapSource = None,
    groups: Groups | None = None,
    color_table: str | None = None,
) -> Mode:
    labels = None if labels is None else [int(label) for label in labels]
    ours, theirs = read_id_map("pred_map", pred_map), read_id_map("target_map", target_map)
    legend = None if colors is None else read_colours(colors, max(ignored, default=None), labels)
    ignored = ignored or (() if legend is None or legend.void is None else (legend.void,))
    known = labels or (None if num_classes is None else range(num_classes))
    known = known or (None if legend is None else _less_void(legend.ids, ignored))
    names: Any = None
    if unions := read_regions(class_names):
        ignored = ignored or tuple(unions.get("ignore", ()))
        groups = groups or {name: ids for name, ids in unions.items() if name not in ("background", "ignore")}
    elif class_names is not None:
        names = read_class_names(class_names, known)
    if isinstance(names, dict) and not ignored and str(class_names).lower().endswith(".json"):
        ignored = tuple(id_ for id_, name in names.items() if name == "ignore")  # as nnU-Net has it
        names = {id_: name for id_, name in names.items() if id_ not in ignored}
    groups = None if groups is None else checked_groups(groups)
    named = [*(theirs or {}).values(), *(members[-1] for members in (groups or {}).values())]

    ids: Sequence[int]
    if labels is not None:
        ids = labels
        if len(set(ids)) < len(ids) or num_classes not in (None, len(ids)):
            raise ValueError(f"--labels lists each class's id once, and needs no --num-classes; got {ids}.")
    elif num_classes is not None:
        ids = range(num_classes)
    elif legend is not None and theirs is None:
        ids = _less_void(legend.ids, ignored)
    elif names is not None:
        ids = _less_void(sorted(names), ignored) if isinstance(names, dict) else range(len(names))
    elif named:
        ids = range(max(filter(None, named), default=0) + 1)
        if len(ids) > 255 and 254 not in named and 255 in named:
            raise ValueError("A map gives some ids the class 255. For pixels to skip, write void.")
    else:
        raise ValueError(
            "Say what the classes are with --protocol, --num-classes, --labels, --colors or --class-names."
        )
    if len(ids) < 2:
        raise ValueError("There must be at least two classes, counting the background. For one, use `binary`.")
    checked_classes(len(ids))

    if isinstance(names, list):
        if len(names) != len(ids):
            raise ValueError(f"--class-names has {len(names)} names, but there are {len(ids)} classes.")
        names = dict(zip(ids, names, strict=True))
    if names and min(ids) not in names and max(names.keys() - {*ignored}, default=0) == max(ids) + 1:
        raise ValueError(
            f"--class-names numbers its classes from {min(names)} to {max(ids) + 1}, but the ids are {min(ids)} to "
            f"{max(ids)}. Add a class if the masks count from 1 too, or number the names as the masks do."
        )
    names = names or (legend.names if legend and theirs is None else {})
    colours, by_colour = legend.colours if legend else None, None
    if color_table is not None and legend is None:
        by_colour = ClassReader(ids, (255,), read_colours(color_table, None, None).colours)
    target_reader = ClassReader(ids, ignored, colours, theirs, "--target-map", by_colour)
    return Mode(
        replace(target_reader, ignored=() if theirs else ignored, id_map=ours, map_option="--pred-map"),
        target_reader,
        {
            "num_classes": len(ids),
            "ignore_index": target_reader.ignored_indices,
            "include_background": include_background,
            "groups": groups and by_index(groups, ids),
        },
        {
            "ignore_index": recorded_void(ignored),
            "num_classes": len(ids),
            "labels": None if list(ids) == list(range(len(ids))) else list(ids),
            "colors": None if colors is None else str(colors),
            "class_names": str(class_names) if isinstance(class_names, str | Path) else None,
            "include_background": include_background,
            "groups": groups and {name: list(members) for name, members in groups.items()},
            **_recorded(ours, theirs),
        },
        list(groups) if groups else _distinct_names(ids, names),
        ids=ids,
        stored_names=_distinct_names(ids, names),
        colours=_colours_of(ids, by_colour.colours if by_colour else None if theirs else colours),
    )


def _colours_of(ids: Sequence[int], table: Mapping[Colour, int] | None) -> list[Colour] | None:
    by_id = {id_: colour for colour, id_ in reversed(list((table or {}).items()))}
    return [by_id[id_] for id_ in ids] if by_id.keys() >= {*ids} else None


def by_index(groups: Groups, ids: Sequence[int]) -> Groups:
    """Groups of class ids, as groups of the readers' indices."""
    places, groups = {id_: place for place, id_ in enumerate(ids)}, checked_groups(groups)
    for name, members in groups.items():
        if strangers := [id_ for id_ in members if id_ not in places]:
            raise ValueError(f"The group {name!r} has {strangers[0]}, which is none of the {len(ids)} classes.")
    return {name: [places[id_] for id_ in members] for name, members in groups.items()}


def recorded_void(ignored: tuple[int, ...]) -> int | list[int] | None:
    """`ignore_index`, as a report holds it."""
    return list(ignored) if len(ignored) > 1 else next(iter(ignored), None)


def regions(ignored: tuple[int, ...], *, level: float | None = None) -> Mode:
    ignored = ignored or (NO_REGION,)
    reader = RegionReader(ignored[0])
    return Mode(reader, reader, {"ignore_index": ignored}, {"level": level}, partitions_only=True)


def objects(ignored: tuple[int, ...]) -> Mode:
    reader = InstanceReader(ignored[0] if ignored else NO_REGION, ignored)
    return Mode(reader, reader, {"ignore_index": (reader.void, *ignored), "objects": "ids"}, keys=_OBJECT_KEYS)


MODES: dict[str, Callable[..., Mode]] = {"binary": binary, "classes": classes, "regions": regions, "objects": objects}


def _less_void(ids: list[int], void: tuple[int, ...]) -> list[int]:
    """Tables often list void as 255 or -1. As 0 or another id among the classes, it keeps its place."""
    return [id_ for place, id_ in enumerate(ids) if id_ not in void or id_ == place]


def _distinct_names(ids: Sequence[int], names: dict[int, str]) -> list[str]:
    """Data sets do repeat names, and columns must not."""
    given = [names.get(id_) or str(id_) for id_ in ids]
    counts = Counter(given)
    return [name if counts[name] == 1 else f"{name} ({id_})" for id_, name in zip(ids, given, strict=True)]
