"""Files as maps of class ids or region ids."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from torchseg_metrics.files.legends import Colour
from torchseg_metrics.files.raster import Raster
from torchseg_metrics.files.reading import Labels
from torchseg_metrics.files.runs import Runs, is_grey, used_indices

NO_REGION = -(2**31)
"""Void among region ids, unless the user names another."""
ONE_ID = ", with one id at most"


class _IdReader(ABC):
    """Ids mean the same in every folder."""

    void: int

    @abstractmethod
    def _ids(self, raster: Raster) -> np.ndarray: ...

    def read(self, raster: Raster) -> Labels:
        kind = "colours" if raster.rgb else "grey values" if raster.palette is None else "palette"
        if raster.nodata is None:
            return Labels(self._ids(_exact(raster)), kind, palette=raster.palette)
        ids = self._ids(replace(raster, values=np.where(raster.nodata, self._any_id(), raster.values)))
        return Labels(np.where(raster.nodata, self.void, ids.astype(np.int64)), f"{kind}, with nodata as void")

    def _any_id(self) -> int:
        return 0

    def check_folder(self, kinds: dict[str, Path]) -> None:
        return None


@dataclass
class RegionReader(_IdReader):
    """Any ids; in a colour file, every colour is a region."""

    void: int = NO_REGION

    def _ids(self, raster: Raster) -> np.ndarray:
        if raster.rgb:
            runs = Runs.of(raster.values, rgb=True)
            colours = _whole_numbers(raster.path, runs.values)
            # A grey keeps its value, so that black is the background and ignore_index has its meaning.
            return runs.paint(np.where(is_grey(colours), colours[:, 0], _packed(colours) + 2**48))
        if raster.palette is not None and is_grey(raster.palette).all():
            runs = Runs.of(raster.values)
            if _tells_apart(raster.palette, runs):
                return runs.paint(raster.palette[runs.values, 0])
        if raster.values.dtype.kind == "f":
            runs = Runs.of(raster.values)
            return runs.paint(_whole_numbers(raster.path, runs.values))
        # Stacked with a signed reference, uint64 would turn into floats.
        return raster.values.view(np.int64) if raster.values.dtype == np.uint64 else raster.values


@dataclass
class InstanceReader(RegionReader):
    """Ids above 0 are objects; in a colour file, every colour but black."""

    ignored: tuple[int, ...] = ()

    def read(self, raster: Raster) -> Labels:
        ids, kind, *_ = super().read(raster)
        found = np.setdiff1d(Runs.of(ids).values, (0, self.void, *self.ignored))
        if len(found) and found[0] < 0:
            raise ValueError(
                f"{raster.path} holds the id {found[0]}. The background is 0; for void pass --ignore-index."
            )
        return Labels(ids, kind + ONE_ID * (len(found) < 2))


@dataclass
class ClassReader(_IdReader):
    """Reads predictions and targets as class indices.

    Attributes:
        ids: The id that files store for each class.
        ignored: The ids that files store for void.
        colours: The id of each colour.
        id_map: The one of `ids` that each stored id stands for, if not itself.
        map_option: The option that gives such a map for these files.
        class_colours: For files in true colour, without `colours`: each colour's class, which is not mapped.
    """

    ids: Sequence[int]
    ignored: tuple[int, ...] = ()
    colours: Mapping[Colour, int] | None = None
    id_map: Mapping[int, int | None] | None = None
    map_option: str = "--target-map"
    class_colours: "ClassReader | None" = None
    _palette: dict[Colour, tuple[frozenset[int], Path]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.void = max(len(self.ids), 255)
        """What void is in the maps that this reader gives, unless a class's own id is ignored."""
        places: dict[int | None, int] = {id_: index for index, id_ in enumerate(self.ids)}
        self._index = dict.fromkeys(self.ignored, self.void)
        if self.id_map is None:
            self._index |= places  # type: ignore[arg-type]
            return
        if strangers := [label for label in self.id_map.values() if label is not None and label not in places]:
            raise ValueError(
                f"{self.map_option} names {strangers[0]}, which is none of the {len(places)} classes. For pixels to "
                "skip, write void."
            )
        mapped = {stored: places.get(label, self.void) for stored, label in self.id_map.items()}
        self._index = mapped | self._index if self.map_option == "--target-map" else self._index | mapped

    @property
    def ignored_indices(self) -> tuple[int, ...]:
        """`ignore_index` for the maps that this reader gives."""
        return self.void, *(self._index[id_] for id_ in self.ignored)

    def _any_id(self) -> int:
        return next(iter(self._index))

    def _ids(self, raster: Raster) -> np.ndarray:
        runs = Runs.of(raster.values, rgb=raster.rgb)
        if raster.rgb and self.class_colours is not None and not is_grey(runs.values).all():
            return self.class_colours._ids(raster)
        if raster.rgb:
            ids = self._from_colours(raster.path, _whole_numbers(raster.path, runs.values))
        elif raster.palette is not None:
            ids = self._from_palette(raster, raster.palette, runs)
        else:
            ids = _whole_numbers(raster.path, runs.values)
        indices, unknown = _look_up(ids, self._index)
        if unknown is not None:
            raise ValueError(f"{raster.path} holds the id {ids[unknown]}, but {self._known_ids()}")
        if ids is runs.values and ids.dtype == indices.dtype and np.array_equal(ids, indices):
            return raster.values
        return runs.paint(indices)

    def _known_ids(self) -> str:
        if self.id_map is not None:
            void = " For void, pass it as --ignore-index." * (self.map_option == "--target-map")
            return f"{self.map_option}, or the protocol's, does not list it.{void}"
        mapped = f"If ids stand for other classes, pass --protocol or {self.map_option}"
        mapped += ", such as --pred-map cityscapes for label ids." if self.map_option == "--pred-map" else "."
        if list(self.ids) == list(range(len(self.ids))):
            return (
                f"the {len(self.ids)} classes are 0 to {len(self.ids) - 1}. "
                f"Check --num-classes; pass --ignore-index for void, or --labels for sparse ids. {mapped}"
            )
        return f"--labels does not list it. List every id, the background's too; pass void as --ignore-index. {mapped}"

    def _from_colours(self, path: Path, colours: np.ndarray) -> np.ndarray:
        if self.colours is None:
            grey = is_grey(colours)
            if grey.all():
                return colours[:, 0]
            raise ValueError(
                f"{path} holds the colour {tuple(colours[grey.argmin()].tolist())}. "
                "Say which class each colour is with --colors voc, cityscapes or a file."
            )
        keys = _packed(np.array(list(self.colours))).tolist()
        ids, unknown = _look_up(_packed(colours), dict(zip(keys, self.colours.values(), strict=True)))
        if unknown is not None:
            raise ValueError(f"{path} holds the colour {tuple(colours[unknown].tolist())}, which --colors lacks")
        return ids

    def _from_palette(self, raster: Raster, palette: np.ndarray, runs: Runs) -> np.ndarray:
        if is_grey(palette).all():
            # GIF writers and PNG optimisers turn grey ids into a palette. Other grey palettes are for show.
            greys = set(palette[:, 0].tolist())
            if not _tells_apart(palette, runs):  # A placeholder.
                return runs.values
            if not self.colours or any((grey, grey, grey) not in self.colours for grey in greys):
                holds_ids = raster.renumbered or (greys <= self._index.keys() and greys not in ({0}, {0, 255}))
                return palette[runs.values, 0] if holds_ids else runs.values
        if self.colours is not None:
            # Palettes often end before void's index, or leave it black like a background.
            ids = runs.values.astype(np.int32)
            counted = (ids != len(palette) - 1) | (len(palette) - 1 not in self.ignored)
            ids[counted] = self._from_colours(raster.path, palette[ids[counted], :3])
            return ids
        self._check_numbering(raster.path, palette, runs)
        return runs.values

    def _check_numbering(self, path: Path, palette: np.ndarray, runs: Runs) -> None:
        """Editors and optimisers number each file's colours afresh, and then indices are not classes."""
        for index in used_indices(runs.values).tolist():
            colour = tuple(palette[index, :3].tolist())
            sharing = frozenset(np.flatnonzero((palette[:, :3] == colour).all(axis=1)).tolist())
            earlier, other = self._palette.setdefault(colour, (sharing, path))
            if not earlier & sharing:
                raise ValueError(
                    f"The colour {colour} is palette index {index} in {path} but {min(earlier)} in {other}, "
                    "so the indices are not class ids. Say which class each colour is with --colors."
                )


