"""What `binary`, `classes` and `regions` each mean: how folders are read, and what the measures are told."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from torchseg_metrics._inputs.config import checked_classes, checked_threshold
from torchseg_metrics.files.binary import VOID, BinaryReader
from torchseg_metrics.files.ids import ClassReader, RegionReader
from torchseg_metrics.files.legends import read_class_names, read_colours
from torchseg_metrics.files.reading import Reader


@dataclass(frozen=True)
class Mode:
    """One way to read folders.

    Attributes:
        pred_reader: Makes a reader for a folder of predictions.
        target_reader: Makes one for a folder of targets.
        inputs: The input options that fit the readers' label maps.
        settings: For the report: the options as they took effect.
        classes: The classes' names.
        partitions_only: Whether ids have no meaning, so that only partition measures apply.
    """

    pred_reader: Callable[[], Reader]
    target_reader: Callable[[], Reader]
    inputs: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    partitions_only: bool = False


def binary(
    ignore_index: int | None,
    *,
    threshold: float = 0.5,
    from_logits: bool = False,
    nonzero: bool = False,
    soft: bool = False,
) -> Mode:
    threshold = checked_threshold(threshold)
    if nonzero and (from_logits or threshold != 0.5):
        raise ValueError("--nonzero reads ids, so it takes no --threshold or --from-logits.")
    reader = partial(BinaryReader, ignore_index=ignore_index, nonzero=nonzero, soft=soft)
    return Mode(
        partial(reader, is_target=False, threshold=threshold, from_logits=from_logits),
        partial(reader, is_target=True),
        {"ignore_index": None if ignore_index is None else VOID},
        {"threshold": threshold, "from_logits": from_logits, "nonzero": nonzero, "soft": soft},
    )


def classes(
    ignore_index: int | None,
    *,
    num_classes: int | None = None,
    labels: Sequence[int] | None = None,
    colors: str | Path | None = None,
    class_names: str | Path | Sequence[str] | None = None,
    include_background: bool = True,
) -> Mode:
    labels = None if labels is None else [int(label) for label in labels]
    legend = None if colors is None else read_colours(colors, ignore_index, labels)
    names = None if class_names is None else read_class_names(class_names)
    ignore_index = ignore_index if legend is None else legend.void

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
    names = names or (legend.names if legend else {})
    reader = partial(ClassReader, ids, ignore_index, legend.colours if legend else None)
    return Mode(
        reader,
        reader,
        {"num_classes": len(ids), "ignore_index": reader().void, "include_background": include_background},
        {
            "ignore_index": ignore_index,
            "num_classes": len(ids),
            "labels": None if list(ids) == list(range(len(ids))) else list(ids),
            "colors": None if colors is None else str(colors),
            "include_background": include_background,
        },
        _distinct_names(ids, names),
    )


def regions(ignore_index: int | None, *, level: float | None = None) -> Mode:
    return Mode(RegionReader, RegionReader, {"ignore_index": ignore_index}, {"level": level}, partitions_only=True)


MODES: dict[str, Callable[..., Mode]] = {"binary": binary, "classes": classes, "regions": regions}


def _less_void(ids: list[int], void: int | None) -> list[int]:
    """Tables often list void as 255 or -1. As 0 or another id among the classes, it keeps its place."""
    return [id_ for place, id_ in enumerate(ids) if id_ != void or id_ == place]


def _distinct_names(ids: Sequence[int], names: dict[int, str]) -> list[str]:
    """Data sets do repeat names, and columns must not."""
    given = [names.get(id_) or str(id_) for id_ in ids]
    counts = Counter(given)
    return [name if counts[name] == 1 else f"{name} ({id_})" for id_, name in zip(ids, given, strict=True)]
