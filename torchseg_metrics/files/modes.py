"""What `binary`, `classes` and `regions` each mean: how folders are read, and what the measures are told."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from torchseg_metrics._inputs.checks import number
from torchseg_metrics._inputs.config import checked_classes, checked_threshold
from torchseg_metrics.files.binary import VOID, BinaryReader
from torchseg_metrics.files.ids import NO_REGION, ClassReader, RegionReader
from torchseg_metrics.files.legends import read_class_names, read_colours
from torchseg_metrics.files.reading import Reader


@dataclass(frozen=True)
class Mode:
    """One way to read folders.

    Attributes:
        pred_reader: Reads a prediction.
        target_reader: Reads a target.
        inputs: The input options that fit the readers' label maps.
        settings: For the report: the options as they took effect.
        classes: The classes' names.
        partitions_only: Whether ids have no meaning, so that only partition measures apply.
        ids: What files store for each class.
    """

    pred_reader: Reader
    target_reader: Reader
    inputs: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    partitions_only: bool = False
    ids: Sequence[int] | None = None


def binary(
    ignore_index: int | None,
    *,
    threshold: float = 0.5,
    from_logits: bool = False,
    nonzero: bool = False,
    soft: bool = False,
    mixed: bool = False,
    full_scale: float | None = None,
    pred_background: int | Sequence[int] | None = None,
    target_background: int | Sequence[int] | None = None,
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
    return Mode(
        BinaryReader(False, ignore_index=ignore_index, background=backgrounds["pred_background"], **both, **own),
        BinaryReader(True, ignore_index=ignore_index, background=backgrounds["target_background"], **both),
        {"ignore_index": VOID},
        own | both | {name: colour and list(colour) for name, colour in backgrounds.items()},
    )


def _colour(given: Any) -> tuple[int, ...] | None:
    if given is None:
        return None
    if len(channels := np.ravel(given)) not in (1, 3):
        raise ValueError(f"A background is one grey value, or red, green and blue; got {given!r}.")
    return tuple(int(channel) for channel in channels)


def classes(
    ignore_index: int | None,
    *,
    num_classes: int | None = None,
    labels: Sequence[int] | None = None,
    colors: str | Path | None = None,
    class_names: str | Path | Sequence[str] | Mapping[int, str] | None = None,
    include_background: bool = True,
) -> Mode:
    labels = None if labels is None else [int(label) for label in labels]
    legend = None if colors is None else read_colours(colors, ignore_index, labels)
    ignore_index = ignore_index if legend is None else legend.void
    known = labels or (None if num_classes is None else range(num_classes))
    known = known or (None if legend is None else _less_void(legend.ids, ignore_index))
    names = None if class_names is None else read_class_names(class_names, known)
    if isinstance(names, dict) and ignore_index is None and str(class_names).lower().endswith(".json"):
        ignore_index = next((id_ for id_, name in names.items() if name == "ignore"), None)  # as nnU-Net has it
        names.pop(ignore_index, None)  # type: ignore[arg-type]

    ids: Sequence[int]
    if labels is not None:
        ids = labels
        if len(set(ids)) < len(ids) or num_classes not in (None, len(ids)):
            raise ValueError(f"--labels lists each class's id once, and needs no --num-classes; got {ids}.")
    elif num_classes is not None:
        ids = range(num_classes)
    elif legend is not None:
        ids = _less_void(legend.ids, ignore_index)
    elif names is not None:
        ids = _less_void(sorted(names), ignore_index) if isinstance(names, dict) else range(len(names))
    else:
        raise ValueError("Say what the classes are with --num-classes, --labels, --colors or --class-names.")
    if len(ids) < 2:
        raise ValueError("There must be at least two classes, counting the background. For one, use `binary`.")
    checked_classes(len(ids))

    if isinstance(names, list):
        if len(names) != len(ids):
            raise ValueError(f"--class-names has {len(names)} names, but there are {len(ids)} classes.")
        names = dict(zip(ids, names, strict=True))
    if names and min(ids) not in names and max(names.keys() - {ignore_index}, default=0) == max(ids) + 1:
        raise ValueError(
            f"--class-names numbers its classes from {min(names)} to {max(ids) + 1}, but the ids are {min(ids)} to "
            f"{max(ids)}. Add a class if the masks count from 1 too, or number the names as the masks do."
        )
    names = names or (legend.names if legend else {})
    reader = ClassReader(ids, ignore_index, legend.colours if legend else None)
    return Mode(
        reader,
        reader,
        {"num_classes": len(ids), "ignore_index": reader.void, "include_background": include_background},
        {
            "ignore_index": ignore_index,
            "num_classes": len(ids),
            "labels": None if list(ids) == list(range(len(ids))) else list(ids),
            "colors": None if colors is None else str(colors),
            "class_names": str(class_names) if isinstance(class_names, str | Path) else None,
            "include_background": include_background,
        },
        _distinct_names(ids, names),
        ids=ids,
    )


def regions(ignore_index: int | None, *, level: float | None = None) -> Mode:
    reader = RegionReader(NO_REGION if ignore_index is None else ignore_index)
    return Mode(reader, reader, {"ignore_index": reader.void}, {"level": level}, partitions_only=True)


MODES: dict[str, Callable[..., Mode]] = {"binary": binary, "classes": classes, "regions": regions}


def _less_void(ids: list[int], void: int | None) -> list[int]:
    """Tables often list void as 255 or -1. As 0 or another id among the classes, it keeps its place."""
    return [id_ for place, id_ in enumerate(ids) if id_ != void or id_ == place]


def _distinct_names(ids: Sequence[int], names: dict[int, str]) -> list[str]:
    """Data sets do repeat names, and columns must not."""
    given = [names.get(id_) or str(id_) for id_ in ids]
    counts = Counter(given)
    return [name if counts[name] == 1 else f"{name} ({id_})" for id_, name in zip(ids, given, strict=True)]
