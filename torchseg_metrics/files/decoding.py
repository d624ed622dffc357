"""Mask files as arrays, with what the format says about them. What the values mean is decided later."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock

import imagecodecs
import nibabel
import numpy as np
import scipy.io
import tifffile
from nibabel.affines import apply_affine
from nibabel.openers import ImageOpener
from numpy.lib import format as npy
from PIL import Image, ImageOps

MAX_PIXELS = 2**30

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_PILLOW_FORMATS = ("PNG", "JPEG", "BMP", "GIF")
_PILLOW_LIMIT = Lock()


@dataclass(frozen=True)
class Raster:
    """One stored mask.

    Attributes:
        path: The file that holds it.
        values: Grey values or palette indices, 2D or 3D; with `rgb`, colours on one more axis, the last.
        rgb: Whether the file has colour channels.
        palette: Rows of (red, green, blue, alpha), one for every index in `values`.
        alpha: The alpha channel, kept only where the picture is all one colour.
        lossy: Whether JPEG compression has altered the values.
        renumbered: Whether the format's writers choose palette indices as they please.
        step: What one unit is worth out of 255: more than 1 in 2 and 4-bit grey files.
        white_is_zero: Whether a viewer shows the values inverted.
        spacing: The voxel size in millimetres.
        corners: Where the volume's eight corners are, in millimetres.
    """

    path: Path
    values: np.ndarray
    rgb: bool = False
    palette: np.ndarray | None = None
    alpha: np.ndarray | None = None
    lossy: bool = False
    renumbered: bool = False
    step: int = 1
    white_is_zero: bool = False
    spacing: tuple[float, ...] | None = None
    corners: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1] if self.rgb else self.values.shape


def decode(path: Path, level: float | None = None) -> list[Raster]:
    """Every mask in a file: one, unless it is a MATLAB file with several.

    Args:
        path: A file whose name ends in one of `EXTENSIONS`.
        level: In a MATLAB file, the segmentation to take (from 1), or where to cut a `ucm2` hierarchy.
    """
    extension = mask_extension(path.name)
    try:
        if extension is None:
            raise ValueError(f"a mask's name ends in one of {', '.join(EXTENSIONS)}")
        rasters = _matlab(path, level) if extension == ".mat" else [_DECODERS[extension](path)]
        return [_standard(raster) for raster in rasters]
    except Exception as error:  # Each library has its own errors for a broken file, and few name it.
        raise ValueError(f"Cannot read {path}: {str(error) or type(error).__name__}") from error


def mask_extension(name: str) -> str | None:
    """The extension that makes this the name of a mask, in lower case."""
    return next((extension for extension in EXTENSIONS if name.lower().endswith(extension)), None)


def size_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_PIXELS:
        raise ValueError(f"its size, {size_text(shape)}, is above the limit of {MAX_PIXELS:,} pixels")


def _standard(raster: Raster) -> Raster:
    """Two or three axes, in C order and the machine's byte order."""
    values, shape, spacing = raster.values, list(raster.shape), raster.spacing
    if values.dtype.kind not in "buif":
        raise ValueError(f"it holds {values.dtype}, not real numbers")
    axes = list(range(len(shape)))
    for axis in reversed(range(len(shape))):
        if shape[axis] == 1 and len(axes) > 2:
            axes.remove(axis)
    if len(axes) not in (2, 3) or values.size == 0:
        raise ValueError(f"a mask is 2D or 3D and not empty, but its shape is {raster.shape}")
    if spacing is not None:
        spacing = tuple(spacing[axis] for axis in axes)
    size = [shape[axis] for axis in axes]
    values = values.reshape([*size, 3] if raster.rgb else size)
    return replace(
        raster,
        values=np.ascontiguousarray(values, dtype=values.dtype.newbyteorder("=")),
        alpha=None if raster.alpha is None else raster.alpha.reshape(size),
        spacing=spacing,
    )


def _with_channels(path: Path, samples: np.ndarray, *, lossy: bool = False) -> Raster:
    """From grey, grey and alpha, RGB or RGBA on the last axis."""
    count = samples.shape[-1]
    rgb = count >= 3
    colour = samples[..., :3] if rgb else samples[..., :1]
    alpha = None
    if count in (2, 4) and all(channel.min() == channel.max() for channel in np.moveaxis(colour, -1, 0)):
        alpha = np.ascontiguousarray(samples[..., -1])
    return Raster(path, colour if rgb else colour[..., 0], rgb=rgb, alpha=alpha, lossy=lossy)


