"""A batch, reduced to what a picture needs: one plane of each image. Nothing here waits for the device."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Batch, Config, Images, Reader
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics._kernels.numbers import repeated
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics.measures._classes import missed_and_invented
from torchseg_metrics.measures._matching import Matched
from torchseg_metrics.measures.object_table import status_maps

OUTLINE = 8


class Scenes(NamedTuple):
    """N images, which may be padded to one size."""

    preds: Tensor
    """(N, channels, H, W) label maps, as a `Reader` makes them."""
    target: Tensor
    photos: Tensor
    """uint8 (N, 3, H, W), or with no channels if there are none."""
    layout: Tensor
    """(N, 5): height, width, a pixel's height over its width, and a volume's axis and slice (else -1)."""
    objects: Tensor
    """uint8 (N, 2, H, W): each side's `Status`, and OUTLINE; or with no channels if objects are not shown."""
    lost: Tensor
    """bool (N, 2, C): the classes that a volume's prediction invents, and misses, altogether. In 2D, C is 0."""
    shadows: Tensor
    """(N, 2, H, W): 1 more than such a class, wherever any slice has one. In 2D it has no channels."""

    def take(self, places: Tensor | slice) -> "Scenes":
        return Scenes(*(part[places] for part in self))

    def cpu(self) -> "Scenes":
        return Scenes(*(part.cpu() for part in self))

    def unpadded(self) -> list[Tensor]:
        """The first image's (channels, H, W) maps, photo, objects and shadows. This reads its size from the device."""
        height, width = map(int, self.layout[0, :2])
        return [part[0, :, :height, :width].contiguous() for part in (*self[:3], self.objects, self.shadows)]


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


def _worst_slices(preds: Tensor, target: Tensor, axis: int, config: Config) -> Tensor:
    """(N,): where most labels differ or, since region ids need not match, most boundary pixels."""
    preds, target = preds.movedim(2 + axis, 1), target.movedim(2 + axis, 1)
    slices = target.shape[:2]
    if config.any_ids:
        preds, target = (maps.flatten(0, 2).contiguous() for maps in (preds, target))
        preds, target = kernels.edge_flags(preds, target, config.void) & BETWEEN_LABELS
    return (preds != target).reshape(*slices, -1).sum(dim=2).argmax(dim=1)


def _object_planes(batch: Batch, rule: Matched, axis: int, index: Tensor) -> Tensor:
    """(P, 2, H, W), from objects that are matched whole."""
    index = index.repeat_interleave(batch.pairs // len(index))
    planes = []
    for keys, status in status_maps(
        batch, rule, lambda maps: maps if axis < 0 else _slices(maps[:, None], axis, index)[:, 0]
    ):
        is_edge = kernels.edge_flags(keys.contiguous(), keys.contiguous(), None)[0] & BETWEEN_LABELS
        planes.append(status + OUTLINE * is_edge * (status > 0))
    return torch.stack(planes, dim=1)


def _lost_classes(batch: Batch, channels: int, axis: int) -> tuple[Tensor, Tensor]:
    """`Scenes.lost` and `Scenes.shadows`, for each image and reference."""
    counts, labels = missed_and_invented(batch), batch.labels
    lost = (
        torch.stack([counts["invented"], counts["missed"]], dim=1)
        .unflatten(0, (-1, channels))
        .transpose(1, 2)
        .flatten(2)
        > 0
    )
    lost = batch.config.fill_unscored(lost, False)
    marks = lost * torch.arange(1, lost.shape[2] + 1, dtype=torch.int32, device=batch.device)
    tables = pad(marks.unflatten(2, (channels, -1)).transpose(1, 2).flatten(0, 1), (labels.start, 2))
    shadows = [
        tables[pair, side].index_select(0, codes[pair].flatten().int()).view_as(codes[pair]).amax(dim=axis)
        for pair in range(batch.pairs)
        for side, codes in enumerate(batch.maps)
    ]
    return lost, torch.stack(shadows).unflatten(0, (-1, channels, 2)).amax(dim=1)


def _scenes(batch: Batch, images: int, channels: int, photos: Any, rule: Matched | None) -> Scenes:
    config, device, size = batch.config, batch.device, list(batch.target.shape[1:])
    preds, target = (maps.view(images, -1, channels, *size) for maps in (batch.preds, batch.target))
    shown: Any = slice(None), 0
    if target.shape[1] > 1:  # The first reference that is not all void.
        used = batch.has_pixels().view(target.shape[:3]).any(dim=2)
        shown = torch.arange(images, device=device), used.byte().argmax(dim=1)
    preds, target, steps = preds[shown], target[shown], batch.spacing().view(images, -1, len(size))[:, 0]
    if photos is not None:
        photos = _with_axes(photos, images, len(size))
        photos = (photos if photos.shape[1] == 3 else photos[:, :1]).to(device, non_blocking=True)
    axis, index = -1, torch.full((images,), -1, device=device)
    if len(size) == 3:
        axis = size.index(min(size))
        index = _worst_slices(preds, target, axis, config)
        preds, target = _slices(preds, axis, index), _slices(target, axis, index)
        if photos is not None:
            photos = _slices(photos, axis, (2 * index + 1) * photos.shape[2 + axis] // (2 * size[axis]))
    down, across = (other for other in range(len(size)) if other != axis)
    height, width, axes = repeated((size[down], size[across], axis), images, steps.dtype, device).unbind(dim=1)
    objects = torch.zeros_like(preds[:, :0], dtype=torch.uint8)
    if rule is not None:
        planes = _object_planes(batch, rule, axis, index).unflatten(0, (images, -1, channels))[shown]
        objects = config.fill_unscored(planes.movedim(1, -1), 0).amax(dim=-1) if config.has_channels else planes[:, 0]
    lost, shadows = preds.new_zeros(images, 2, 0, dtype=torch.bool), torch.zeros_like(preds[:, :0], dtype=torch.int32)
    if axis >= 0 and not config.any_ids:
        lost, shadows = (part.unflatten(0, (images, -1))[shown] for part in _lost_classes(batch, channels, axis))
    return Scenes(
        preds,
        target,
        torch.zeros_like(preds[:, :0], dtype=torch.uint8) if photos is None else as_rgb(photos, preds.shape[-2:]),
        torch.stack([height, width, steps[:, down] / steps[:, across], axes, index.to(steps.dtype)], dim=1),
        objects,
        lost,
        shadows,
    )


def read_scenes(reader: Reader, photos: Images | None, rule: Matched | None = None) -> Iterator[Scenes]:
    """The scenes of a batch: all at once from tensors, and one by one from lists."""
    if not reader.images:
        return
    if isinstance(photos, list | tuple) or len(reader.parts) > 1:
        if photos is not None and len(photos) != reader.images:
            raise ValueError(f"The numbers of masks and images must match, got {reader.images} and {len(photos)}.")
        for place in range(reader.images):
            piece = slice(place, place + 1), slice(None), slice(None)
            batch = reader.batch(place) if len(reader.parts) > 1 else reader.batch(0, piece)
            yield _scenes(batch, 1, reader.channels, None if photos is None else photos[place], rule)
    else:
        yield _scenes(reader.batch(0), reader.images, reader.channels, photos, rule)
