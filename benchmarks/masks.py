"""Label maps to time on: the public ones if they are there, and otherwise generated ones of like structure."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

DATA = Path(os.environ.get("TORCHSEG_METRICS_DATA", Path(__file__).parents[2] / "shared" / "data"))
REAL = DATA.is_dir()
SPINE_SPACING = (0.586, 0.586, 3.3)


def _smooth(size: tuple[int, ...], cells: int, seed: int) -> Tensor:
    """A field that varies over about ``cells`` steps along the longest axis."""
    coarse = [max(2, round(cells * length / max(size))) for length in size]
    noise = torch.randn(1, 1, *coarse, generator=torch.Generator().manual_seed(seed))
    return interpolate(noise, size, mode="bicubic" if len(size) == 2 else "trilinear")[0, 0]


def warped(labels: Tensor, pixels: float, seed: int) -> Tensor:
    """One map, smoothly displaced along its first two axes."""
    size = tuple(labels.shape[:2])
    grid = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    y, x = ((grid[k] + pixels * _smooth(size, 24, 2 * seed + k)).round().long().clamp(0, size[k] - 1) for k in (0, 1))
    return labels[y, x]


def regions(size: tuple[int, int], count: int, classes: int | None, seed: int) -> Tensor:
    """About ``count`` wavy regions, each of a random class or with an id of its own."""
    side = max(1, round((size[0] * size[1] / count) ** 0.5))
    rows, columns = -(-size[0] // side), -(-size[1] // side)
    ids = torch.arange(rows * columns)
    if classes is not None:
        ids = torch.randint(classes, ids.shape, generator=torch.Generator().manual_seed(seed))
    tiles = ids.view(rows, columns).repeat_interleave(side, 0).repeat_interleave(side, 1)
    return warped(tiles[: size[0], : size[1]], side / 6, seed)


def organs(size: tuple[int, int, int], classes: int) -> Tensor:
    """Ellipsoids on a background, one for each other class."""
    volume, generator = torch.zeros(size, dtype=torch.uint8), torch.Generator().manual_seed(0)
    for label in range(1, classes):
        sides = [max(2, int(length * (0.12 + 0.2 * torch.rand((), generator=generator)))) for length in size]
        corner = [
            int(torch.randint(n - side + 1, (), generator=generator)) for n, side in zip(size, sides, strict=True)
        ]
        z, y, x = torch.meshgrid(*(torch.linspace(-1, 1, side) ** 2 for side in sides), indexing="ij")
        box = tuple(slice(start, start + side) for start, side in zip(corner, sides, strict=True))
        volume[box].masked_fill_(z + y + x < 1, label)
    return volume.long()


def with_warped_copy(targets: list[Tensor], pixels: float = 3) -> tuple[Tensor, Tensor]:
    """Predictions and targets."""
    return torch.stack([warped(labels, pixels, 99 + n) for n, labels in enumerate(targets)]), torch.stack(targets)


def _pngs(folder: str, count: int) -> list[Tensor]:
    from PIL import Image

    files = sorted((DATA / folder).glob("*.png"))
    return [torch.from_numpy(np.array(Image.open(files[n % len(files)]))).long() for n in range(count)]


def street(count: int) -> tuple[Tensor, Tensor]:
    """1024x2048, 19 classes, void 255."""
    if REAL:
        return torch.stack(_pngs("cityscapes_pspnet/pred", count)), torch.stack(_pngs("cityscapes_pspnet/gt", count))
    preds, target = with_warped_copy([regions((1024, 2048), 120, 19, n) for n in range(count)])
    target[:, -100:] = target[..., :5] = 255
    return preds, target


def objects(count: int) -> tuple[Tensor, Tensor]:
    """480x854, binary."""
    if REAL:
        preds, target = (torch.stack(_pngs(f"davis_osvos/{kind}", count)) > 0 for kind in ("pred", "gt"))
        return preds.long(), target.long()
    return with_warped_copy([(_smooth((480, 854), 6, n) > 0.7).long() for n in range(count)])


def many(count: int) -> tuple[Tensor, Tensor]:
    """512x512, 150 classes, void 255."""
    if not REAL:
        return with_warped_copy([regions((512, 512), 20, 150, n) for n in range(count)])
    scenes = [interpolate(scene[None, None].byte(), (512, 512))[0, 0] for scene in _pngs("ade20k/gt", count)]
    return with_warped_copy([(scene - 1).long() for scene in scenes])  # 0 is void, and wraps to 255


def lesion() -> tuple[Tensor, Tensor]:
    """One 176x240x256 bool volume, with many small objects."""
    if not REAL:
        return with_warped_copy([_smooth((176, 240, 256), 40, 0) > 1.8], pixels=1)
    preds, target = (side > 0.5 for side in _volumes("lesion_metricsreloaded", "CorrectLesion_0007_01"))
    return preds, target


def tumours() -> tuple[Tensor, Tensor]:
    """One 240x240x155 volume of four classes."""
    if not REAL:
        field = _smooth((240, 240, 155), 14, 0)
        return with_warped_copy([(field > 1.8).byte() * 2 + (field > 2.0) - 2 * (field > 2.2).byte()], pixels=1)
    preds, target = (
        side.round().byte() if side.is_floating_point() else side.byte() for side in _volumes("brats_met", "00132-000")
    )
    return preds, target


def instances() -> tuple[Tensor, Tensor]:
    """Two 1024x2048 maps of Cityscapes' instance ids: a label id, or 1000 times it plus a number."""
    if REAL:
        target = torch.stack(_pngs("cityscapes_ids/instanceIds", 2))
    else:
        target = torch.stack([regions((1024, 2048), 90, None, n) for n in range(2)])
        target = torch.where(target % 3 > 0, 7 + target % 2, 26_000 + target)
    return target.roll((4, 8), (1, 2)), target