def _open_picture(path: Path) -> Image.Image:
    # Pillow's own limit is a global, and lower than aerial and slide images: ours takes its place.
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_PILLOW_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _picture(path: Path) -> Raster:
    with _open_picture(path) as image:
        _check_size((image.height, image.width))
        image.verify()  # Loading skips PNG's checksums.
    with _open_picture(path) as image:
        lossy = image.format in ("JPEG", "MPO")
        if not lossy and getattr(image, "is_animated", False):
            raise ValueError("it is an animation; save a volume as a TIFF stack")
        stored_as = image.tile[0].args  # type: ignore[attr-defined]
        if stored_as in ("LA;16B", "RGB;16B", "RGBA;16B"):  # Pillow would drop the low bytes.
            return _with_channels(path, imagecodecs.png_decode(path.read_bytes()))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode == "P":
            image.apply_transparency()
            entries = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
            palette = np.tile(np.array([0, 0, 0, 255], np.uint8), (256, 1))
            palette[: len(entries)] = entries
            return Raster(path, np.array(image), palette=palette, renumbered=image.format == "GIF")
        if image.mode == "1":
            return Raster(path, np.asarray(image.convert("L")) > 0)
        values = np.array(image.convert("RGB") if image.mode == "CMYK" else image)
    if values.ndim == 3:
        return _with_channels(path, values, lossy=lossy)
    step = {"L;2": 85, "L;4": 17}.get(str(stored_as), 1)  # Pillow stretches these to 0-255.
    return Raster(path, values // step if step > 1 else values, step=step, lossy=lossy)


def _tiff(path: Path) -> Raster:
    with tifffile.TiffFile(path) as file:
        # tifffile only logs a chain of pages that leads past the end, and reads the slices before the break.
        file.filehandle.seek(file.pages.next_page_offset or 0)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise ValueError("it is cut short")
        # Slices appended one at a time are a series each.
        parts = [series for series in file.series if not series.keyframe.is_reduced]
        if len({(part.shape, part.dtype) for part in parts}) != 1:
            raise ValueError("it does not hold one image, or a stack of like images")
        page, axes = parts[0].keyframe, "Z" + parts[0].axes
        shape = (len(parts), *parts[0].shape)
        # tifffile itself writes a volume of three or four slices as planes of colour.
        has_channels = "S" in axes and not (file.is_shaped and axes[-1] != "S")
        _check_size(tuple(n for n, axis in zip(shape, axes, strict=True) if axis != "S" or n > 4))
        lossy = tifffile.COMPRESSION(page.compression).name in ("JPEG", "OJPEG")
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        if lossy and kind == "YCBCR":  # The JPEG decoder converts it.
            kind = "RGB"
        if kind not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB"):
            raise ValueError(f"its colours are {kind}, not grey, palette or RGB")
        values = np.stack([part.asarray() for part in parts]) if len(parts) > 1 else parts[0].asarray()[None]
        if has_channels:
            samples = np.moveaxis(values, axes.index("S"), -1)
            if samples.shape[-1] not in ((3, 4) if kind == "RGB" else (2,)):
                raise ValueError(f"it has {samples.shape[-1]} channels that are not colours")
            return _with_channels(path, samples, lossy=lossy)
        if kind == "PALETTE" and page.colormap is not None:
            colours = page.colormap.T.astype(int)
            # The format asks for 16 bits a colour, but some writers store 8.
            colours = colours >> 8 if colours.max() > 255 else colours
            return Raster(path, values, palette=np.insert(colours.astype(np.uint8), 3, 255, axis=1))
        # ImageJ's masks and tifffile's bool arrays carry this tag, though their object is the high value.
        as_stored = file.is_imagej or (file.is_shaped and values.dtype == bool)
        step = {2: 85, 4: 17}.get(page.bitspersample, 1)
        return Raster(path, values, lossy=lossy, step=step, white_is_zero=kind == "MINISWHITE" and not as_stored)


def _nifti(path: Path) -> Raster:
    image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image):
        raise ValueError("it is not a NIfTI volume")
    _check_size(image.shape)
    if any(length > 1 for length in image.shape[3:]):
        raise ValueError(f"it has several time points or channels: its shape is {image.shape}")
    with ImageOpener(str(path)) as stream:
        values = np.asarray(type(image).from_stream(stream.fobj).dataobj).copy(order="C")
        stream.read(1)  # gzip tests its checksum only at the end.
    unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    spacing = tuple(float(size) * unit for size in image.header.get_zooms())
    corners = list(itertools.product(*((0, length) for length in (*image.shape, 1, 1)[:3])))
    return Raster(path, values, spacing=spacing, corners=apply_affine(image.affine, corners) * unit)


def _numpy(path: Path) -> Raster:
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        _check_size((npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)[0])
        file.seek(0)
        return Raster(path, npy.read_array(file, allow_pickle=False))


def _matlab(path: Path, level: float | None) -> list[Raster]:
    shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
    names = [name for name in ("groundTruth", "segs", "ucm2") if name in shapes] or list(shapes)
    if len(names) != 1:
        raise ValueError(f"it should hold one variable, or BSDS's groundTruth, but holds {names}")
    _check_size(shapes[names[0]])
    content = scipy.io.loadmat(path, variable_names=names)[names[0]]
    if names == ["ucm2"]:
        return [Raster(path, _cut_hierarchy(content, level))]
    maps = list(content.ravel()) if content.dtype == object else [content]
    maps = [entry["Segmentation"][0, 0] if entry.dtype.names else entry for entry in maps]
    if not maps:
        raise ValueError("it holds no segmentation")
    if level is not None:
        if level not in range(1, len(maps) + 1):
            raise ValueError(f"--level is {level:g}, but its segmentations are numbered 1 to {len(maps)}")
        maps = [maps[int(level) - 1]]
    for values in maps:
        _check_size(values.shape)
    return [Raster(path, values) for values in maps]


def _cut_hierarchy(strengths: np.ndarray, level: float | None) -> np.ndarray:
    """Regions from a contour map that has a pixel between every two of the image's."""
    from scipy import ndimage

    if level is None:
        raise ValueError("it is a hierarchy of regions; for predictions, say where to cut it with --level")
    return ndimage.label(strengths <= level, np.ones((3, 3)))[0][1::2, 1::2]


_DECODERS: dict[str, Callable[[Path], Raster]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif"), _picture),
    **dict.fromkeys((".tif", ".tiff"), _tiff),
    **dict.fromkeys((".nii", ".nii.gz"), _nifti),
    ".npy": _numpy,
}
EXTENSIONS = (*_DECODERS, ".mat")
