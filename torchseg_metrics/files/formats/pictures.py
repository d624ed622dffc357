"""What Pillow reads: PNG, JPEG, BMP, GIF, WebP and the PGM family."""

from dataclasses import replace
from pathlib import Path
from threading import Lock

import imagecodecs
import numpy as np
from PIL import Image, ImageOps

from torchseg_metrics.files.raster import Raster, check_size, with_channels

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "PPM")
_PILLOW_LIMIT = Lock()


def _open(path: Path) -> Image.Image:
    # Pillow's own limit is a global, and lower than aerial and slide images: ours takes its place.
    with _PILLOW_LIMIT:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return Image.open(path, formats=_FORMATS)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _is_lossy_webp(content: bytes) -> bool:
    """Pillow does not tell. The name of the chunk with the pixels does."""
    start = 12
    while start < len(content) and not content.startswith(b"VP8L", start):
        start += 8 + (int.from_bytes(content[start + 4 : start + 8], "little") + 1) // 2 * 2
    return start >= len(content)


def picture(path: Path) -> Raster:
    with _open(path) as image:
        check_size((image.height, image.width))
        image.verify()  # Loading skips PNG's checksums.
    with _open(path) as image:
        is_jpeg = image.format in ("JPEG", "MPO")
        if not is_jpeg and getattr(image, "is_animated", False):
            raise ValueError("it is an animation; save a volume as a TIFF stack")
        lossy = is_jpeg or (image.format == "WEBP" and _is_lossy_webp(path.read_bytes()))
        stored_as = next((tile.args for tile in image.tile), None)  # type: ignore[attr-defined]
        if stored_as in ("LA;16B", "RGB;16B", "RGBA;16B"):  # Pillow would drop the low bytes.
            return with_channels(path, imagecodecs.png_decode(path.read_bytes()))
        # Pillow stretches these to its own range, which would change ids.
        white = {"L;2": 3, "L;4": 15}.get(str(stored_as))
        if image.format == "PPM" and image.mode in ("L", "I", "RGB"):
            white = stored_as[-1] if isinstance(stored_as, tuple) else {"I": 65535}.get(image.mode)
        stretched_to = 65535 if image.mode == "I" else 255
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
    if white not in (None, stretched_to):
        values = np.rint(values * (white / stretched_to)).astype(values.dtype)
    return replace(with_channels(path, np.atleast_3d(values), lossy=lossy), full_scale=white)
