"""A stored mask, with what its format says about it."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

MAX_PIXELS = 2**30
_MAX_DEFLATE_RATIO = 1032


@dataclass(frozen=True)
class Raster:
    """One stored mask.

    Attributes:
        path: The file that holds it.
        values: Grey values or palette indices, 2D or 3D; with `rgb`, colours on one more axis, the last.
        rgb: Whether the file has colour channels.
        palette: Rows of (red, green, blue, alpha), one for every index in `values`.
        alpha: The alpha channel, unless the picture is opaque.
        lossy: Whether compression has altered the values.
        renumbered: Whether the format's writers choose palette indices as they please.
        full_scale: The value of white, where the file says that it is not its type's.
        white_is_zero: Whether a viewer shows the values inverted.
        nodata: Where the file says that it has no value.
        spacing: The voxel size along each axis, in `unit`.
        unit: The file's own, or None if it names none.
        placements: Ways to map a voxel's indices into the world, as (4, axes + 1) matrices; the likeliest first.
        x_first: Whether the format's axes are x, y, z. Pictures and most arrays have them the other way round.
        not_depth: What one of three axes seems to be, if not depth.
    """

    path: Path
    values: np.ndarray
    rgb: bool = False
    palette: np.ndarray | None = None
    alpha: np.ndarray | None = None
    lossy: bool = False
    renumbered: bool = False
    full_scale: int | None = None
    white_is_zero: bool = False
    nodata: np.ndarray | None = None
    spacing: tuple[float, ...] | None = None
    unit: str | None = None
    placements: tuple[np.ndarray, ...] = ()
    x_first: bool = False
    not_depth: str | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape[:-1] if self.rgb else self.values.shape

    def rearranged(self, axes: list[int], flipped: list[int] | None = None) -> "Raster":
        """With some axes `flipped`, and then only these `axes` in this order; the others have length 1."""
        dropped = [axis for axis in range(len(self.shape)) if axis not in axes]

        def moved(array: np.ndarray) -> np.ndarray:
            colours = list(range(len(self.shape), array.ndim))
            turned = np.flip(array, tuple(flipped or ())).transpose([*dropped, *axes, *colours])
            return np.ascontiguousarray(turned[(0,) * len(dropped)], dtype=array.dtype.newbyteorder("="))

        return replace(
            self,
            values=moved(self.values),
            alpha=None if self.alpha is None else moved(self.alpha),
            nodata=None if self.nodata is None else moved(self.nodata),
            spacing=self.spacing and tuple(self.spacing[axis] for axis in axes),
            placements=() if flipped else tuple(each[:, [*axes, -1]] for each in self.placements),
        )


def size_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def check_size(shape: tuple[int, ...]) -> None:
    """Refuse a mask from its header."""
    if math.prod(shape) > MAX_PIXELS:
        raise ValueError(f"its size, {size_text(shape)}, is above the limit of {MAX_PIXELS:,} pixels")


def check_room(claimed_bytes: int, stored_bytes: int, *, deflated: bool) -> None:
    """Refuse, before any memory is taken, a header that claims more than its file can hold."""
    if claimed_bytes > stored_bytes * (_MAX_DEFLATE_RATIO if deflated else 1):
        raise ValueError(f"it is cut short: its header claims {claimed_bytes:,} bytes, and it has {stored_bytes:,}")


def with_channels(path: Path, samples: np.ndarray, *, lossy: bool = False) -> Raster:
    """From grey, grey and alpha, RGB or RGBA on the last axis."""
    count, alpha = samples.shape[-1], samples[..., -1]
    is_opaque = count in (1, 3) or alpha.min() == alpha.max() > 0
    colour = samples[..., :3] if count >= 3 else samples[..., 0]
    return Raster(path, colour, rgb=count >= 3, alpha=None if is_opaque else alpha, lossy=lossy)