def _exact(raster: Raster) -> Raster:
    if raster.lossy:
        raise ValueError(
            f"{raster.path} has JPEG or other lossy compression, which alters ids. Save it again from its source as "
            "PNG."
        )
    colours = raster.values.reshape(-1, 3 if raster.rgb else 1)
    if raster.alpha is not None and np.ptp(raster.alpha) and not np.ptp(colours, axis=0).any():
        return Raster(raster.path, raster.alpha)
    return raster


def _tells_apart(grey_palette: np.ndarray, runs: Runs) -> bool:
    greys = grey_palette[used_indices(runs.values), 0].tolist()
    return len(set(greys)) == len(greys)


def _whole_numbers(path: Path, values: np.ndarray) -> np.ndarray:
    if values.dtype.kind != "f":
        return values.view(np.uint8) if values.dtype == bool else values
    whole = np.rint(values.astype(np.float64))
    # A NIfTI file's scale factor leaves ids a little off. NaN fails both comparisons.
    with np.errstate(invalid="ignore"):
        fits = (np.abs(values - whole) <= 1e-3) & (np.abs(whole) < 2.0**63)
    if not fits.all():
        raise ValueError(
            f"{path} holds {values[~fits][0]:g}, which is not an id. For the scores of one class use `binary`."
        )
    return whole.astype(np.int64)


def _packed(colours: np.ndarray) -> np.ndarray:
    red, green, blue = colours.astype(np.int64).T
    return red << 32 | green << 16 | blue


def _look_up(values: np.ndarray, table: Mapping[int, int]) -> tuple[np.ndarray, int | None]:
    """The table's entry for each value in the narrowest type, and the position of a value that has none."""
    keys = np.array(sorted(table))
    entries = np.array([table[key] for key in keys.tolist()])
    dtype = np.uint8 if entries.min() >= 0 and entries.max() <= 255 else np.int32
    places = np.searchsorted(keys, values).clip(max=len(keys) - 1)
    found = keys[places] == values
    return entries.astype(dtype)[places], None if found.all() else int(found.argmin())
