"""A batch, reduced to what a picture needs: one plane of each image. Nothing here waits for the device."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import FaultLog, Images, Pairs, Reading, Spacing, read_batch
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics._inputs.spacing import read_spacing
from torchseg_metrics._kernels.numbers import constant
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS


class Scenes(NamedTuple):
    """N images, which may be padded to one size."""

    preds: Tensor
    """(N, channels, H, W) label maps, as ``read_batch`` makes them."""
    target: Tensor
    photos: Tensor
    """uint8 (N, 3, H, W), or with no channels if there are none."""
    layout: Tensor
    """(N, 5): height, width, a pixel's height over its width, and a volume's axis and slice (else -1)."""

    def take(self, places: Tensor | slice) -> "Scenes":
        return Scenes(*(part[places] for part in self))

    def cpu(self) -> "Scenes":
        return Scenes(*(part.cpu() for part in self))

    def unpadded(self) -> list[Tensor]:
        """The first image's (channels, H, W) prediction, target and photo. This reads its size from the device."""
        height, width = map(int, self.layout[0, :2])
        return [part[0, :, :height, :width].contiguous() for part in self[:3]]


def joined(batches: Sequence[Scenes]) -> Scenes:
    """One batch, padded to the largest size."""

    def join(parts: Sequence[Tensor]) -> Tensor:
        canvas = [max(lengths) for lengths in zip(*(part.shape[1:] for part in parts), strict=True)]
        counts = [len(part) for part in parts]
        dtype = parts[0].dtype if len({part.dtype for part in parts}) == 1 else torch.int64
        whole = parts[0].new_zeros(sum(counts), *canvas, dtype=dtype)
        for room, part in zip(whole.split(counts), parts, strict=True):
            room[tuple(map(slice, part.shape))] = part
        return whole

    return Scenes(*map(join, zip(*batches, strict=True)))


def _with_axes(photos: Tensor, images: int, dims: int) -> Tensor:
    """(N, C, ...), where either of the first two axes may have been left out."""
    photos = plain_tensor("image", photos)
    leading = photos.ndim - dims
    fits = leading == 2 and len(photos) == images
    fits |= leading == 1 and images in (1, len(photos))
    fits |= leading == 0 and images == 1
    channels_last = dims == 2 and leading > 0 and photos.shape[-1] in (3, 4) and photos.shape[-3] > 4 * photos.shape[-1]
    if not fits or not photos.numel() or channels_last:
        size = "D, H, W" if dims == 3 else "H, W"
        raise ValueError(
            f"image must be (C, {size}) or ({size}) for each of the {images} masks, got {tuple(photos.shape)}. "
            "If the colours come last, pass image.movedim(-1, -3)."
        )
    return photos.reshape(images, -1, *photos.shape[-dims:])


def as_rgb(photos: Tensor, size: Sequence[int]) -> Tensor:
    """uint8 (N, 3, H, W). Other dtypes are stretched from their least to their greatest value."""
    if photos.dtype != torch.uint8:
        photos = photos.float().nan_to_num(0.0, 0.0, 0.0)
        least, most = (bound[:, None, None, None] for bound in photos.flatten(1).aminmax(dim=1))
        photos = ((photos - least) * (255 / (most - least).clamp(min=1e-30))).round_().to(torch.uint8)
    if photos.shape[-2:] != size:
        photos = interpolate(photos.float(), size=tuple(size), mode="nearest-exact").to(torch.uint8)
    return photos.expand(-1, 3, -1, -1)


def _slices(volumes: Tensor, axis: int, index: Tensor) -> Tensor:
    """(N, C, H, W) from (N, C, ...) volumes: each one's own slice."""
    return volumes.movedim(2 + axis, 1)[torch.arange(len(volumes), device=index.device), index]


def _worst_slices(preds: Tensor, target: Tensor, axis: int, reading: Reading) -> Tensor:
    """(N,): where most labels differ or, since region ids need not match, most boundary pixels."""
    preds, target = preds.movedim(2 + axis, 1), target.movedim(2 + axis, 1)
    slices = target.shape[:2]
    if reading.any_ids:
        preds, target = (maps.flatten(0, 2).contiguous() for maps in (preds, target))
        preds, target = kernels.edge_flags(preds, target, reading.void) & BETWEEN_LABELS
    return (preds != target).reshape(*slices, -1).sum(dim=2).argmax(dim=1)


def _scenes(pairs: Pairs, photos: Tensor | None) -> Scenes:
    images, reading, size = pairs.images, pairs.reading, list(pairs.target.shape[1:])
    # Of several references, the first that is not all void.
    shown = torch.arange(images, device=pairs.device), pairs.has_pixels().any(dim=2).byte().argmax(dim=1)
    preds, target = (maps.view(images, -1, pairs.channels, *size)[shown] for maps in (pairs.preds, pairs.target))
    steps = pairs.spacing().view(images, -1, len(size))[:, 0]
    if photos is not None:
        photos = _with_axes(photos, images, len(size))
        photos = (photos if photos.shape[1] == 3 else photos[:, :1]).to(pairs.device, non_blocking=True)
    axis, index = -1, torch.full((images,), -1, device=pairs.device)
    if len(size) == 3:
        axis = size.index(min(size))
        index = _worst_slices(preds, target, axis, reading)
        preds, target = _slices(preds, axis, index), _slices(target, axis, index)
        if photos is not None:
            photos = _slices(photos, axis, (2 * index + 1) * photos.shape[2 + axis] // (2 * size[axis]))
    down, across = (other for other in range(len(size)) if other != axis)
    height, width, axes = constant((size[down], size[across], axis), pairs.device)[:, None].expand(3, images)
    return Scenes(
        preds,
        target,
        torch.zeros_like(preds[:, :0], dtype=torch.uint8) if photos is None else as_rgb(photos, preds.shape[-2:]),
        torch.stack([height, width, steps[:, down] / steps[:, across], axes, index.to(steps.dtype)], dim=1),
    )


def read_scenes(
    preds: Images, target: Images, photos: Images | None, spacing: Spacing | None, log: FaultLog
) -> Iterator[Scenes]:
    """The scenes of a batch: all at once from tensors, and one by one from lists."""
    listed = [batch for batch in (preds, target, photos) if isinstance(batch, list | tuple)]
    if not listed:
        (pairs,), images = read_batch(preds, target, spacing, log)
        if images:
            yield _scenes(pairs, photos)  # type: ignore[arg-type]
        return
    counts = [len(batch) for batch in (preds, target, photos) if batch is not None]
    if len(set(counts)) > 1:
        raise ValueError(f"The numbers of predictions, targets and any images must match, got {counts}.")
    for place in range(counts[0]):
        device = plain_tensor("target", target[place]).device
        row = None if spacing is None else read_spacing(spacing, counts[0], device, log)[place]
        (pairs,), _ = read_batch([preds[place]], [target[place]], row, log)
        yield _scenes(pairs, None if photos is None else photos[place])
