"""A kornia patch descriptor in SURF's place."""

import hashlib
from copy import deepcopy

import torch
from torch import Tensor, nn

from torchseg_metrics._kernels.numbers import wide_float, widen
from torchseg_metrics._kernels.plain.surf import BoxSums

_WINDOW_PER_SIZE = 8 / 3
_DEFAULT_PATCH_SIZE = 32


class PatchDescriptor:
    """A private float32 copy of a module, out of reach of its owner's `train()`, `to()` and checkpoints."""

    def __init__(self, module: nn.Module) -> None:
        if not isinstance(module, nn.Module):
            raise ValueError(
                "descriptor must be a module from (B, 1, P, P) patches to (B, D) vectors, "
                f"such as kornia.feature.SIFTDescriptor(32); got {module!r}."
            )
        self.module = deepcopy(module).float().eval().requires_grad_(False)
        self.patch_size: int = getattr(module, "patch_size", _DEFAULT_PATCH_SIZE)

    def __repr__(self) -> str:
        digest = hashlib.sha256(repr(self.module).encode())
        for weights in self.module.state_dict().values():
            digest.update(weights.cpu().numpy().tobytes())
        return f"{type(self.module).__name__}#{digest.hexdigest()[:8]}"

    def __call__(self, images: Tensor, keypoints: Tensor, angles: Tensor | None) -> Tensor:
        """(N, K, D) vectors of SURF's windows. A patch's pixel is a box mean, so no thin line slips through."""
        size, y, x = keypoints[..., None, None].unbind(dim=2)
        pitch = widen(size) * _WINDOW_PER_SIZE / self.patch_size
        steps = torch.arange(self.patch_size, device=images.device, dtype=wide_float(images.device))
        across = (steps - (self.patch_size - 1) / 2) * pitch
        down = across.mT
        if angles is not None:
            cos, sin = angles.cos()[..., None, None], angles.sin()[..., None, None]
            down, across = across * sin + down * cos, across * cos - down * sin
        side = pitch.ceil().clamp(min=1)
        # The nudge keeps exact halves from rounding apart on different devices.
        top, left = (centre + (offset - side / 2 + 1.001).floor().long() for centre, offset in ((y, down), (x, across)))
        patches = BoxSums(images)(top, top + side.long(), left, left + side.long()) / side**2
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            vectors = self.module.to(images.device)(patches.flatten(0, 1)[:, None].float())
        return widen(vectors).view(*keypoints.shape[:2], -1).where(keypoints[..., :1] > 0, 0.0)
