"""Generated masks, on which a card is compared with the reference."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs.config import Config
from torchseg_metrics._inputs.tables import IdMap

# Large enough for keypoints in every octave, trees of two levels, and both the aligned and the ragged loads.
SAMPLE_SIZES = {2: (90, 116), 3: (10, 36, 44)}


def sample_labels(size: Sequence[int], labels: int, seed: int = 0) -> tuple[Tensor, Tensor, Tensor]:
    """For two images: a moved and speckled prediction, a target of balls, and where it may be void."""
    generator = torch.Generator().manual_seed(seed)
    places = torch.stack(torch.meshgrid(*(torch.linspace(0, 1, n, device="cpu") for n in size), indexing="ij"), dim=-1)
    target = torch.zeros(2, *size, dtype=torch.int64, device="cpu")
    for ball, centre in enumerate(torch.rand(18, len(size), generator=generator, device="cpu")):
        inside = (places - centre).square().sum(dim=-1) < (0.3 - ball / 70) ** 2
        target[ball % 2].masked_fill_(inside, (1 + ball // 2) % labels)
    chance = torch.rand(target.shape, generator=generator, device="cpu")
    preds = target.roll((2, -3), (-2, -1)).where(chance > 0.004, labels - 1)
    void = (places - 0.4).abs().amax(dim=-1).lt(0.05) | (chance > 0.995)
    void[1, ..., -7:, :] = void[1, ..., -5:] = True
    return preds, target, void


class Kind(NamedTuple):
    """What in a batch selects the compiled kernels, beside the options."""

    pred_dtype: torch.dtype
    target_dtype: torch.dtype
    channels: int
    channels_last: bool
    is_resized: bool


def _held(ids: Iterable[int], dtype: torch.dtype) -> list[int]:
    return [id_ for id_ in ids if torch.tensor(id_, device="cpu").to(dtype).item() == id_]


def _stored(labels: Tensor, id_map: IdMap, dtype: torch.dtype) -> Tensor:
    """Labels as ids that the map lists, with those of classes first."""
    ids = sorted(_held(id_map, dtype), key=lambda id_: id_map[id_] is None) or [0]
    return torch.tensor(ids, device="cpu")[labels % len(ids)]


def sample_like(kind: Kind, config: Config) -> tuple[Tensor, Tensor]:
    """A small batch of this kind, on the CPU."""
    is_scores, channels = kind.pred_dtype.is_floating_point, kind.channels
    by_argmax = is_scores and channels > 1 and not config.multilabel
    is_binary = torch.bool in kind[:2] or (is_scores and not by_argmax)
    labels = (
        2
        if is_binary
        else min(
            4 if config.any_ids or config.objects == "ids" else 2 if config.multilabel else config.stored_classes,
            channels if by_argmax else 4,
            4,
        )
    )
    # Many channels would make the usual size large.
    size = [max(8, side // (1 + channels // (64 if by_argmax else 4))) for side in SAMPLE_SIZES[config.spatial_dims]]
    preds, target, void = sample_labels(size, labels)
    if config.target_map is not None:
        target = _stored(target, config.target_map, kind.target_dtype)
    if config.pred_map is not None and not is_scores:
        preds = _stored(preds, config.pred_map, kind.pred_dtype)
    for ignored in _held(config.ignored, kind.target_dtype)[:1]:
        target = target.masked_fill(void, ignored)
    preds = preds[..., ::3, ::4] if kind.is_resized else preds
    preds, target = (maps[:, None].expand(-1, channels, *maps.shape[1:]) for maps in (preds, target))
    if by_argmax:
        preds = preds == torch.arange(channels, device="cpu").view(-1, *[1] * len(size))
    if kind.is_resized:  # Unequal heights, so that rounding decides no label.
        preds = preds * (0.75 + torch.rand(preds.shape, generator=torch.Generator().manual_seed(0), device="cpu") / 4)
    preds = preds.to(kind.pred_dtype).contiguous()
    if kind.channels_last:
        preds = preds.movedim(1, -1).contiguous().movedim(-1, 1)
    target = (target if config.multilabel and config.groups is None else target[:, :1]).to(kind.target_dtype)
    if config.objects == "panoptic":
        halves = torch.arange(size[-1], device="cpu") * 2 // size[-1]
        preds, target = (torch.stack([maps, halves.to(maps.dtype).expand_as(maps)], dim=-1) for maps in (preds, target))
    return preds, target[:, None] if config.multi_reference else target
