"""A report as one self-contained HTML page."""

import base64
import io
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchseg_metrics.core.catalogue import default_ranking
from torchseg_metrics.files import wording

if TYPE_CHECKING:
    from torchseg_metrics.files.report import Report

_PICTURES = 6


def html_text(report: "Report") -> str:
    environment = Environment(
        loader=PackageLoader(__name__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=wording.number, interval=wording.interval, direction=wording.direction, empty_text=wording.empty_text
    )
    ranked_by = default_ranking(report.summary)
    charts = {key: _bars(report.classes or [], values) for key, values in report.per_class.items()}
    return environment.get_template("report.html.jinja").render(
        report=report,
        charts=charts,
        how_read=wording.how_read(report.settings),
        summary_notes=wording.lacking_intervals(report) + [wording.RELATIVE] * bool(report.relative),
        shown_chart=ranked_by if ranked_by in charts else next(iter(charts), None),
        ranked_by=ranked_by,
        pictures=_pictures(report, ranked_by),
    )


def _bars(names: list[str], values: list[float | None]) -> list[tuple[str, float, float]]:
    """Name, value and length in percent for the classes that have a value. Rates run from 0 to 1."""
    defined = [(name, value) for name, value in zip(names, values, strict=True) if value is not None]
    longest = max([1.0, *(value for _, value in defined)])
    return [(name, value, round(100 * value / longest, 2)) for name, value in defined]


def _pictures(report: "Report", key: str | None) -> list[tuple[str, float, str]]:
    if report.draw is None or key is None:
        return []
    pictures = []
    for name, value in report.worst(_PICTURES, by=key):
        png = io.BytesIO()
        report.draw(name).savefig(png, format="png", metadata={"Software": None})
        pictures.append((name, value, "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()))
    return pictures
