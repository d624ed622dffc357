"""Bringing one image's masks onto one grid, and their voxel sizes into one unit."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

from torchseg_metrics.files.raster import Raster, size_text

_METRES = {"nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "inch": 0.0254}
_SPELLINGS = {
    "µm": r"(u|μ|µ|\\u00b5)m|micro(n|met(er|re))s?",
    "nm": "nanomet(er|re)s?",
    "mm": "millimet(er|re)s?",
    "m": "met(er|re)s?",
    "inch": "in|inches",
}
_VOXEL_TOLERANCE = 0.05  # Headers are float32, and tools round them differently.


def unit_name(text: object) -> str | None:
    """One spelling for each unit of length; None for pixels."""
    name = str(text or "").strip()
    if name.lower() in ("", "pixel", "pixels", "px"):
        return None
    return next((unit for unit, pattern in _SPELLINGS.items() if re.fullmatch(pattern, name, re.IGNORECASE)), name)


def in_unit(unit: str | None, other: str | None) -> float:
    """How long one `unit` is in the `other`. A missing unit is taken for the one beside it."""
    if unit == other or unit is None or other is None:
        return 1.0
    if unit not in _METRES or other not in _METRES:
        raise ValueError(f"Cannot convert {unit} to {other}. The known units are {', '.join(_METRES)}.")
    return float(f"{_METRES[unit] / _METRES[other]:.12g}")


@dataclass(frozen=True)
class Geometry:
    """What the user knows that the files do not say.

    Attributes:
        ignore: Voxels correspond as they are stored, whatever the headers say.
        reverse_axes: The prediction has its axes in the opposite order.
        is_volume: Three axes are those of a volume, whatever they seem to be.
    """

    ignore: bool = False
    reverse_axes: bool = False
    is_volume: bool = False

    def aligned(self, targets: list[Raster], pred: Raster) -> list[Raster]:
        """The prediction and then the targets, all on the first target's grid."""
        for raster in (*targets, pred):
            if raster.not_depth and len(raster.shape) == 3 and not self.is_volume:
                raise ValueError(
                    f"{raster.path} is {size_text(raster.shape)}, and one axis seems to hold {raster.not_depth}. Save "
                    "one label map a file, such as the argmax. If it is a volume, pass its three sizes as --spacing."
                )
        if self.reverse_axes:
            pred = pred.rearranged(list(reversed(range(len(pred.shape)))))
        first, as_stored = targets[0], self.ignore or self.reverse_axes
        others = [_onto(raster, first, self.ignore) for raster in targets[1:]]
        return [_onto(pred, first, as_stored), first, *others]


def _onto(raster: Raster, first: Raster, as_stored: bool) -> Raster:
    start = f"Geometry differs between {raster.path} and {first.path}"
    both_placed = not as_stored and raster.placements and first.placements and len(raster.shape) == len(first.shape)
    scale, gap = in_unit(raster.unit, first.unit) if not as_stored else 1.0, 0.0
    if both_placed:
        pairs = itertools.product(raster.placements, first.placements)
        fits = (_best_fit(raster.shape, own[:3] * scale, other[:3]) for own, other in pairs)
        gap, axes, flipped = min(fits)
        raster = raster.rearranged(axes, flipped) if flipped or axes != sorted(axes) else raster
    is_turned = raster.shape[::-1] == first.shape and not both_placed
    if raster.shape != first.shape:
        raise ValueError(
            f"Sizes differ: {raster.path} is {size_text(raster.shape)}, but {first.path} is {size_text(first.shape)}."
            + " If the prediction's axes are in the opposite order, pass --reverse-axes." * is_turned
        )
    if as_stored:
        return raster
    if is_turned and raster.x_first != first.x_first:
        raise ValueError(
            f"{raster.path} and {first.path} are of formats that order their axes differently, and their size fits "
            "both ways. Pass --reverse-axes if one is (z, y, x) and the other (x, y, z), as from SimpleITK; or "
            "--ignore-geometry if they hold the same array, as from nibabel."
        )
    unit, cure = first.unit or "mm", "Resample one onto the other, or pass --ignore-geometry if a header is wrong."
    if raster.spacing and first.spacing:
        sizes = np.multiply(raster.spacing, scale), np.array(first.spacing)
        if not np.allclose(*sizes, rtol=1e-3, atol=0):
            one, other = (" x ".join(f"{size:g}" for size in each) for each in sizes)
            raise ValueError(f"{start}: their voxels are {one} and {other} {unit}. {cure}")
        if not gap <= _VOXEL_TOLERANCE * min(first.spacing):
            raise ValueError(f"{start}: their origins or orientations put voxels up to {gap:.3g} {unit} apart. {cure}")
    return raster


def _best_fit(shape: tuple[int, ...], own: np.ndarray, other: np.ndarray) -> tuple[float, list[int], list[int]]:
    """How far apart the grids' corners are at most, after the order and the flips of axes that match them best."""
    directions = [matrix[:, :-1] / np.linalg.norm(matrix[:, :-1], axis=0) for matrix in (own, other)]
    cosines, dims = directions[0].T @ directions[1], len(shape)
    axes = list(max(itertools.permutations(range(dims)), key=lambda order: np.abs(cosines[order, range(dims)]).sum()))
    flipped = [axis for place, axis in enumerate(axes) if cosines[axis, place] < 0]
    corners = np.array(list(itertools.product(*((-0.5, length - 0.5) for length in shape))))
    moved = np.where(np.isin(range(dims), flipped), np.subtract(shape, 1) - corners, corners)[:, axes]
    ours, theirs = (points @ matrix[:, :-1].T + matrix[:, -1] for points, matrix in ((corners, own), (moved, other)))
    return float(np.linalg.norm(ours - theirs, axis=1).max()), axes, flipped
