"""From label maps to coloured panels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics.measures.block import BlockMeasure
from torchseg_metrics.measures.object_table import Status
from torchseg_metrics.plots._pixels import coloured, packed, panel, runs, strips
from torchseg_metrics.plots._scenes import OUTLINE, Scenes
from torchseg_metrics.plots._sheet import Legend, Row, is_drawable, sheet
from torchseg_metrics.plots._style import DARK, RIGHT, VOID, WHITE, Style, palette

_MAX_LEGEND_CLASSES, _SHADES = 24, 256


def _label_panel(maps: Tensor, config: Config, style: Style) -> Tensor:
    codes, colours = maps.numpy(), style.colours
    if not config.has_channels:
        table = packed([*colours, WHITE if config.has_class_axis else DARK, style.void])
        return panel(codes.shape[1:], lambda rows: coloured(codes[0, rows], table.take))

    def mixed(rows: slice) -> np.ndarray:
        """Overlapping masks get the mean of their colours."""
        masks = codes[:, rows] == 1
        layers, mix = masks.sum(axis=0), np.zeros((*masks.shape[1:], 3), np.int32)
        for colour, mask in zip(colours, masks, strict=True):
            mix[mask] += colour
        pixels = np.where(layers > 0, packed(mix // layers.clip(min=1)[..., None]), packed(DARK))
        return np.where((codes[:, rows] == config.void).all(axis=0), packed(style.void), pixels)

    return panel(codes.shape[1:], mixed)


def _class_legend(scenes: Sequence[Scenes], config: Config, style: Style) -> Legend:
    if not config.has_class_axis:
        return []
    areas, lost = np.zeros(len(style.names) + 2), np.zeros((2, len(style.names)), bool)
    for scene in scenes:
        lost[:, : scene.lost.shape[2]] |= scene.lost[0].numpy()
        for codes in scene.unpadded()[:2]:
            for strip in (codes.numpy()[:, rows] for rows in strips(codes.shape[1:])):
                counts = (strip == 1).sum(axis=(1, 2)) if config.has_channels else np.bincount(*runs(strip))
                areas[: len(counts)] += counts
    areas[:-2][lost.any(axis=0)] = np.inf
    largest = (-areas[:-2]).argsort(kind="stable")[:_MAX_LEGEND_CLASSES]
    legend: Legend = []
    for label in sorted(largest[areas[largest] > 0].tolist()):
        fate = ", ".join(word for word, classes in zip(("invented", "missed"), lost, strict=True) if classes[label])
        legend.append((style.names[label] + f" ({fate})" * bool(fate), tuple(style.colours[label].tolist())))
    return legend + [("no class", WHITE)] * bool(areas[-2])


def _shadow_panels(shadows: Tensor, config: Config, style: Style) -> dict[str, Tensor]:
    colours = packed([DARK, *(style.colours if config.has_class_axis else [WHITE])])
    captions = "Invented altogether, through all slices", "Missed altogether, through all slices"

    def painted(marks: np.ndarray) -> Tensor:
        return panel(marks.shape, lambda rows: coloured(marks[rows], colours.take))

    sides = list(zip(captions, shadows.numpy(), strict=False))[::-1]
    return {caption: painted(marks) for caption, marks in sides if marks.any()}


def _error_panel(batch: Batch, block: BlockMeasure, style: Style) -> Tensor:
    config, (all_preds, all_target) = batch.config, (side.numpy() for side in batch.maps)
    all_shades = block.pixel_errors(batch).numpy()
    grounds = packed([WHITE, RIGHT, VOID])
    shaded = packed([np.linspace(*ramp, _SHADES).round() for ramp in style.ramps])

    def is_object(codes: np.ndarray) -> np.ndarray:
        return (codes >= style.has_background) & (codes < batch.classes)

    def paint(rows: slice) -> np.ndarray:
        preds, target = (side[:, rows].reshape(len(side), -1) for side in (all_preds, all_target))
        ground = is_object(target).any(axis=0).view(np.uint8) + (target == config.void).all(axis=0) * np.uint8(2)
        pixels, wrong = coloured(ground, grounds.take), preds != target
        if config.has_channels:
            wrong[list(config.unscored_classes)] = False
        places = np.flatnonzero(wrong.any(axis=0))
        predicted, actual = is_object(preds[:, places]), is_object(target[:, places])
        wrong = wrong[:, places] & (predicted | actual | (not batch.labels.start))
        # A background pixel with no class is a miss of class 0.
        kinds = (wrong & (actual | ~predicted)).any(axis=0) + 2 * (wrong & predicted).any(axis=0)
        shades = (all_shades[:, rows].reshape(len(preds), -1)[:, places] * wrong).max(axis=0)
        # The root spreads the small errors, which are the common ones.
        levels = (np.sqrt(shades) * (_SHADES - 1) + 0.5).astype(np.intp)
        pixels[places] = np.where(kinds > 0, shaded[kinds - 1, levels], pixels[places])
        return pixels.reshape(-1, all_target.shape[2])

    return panel(all_target.shape[1:], paint)


def _error_legend(config: Config, style: Style) -> Legend:
    if config.has_channels:
        names = ["miss", "false alarm", "both"]
    elif not style.has_background:
        names = ["wrong class"]
    else:
        names = ["miss", "false alarm", "another wrong class"][: len(style.names)]
    middles = np.sum(style.ramps, axis=1) // 2
    return [*((name, tuple(colour)) for name, colour in zip(names, middles.tolist(), strict=False)), ("right", RIGHT)]


def _class_panels(batch: Batch, block: BlockMeasure, style: Style) -> dict[str, Tensor]:
    return {
        "Target": _label_panel(batch.target, batch.config, style),
        "Prediction": _label_panel(batch.preds, batch.config, style),
        "Errors (darker: higher block error)": _error_panel(batch, block, style),
    }


_BOUNDARY_LEGEND: Legend = [
    ("in the target only", (20, 100, 210)),
    ("in the prediction only", (240, 120, 10)),
    ("in both", DARK),
]


def _region_panel(ids: np.ndarray, target: np.ndarray, void: int | None) -> Tensor:
    regions = np.unique(np.concatenate([np.unique(runs(ids[rows])[0]) for rows in strips(ids.shape)]))
    colours = packed(palette(len(regions)))

    def paint(rows: slice) -> np.ndarray:
        pixels = coloured(ids[rows], lambda values: colours[regions.searchsorted(values)])
        if void is not None:
            pixels[target[rows] == void] = packed(VOID)
        return pixels

    return panel(ids.shape, paint)


def _region_panels(batch: Batch) -> dict[str, Tensor]:
    (preds, target), void = (side[0].numpy() for side in batch.maps), batch.config.void
    flags, colours = batch.edge_flags()[:, 0].numpy(), packed([WHITE, *(each for _, each in _BOUNDARY_LEGEND), VOID])

    def boundaries(rows: slice) -> np.ndarray:
        predicted, actual = flags[:, rows] & BETWEEN_LABELS
        skipped = 0 if void is None else (target[rows] == void) * np.uint8(4)
        return coloured(actual + 2 * predicted + skipped, colours.take)

    return {
        "Target": _region_panel(target, target, void),
        "Prediction": _region_panel(preds, target, void),
        "Boundaries": panel(target.shape, boundaries),
    }


_OBJECT_LEGEND: Legend = [
    ("matched", (165, 215, 175)),
    ("missed", (40, 115, 215)),
    ("invented", (240, 125, 20)),
    ("missed and invented", (150, 70, 175)),
]


def _object_panel(objects: np.ndarray) -> Tensor:
    matched, missed, invented, both = (colour for _, colour in _OBJECT_LEGEND)
    table = np.full((2, OUTLINE, 2, OUTLINE, 3), WHITE)  # by the outline and the status of each side
    table[:, Status.FORGIVEN] = VOID
    table[:, Status.MATCHED] = table[..., Status.MATCHED, :] = matched
    table[:, Status.INVENTED], table[..., Status.MISSED, :] = invented, missed
    table[:, Status.INVENTED, :, Status.MISSED] = both
    table[1] = table[1] * 2 // 3
    table[:, :, 1] = table[:, :, 1] // 2
    colours = packed(table).ravel()
    return panel(
        objects.shape[1:], lambda rows: coloured(objects[0, rows] * (2 * OUTLINE) + objects[1, rows], colours.take)
    )


def scene_row(scene: Scenes, title: str, config: Config, block: BlockMeasure, style: Style) -> Row:
    """The panels of a batch of one on the CPU. Region ids get boundaries in place of errors."""
    preds, target, photo, objects, shadows = scene.unpadded()
    batch = Batch(preds, target, replace(config, spatial_dims=2, spacing=None))
    panels = {"Image": photo} if len(photo) else {}
    panels |= _region_panels(batch) if config.any_ids else _class_panels(batch, block, style)
    panels |= {"Objects": _object_panel(objects.numpy())} if len(objects) else {}
    panels |= _shadow_panels(shadows, config, style)
    aspect, axis, index = scene.layout[0, 2:].tolist()
    where = f"slice {index:.0f} of axis {axis:.0f}" if axis >= 0 else ""
    return Row(list(panels.items()), ", ".join(filter(None, (title, where))), aspect)


def _has_void(target: np.ndarray, config: Config) -> bool:
    found = ((target[:, rows] == config.void).all(axis=0).any() for rows in strips(target.shape[1:]))
    return config.void is not None and any(found)


def legends(scenes: Sequence[Scenes], config: Config, style: Style) -> dict[str, Legend]:
    """What the colours in the rows of these scenes mean."""
    shown = [codes for scene in scenes for codes in scene.unpadded()[:2]]
    void: Legend = [("void", VOID)] * any(_has_void(target.numpy(), config) for target in shown[1::2])
    if config.any_ids:
        return {"Boundary": _BOUNDARY_LEGEND + void}
    objects = _OBJECT_LEGEND * bool(scenes[0].objects.shape[1])
    return {
        "Errors": _error_legend(config, style) + void,
        "Objects": objects,
        "Classes": _class_legend(scenes, config, style) + [("void", style.void)] * (bool(void) and style.void != VOID),
    }


def drawable(style: Style) -> Style:
    """With numbers in place of the names that no installed font can show."""
    return style._replace(names=[name if is_drawable(name) else f"class {n}" for n, name in enumerate(style.names)])


def draw_scenes(
    scenes: Sequence[Scenes], titles: Sequence[str], config: Config, block: BlockMeasure, style: Style
) -> Figure:
    """A row for each scene."""
    rows = [scene_row(scene, title, config, block, style) for scene, title in zip(scenes, titles, strict=True)]
    return sheet(rows, legends(scenes, config, drawable(style)))
