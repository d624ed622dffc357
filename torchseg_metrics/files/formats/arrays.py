"""Bare arrays: NumPy's, HDF5 and MATLAB's. Nothing in them says what an axis is."""

import math
import zipfile
from pathlib import Path
from threading import Lock
from typing import IO, Any

import numpy as np
import scipy.io
from numpy.lib import format as npy

from torchseg_metrics.files.raster import Raster, check_room, check_size

_MAX_COLOURS = 4
# NumPy parses a header with ast, which in some releases of Python 3.11 and 3.12 is not safe on several threads.
_PARSING = Lock()


def _sums_to_one(values: np.ndarray, axis: int) -> bool:
    """Whether these are one-hot masks or probabilities. One line decides for nearly every volume."""
    values = np.moveaxis(values, axis, 0)
    first = values[:, 0, 0]
    one = 255 if first.max() > 1 else 1
    if first.min() < 0 or abs(first.sum(dtype=float) / one - 1) > 0.02:
        return False
    return values.any(axis=(1, 2)).sum() > 1 and bool(
        np.allclose(values.sum(axis=0, dtype=np.float32) / one, 1, atol=0.02)
    )


def _bare(path: Path, values: np.ndarray, **known: Any) -> Raster:
    volume, not_depth = values.squeeze(), None
    if volume.ndim == 3 and volume.size and volume.dtype.kind in "buif":
        if _sums_to_one(volume, 0) or _sums_to_one(volume, -1):
            not_depth = "classes, since its values add up to 1"
        elif volume.shape[-1] <= _MAX_COLOURS < min(volume.shape[:-1]):
            not_depth = "colours or classes, since it is short and comes last"
    return Raster(path, values, not_depth=not_depth, **known)


def _npy(path: Path, file: IO[bytes], stored_bytes: int) -> Raster:
    with _PARSING:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
    check_size(shape)
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, not an array of numbers")
    check_room(file.tell() + math.prod(shape) * dtype.itemsize, stored_bytes, deflated=False)
    values = np.frombuffer(bytearray(file.read(math.prod(shape) * dtype.itemsize)), dtype)
    return _bare(path, values.reshape(shape, order="F" if is_fortran else "C"))


def _only(names: list[str]) -> str:
    if len(names) != 1:
        raise ValueError(f"it should hold one array, but holds {names}. Save the mask in a file of its own")
    return names[0]


def numpy_array(path: Path) -> Raster:
    with path.open("rb") as file:
        return _npy(path, file, path.stat().st_size)


def numpy_archive(path: Path) -> Raster:
    with zipfile.ZipFile(path) as archive, archive.open(name := _only(archive.namelist())) as file:
        return _npy(path, file, archive.getinfo(name).file_size)


def hdf5(path: Path) -> Raster:
    import h5py

    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visititems(lambda name, item: names.append(name) if isinstance(item, h5py.Dataset) else None)
        dataset = file[_only(names)]
        check_size(dataset.shape)
        if (
            len(sizes := np.ravel(dataset.attrs.get("element_size_um", ()))) >= dataset.ndim
        ):  # as Fiji and ilastik write
            return Raster(path, dataset[()], spacing=tuple(sizes[-dataset.ndim :].tolist()), unit="µm")
        return _bare(path, dataset[()])


def matlab(path: Path, level: float | None) -> list[Raster]:
    shapes = {name: shape for name, shape, _ in scipy.io.whosmat(path)}
    names = [name for name in ("groundTruth", "segs", "ucm2") if name in shapes] or list(shapes)
    if len(names) != 1:
        raise ValueError(f"it should hold one variable, or BSDS's groundTruth, but holds {names}")
    check_size(shapes[names[0]])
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
        check_size(values.shape)
    return [_bare(path, values) for values in maps]


def _cut_hierarchy(strengths: np.ndarray, level: float | None) -> np.ndarray:
    """Regions from a contour map that has a pixel between every two of the image's."""
    from scipy import ndimage

    if level is None:
        raise ValueError("it is a hierarchy of regions; for predictions, say where to cut it with --level")
    return ndimage.label(strengths <= level, np.ones((3, 3)))[0][1::2, 1::2]
