"""The error picture of one evaluated image."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from torchseg_metrics._inputs import Config, Reader
from torchseg_metrics.files.modes import Mode
from torchseg_metrics.files.reading import Sample, Source
from torchseg_metrics.files.runs import is_grey
from torchseg_metrics.measures._matching import Matched
from torchseg_metrics.measures.block import BlockMeasure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from torchseg_metrics.plots._sheet import Legend, Row


@dataclass(frozen=True)
class Painter:
    """Reads an image's files again, and shows the prediction against the first reference."""

    source: Source
    mode: Mode
    spacing: list[float] | float | None
    block: BlockMeasure
    rule: Matched | None

    def _colours(self, sample: Sample) -> Any:
        """Those that the options give, or else the target's palette, if it tells the classes apart."""
        palette, ids = sample.labels[1].palette, self.mode.ids
        if self.mode.colours or palette is None or ids is None or self.mode.settings["target_map"]:
            return self.mode.colours
        if not 0 <= min(ids) <= max(ids) < len(palette):
            return None
        colours = palette[list(ids), :3]
        return None if is_grey(colours).all() or len(np.unique(colours, axis=0)) < len(ids) else colours

    def _scene(self, name: str) -> tuple[Any, Config, Any]:
        from torchseg_metrics.plots._scenes import read_scenes  # matplotlib is slow to import.
        from torchseg_metrics.plots._style import style_of

        pair = next((pair for pair in self.source.pairs if pair.name == name), None)
        if pair is None:
            raise ValueError(f"No image is named {name!r}.")
        sample = self.source.read(pair)
        options = {"spatial_dims": len(sample.shape), "spacing": self.spacing or sample.spacing}
        config = Config(**self.mode.inputs, **options, any_ids=self.mode.partitions_only)  # type: ignore[arg-type]
        reader = Reader(sample.labels[0].values, sample.labels[1].values, None, config, at_once=True)
        (scene,) = read_scenes(reader, None, self.rule)
        return scene, config, style_of(config, reader.channels, self.mode.classes, self._colours(sample))

    def panels(self, name: str) -> tuple["Row", dict[str, "Legend"]]:
        """For a page, which sets the captions and the legends as text."""
        from torchseg_metrics.plots._panels import legends, scene_row

        scene, config, style = self._scene(name)
        return scene_row(scene, "", config, self.block, style), legends([scene], config, style)

    def __call__(self, name: str) -> "Figure":
        from torchseg_metrics.plots._panels import draw_scenes

        scene, config, style = self._scene(name)
        return draw_scenes([scene], [""], config, self.block, style)
