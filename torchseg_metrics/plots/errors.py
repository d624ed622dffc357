"""Where a prediction is wrong."""

from collections.abc import Mapping, Sequence
from typing import Unpack

from matplotlib.figure import Figure
from torch import Tensor

from torchseg_metrics._inputs import Config, Images, InputOptions, Reader, Spacing
from torchseg_metrics._inputs.checks import ClassNames
from torchseg_metrics.core.catalogue import MEASURES
from torchseg_metrics.core.measure import input_config
from torchseg_metrics.measures._matching import Matched
from torchseg_metrics.measures.block import BlockMeasure, BlockOptions, block_error
from torchseg_metrics.measures.objects import ObjectF1Measure
from torchseg_metrics.plots._panels import draw_scenes, drawable, legends, scene_row
from torchseg_metrics.plots._scenes import Scenes, read_scenes
from torchseg_metrics.plots._sheet import MAX_ROWS, Row, sheet, shortened
from torchseg_metrics.plots._style import ClassColors, Style, style_of


def _one_by_one(
    preds: Images,
    target: Images,
    images: Images | None,
    spacing: Spacing | None,
    config: Config,
    titles: int | None,
    rule: Matched | None = None,
) -> list[Scenes]:
    batches = [batch.cpu() for batch in read_scenes(Reader(preds, target, spacing, config, at_once=True), images, rule)]
    scenes = [batch.take(slice(place, place + 1)) for batch in batches for place in range(len(batch.layout))]
    if titles is not None and titles != len(scenes):
        raise ValueError(
            f"Got {len(scenes)} images where {titles} can be drawn. error_rows takes a batch, with one title for "
            "each image; for a volume pass spatial_dims=3, and for one-hot masks multilabel=True."
        )
    if not 1 <= len(scenes) <= MAX_ROWS:
        raise ValueError(f"A picture has 1 to {MAX_ROWS} rows, but got {len(scenes)} images.")
    return scenes


def _style(scenes: Sequence[Scenes], config: Config, names: ClassNames | None, colours: ClassColors | None) -> Style:
    return style_of(config, scenes[0].target.shape[1], names, colours)


def error_rows(
    preds: Images,
    target: Images,
    *,
    images: Images | None = None,
    titles: Sequence[str] | None = None,
    class_names: ClassNames | None = None,
    class_colors: ClassColors | None = None,
    **options: Unpack[BlockOptions],
) -> Figure:
    """`error_picture` for a batch or a list of up to 64 images, one in each row."""
    block, inputs = BlockMeasure.split_options(options)
    config = input_config({**inputs, "spacing": None}, block.options)
    scenes = _one_by_one(preds, target, images, inputs.get("spacing"), config, None if titles is None else len(titles))
    return draw_scenes(
        scenes,
        [str(title) for title in titles or [""] * len(scenes)],
        config,
        block,
        _style(scenes, config, class_names, class_colors),
    )


def error_picture(
    preds: Tensor,
    target: Tensor,
    *,
    image: Tensor | None = None,
    title: str | None = None,
    class_names: ClassNames | None = None,
    class_colors: ClassColors | None = None,
    **options: Unpack[BlockOptions],
) -> Figure:
    """One image's target, prediction, and misses and false alarms shaded by their block error.

    Class 0 is the background if it is left out of means or is named so; a mix-up of two others then has a third
    colour. Without a background, all wrong pixels have one. A volume is shown by its slice with the most wrong voxels,
    across its shortest axis, and by the classes that are missed or invented. Of several references, the first is shown.

    Args:
        preds: One image's labels or scores.
        target: Its labels.
        image: (C, H, W) or (H, W), to show beside them; with a depth axis for a volume. Three channels are
            RGB, and of any other number the first is shown. Unless it is uint8, it is stretched to full
            contrast, so it may be normalised.
        title: Shown as it is.
        class_names: One for each class, for the legend.
        class_colors: Red, green and blue for each class, from 0 to 255.
        **options: The input options, and those of the block error.

    Examples:
        >>> target = torch.zeros(48, 64, dtype=torch.bool)
        >>> target[12:36, 16:48] = True
        >>> [axes.get_title("left") for axes in error_picture(target.roll(4, 1), target).axes]
        ['Target', 'Prediction', 'Errors (darker: higher block error)']
    """
    return error_rows(
        preds, target, images=image, titles=[title or ""], class_names=class_names, class_colors=class_colors, **options
    )


def comparison_picture(
    predictions: Mapping[str, Tensor],
    target: Tensor,
    *,
    class_names: ClassNames | None = None,
    class_colors: ClassColors | None = None,
    **options: Unpack[BlockOptions],
) -> Figure:
    """Up to 64 named predictions of one 2D image beside its target, each above its errors and its block error."""
    block, inputs = BlockMeasure.split_options(options)
    config = block.config({**inputs, "spacing": None})
    scenes = _one_by_one(
        list(predictions.values()), [target] * len(predictions), None, inputs.get("spacing"), config, None
    )
    style = _style(scenes, config, class_names, class_colors)
    rows = [scene_row(scene, "", config, block, style) for scene in scenes]
    masks: list[tuple[str, Tensor | None]] = [("Target", rows[0].panels[0][1])]
    errors: list[tuple[str, Tensor | None]] = [("", None)]
    for (name, preds), row in zip(predictions.items(), rows, strict=True):
        masks.append((shortened(name, 30), row.panels[1][1]))
        errors.append((f"block error {block_error([preds], [target], **options).item():.5f}", row.panels[2][1]))
    both = [Row(panels, aspect=rows[0].aspect) for panels in (masks, errors)]
    return sheet(both, legends(scenes, config, drawable(style)), zoom=0.75)


def region_picture(
    preds: Tensor,
    target: Tensor,
    *,
    image: Tensor | None = None,
    title: str | None = None,
    **options: Unpack[InputOptions],
) -> Figure:
    """One image's regions, with any integer ids, and the two boundary maps laid over each other.

    Colours only tell one map's regions apart. A volume is shown by the slice whose boundaries differ most.
    The arguments are those of `error_picture`; `ignore_index` marks void.
    """
    config = MEASURES["contour_f1"].config({**options, "spacing": None, "num_classes": None})
    scenes = _one_by_one(preds, target, image, options.get("spacing"), config, 1)
    return draw_scenes(scenes, [str(title or "")], config, BlockMeasure(), _style(scenes, config, None, None))


def object_picture(
    preds: Tensor,
    target: Tensor,
    *,
    image: Tensor | None = None,
    title: str | None = None,
    class_names: ClassNames | None = None,
    class_colors: ClassColors | None = None,
    match_iou: float = 0.5,
    inclusive: bool = False,
    connectivity: int | None = None,
    **options: Unpack[InputOptions],
) -> Figure:
    """`error_picture`, with one more panel: the matched, missed and invented objects, as for `object_f1`.

    A volume's objects are matched whole, and then shown in one slice.
    """
    rule = ObjectF1Measure(match_iou=match_iou, inclusive=inclusive, connectivity=connectivity)
    config = rule.config({**options, "spacing": None})
    scenes = _one_by_one(preds, target, image, options.get("spacing"), config, 1, rule)
    return draw_scenes(
        scenes, [str(title or "")], config, BlockMeasure(), _style(scenes, config, class_names, class_colors)
    )
