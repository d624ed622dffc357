"""Files as masks of one object class.

Each is read by itself, as the picture that it shows. Black with one other value, or with flat colours, is a mask.
Anything else is a soft map, which is cut at a share of its type's full scale. A folder can only refuse.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import expit

from torchseg_metrics._inputs.hints import is_overshoot
from torchseg_metrics.files.picture import Picture, picture_of
from torchseg_metrics.files.raster import Raster
from torchseg_metrics.files.reading import Labels

VOID = 255

_MIN_SOFT_VALUES = 6
_OTHER_READINGS = (
    "For class ids use `classes`, with --ignore-index for void, and for instances `regions`. Or pass --nonzero to take "
    "every id for object, --soft if they are shades, or both for targets of ids and soft predictions."
)
# The kinds of file, as reports name them.
_ZERO_ONE, _WHITE, _DARK, _COLOURS = "0/1", "white on black", "one dark value on black", "colours on black"
_SHADES, _FAINT, _JPEG, _FLOAT_SHADES = "shades", "faint shades", "JPEG shades", "float shades to 255"
_PROBABILITIES, _LOGITS, _POSITIVE_LOGITS = "probabilities", "logits", "logits above 0"
_OF_WHITE = _SHADES, _FAINT, _JPEG, _FLOAT_SHADES


@dataclass(frozen=True)
class BinaryReader:
    """Reads one folder, by the command's options. Only in a target do the `ignored` values mark void."""

    is_target: bool
    threshold: float = 0.5
    ignored: tuple[int, ...] = ()
    from_logits: bool = False
    nonzero: bool = False
    soft: bool = False
    mixed: bool = False
    full_scale: float | None = None
    background: tuple[int, ...] | None = None
    keeps_scores: bool = False

    def read(self, raster: Raster) -> Labels:
        """1 for object, 0 for the rest and `VOID` for a target's ignored pixels."""
        picture = picture_of(raster, self.ignored)
        ignored, others = picture.ignored, picture.brightness[~picture.ignored].max(initial=0)
        if not self.is_target and picture.scale in self.ignored:
            # Targets of 0, 1 and void often go with predictions in which 255 is the object, or a shade.
            ignored = ignored & bool(others == 1 or (others and (picture.is_coloured or self._takes_all)))
        elif not (self.is_target or picture.is_coloured or self._takes_all) and ignored.any():
            ignored = ignored & (len(np.unique(picture.brightness)) < _MIN_SOFT_VALUES)  # In a soft map it is a shade.
        shares, kind = self._shares(picture, np.where(ignored, 0, picture.brightness), raster)
        # A share that equals the threshold in decimals is not above it.
        is_object = shares if shares.dtype == bool else shares > self.threshold + 1e-12 * (kind in _OF_WHITE)
        void = np.uint8(VOID * self.is_target)
        labels = picture.runs.paint(np.where(ignored, void, is_object))
        scores = (
            picture.runs.paint(np.where(ignored, 0, shares).astype(np.float64).clip(0, 1))
            if self.keeps_scores
            else None
        )
        return Labels(labels if raster.nodata is None else np.where(raster.nodata, void, labels), kind, scores)

    @property
    def _takes_all(self) -> bool:
        return self.nonzero and (self.is_target or not self.soft)

    def _shares(self, picture: Picture, values: np.ndarray, raster: Raster) -> tuple[np.ndarray, str]:
        """A mask's bools or a soft map's probabilities, and the kind of file."""
        least, most, scale = values.min().item(), values.max().item(), self.full_scale or picture.scale
        if self.from_logits:
            return expit(values.astype(np.float64)), _LOGITS if least < 0 else _POSITIVE_LOGITS
        if raster.lossy and (self._takes_all or self.background):
            raise ValueError(f"{raster.path} has JPEG compression, whose noise --nonzero or a background would count")
        if self.background is not None:
            return (picture.colours != self.background).any(axis=1), "all but the background"
        if picture.is_coloured and picture.brightness.min() > 0:
            raise ValueError(
                f"{raster.path} is in colour, with no black for a background. Name the background with "
                f"--{'target' if self.is_target else 'pred'}-background; its first pixel is "
                f"{','.join(map(str, picture.colours[0].tolist()))}."
            )
        if self._takes_all:
            return values != 0, "every value but 0"
        is_float, has_two = values.dtype.kind == "f", not ((values != 0) & (values != most)).any()
        if is_float and most < 2 and not self.full_scale and (least >= 0 or is_overshoot(least, most) or self.soft):
            return values, _PROBABILITIES
        if least < 0:
            raise ValueError(
                f"{raster.path} holds {least:g}. For logits pass --from-logits, and for void --ignore-index."
            )
        if most == 0:
            return values > 0, "blank"
        if not (raster.lossy or self.full_scale):
            if picture.is_coloured and (has_two or (picture.is_flat(values) and not self.soft)):
                return values > 0, _COLOURS
            wants_shades = not self.is_target and (self.soft or self.threshold != 0.5)
            if has_two and (most in (1, scale) or (least == 0 and not wants_shades)):
                return values > 0, _WHITE if most > scale / 2 else _ZERO_ONE if most == 1 else _DARK
        if most > scale * (1.5 if is_float else 1):
            raise ValueError(f"{raster.path} holds {most:g}, which is above white. {_OTHER_READINGS} See --full-scale.")
        scale = min(scale, 255) if self.is_target and most <= 255 else scale  # No target is that faint.
        is_graded = bool(((values > scale / 2) & (values < scale)).any())
        if self.is_target and not (self.soft or raster.lossy):
            levels = np.unique(values).tolist()
            is_soft = is_graded and most >= scale and (len(levels) >= _MIN_SOFT_VALUES or not picture.is_flat(values))
            if not (least <= scale / 2 < most and (is_soft or len(levels) == 2)):
                shown = ", ".join(f"{level:g}" for level in levels[:5]) + ", ..." * (len(levels) > 5)
                void = f"If {most:g} marks void, pass --ignore-index {most:g}. " * (most == scale and not is_graded)
                cure = "Say what each is with --target-map, as in 0=0,85=void,255=1"
                cure += ", or for CDnet pass --protocol cdnet. " if {*levels} <= {0, 50, 85, 170, 255} else ". "
                raise ValueError(
                    f"{raster.path} holds {shown}, which look like ids, not shades. {void}{cure}{_OTHER_READINGS}"
                )
        kind = _JPEG if raster.lossy else _FLOAT_SHADES if is_float else _SHADES
        return np.divide(values, scale, dtype=np.float64), kind if is_graded or (
            raster.lossy and most == scale
        ) else _FAINT

    def check_folder(self, kinds: dict[str, Path]) -> None:
        """Refuse a folder whose kinds of file, each with an example, could be mistaken for one another."""
        if _POSITIVE_LOGITS in kinds and _LOGITS not in kinds:
            raise ValueError(
                f"{kinds[_POSITIVE_LOGITS]} and those beside it are never negative. Leave out --from-logits."
            )
        if self.full_scale:
            return
        if _FAINT in kinds and not (
            kinds.keys() & {_SHADES, _JPEG, _FLOAT_SHADES} or self.soft or self.threshold != 0.5
        ):
            raise ValueError(
                f"{kinds[_FAINT]} is no mask of two values, yet no file there has a shade above half of white: they "
                f"look like ids. If 255 marks void, pass --ignore-index 255. {_OTHER_READINGS} If white is less, pass "
                "--full-scale."
            )
        faint = [(mask, soft) for mask in (_ZERO_ONE, _DARK) for soft in (_SHADES, _FAINT, _FLOAT_SHADES)]
        cures = (
            {}
            if self.is_target
            else dict.fromkeys([*faint, (_PROBABILITIES, _FLOAT_SHADES)], "is a faint soft map, --full-scale 255")
        )
        if self.ignored == (() if self.is_target else (VOID,)):
            cures[_ZERO_ONE, _WHITE] = "is ids and white marks void, --ignore-index 255 with no void in predictions"
        for (one, other), cure in cures.items():
            if one in kinds and other in kinds and not self.mixed:
                raise ValueError(
                    f"{kinds[one]} is {one}, but {kinds[other]} is {other}. If each is what it looks like, pass "
                    f"--mixed; if the first {cure}."
                )
