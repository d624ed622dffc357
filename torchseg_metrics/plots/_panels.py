"""From label maps to coloured panels."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config
from torchseg_metrics._inputs.checks import ClassNames, class_name_list
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics.measures.block import BlockMeasure
from torchseg_metrics.measures.object_table import Status
from torchseg_metrics.plots._pixels import coloured, packed, panel, runs, strips
from torchseg_metrics.plots._scenes import OUTLINE, Scenes
from torchseg_metrics.plots._sheet import Legend, Row, sheet

WHITE, DARK, RIGHT, VOID = (255, 255, 255), (45, 45, 50), (228, 228, 228), (150, 150, 150)
# Each runs from a block error of 0 to one of 1. Blue and orange stay apart for colour-blind readers.
MISS = ((110, 180, 240), (8, 48, 140))
FALSE_ALARM = ((255, 180, 90), (175, 35, 0))
CONFUSION = ((215, 150, 225), (95, 15, 120))

_MAX_LEGEND_CLASSES, _SHADES = 24, 256
# Tableau's, without grey. Those that also mark errors come last.
_HUES = (2, 6, 8, 9, 5, 3, 4, 0, 1)
_GOLDEN = (5**0.5 - 1) / 2


def palette(count: int) -> Tensor:
    """uint8 (count, 3) colours, none of them grey. A label's colour does not depend on the count."""
    steps = torch.arange(count, dtype=torch.float64)
    hsv = torch.stack([steps * _GOLDEN % 1, 0.45 + 0.2 * (steps % 3), 0.95 - 0.25 * (steps % 2)], dim=1)
    colours = torch.from_numpy(hsv_to_rgb(hsv.numpy()))
    tableau = [colormaps["tab20"](2 * hue + pale)[:3] for pale in (0, 1) for hue in _HUES]
    colours[: len(tableau)] = torch.tensor(tableau)[:count]
    return (colours * 255).round().to(torch.uint8)


def _class_colours(config: Config, channels: int) -> Tensor:
    if config.has_channels:
        return palette(channels)
    objects = palette(config.num_classes - 1) if config.num_classes else torch.tensor([WHITE], dtype=torch.uint8)
    return torch.cat([torch.tensor([DARK], dtype=torch.uint8), objects])


