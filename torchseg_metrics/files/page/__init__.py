"""A report or a comparison as one self-contained HTML page."""

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from torchseg_metrics import __version__
from torchseg_metrics.files import outline, wording
from torchseg_metrics.files.pictures import Painter

if TYPE_CHECKING:
    from torchseg_metrics.files.comparison import Comparison
    from torchseg_metrics.files.report import Report


def _rendered(template: str, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=wording.number, interval=wording.interval)
    return environment.get_template(template).render(wording=wording, LEADING=outline.LEADING, **values)


def report_text(report: "Report", worst_by: str | Sequence[str] | None, pictures: int | None) -> str:
    worst = outline.worst_images(report, worst_by, pictures)
    painter = report.draw if isinstance(report.draw, Painter) else None
    return _rendered(
        "report.html.jinja",
        report=report,
        measures=report.measures,
        settings=report.settings,
        version=report.version,
        groups=outline.grouped(report.summary, report.measures, report.settings),
        images=sorted(report.images, key=lambda image: outline.natural_order(image["name"])),
        by_name={image["name"]: image for image in report.images},
        blank=set(report.blank),
        is_flawless=not worst and pictures != 0 and len(report._exact) == len(report.images),
        pictures={name: _picture(painter, name, place, worst[name]) for place, name in enumerate(worst)}
        if painter
        else {},
        curves=_curves(report),
    )


def comparison_text(comparison: "Comparison") -> str:
    settings = comparison.settings[-1]
    groups = outline.grouped(comparison.differences, comparison.measures, settings)
    values = {"measures": comparison.measures, "settings": settings, "version": __version__, "groups": groups}
    return _rendered("comparison.html.jinja", comparison=comparison, **values)


def _source(png: io.BytesIO) -> str:
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _picture(painter: Painter, name: str, place: int, reasons: list[str]) -> dict[str, Any]:
    (row, legends), panels = painter.panels(name), {}
    for caption, pixels in row.panels:
        assert pixels is not None
        Image.fromarray(pixels.permute(1, 2, 0).numpy()).save(png := io.BytesIO(), "png")
        panels[caption] = _source(png)
    shown = {heading: [(text, bytes(colour).hex()) for text, colour in own] for heading, own in legends.items() if own}
    return {
        "id": f"picture-{place}",
        "reasons": reasons,
        "where": row.title,
        "ratio": round(1 / row.shape, 4),
        "panels": panels,
        "legends": shown,
    }


def _curves(report: "Report") -> str | None:
    """The picture of all pixels' curves, if a measure has their histograms."""
    key = next((key for key in report.summary if report.measures[key]["class"] == "ThresholdCurvesMeasure"), None)
    if key is None:
        return None
    from torchseg_metrics.measures.curves import curves_of
    from torchseg_metrics.plots import curve_picture  # matplotlib is slow to import.

    curve_picture(curves_of(report.rows[key]["counts"].sum(dim=0))).savefig(
        png := io.BytesIO(), format="png", metadata={"Software": None}
    )
    return _source(png)
