"""Image ids as tensors, so that they travel with a metric's state.

Integer tensors are kept as int64, since reading them would wait for the device. Other ids are kept as the
uint8 bytes of JSON values, each followed by a comma; null stands for an image without one.
"""

import json
from collections import Counter
from collections.abc import Sequence
from os import PathLike, fspath
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch
from torchseg_metrics._inputs.checks import as_python

Ids: TypeAlias = Tensor | Sequence[int | str | PathLike[str]]
Id: TypeAlias = int | str
UNKNOWN_TARGET = 0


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
    # Tensors in a list would be read one by one, each with a wait.
    is_list = isinstance(ids, list | tuple) and len(ids) == images > 0
    if is_list and all(isinstance(name, Tensor) and not name.ndim and name.device == ids[0].device for name in ids):
        return pack(torch.stack(list(ids)), images)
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


def names(packed: Sequence[Tensor]) -> list[Id]:
    """The same, with its place for an image that has no id."""
    return [place if name is None else name for place, name in enumerate(unpack(packed))]


def _scrambled(numbers: Tensor) -> Tensor:
    """Odd int32 numbers with no pattern among them."""
    for _ in range(2):
        numbers = (numbers ^ (numbers >> 15)) * 0x2C1B3C6D + 0x297A2D39
    return numbers | 1


def fingerprints(batch: Batch) -> Tensor:
    """int64 (P,): a hash of each target, in which void and padding count as nothing."""
    hashes = _scrambled(batch.target.int())
    if batch.config.void is not None:
        hashes = hashes * (batch.target != batch.config.void)
    for axis in reversed(range(1, hashes.ndim)):
        places = torch.arange(hashes.shape[-1], dtype=torch.int32, device=batch.device)
        hashes = (hashes * _scrambled(places * 4 + axis)).sum(dim=-1, dtype=torch.int32)
    # Padding is a pair with no pixels too.
    return hashes.long() + (batch.has_pixels().long() << 32)


def without_padding(ranks: Sequence[Sequence[tuple[Id | None, int]]]) -> list[list[int]]:
    """From each rank's images, as ids with their targets' fingerprints, the places of those that count.

    A sampler's padding repeats, with the same id and target, an image that another rank has. It never repeats one
    within a rank. Where ids are seen not to tell images apart, a match may be chance, so only a rank's last image
    is taken for padding.
    """
    known = [[image for image in own if image[0] is not None and image[1] != UNKNOWN_TARGET] for own in ranks]
    within_a_rank = {image for own in known for image, times in Counter(own).items() if times > 1}
    distinct = {image for own in known for image in own}
    ids_differ = not within_a_rank and len({name for name, _ in distinct}) == len(distinct)
    unique, seen, kept = distinct - within_a_rank, set(), [[] for _ in ranks]  # type: ignore[var-annotated]
    # Padding comes last, so the earliest place holds the original.
    for place, rank in sorted((place, rank) for rank, own in enumerate(ranks) for place in range(len(own))):
        image = ranks[rank][place]
        if not (image in seen and image in unique and (ids_differ or place == len(ranks[rank]) - 1)):
            kept[rank].append(place)
        seen.add(image)
    return kept
