"""TIFF, with what ImageJ, OME and GeoTIFF add to it."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile

from torchseg_metrics.files.geometry import in_unit, unit_name
from torchseg_metrics.files.raster import Raster, check_size, with_channels

_NOT_DEPTH = {"C": "channels", "T": "time points"}
# For each value of the orientation tag: the axes to flip, and whether to swap the two then.
_ORIENTATIONS = {2: ([-1], 0), 3: ([-2, -1], 0), 4: ([-2], 0), 5: ([], 1), 6: ([-2], 1), 7: ([-2, -1], 1), 8: ([-1], 1)}


def _check_whole(file: tifffile.TiffFile) -> None:
    """tifffile only logs pages that lead past the end, and JPEG's decoder fills in what is missing."""
    file.filehandle.seek(file.pages.next_page_offset or 0)
    is_closed = file.filehandle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize)
    ends = (sum(both) for page in file.pages for both in zip(page.dataoffsets, page.databytecounts, strict=True))
    if not is_closed or max(ends, default=0) > file.filehandle.size:
        raise ValueError("it is cut short")


def _voxel_size(file: tifffile.TiffFile, page: tifffile.TiffPage) -> tuple[dict[str, float], str | None]:
    """The size along those of X, Y and Z that have one, and its unit."""
    if file.is_ome:
        image = tifffile.xml2dict(file.ome_metadata or "")["OME"]["Image"]
        pixels = (image[0] if isinstance(image, list) else image)["Pixels"]
        units = {axis: unit_name(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "XYZ"}
        given = {axis: float(pixels[f"PhysicalSize{axis}"]) for axis in "XYZ" if f"PhysicalSize{axis}" in pixels}
        return {axis: size * in_unit(units[axis], units["X"]) for axis, size in given.items()}, units["X"]
    about = file.imagej_metadata or {}
    sizes = {"X": 1 / page.resolution[0], "Y": 1 / page.resolution[1]} if file.is_imagej else {}
    sizes["Z"] = abs(float(about.get("spacing", 1)))
    unit = unit_name(about.get("unit"))
    if unit is None:  # A resolution without a unit is for printing.
        return ({"X": 1.0, "Y": 1.0, "Z": sizes["Z"]} if sizes["Z"] != 1 else {}), None
    own = {axis: unit_name(about.get(f"{axis.lower()}unit")) or unit for axis in sizes}
    return {axis: size * in_unit(own[axis], unit) for axis, size in sizes.items()}, unit


def _nodata(page: tifffile.TiffPage, values: np.ndarray) -> np.ndarray | None:
    text = page.tags.valueof("GDAL_NODATA")
    if text is None or values.dtype.kind != "f" or float(text) == 0:  # 0 is a mask's background.
        return None
    with np.errstate(over="ignore"):
        return np.isnan(values) if np.isnan(float(text)) else values == values.dtype.type(text)


def tiff(path: Path) -> Raster:
    with tifffile.TiffFile(path) as file:
        # Slices appended one at a time are a series each.
        parts = [series for series in file.series if not series.keyframe.is_reduced]
        if len({(part.shape, part.dtype) for part in parts}) != 1:
            raise ValueError("it does not hold one image, or a stack of like images")
        page, axes = parts[0].keyframe, "Z" + parts[0].axes
        shape = (len(parts), *parts[0].shape)
        # tifffile itself writes a volume of three or four slices as planes of colour.
        has_channels = "S" in axes and not (file.is_shaped and axes[-1] != "S")
        check_size(tuple(n for n, axis in zip(shape, axes, strict=True) if axis != "S" or n > 4))
        _check_whole(file)
        lossy = tifffile.COMPRESSION(page.compression).name in ("JPEG", "OJPEG")
        kind = tifffile.PHOTOMETRIC(page.photometric).name
        if lossy and kind == "YCBCR":  # The JPEG decoder converts it.
            kind = "RGB"
        if kind not in ("MINISBLACK", "MINISWHITE", "PALETTE", "RGB"):
            raise ValueError(f"its colours are {kind}, not grey, palette or RGB")
        values = np.stack([part.asarray() for part in parts]) if len(parts) > 1 else parts[0].asarray()[None]
        if has_channels:
            samples, axes = np.moveaxis(values, axes.index("S"), -1), axes.replace("S", "")
            if samples.shape[-1] not in ((3, 4) if kind == "RGB" else (2,)):
                raise ValueError(f"it has {samples.shape[-1]} channels that are not colours")
            raster = with_channels(path, samples, lossy=lossy)
        elif kind == "PALETTE" and page.colormap is not None:
            colours = page.colormap.T.astype(int)
            # The format asks for 16 bits a colour, but some writers store 8.
            colours = colours >> 8 if colours.max() > 255 else colours
            raster = Raster(path, values, palette=np.insert(colours.astype(np.uint8), 3, 255, axis=1))
        else:
            # ImageJ's masks and tifffile's bool arrays carry this tag, though their object is the high value.
            inverted = kind == "MINISWHITE" and not (file.is_imagej or (file.is_shaped and values.dtype == bool))
            white = 2**page.bitspersample - 1 if page.bitspersample in (2, 4, 12) else None
            nodata = _nodata(page, values)
            raster = Raster(path, values, lossy=lossy, full_scale=white, white_is_zero=inverted, nodata=nodata)
        sizes, unit = _voxel_size(file, page)
        flipped, swaps = _ORIENTATIONS.get(page.tags.valueof("Orientation"), ([], 0))

    lengths = list(zip(axes, raster.shape, strict=True))
    steps = [sizes.get(axis if axis in "XY" else "Z", 1.0 if length == 1 else None) for axis, length in lengths]
    if sizes and None not in steps:
        raster = replace(raster, spacing=tuple(map(float, steps)), unit=unit)  # type: ignore[arg-type]
    raster = replace(
        raster, not_depth=next((_NOT_DEPTH[axis] for axis, n in lengths if axis in _NOT_DEPTH and n > 1), None)
    )
    if not (flipped or swaps):
        return raster
    order = list(range(len(axes)))
    return raster.rearranged(order[:-2] + order[-2:][:: -1 if swaps else 1], [order[axis] for axis in flipped])
