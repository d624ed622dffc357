"""What tells one metric's settings from another's: in a checkpoint, and within a process."""

import hashlib
from dataclasses import fields
from typing import Any

import numpy as np
from torch import Tensor

from torchseg_metrics._inputs import Config
from torchseg_metrics.core.measure import Measure

_PLAIN = (bool, int, float, str, type(None))


def is_built_in(kind: type) -> bool:
    """Whether a class is this package's own."""
    return kind.__module__.startswith("torchseg_metrics.")


def option_text(value: Any) -> str:
    """The same in every process, and whole, which the `repr` of a tensor or a function is not."""
    if isinstance(value, Tensor | np.ndarray):
        return repr(value.tolist())
    if isinstance(value, set | frozenset):
        return repr(sorted(map(option_text, value)))
    if type(value).__repr__ is object.__repr__:
        return type(value).__qualname__
    return getattr(value, "__qualname__", None) or repr(value)


def changed_settings(measure: Measure, config: Config) -> list[str]:
    """`name=value` for each option that can change a value, and is not at the default it was declared with.

    Defaults are left out so that a new option does not rename the states in saved checkpoints. One with a `former`
    value always stands, which tells its states from those that were saved before it.
    """
    settings, later = [], measure.former_options(config.spatial_dims)
    for owner in (config, measure):
        own = (field for field in fields(owner) if field.name not in ("any_ids", "validate_args"))
        texts = ((field, option_text(getattr(owner, field.name))) for field in own)
        settings += sorted(
            f"{field.name}={text}"
            for field, text in texts
            if field.name in later or text != option_text(field.metadata.get("first_default", field.default))
        )
    return settings if is_built_in(type(measure)) else [*settings, type(measure).__qualname__]


def digest(*parts: Any) -> str:
    """A short name for a list of settings."""
    return hashlib.sha256(", ".join(map(str, parts)).encode()).hexdigest()[:12]


def _exactly(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_exactly(entry) for entry in value]
    return repr(value) if isinstance(value, _PLAIN) else id(value)


def process_identity(measure: Measure, config: Config) -> str:
    """Equal only for measures that certainly score alike. Classes and objects count by their addresses."""
    return digest(id(type(measure)), _exactly(list(measure.options.values())), config)
