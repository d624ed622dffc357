"""Results as tables in a terminal."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchseg_metrics.files.comparison import Comparison
from torchseg_metrics.files.report import Report
from torchseg_metrics.files.wording import (
    RELATIVE,
    direction,
    empty_text,
    how_read,
    interval,
    lacking_intervals,
    number,
)

_CLASS_COLUMNS = ("iou", "dice", "hd95")
_MAX_MATRIX_SIDE = 32


def print_report(report: Report) -> None:
    if report.classes and report.per_class:
        keys = [key for key in _CLASS_COLUMNS if key in report.per_class] or list(report.per_class)[:2]
        counts = report.empty_counts or {}
        rows = [
            [name, *(number(report.per_class[key][index]) for key in keys), *(str(n[index]) for n in counts.values())]
            for index, name in enumerate(report.classes)
            if report.per_class[keys[0]][index] is not None
        ]
        _print_table(["Class", *keys, *counts], rows)
    for key, values in report.per_group.items():
        _print_table(["Group", key], [[name, number(value)] for name, value in values.items()])
    for key, matrix in report.arrays.items():
        if report.measures[key]["class"] == "ConfusionMeasure" and len(matrix) <= _MAX_MATRIX_SIDE:
            names = report.classes if report.classes and len(report.classes) == len(matrix) else range(len(matrix))
            cells = [[str(cell) if isinstance(cell, int) else number(cell) for cell in row] for row in matrix]
            rows = [[str(name), *row] for name, row in zip(names, cells, strict=True)]
            _print_table(["True, and predicted", *map(str, names)], rows)
    rows = [
        [key, direction(report.higher_is_better[key]), number(value), interval(report.intervals[key])]
        for key, value in report.summary.items()
    ]
    if report.relative:
        rows = [[*row, number(report.relative[row[0]]) if row[0] in report.relative else ""] for row in rows]
    _print_table(["Measure", "Better", "Value", "95% interval", *["Relative"] * bool(report.relative)], rows)
    counted = f" {empty_text(report.empty_counts)}" if report.empty_counts else ""
    _print_lines(
        [
            f"{_images(len(report.images))}.{counted}",
            *lacking_intervals(report),
            *[RELATIVE] * bool(report.relative),
            *how_read(report.settings),
            *report.notes,
        ]
    )


def print_comparison(comparison: Comparison) -> None:
    rows = [
        [
            key,
            *map(number, (each.a, each.b, each.difference)),
            interval(each.interval),
            number(each.p_value),
            (each.better or "-").upper(),
        ]
        for key, each in comparison.differences.items()
    ]
    _print_table(["Measure", "A", "B", "B - A", f"{100 * comparison.level:g}% interval", "p", "Better"], rows)
    closing = f"{_images(comparison.images)}, paired by name. "
    closing += f"A report is called better where p is at most {1 - comparison.level:g}."
    _print_lines([closing, *comparison.notes])


def _plain(text: str) -> Text:
    """Names come from files: neither Rich's markup nor a terminal's control codes may act."""
    return Text("".join(char if char.isprintable() else ascii(char)[1:-1] for char in text))


def _images(count: int) -> str:
    return f"{count} image{'s' * (count != 1)}"


def _print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        Console().print(_plain(line), soft_wrap=True)


def _print_table(headings: list[str], rows: list[list[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], overflow="fold")
    for heading in headings[1:]:
        table.add_column(_plain(heading), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_plain, row))
    # In a pipe or a log there is no edge to fold names at.
    console = Console() if sys.stdout.isatty() else Console(width=1000)
    console.print(table)
    console.print()
