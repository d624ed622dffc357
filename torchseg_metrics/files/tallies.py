"""What a report keeps of each measure, so that it can redo that measure's own reduction."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics.core.catalogue import averaging_of, family_of
from torchseg_metrics.core.identity import option_text
from torchseg_metrics.core.measure import RATIO
from torchseg_metrics.core.statistics import mean_of_ratios
from torchseg_metrics.metrics import MEASURES, Measure, Rows


def _plain(value: Any) -> Any:
    """An option as strict JSON can hold it."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return {"text": option_text(value)}


def description(measure: Measure, classes: int, has_class_axis: bool) -> dict[str, Any]:
    """A measure's declaration and options, for JSON."""
    return {
        "name": measure.name or measure.key,
        "meaning": measure.meaning,
        "bounds": [bound if abs(bound) < float("inf") else None for bound in measure.bounds],
        "unit": measure.unit,
        "pool": measure.pool,
        "averaged": averaging_of(measure, has_classes=has_class_axis),
        "family": family_of(measure),
        "class": type(measure).__qualname__,
        "options": {name: _plain(value) for name, value in measure.options.items()},
        "axes": list(measure.shape("score", classes)),
        "is_mean": measure.is_mean_of_ratios,
    }


def rebuilt(described: Mapping[str, Any]) -> Measure | None:
    """The measure of a `description`, if it is registered in this process."""
    for known in MEASURES.values():
        if type(known).__qualname__ == described["class"]:
            changed = {
                name: value for name, value in described["options"].items() if value != _plain(known.options.get(name))
            }
            changed = {name: float("nan") if value == {"text": "nan"} else value for name, value in changed.items()}
            if changed.keys() <= known.options.keys() and not any(
                isinstance(value, dict) for value in changed.values()
            ):
                return type(known)(**known.options | changed)
    return None


def mean_of(tally: Rows) -> Tensor:
    """The value of a measure that `is_mean`, for (n, ...) sums. It needs no `Measure`."""
    return mean_of_ratios(*(tally[name].reshape(len(tally[name]), -1, tally[name].shape[-1]) for name in RATIO))


def flattened(rows: Rows, value: Callable[[Rows], Tensor]) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Images' rows as one (n, numbers) tensor, and `value` for sums of its rows."""
    shapes = {name: values.shape[1:] for name, values in rows.items()}

    def reduction(sums: Tensor) -> Tensor:
        parts = sums.split([shape.numel() for shape in shapes.values()], dim=1)
        return value({name: part.reshape(len(sums), *shapes[name]) for name, part in zip(shapes, parts, strict=True)})

    return torch.cat([values.reshape(len(values), -1) for values in rows.values()], dim=1), reduction
