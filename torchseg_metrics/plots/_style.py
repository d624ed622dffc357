"""The names and colours of a picture."""

import colorsys
import re
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from torchseg_metrics._inputs import Config
from torchseg_metrics._inputs.checks import ClassNames, as_python, class_name_list

Colour: TypeAlias = tuple[int, int, int]
Ramp: TypeAlias = tuple[Colour, Colour]
ClassColors: TypeAlias = Sequence[Sequence[int]]

WHITE, DARK, RIGHT, VOID = (255, 255, 255), (45, 45, 50), (228, 228, 228), (150, 150, 150)
# Each runs from a block error of 0 to one of 1. Blue and orange stay apart for colour-blind readers.
MISS = ((110, 180, 240), (8, 48, 140))
FALSE_ALARM = ((255, 180, 90), (175, 35, 0))
CONFUSION = ((215, 150, 225), (95, 15, 120))
_SPARE_RAMPS = ((90, 240, 240), (0, 165, 165)), ((255, 120, 190), (215, 0, 130)), ((110, 255, 90), (0, 190, 40))
_APART = 45  # as a distance between RGB values
_DISTINCT_COLOURS = 256
_BACKGROUND = re.compile(r"\W*_*(background|bg|unlabell?ed|void|none|empty|air|clear label|背景)_*\W*", re.IGNORECASE)


def _gaps(colours: np.ndarray, others: Any) -> np.ndarray:
    """From each colour to the nearest of some others."""
    return np.linalg.norm(colours[:, None] - np.reshape(others, (-1, 3)), axis=2).min(axis=1)


@cache
def _distinct() -> np.ndarray:
    """Each as far as can be from those before it, and none near a grey or an error's colour."""
    shades = product(np.arange(48) / 48, (0.3, 0.45, 0.6, 0.75), (0.45, 0.6, 0.72, 0.84))
    colours = (255 * np.array([colorsys.hsv_to_rgb(*shade) for shade in shades])).round()
    room = _gaps(
        colours, np.concatenate([np.linspace(*ramp, 8) for ramp in (MISS, FALSE_ALARM, CONFUSION, (DARK, WHITE))])
    )
    colours, room, chosen = colours[room > _APART + 5], 1.5 * room[room > _APART + 5], []
    for _ in range(min(_DISTINCT_COLOURS, len(colours))):
        chosen.append(colours[room.argmax()])
        room = np.minimum(room, _gaps(colours, chosen[-1]))
    return np.array(chosen, np.uint8)


def palette(count: int) -> np.ndarray:
    """uint8 (count, 3) colours. A label's colour does not depend on the count."""
    return _distinct()[np.arange(count) % len(_distinct())]


def _ramps_apart_from(colours: np.ndarray, count: int) -> list[Ramp]:
    """The usual ones, but for any that a class's colour is close to."""
    usual = [MISS, FALSE_ALARM, CONFUSION] if count > 1 else [FALSE_ALARM]
    room = {ramp: _gaps(np.linspace(*ramp, 8), colours).min() for ramp in (*usual, *_SPARE_RAMPS)}
    spare, ramps = sorted(_SPARE_RAMPS, key=room.__getitem__), []
    for ramp in usual:
        ramps.append(spare.pop() if room[ramp] < _APART and room[spare[-1]] > room[ramp] else ramp)
    return ramps * (3 // len(ramps))


class Style(NamedTuple):
    """For each class or channel a name and a colour; the ramps of misses, false alarms and mix-ups."""

    names: list[str]
    colours: np.ndarray
    ramps: list[Ramp]
    has_background: bool
    """Whether label 0 is the absence of an object. Without that, all wrong pixels are of one kind."""

    @property
    def void(self) -> Colour:
        """Its colour among the classes: the usual grey, unless a class has that, as Cityscapes' poles do."""
        choices = VOID, (0, 0, 0), (224, 224, 192)
        return choices[_gaps(np.array(choices), self.colours).clip(max=_APART).argmax()]


def style_of(config: Config, channels: int, class_names: ClassNames | None, class_colors: ClassColors | None) -> Style:
    """Class 0 is the background if it is left out of means, is named so, or is one of two without names."""
    count = channels if config.has_channels else config.num_classes or 2
    class_names = (class_names if config.has_class_axis else None) if config.groups is None else list(config.groups)
    names = class_name_list(
        [f"class {n}" for n in range(count)] if class_names is None else class_names, count, config.ignored_labels
    )
    has_background = config.has_channels or 0 in config.unscored_classes or bool(_BACKGROUND.fullmatch(names[0]))
    has_background |= count == 2 and names[0] in ("0", "class 0")
    if not config.has_class_axis:
        colours = np.array([DARK, WHITE])
    elif class_colors is None or config.groups is not None:
        colours = palette(count) if config.has_channels or not has_background else np.array([DARK, *palette(count - 1)])
    else:
        colours = np.array(as_python(class_colors))
        if colours.shape != (count, 3) or colours.dtype.kind not in "iu" or (colours != colours.clip(0, 255)).any():
            raise ValueError(f"class_colors needs red, green and blue from 0 to 255 for each of the {count} classes.")
    ramps = _ramps_apart_from(colours, 3 if has_background else 1)
    return Style(names, colours.astype(np.uint8), ramps, has_background)
