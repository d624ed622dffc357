"""Files as masks of one object class: what the picture shows, cut at a threshold."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.special import expit

from torchseg_metrics.files.decoding import Raster
from torchseg_metrics.files.runs import Runs, is_grey, used_indices

VOID = 255

_FULL_SCALES = (1, 255, 65535)
_ROUNDING = 1e-3  # Resampled and rescaled floats overshoot their range a little.
_VOC_VOID = (224, 224, 192)


@dataclass(frozen=True)
class Shades:
    """How bright each run of a file is, before the folder's full scale is known.

    Attributes:
        path: The file.
        runs: Its runs.
        brightness: One value a run; bool where the file alone says what is object.
        ignored: The runs that hold `ignore_index`.
        extremes: Of the other values above 0, the least and the two greatest.
    """

    path: Path
    runs: Runs
    brightness: np.ndarray
    ignored: np.ndarray
    extremes: frozenset[float]


@dataclass
class _Range:
    """The values met in those files of a folder that store the same type, each with a file that has it."""

    values: dict[float, Path] = field(default_factory=dict)
    has_ignored: bool = False
    scale_in_use: int | None = None


@dataclass
class BinaryReader:
    """Reads one folder. Full scale belongs to the folder, so it is learned while the files go by.

    Attributes:
        is_target: Whether `ignore_index` marks void here.
        threshold: The share of full scale that an object pixel exceeds.
        ignore_index: The stored value of void.
        from_logits: Whether values are logits.
        nonzero: Whether every value but 0 is object.
        soft: Whether to take values for shades even where they look like ids.
    """

    is_target: bool
    threshold: float = 0.5
    ignore_index: int | None = None
    from_logits: bool = False
    nonzero: bool = False
    soft: bool = False
    _ranges: dict[str, _Range] = field(default_factory=dict)

    def prepare(self, raster: Raster) -> Shades:
        """The work that needs this file alone. Safe on any thread."""
        if raster.alpha is not None and (raster.alpha.min() != raster.alpha.max() or not raster.alpha.any()):
            raster = Raster(raster.path, raster.alpha)
        runs = Runs.of(raster.values, rgb=raster.rgb)
        stored = runs.values.max(axis=1) if raster.rgb else runs.values
        if raster.palette is not None and self._holds_void_as_a_grey(raster, raster.palette):
            stored = raster.palette[stored, 0]
            raster = replace(raster, palette=None)
        ignored = np.zeros(len(stored), bool)
        if self.ignore_index is not None and stored.dtype != bool:
            ignored = stored == self.ignore_index
            if raster.rgb:
                ignored &= is_grey(runs.values)
        brightness = self._brightness(raster, stored, ignored)
        extremes = _extremes(raster.path, brightness[~ignored]) if brightness.dtype != bool else frozenset()
        return Shades(raster.path, runs, brightness, ignored, extremes)

    def admit(self, shades: Shades) -> bool:
        """Learn from a file. False if it changes the scale of masks already given, or they look like ids."""
        if shades.brightness.dtype == bool:
            return True
        known = self._ranges.setdefault(_storage(shades), _Range())
        values = dict.fromkeys(shades.extremes, shades.path) | known.values
        ordered = sorted(values)
        known.values = {value: values[value] for value in ordered[:1] + ordered[-2:]}
        known.has_ignored |= bool(shades.ignored.any())
        return known.scale_in_use in (None, self._scale(known)) and not self._objection(known)

    def settle(self) -> None:
        """Having admitted every file, refuse a folder that cannot be binary masks."""
        for known in self._ranges.values():
            known.scale_in_use = None
            if objection := self._objection(known):
                raise ValueError(objection)

    def labels(self, shades: Shades) -> np.ndarray:
        """1 for object, 0 for the rest and `VOID` for a target's ignored pixels."""
        is_object = shades.brightness
        if is_object.dtype != bool:
            known = self._ranges[_storage(shades)]
            scale = self._scale(known)
            if shades.extremes or (shades.ignored.any() and not self.is_target):
                known.scale_in_use = scale  # A blank file is blank at any scale.
            cut = self.threshold * scale
            is_object = shades.brightness > (cut if is_object.dtype.kind == "f" else math.floor(cut + 1e-9))
            if self.ignore_index is not None and self.ignore_index > scale:
                is_object &= ~shades.ignored
        labels = is_object.astype(np.uint8)
        if self.is_target:
            labels[shades.ignored] = VOID
        return shades.runs.paint(labels)

    def _holds_void_as_a_grey(self, raster: Raster, palette: np.ndarray) -> bool:
        """GIF writers and PNG optimisers turn grey values into a palette, and renumber them."""
        greys = set(palette[:, 0].tolist())
        if self.ignore_index is None or not is_grey(palette).all() or len(greys) == 1:
            return False
        return raster.renumbered or (len(greys) == 3 and greys == {0, 1, self.ignore_index})

    def _brightness(self, raster: Raster, stored: np.ndarray, ignored: np.ndarray) -> np.ndarray:
        if stored.dtype.kind == "f" and np.isnan(stored).any():
            raise ValueError(f"{raster.path} holds NaN")
        if self.from_logits:
            return expit(stored.astype(np.float64))
        if raster.palette is not None:
            stored = self._through_palette(raster, raster.palette, stored, ignored)
        if raster.white_is_zero:
            stored = ~stored if raster.step == 1 else 255 // raster.step - stored
        if self.nonzero:
            if raster.lossy:
                raise ValueError(f"{raster.path} has JPEG compression, whose noise --nonzero would count")
            return (stored != 0) & ~ignored
        return stored * raster.step if raster.step > 1 and stored.max() > 1 else stored

    def _through_palette(
        self, raster: Raster, palette: np.ndarray, indices: np.ndarray, ignored: np.ndarray
    ) -> np.ndarray:
        used = used_indices(indices[~ignored] if self.is_target else indices)
        colours, alpha = palette[used, :3], palette[used, 3]
        if (colours == colours[:1]).all():
            if alpha.size and (alpha.min() != alpha.max() or not alpha.any()):
                return palette[:, 3][indices]
            if len(used) > 1:  # The palette is a placeholder.
                return indices
        if is_grey(colours).all():
            return palette[:, 0][indices]
        if self.is_target and self.ignore_index is None and used[-1] == VOID and not self.soft:
            others = set(used.tolist()) - {0, VOID}
            if others == {1} or (others and tuple(palette[VOID, :3]) == _VOC_VOID):
                raise ValueError(
                    f"{raster.path} has palette index 255 beside its objects. If that marks void, "
                    "pass --ignore-index 255; if it is object too, pass --soft."
                )
        shown = ~is_grey(palette) | (palette[:, 0] > (0 if self.nonzero else self.threshold * 255))
        # A prediction's void is no object, unless 255 is simply its index for the object.
        return shown[indices] & ~(ignored & shown[indices[~ignored]].any())

    def _scale(self, known: _Range) -> int:
        peak = max(known.values, default=0)
        # Targets of 0, 1 and void often go with predictions of 0 and 255, where 255 is the object.
        if known.has_ignored and not self.is_target and peak != 1:
            peak = max(peak, self.ignore_index or 0)
        return next((scale for scale in _FULL_SCALES if peak <= scale + _ROUNDING), _FULL_SCALES[-1])

    def _objection(self, known: _Range) -> str | None:
        scale = self._scale(known)
        between = [value for value in known.values if value < scale]
        if scale == 1 or not between or self.soft:
            return None
        least, top, peak = min(between), max(between), max(known.values)
        if top == 1 and peak == scale:
            return (
                f"Values are only 0, 1 ({known.values[top]}) and {scale} ({known.values[peak]}). "
                f"If {scale} marks void, pass --ignore-index {scale}; if both are object, pass --nonzero."
            )
        if self.is_target:
            # Anti-aliased and soft targets reach full scale, and have shades on both sides of one half.
            looks_like_ids = top <= scale / 2 or (peak < 0.95 * scale and least <= scale / 8)
        else:
            looks_like_ids = top <= scale * min(self.threshold, 1 / 8)
        if not looks_like_ids:
            return None
        return (
            f"{known.values[top]} holds {top:g}: the values there look like ids, not shades of an object "
            "mask. For class ids use `classes` (with --ignore-index for void), and for instances "
            "`regions`. Or pass --nonzero to take every id for object, or --soft if they are shades."
        )


def _storage(shades: Shades) -> str:
    """An 8-bit file cannot share the full scale of a 16-bit one, nor probabilities that of either."""
    dtype = shades.brightness.dtype
    return "float" if dtype.kind == "f" else "narrow" if dtype.itemsize == 1 else "wide"


def _extremes(path: Path, values: np.ndarray) -> frozenset[float]:
    low, high = values.min(initial=0).item(), values.max(initial=0).item()
    if low < -_ROUNDING or high > _FULL_SCALES[-1]:
        raise ValueError(
            f"{path} holds {low if low < -_ROUNDING else high:g}, which is no shade of a mask. "
            "For predicted logits pass --from-logits, for void --ignore-index, and for ids --nonzero."
        )
    positive = values[values > 0]
    if not positive.size:
        return frozenset()
    second = positive[positive < high].max(initial=positive.min())
    return frozenset((positive.min().item(), second.item(), high))
