"""Where the public masks are. They may not be redistributed, so they live outside the project."""

import os
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy.io import loadmat

ROOT = Path(os.environ.get("TORCHSEG_METRICS_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_path(*parts):
    """A path among the real masks. Without them the test is skipped, or fails in CI."""
    if not ROOT.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no real masks at {ROOT}; set TORCHSEG_METRICS_DATA")
    return ROOT.joinpath(*parts)


def volume(*parts):
    import nibabel  # Late, so that modules with CUDA tests load without it.

    return nibabel.load(data_path(*parts))


def read(*parts):
    """The values in an image or volume file, as stored."""
    path = data_path(*parts)
    if path.name.endswith(".nii.gz"):
        return np.asarray(volume(*parts).dataobj)
    return tifffile.imread(path) if path.suffix == ".tif" else np.array(Image.open(path))


def voxel_spacing(*parts):
    return tuple(map(float, volume(*parts).header.get_zooms()))


def names(dataset):
    """The file names of a data set's targets."""
    return sorted(path.name for path in data_path(dataset, "gt").iterdir())


def read_pair(dataset, name, model="pred"):
    return read(dataset, model, name), read(dataset, "gt", name)


def davis_pair(name):
    return tuple(mask > 0 for mask in read_pair("davis_osvos", name))


def street_pair(index):
    return read_pair("cityscapes_pspnet", f"{index}.png")


def voc_pair(name):
    """Class indices, with 255 for void. A VOC colour holds its index's bits, dealt out to R, G and B."""
    pair = []
    for colours in read_pair("voc_deeplab_rgb", name):
        pair.append(sum((colours[..., bit % 3] >> (7 - bit // 3) & 1) << bit for bit in range(8)))
    return tuple(pair)


def spine_pair(kind="semantic"):
    return tuple(read("spine_panoptica", kind, f"{side}.nii.gz") for side in ("pred", "ref"))


def bsds_sample():
    """For each of the benchmark's five images, its five machine segmentations and its references."""
    for path in sorted(data_path("bsds_sample", "segs").iterdir()):
        people = loadmat(data_path("bsds_sample", "groundTruth", path.name))["groundTruth"].ravel()
        yield (
            list(loadmat(path)["segs"].ravel()),
            np.stack([person["Segmentation"][0, 0] for person in people]),
        )
