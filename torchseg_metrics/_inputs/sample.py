"""Generated masks, on which a card is compared with the reference."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs.config import Config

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


def sample_like(kind: Kind, config: Config) -> tuple[Tensor, Tensor]:
    """A small batch of this kind, on the CPU."""
    is_scores, channels = kind.pred_dtype.is_floating_point, kind.channels
    by_argmax = is_scores and channels > 1 and not config.multilabel
    is_binary = torch.bool in kind[:2] or (is_scores and not by_argmax)
    labels = 2 if is_binary else min(config.label_count or 4, channels if by_argmax else 4, 4)
    # Many channels would make the usual size large.
    size = [max(8, side // (1 + channels // (64 if by_argmax else 4))) for side in SAMPLE_SIZES[config.spatial_dims]]
    preds, target, void = sample_labels(size, labels)
    ignored = config.ignore_index
    if ignored is not None and torch.tensor(ignored, device="cpu").to(kind.target_dtype).item() == ignored:
        target = target.masked_fill(void, ignored)
    preds, target = (maps[:, None].expand(-1, channels, *size) for maps in (preds, target))
    if by_argmax:
        preds = preds == torch.arange(channels, device="cpu").view(-1, *[1] * len(size))
    preds = preds.to(kind.pred_dtype).contiguous()
    if kind.channels_last:
        preds = preds.movedim(1, -1).contiguous().movedim(-1, 1)
    target = (target if config.multilabel else target[:, :1]).to(kind.target_dtype)
    return preds, target[:, None] if config.multi_reference else target
