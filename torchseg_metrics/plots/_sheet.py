"""Rows of panels on a figure, with literal text."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import torch
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor
from torch.nn.functional import interpolate

from torchseg_metrics.plots._style import Colour

Legend: TypeAlias = list[tuple[str, Colour]]

INK = "#222222"
_WIDE_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Microsoft YaHei",
    "PingFang SC",
    "Arial Unicode MS",
    "WenQuanYi Zen Hei",
)
_FONTS = ["DejaVu Sans", *sorted({*_WIDE_FONTS} & {*font_manager.get_font_names()}, key=_WIDE_FONTS.index)]
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False, "color": INK, "family": _FONTS}
"""Text options under which a name such as `$x_1$` stays as it is."""

MAX_ROWS = 64

# In inches.
_PANEL, _GAP, _LINE, _HEADING = 3.0, 0.12, 0.24, 0.95
_DPI = 110
_MAX_SIDE = 1024


@dataclass
class Row:
    """Captioned uint8 (3, H, W) panels of one size, or gaps. `aspect` is a pixel's height over its width."""

    panels: Sequence[tuple[str, Tensor | None]]
    title: str = ""
    aspect: float = 1.0

    @property
    def shape(self) -> float:
        """A panel's height over its width, within what stays visible."""
        height, width = next(pixels.shape[1:] for _, pixels in self.panels if pixels is not None)
        return min(max(self.aspect * height / width, 1 / 12), 12)


@cache
def _glyphs() -> frozenset[int]:
    return frozenset(
        code for name in _FONTS for code in font_manager.get_font(font_manager.findfont(name)).get_charmap()
    )


def is_drawable(text: str) -> bool:
    """Whether the installed fonts have all its characters, which would otherwise be boxes."""
    return text.isascii() or all(ord(character) in _glyphs() for character in text)


def shortened(text: object, length: int) -> str:
    """One line of at most `length` characters, with those that no font has spelled out. The middle goes first."""
    line = "".join(
        " " if not each.isprintable() else each if is_drawable(each) else ascii(each)[1:-1] for each in str(text)
    )
    return line if len(line) <= length else f"{line[: length // 3]}…{line[length // 3 + 1 - length :]}"


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        """A notebook learns to draw figures only when pyplot starts, which these never need."""
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def blank_figure(width: float, height: float, **options: Any) -> Figure:
    """A white figure outside pyplot."""
    figure = _Figure(figsize=(width, height), dpi=_DPI, facecolor="white", **{"layout": "none", **options})
    FigureCanvasAgg(figure)
    return figure


def _show(axes: Axes, panel: Tensor) -> None:
    height, width = panel.shape[1:]
    if max(height, width) > _MAX_SIDE:
        size = [max(1, side * _MAX_SIDE // max(height, width)) for side in (height, width)]
        panel = interpolate(panel[None], size=size, mode="bilinear", antialias=True)[0]
    # Enlarged pixels stay square; shrunken ones are averaged, so that no thin error drops out.
    interpolation = "nearest" if max(height, width) <= _PANEL * _DPI else "hanning"
    extent = (-0.5, width - 0.5, height - 0.5, -0.5)
    axes.imshow(panel.permute(1, 2, 0).numpy(), aspect="auto", interpolation=interpolation, extent=extent)
    axes.set(xticks=[], yticks=[])
    axes.spines[:].set(color="#bbbbbb", linewidth=0.6)


def sheet(rows: Sequence[Row], headed: Mapping[str, Legend] | None = None, *, zoom: float = 1) -> Figure:
    """The rows from top to bottom, then each legend by its heading. The axes are the panels, row by row."""
    panel = _PANEL * zoom
    width = max(len(row.panels) for row in rows) * (panel + _GAP) + _GAP
    heights = [panel * min(row.shape, 1) for row in rows]
    headed = {heading: legend for heading, legend in (headed or {}).items() if legend}
    legends = [[(shortened(name, 48), colour) for name, colour in legend] for legend in headed.values()]
    widest = [0.4 + 0.07 * max(len(name) for name, _ in legend) for legend in legends]
    columns = [max(1, int((width - _HEADING) / entry)) for entry in widest]
    lines = [-(-len(legend) // count) for legend, count in zip(legends, columns, strict=True)]
    text_lines = len(rows) + sum(bool(row.title) for row in rows) + sum(lines)
    height = sum(heights) + _LINE * text_lines + _GAP * (len(rows) + 1)

    figure, top = blank_figure(width, height), height - _GAP
    for row, tall in zip(rows, heights, strict=True):
        if row.title:
            title = shortened(row.title, int(width * 10))
            figure.text(_GAP / width, top / height, title, va="top", size=11, weight="bold", **LITERAL)
            top -= _LINE
        top -= _LINE + tall
        for column, (caption, pixels) in enumerate(row.panels):
            if pixels is None:
                continue
            left = _GAP + column * (panel + _GAP)
            axes = figure.add_axes((left / width, top / height, tall / row.shape / width, tall / height))
            axes.set_title(caption, loc="left", y=1, size=9.5, pad=4, **LITERAL)
            _show(axes, pixels)
        top -= _GAP
    for heading, legend, count, needed in zip(headed, legends, columns, lines, strict=True):
        figure.text(_GAP / width, top / height, heading, va="top", size=9, weight="bold", **LITERAL)
        patches = [Patch(facecolor=f"#{bytes(colour).hex()}", edgecolor="#bbbbbb") for _, colour in legend]
        place: dict[str, Any] = {
            "loc": "upper left",
            "bbox_to_anchor": (_HEADING / width, top / height),
            "borderaxespad": 0,
        }
        style: dict[str, Any] = {
            "fontsize": 9,
            "frameon": False,
            "borderpad": 0,
            "handlelength": 1.2,
            "columnspacing": 1.4,
        }
        box = figure.legend(patches, [""] * len(legend), ncols=min(count, len(legend)), **place, **style)
        for text, (name, _) in zip(box.get_texts(), legend, strict=True):
            text.set(text=name, **LITERAL)
        top -= _LINE * needed
    return figure


def filled(colour: Colour, like: Tensor) -> Tensor:
    """A uint8 (3, H, W) panel of one colour, as large as the last two axes of `like`."""
    return torch.tensor(colour, dtype=torch.uint8)[:, None, None].expand(3, *like.shape[-2:])
