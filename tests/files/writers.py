"""Masks saved in the ways that people's tools save them."""

import struct
import zlib

import nibabel
import numpy as np
import tifffile
from PIL import Image

from torchseg_metrics.files.decoding import decode

BOX = np.zeros((24, 40), np.uint8)
BOX[8:16, 8:24] = 1
MOVED = np.roll(BOX, 4, axis=1)  # Of 8x16 pixels, 8x12 stay: IoU is 12/20.

IDS = np.zeros((24, 40), np.uint8)
IDS[2:10, 3:20], IDS[12:20, 10:38] = 1, 3


def save(path, values, **options):
    """By the extension, with each library's defaults."""
    path.parent.mkdir(parents=True, exist_ok=True)
    name = path.name.lower()
    if name.endswith(".npy"):
        with path.open("wb") as file:
            np.save(file, values, **options)
    elif name.endswith((".tif", ".tiff")):
        tifffile.imwrite(path, values, **options)
    elif ".nii" in name:
        nibabel.Nifti1Image(values, options.get("affine", np.eye(4))).to_filename(path)
    else:
        (values if isinstance(values, Image.Image) else Image.fromarray(values)).save(path, **options)
    return path


def paletted(indices, colours):
    image = Image.fromarray(np.asarray(indices, np.uint8))
    image.putpalette(np.asarray(colours, np.uint8).ravel().tolist())
    return image


def channels(*planes, dtype=np.uint8):
    return np.stack(np.broadcast_arrays(*planes), axis=-1).astype(dtype)


def png(path, samples, bits, size=None):
    """A PNG written from the specification, in the depths that Pillow cannot write."""
    count = samples.shape[2] if samples.ndim == 3 else 1
    rows = samples.reshape(len(samples), -1)
    if bits == 16:
        lines = [row.astype(">u2").tobytes() for row in rows]
    else:
        lines = [np.packbits(np.unpackbits(row[:, None], axis=1)[:, -bits:]).tobytes() for row in rows]
    height, width = size or samples.shape[:2]
    chunks = {
        b"IHDR": struct.pack(">IIBBBBB", width, height, bits, {1: 0, 2: 4, 3: 2, 4: 6}[count], 0, 0, 0),
        b"IDAT": zlib.compress(b"".join(b"\0" + line for line in lines)),
        b"IEND": b"",
    }
    body = b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks.items()
    )
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + body)
    return path


def read(reader, *paths):
    """The label map of each file, taking them for one folder."""
    found = [(raster.path, reader.read(raster)) for path in paths for raster in decode(path)]
    reader.check_folder({labels.kind: path for path, labels in reversed(found)})
    return [labels.values for _, labels in found]


def folders(root, preds, targets, extension=".png"):
    """Two folders, from dicts of arrays by name."""
    for side, masks in (("pred", preds), ("gt", targets)):
        for name, values in masks.items():
            save(root / side / f"{name}{extension}", values)
    return root / "pred", root / "gt"
