"""Generated data and a small model for the examples. Nothing is downloaded."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import Dataset
from torchvision import tv_tensors
from torchvision.models.segmentation import FCN
from torchvision.ops import Conv2dNormActivation

CLASS_NAMES = ["background", "disc", "square"]
SIZE = 64


class Shapes(Dataset):
    """Noisy pictures of a greenish disc and a pinkish square. An index always gives the same picture."""

    def __init__(self, indices: range) -> None:
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, place: int) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(self.indices[place])
        grid = torch.stack(torch.meshgrid(torch.arange(SIZE), torch.arange(SIZE), indexing="ij"), dim=-1)
        mask = torch.zeros(SIZE, SIZE, dtype=torch.int64)
        for label, norm in ((1, 2), (2, torch.inf)):
            centre = 10 + (SIZE - 20) * torch.rand(2, generator=generator)
            radius = 7 + 8 * torch.rand((), generator=generator)
            mask[torch.linalg.vector_norm(grid - centre, norm, dim=-1) <= radius] = label
        colours = torch.tensor([[0.4, 0.4, 0.4], [0.3, 0.7, 0.3], [0.7, 0.4, 0.6]])
        colours += 0.06 * torch.randn(3, 3, generator=generator)
        image = colours[mask].permute(2, 0, 1) + 0.15 * torch.randn(3, SIZE, SIZE, generator=generator)
        return {"image": image.clamp(0, 1), "mask": tv_tensors.Mask(mask), "id": f"shapes-{self.indices[place]:04d}"}


class Backbone(nn.Sequential):
    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return {"out": super().forward(4 * (images - 0.5))}


def small_fcn() -> FCN:
    """torchvision's FCN, on a backbone that a CPU trains in seconds."""
    layer = partial(Conv2dNormActivation, out_channels=16, norm_layer=partial(nn.GroupNorm, 4))
    backbone = Backbone(layer(3, stride=2), layer(16), layer(16, dilation=2))
    return FCN(backbone, nn.Conv2d(16, len(CLASS_NAMES), 1))
