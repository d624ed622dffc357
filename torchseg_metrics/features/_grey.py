"""The one reading of grey images."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchseg_metrics._inputs.sample import SAMPLE_SIZES, sample_labels
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics._kernels import paths
from torchseg_metrics._kernels.numbers import widen


def image_batch(name: str, images: Tensor, dims: int = 2) -> Tensor:
    """(N, ...) from (N, ...), (N, 1, ...) or one image."""
    images = plain_tensor(name, images)
    has_one_channel = images.ndim == dims + 2 and images.shape[1] == 1
    if not (has_one_channel or images.ndim in (dims, dims + 1)) or not images.numel():
        size = "D, H, W" if dims == 3 else "H, W"
        raise ValueError(
            f"{name} must be ({size}), (N, {size}) or (N, 1, {size}), and not empty; got {tuple(images.shape)}. "
            "Convert colour images to grey first."
        )
    return images.reshape(-1, *images.shape[-dims:])


def grey_batch(images: Tensor) -> Tensor:
    """(N, H, W) images in a dtype whose sums are as exact as can be. Binary ones stay bool."""
    images = image_batch("images", images)
    if images.dtype == torch.bool:
        return images.contiguous()
    return widen(images) if images.is_floating_point() else images.long()


def on_binary(work: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """`work` of bool images as uint8, which runs tuned kernels. On a card it is first checked on built-in ones."""
    device, subject = images.device, getattr(work, "func", work)
    paths.verify(device, subject, lambda: [work((sample_labels(SAMPLE_SIZES[2], 2)[0]).to(device, torch.uint8))])
    return work(images.to(torch.uint8))
