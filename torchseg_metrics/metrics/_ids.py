"""Image ids as tensors, so that they travel with a metric's state.

Integer tensors are kept as int64, since reading them would wait for the device. Other ids are kept as the
uint8 bytes of JSON values, each followed by a comma; null stands for an image without one.
"""

import json
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs.checks import as_python

Ids: TypeAlias = Tensor | Sequence[int | str | PathLike[str]]
Id: TypeAlias = int | str


def as_bytes(ids: Sequence[Id | None]) -> Tensor:
    """The uint8 form."""
    text = json.dumps(list(ids))[1:-1] + "," * bool(ids)
    return torch.from_numpy(np.frombuffer(text.encode(), np.uint8).copy())


def _checked(name: Any) -> Id:
    name = fspath(name) if isinstance(name, PathLike) else as_python(name)
    if not isinstance(name, int | str):
        advice = " Join the parts of an id into one string, in the data set." * isinstance(name, list | tuple)
        raise ValueError(f"ids must be integers, strings or paths, got {name!r}.{advice}")
    return name


def pack(ids: Any, images: int) -> Tensor:
    """One batch's ids, checked."""
    if ids is None:
        return as_bytes([None] * images)
    if isinstance(ids, Tensor) and not ids.is_floating_point() and ids.numel() == images:
        return ids.to(torch.int64, copy=True).flatten()
    names = as_python(ids)
    if isinstance(names, str | bytes) or not isinstance(names, Sequence):
        names = [names]
    names = [_checked(name) for name in names]
    if len(names) != images:
        raise ValueError(f"Got {len(names)} ids for {images} images; ids needs one for each image.")
    return as_bytes(names)


def unpack(packed: Sequence[Tensor]) -> list[Id | None]:
    """The ids of several batches."""
    ids: list[Id | None] = []
    for part in packed:
        is_text = part.dtype == torch.uint8
        ids += json.loads(b"[%s]" % part.cpu().numpy().tobytes()[:-1]) if is_text else part.tolist()
    return ids


def first_occurrences(ids: Sequence[Id | None]) -> list[int]:
    """The places of the images that count: each id's first, and all without an id."""
    first = {name: place for place, name in reversed(list(enumerate(ids)))}
    return [place for place, name in enumerate(ids) if name is None or first[name] == place]