def _label_panel(maps: Tensor, config: Config) -> Tensor:
    codes, colours = maps.numpy(), _class_colours(config, len(maps)).numpy()
    if not config.has_channels:
        table = packed([*colours, WHITE if config.has_class_axis else DARK, VOID])
        return panel(codes.shape[1:], lambda rows: coloured(codes[0, rows], table.take))

    def mixed(rows: slice) -> np.ndarray:
        """Overlapping masks get the mean of their colours."""
        masks = codes[:, rows] == 1
        layers, mix = masks.sum(axis=0), np.zeros((*masks.shape[1:], 3), np.int32)
        for colour, mask in zip(colours, masks, strict=True):
            mix[mask] += colour
        pixels = np.where(layers > 0, packed(mix // layers.clip(min=1)[..., None]), packed(DARK))
        return np.where((codes[:, rows] == config.void).all(axis=0), packed(VOID), pixels)

    return panel(codes.shape[1:], mixed)


def _class_legend(shown: Sequence[Tensor], config: Config, names: ClassNames | None) -> Legend:
    if not config.has_class_axis:
        return []
    colours = _class_colours(config, len(shown[0])).tolist()
    names = names if config.groups is None else list(config.groups)
    names = None if names is None else class_name_list(names, len(colours), config.ignored_labels)
    areas = torch.zeros(len(colours) + 2, dtype=torch.int64)
    for codes in shown:
        for strip in (codes.numpy()[:, rows] for rows in strips(codes.shape[1:])):
            counts = (strip == 1).sum(axis=(1, 2)) if config.has_channels else np.bincount(*runs(strip))
            areas[: len(counts)] += torch.from_numpy(counts).long()
    largest = areas[:-2].argsort(descending=True, stable=True)[:_MAX_LEGEND_CLASSES]
    labels = sorted(largest[areas[largest] > 0].tolist())
    legend = [(f"class {label}" if names is None else names[label], tuple(colours[label])) for label in labels]
    return legend + [("no class", WHITE)] * bool(areas[-2])


def _error_panel(batch: Batch, block: BlockMeasure) -> Tensor:
    config, (all_preds, all_target) = batch.config, (side.numpy() for side in batch.maps)
    all_shades = block.pixel_errors(batch).numpy()
    grounds = packed([WHITE, RIGHT, VOID])
    shaded = packed([np.linspace(*ramp, _SHADES).round() for ramp in (MISS, FALSE_ALARM, CONFUSION)])

    def is_object(codes: np.ndarray) -> np.ndarray:
        return (codes > 0) & (codes < batch.classes)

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


def _error_legend(config: Config) -> Legend:
    if config.has_channels:
        names = ["miss", "false alarm", "both"]
    elif (config.num_classes or 2) > 2:
        names = ["miss (taken for class 0)", "false alarm (on class 0)", "another wrong class"]
    else:
        names = ["miss", "false alarm"]
    middles = torch.tensor([MISS, FALSE_ALARM, CONFUSION]).sum(dim=1) // 2
    return [(name, tuple(colour)) for name, colour in zip(names, middles.tolist(), strict=False)]


def _class_panels(batch: Batch, block: BlockMeasure) -> dict[str, Tensor]:
    return {
        "Target": _label_panel(batch.target, batch.config),
        "Prediction": _label_panel(batch.preds, batch.config),
        "Errors (darker: higher block error)": _error_panel(batch, block),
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


def scene_row(scene: Scenes, title: str, config: Config, block: BlockMeasure) -> Row:
    """The panels of a batch of one on the CPU. Region ids get boundaries in place of errors."""
    preds, target, photo, objects = scene.unpadded()
    batch = Batch(preds, target, replace(config, spatial_dims=2, spacing=None))
    panels = {"Image": photo} if len(photo) else {}
    panels |= _region_panels(batch) if config.any_ids else _class_panels(batch, block)
    panels |= {"Objects": _object_panel(objects.numpy())} if len(objects) else {}
    aspect, axis, index = scene.layout[0, 2:].tolist()
    where = f"slice {index:.0f} of axis {axis:.0f}" if axis >= 0 else ""
    return Row(list(panels.items()), ", ".join(filter(None, (title, where))), aspect)


def _has_void(target: np.ndarray, config: Config) -> bool:
    found = ((target[:, rows] == config.void).all(axis=0).any() for rows in strips(target.shape[1:]))
    return config.void is not None and any(found)


def legends(scenes: Sequence[Scenes], config: Config, class_names: ClassNames | None) -> dict[str, Legend]:
    """What the colours in the rows of these scenes mean."""
    shown = [codes for scene in scenes for codes in scene.unpadded()[:2]]
    void: Legend = [("void", VOID)] * any(_has_void(target.numpy(), config) for target in shown[1::2])
    if config.any_ids:
        return {"Boundary": _BOUNDARY_LEGEND + void}
    objects = _OBJECT_LEGEND * bool(scenes[0].objects.shape[1])
    return {
        "Errors": _error_legend(config) + void,
        "Objects": objects,
        "Classes": _class_legend(shown, config, class_names),
    }


def draw_scenes(
    scenes: Sequence[Scenes],
    titles: Sequence[str],
    config: Config,
    block: BlockMeasure,
    class_names: ClassNames | None = None,
) -> Figure:
    """A row for each scene."""
    rows = [scene_row(scene, title, config, block) for scene, title in zip(scenes, titles, strict=True)]
    return sheet(rows, legends(scenes, config, class_names))