def nuclei() -> tuple[list[Tensor], list[Tensor]]:
    """24 small maps of instance ids."""
    if REAL:
        return _pngs("nuclei_2d/pred_Cellpose", 24), _pngs("nuclei_2d/gt", 24)
    preds, target = with_warped_copy(
        [regions((128, 128), 40, None, n) * (_smooth((128, 128), 9, n) > 0) for n in range(24)]
    )
    return list(preds), list(target)


def soft(count: int) -> tuple[Tensor, Tensor]:
    """352x352 float32 probabilities, and bool targets."""
    if not REAL:
        fields = torch.stack([_smooth((352, 352), 4, n) + _smooth((352, 352), 30, n) / 8 for n in range(count)])
        return (8 * fields - 5).sigmoid().roll(3, 1), fields > 0.6
    from PIL import Image

    def read(path: Path) -> Tensor:
        shades = torch.from_numpy(np.atleast_3d(Image.open(path))[..., 0].astype(np.float32))
        return interpolate(shades[None, None] / (65535 if shades.max() > 255 else 255), (352, 352), mode="bilinear")[
            0, 0
        ]

    preds = sorted(DATA.glob("sod_*/pred/*.png"))
    preds = [preds[n % len(preds)] for n in range(count)]
    targets = [path.parents[1] / "gt" / (path.name if "pysod" in path.parts[-3] else "0021.png") for path in preds]
    return torch.stack(list(map(read, preds))).clamp(0, 1), torch.stack(list(map(read, targets))) > 0.5


def _volumes(folder: str, name: str) -> Iterator[Tensor]:
    import nibabel

    for side in ("pred", "gt"):
        yield torch.from_numpy(np.ascontiguousarray(nibabel.load(DATA / folder / side / f"{name}.nii.gz").dataobj))[
            None
        ]


def spine() -> tuple[Tensor, Tensor]:
    """One 512x512x17 volume, with consecutive classes."""
    if not REAL:
        return with_warped_copy([organs((512, 512, 17), 14)], pixels=1)
    import nibabel

    files = (DATA / "spine_panoptica" / "semantic" / f"{name}.nii.gz" for name in ("pred", "ref"))
    volumes = torch.from_numpy(np.stack([np.asarray(nibabel.load(file).dataobj) for file in files]).astype(np.int64))
    preds, target = volumes.unique(return_inverse=True)[1].contiguous()
    return preds[None], target[None]
