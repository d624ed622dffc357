"""Mask files as arrays, with what the format says about them. What the values mean is decided later."""

from collections.abc import Callable
from pathlib import Path

from torchseg_metrics.files.formats import arrays, pictures, scans, tiff
from torchseg_metrics.files.raster import Raster

_DECODERS: dict[str, Callable[[Path], Raster]] = {
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".pbm", ".ppm"), pictures.picture),
    **dict.fromkeys((".tif", ".tiff"), tiff.tiff),
    **dict.fromkeys((".nii", ".nii.gz"), scans.nifti),
    **dict.fromkeys((".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd"), scans.itk_image),
    **dict.fromkeys((".h5", ".hdf5"), arrays.hdf5),
    ".npy": arrays.numpy_array,
    ".npz": arrays.numpy_archive,
}
EXTENSIONS = (*_DECODERS, ".mat")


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
        rasters = arrays.matlab(path, level) if extension == ".mat" else [_DECODERS[extension](path)]
        return [_standard(raster) for raster in rasters]
    except Exception as error:  # Each library has its own errors for a broken file, and few name it.
        raise ValueError(f"Cannot read {path}: {str(error) or type(error).__name__}") from error


def mask_extension(name: str) -> str | None:
    """The extension that makes this the name of a mask, in lower case."""
    return next((extension for extension in EXTENSIONS if name.lower().endswith(extension)), None)


def _standard(raster: Raster) -> Raster:
    """Two or three axes, in C order and the machine's byte order."""
    if raster.values.dtype.kind not in "buif":
        raise ValueError(f"it holds {raster.values.dtype}, not real numbers")
    axes = list(range(len(raster.shape)))
    for axis in reversed(range(len(axes))):
        if raster.shape[axis] == 1 and len(axes) > 2:
            axes.remove(axis)
    if len(axes) not in (2, 3) or raster.values.size == 0:
        raise ValueError(f"a mask is 2D or 3D and not empty, but its shape is {raster.shape}")
    return raster.rearranged(axes)
