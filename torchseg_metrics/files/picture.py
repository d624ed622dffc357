"""A stored mask as a viewer shows it: through its palette, and on black where it is transparent."""

from dataclasses import dataclass

import numpy as np

from torchseg_metrics.files.raster import Raster
from torchseg_metrics.files.runs import Runs, is_grey

_TINT = 15 / 255  # How far from black, or from grey, a colour may be and still look it.
_VOC_VOID = (224, 224, 192)


@dataclass(frozen=True)
class Picture:
    """For each run: its colour, its brightest channel (0 if nearly black), and whether it stores an ignored value."""

    runs: Runs
    colours: np.ndarray
    brightness: np.ndarray
    ignored: np.ndarray
    scale: float
    is_coloured: bool

    def is_flat(self, values: np.ndarray) -> bool:
        """Whether the values between the least and the greatest mostly fill areas, as anti-aliasing does not."""
        image = self.runs.paint(values)
        here = image[..., :-1, :-1]
        between = (here > values.min()) & (here < values.max())
        return 2 * (between & (here == image[..., 1:, :-1]) & (here == image[..., :-1, 1:])).sum() > between.sum()


def picture_of(raster: Raster, void: tuple[int, ...]) -> Picture:
    values, is_bool = raster.values, raster.values.dtype == bool
    scale = raster.full_scale or (1 if is_bool else 65535 if values.dtype == np.uint16 else 255)
    values = (
        values.view(np.uint8) if is_bool else values if raster.nodata is None else np.where(raster.nodata, 0, values)
    )
    if raster.alpha is not None:
        values = np.concatenate([values.reshape(*raster.shape, -1), raster.alpha[..., None]], axis=-1)
    runs = Runs.of(values, rgb=values.ndim > len(raster.shape))
    colours, has_alpha = runs.values.reshape(len(runs.values), -1), raster.alpha is not None
    stored = np.where(is_grey(colours), colours[:, 0], np.nan) if raster.rgb else colours[:, 0]
    if raster.palette is not None and np.ptp(raster.palette[stored], axis=0).any() + (stored.min() == stored.max()):
        # Otherwise the palette is a placeholder. GIF writers and PNG optimisers make one of greys, and renumber them.
        colours, has_alpha, scale, greys = raster.palette[stored], True, 255, set(raster.palette[:, 0].tolist())
        if is_grey(raster.palette).all() and (raster.renumbered or greys == {0, 1, *void} > {0, 1}):
            stored = colours[:, 0]
    if colours.dtype.kind == "f" and np.isnan(colours).any():
        raise ValueError(f"{raster.path} holds NaN")
    ignored = np.isin(stored, void) & (not is_bool)
    if has_alpha:
        colours = _on_black(colours[:, :-1], colours[:, -1], scale)
    brightness, is_coloured = colours.max(axis=1) if colours.shape[1] > 1 else colours[:, 0], False
    if colours.shape[1] == 3 and not is_grey(colours).all():
        if (is_voc_void := (colours == _VOC_VOID).all(axis=1)).any() and not void:
            raise ValueError(f"{raster.path} has PASCAL VOC's colour for void. Pass --ignore-index 255.")
        tint, ignored = _TINT * scale * (brightness.max() > 1), ignored | is_voc_void
        brightness = np.where(brightness == brightness.min(), brightness * (brightness > tint), brightness)
        is_coloured = bool((np.ptp(colours, axis=1) > tint).any())
    return Picture(
        runs, colours, scale - brightness if raster.white_is_zero else brightness, ignored, scale, is_coloured
    )


def _on_black(colours: np.ndarray, alpha: np.ndarray, scale: float) -> np.ndarray:
    """If all that is not transparent has one colour, even black, that is the object."""
    if alpha.min() == alpha.max() and (alpha.any() or np.ptp(colours, axis=0).any()):
        return colours
    if not alpha.any() or not np.ptp(colours[alpha > 0], axis=0).any():
        return alpha[:, None]
    if alpha.all() or np.ptp(colours[alpha == 0], axis=0).any():
        return colours  # The alpha hides a part of the picture, and so is about something else.
    return (colours * (alpha[:, None] / scale)).round().astype(colours.dtype)
