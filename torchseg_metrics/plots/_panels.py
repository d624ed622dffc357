"""From label maps to coloured panels."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from torch import Tensor
from torchvision.utils import draw_segmentation_masks

from torchseg_metrics._inputs import Batch, Config
from torchseg_metrics._inputs.checks import ClassNames, class_name_list
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics.measures.block import BlockMeasure
from torchseg_metrics.plots._scenes import Scenes
from torchseg_metrics.plots._sheet import Colour, Legend, Row, filled, sheet

WHITE, DARK, RIGHT, VOID = (255, 255, 255), (45, 45, 50), (228, 228, 228), (150, 150, 150)
# Each runs from a block error of 0 to one of 1. Blue and orange stay apart for colour-blind readers.
MISS = ((110, 180, 240), (8, 48, 140))
FALSE_ALARM = ((255, 180, 90), (175, 35, 0))
CONFUSION = ((215, 150, 225), (95, 15, 120))

_MAX_LEGEND_CLASSES = 24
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


def _painted(panel: Tensor, mask: Tensor, colour: Colour) -> Tensor:
    return draw_segmentation_masks(panel, mask, alpha=1, colors=colour)


def _void(target: Tensor, config: Config) -> Tensor:
    """(H, W): where every channel is void."""
    if config.void is None:
        return torch.zeros_like(target[0], dtype=torch.bool)
    return (target == config.void).all(dim=0)


def _class_colours(config: Config, channels: int) -> Tensor:
    if config.multilabel:
        return palette(channels)
    objects = palette(config.num_classes - 1) if config.num_classes else torch.tensor([WHITE], dtype=torch.uint8)
    return torch.cat([torch.tensor([DARK], dtype=torch.uint8), objects])


def _label_panel(codes: Tensor, config: Config) -> Tensor:
    colours = _class_colours(config, len(codes))
    if config.multilabel:
        # Overlapping masks get the mean of their colours.
        mix, layers = torch.zeros(3, *codes.shape[1:], dtype=torch.int32), (codes == 1).sum(dim=0)
        for colour, channel in zip(colours, codes, strict=True):
            mix += colour[:, None, None] * (channel == 1)
        panel = _painted((mix // layers.clamp(min=1)).to(torch.uint8), layers == 0, DARK)
        return _painted(panel, _void(codes, config), VOID)
    no_class = WHITE if config.has_class_axis else DARK
    return torch.cat([colours, colours.new_tensor([no_class, VOID])]).T[:, codes[0].long()]


def _class_legend(shown: Sequence[Tensor], config: Config, names: ClassNames | None) -> Legend:
    if not config.has_class_axis:
        return []
    colours = _class_colours(config, len(shown[0])).tolist()
    names = None if names is None else class_name_list(names, len(colours), config.ignore_index)
    areas = torch.zeros(len(colours) + 2, dtype=torch.int64)
    for codes in shown:
        counts = (codes == 1).sum(dim=(1, 2)) if config.multilabel else codes.flatten().bincount()
        areas[: len(counts)] += counts
    largest = areas[:-2].argsort(descending=True, stable=True)[:_MAX_LEGEND_CLASSES]
    labels = sorted(largest[areas[largest] > 0].tolist())
    legend = [(f"class {label}" if names is None else names[label], tuple(colours[label])) for label in labels]
    return legend + [("no class", WHITE)] * bool(areas[-2])


def _error_panel(batch: Batch, block: BlockMeasure) -> Tensor:
    preds, target, config = batch.preds, batch.target, batch.config
    predicted, actual = ((codes > 0) & (codes < batch.classes) for codes in (preds, target))
    wrong = (preds != target) & (predicted | actual | (not batch.labels.start))
    if config.multilabel:
        wrong[list(config.unscored_classes)] = False
    # A background pixel with no class is a miss of class 0.
    missed, alarm = (wrong & (actual | ~predicted)).any(dim=0), (wrong & predicted).any(dim=0)
    panel = _painted(filled(WHITE, target), actual.any(dim=0), RIGHT)
    panel = _painted(panel, _void(target, config), VOID)
    # The root spreads the small errors, which are the common ones.
    shades = (block.pixel_errors(batch).nan_to_num(0.0) * wrong).amax(dim=0).float().sqrt()
    for mask, ramp in ((missed, MISS), (alarm, FALSE_ALARM), (missed & alarm, CONFUSION)):
        light, dark = torch.tensor(ramp, dtype=torch.float32)[..., None]
        panel[:, mask] = light.lerp(dark, shades[mask]).round().to(torch.uint8)
    return panel


def _error_legend(config: Config) -> Legend:
    if config.multilabel:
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


def _region_panels(batch: Batch) -> dict[str, Tensor]:
    panels, skipped = {}, _void(batch.target, batch.config)
    for caption, ids in (("Target", batch.target[0]), ("Prediction", batch.preds[0])):
        regions, places = ids.unique(return_inverse=True)
        panels[caption] = _painted(palette(len(regions)).T[:, places], skipped, VOID)
    predicted, actual = (batch.edge_flags()[:, 0] & BETWEEN_LABELS).bool()
    boundaries = _painted(filled(WHITE, skipped), skipped, VOID)
    for mask, (_, colour) in zip((actual, predicted, actual & predicted), _BOUNDARY_LEGEND, strict=True):
        boundaries = _painted(boundaries, mask, colour)
    return {**panels, "Boundaries": boundaries}


def scene_row(scene: Scenes, title: str, config: Config, block: BlockMeasure) -> Row:
    """The panels of a batch of one on the CPU. Region ids get boundaries in place of errors."""
    preds, target, photo = scene.unpadded()
    batch = Batch(preds, target, replace(config, spatial_dims=2, spacing=None))
    panels = {"Image": photo} if len(photo) else {}
    panels |= _region_panels(batch) if config.any_ids else _class_panels(batch, block)
    aspect, axis, index = scene.layout[0, 2:].tolist()
    where = f"slice {index:.0f} of axis {axis:.0f}" if axis >= 0 else ""
    return Row(list(panels.items()), ", ".join(filter(None, (title, where))), aspect)


def legends(scenes: Sequence[Scenes], config: Config, class_names: ClassNames | None) -> dict[str, Legend]:
    """What the colours in the rows of these scenes mean."""
    shown = [codes for scene in scenes for codes in scene.unpadded()[:2]]
    void: Legend = [("void", VOID)] * any(_void(target, config).any() for target in shown[1::2])
    if config.any_ids:
        return {"Boundary": _BOUNDARY_LEGEND + void}
    return {"Errors": _error_legend(config) + void, "Classes": _class_legend(shown, config, class_names)}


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
