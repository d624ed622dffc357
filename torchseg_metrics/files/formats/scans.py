"""Formats that place their voxels in the world: NIfTI, NRRD and MetaImage. All get the axes x, y, z."""

import gzip
import math
from pathlib import Path

import nibabel
import numpy as np

from torchseg_metrics.files.geometry import unit_name
from torchseg_metrics.files.raster import Raster, check_room, check_size

_NIFTI_UNITS = {1: "m", 2: "mm", 3: "µm"}
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def _voxel_size(placement: np.ndarray) -> tuple[float, ...]:
    # Headers hold float32, so further digits are rounding.
    return tuple(float(f"{size:.7g}") for size in np.linalg.norm(placement[:3, :-1], axis=0))


def nifti(path: Path) -> Raster:
    is_packed = path.name.lower().endswith(".gz")
    with gzip.open(path) if is_packed else path.open("rb") as stream:
        is_second_version = nibabel.Nifti2Header.may_contain_header(stream.read(nibabel.Nifti2Header.sizeof_hdr))
        stream.seek(0)
        image = (nibabel.Nifti2Image if is_second_version else nibabel.Nifti1Image).from_stream(stream)
        check_size(image.shape)
        if any(length > 1 for length in image.shape[3:]):
            raise ValueError(f"it has several time points or channels: its shape is {image.shape}")
        check_room(math.prod(image.shape) * image.get_data_dtype().itemsize, path.stat().st_size, deflated=is_packed)
        values = np.asarray(image.dataobj).reshape(image.shape[:3]).copy(order="C")
        stream.read(1)  # gzip tests its checksum only at the end.
    header, columns = image.header, [*range(values.ndim), -1]
    # nibabel prefers the first of a file's two transforms, and ITK often the second.
    forms = [form[:, columns] for form, code in (header.get_sform(True), header.get_qform(True)) if code]
    spacing = _voxel_size(forms[0] if forms else image.affine[:, columns])
    unit = _NIFTI_UNITS.get(int(header["xyzt_units"]) & 7)  # The other bits are about time.
    return Raster(path, values, spacing=spacing, unit=unit, placements=tuple(forms), x_first=True)


def itk_image(path: Path) -> Raster:
    import SimpleITK  # Slow to import, and only these formats need it.

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO("NrrdImageIO" if path.suffix.lower() in (".nrrd", ".nhdr") else "MetaImageIO")
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
        size, dims = reader.GetSize(), min(reader.GetDimension(), 3)
        check_size(size)
        if reader.GetNumberOfComponents() > 1 or math.prod(size[3:]) > 1:
            raise ValueError("it has several layers or channels. Export one label map, whose segments do not overlap")
        if path.suffix.lower() in (".nrrd", ".mha"):
            check_room(math.prod(size), path.stat().st_size, deflated=True)
        image = reader.Execute()
    except RuntimeError as error:  # ITK's own message starts with places in its source.
        raise ValueError(str(error).strip().splitlines()[-1]) from error
    placement = np.eye(4)[:, [*range(dims), -1]]
    directions = np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing()
    placement[:dims, :dims], placement[:dims, -1] = directions[:dims, :dims], image.GetOrigin()[:dims]
    units = reader.GetMetaData("NRRD_space units[0]") if reader.HasMetaDataKey("NRRD_space units[0]") else None
    values = SimpleITK.GetArrayFromImage(image).T.reshape(size[:3])
    spacing, placements = _voxel_size(placement), (_LPS_TO_RAS @ placement,)
    return Raster(path, values, spacing=spacing, unit=unit_name(units), placements=placements, x_first=True)
