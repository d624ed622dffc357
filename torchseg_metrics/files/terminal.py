"""Results as tables in a terminal."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from torchseg_metrics.files import wording
from torchseg_metrics.files.comparison import Comparison, Difference
from torchseg_metrics.files.outline import LEADING, grouped
from torchseg_metrics.files.report import Report
from torchseg_metrics.files.wording import direction, interval, number, unit_of

_CLASS_COLUMNS, _CONFUSIONS = 5, 5


def _print_classes(report: Report, leading: list[str]) -> None:
    asked = [
        key for key in report.settings.get("metrics") or dict.fromkeys([*leading, "dice"]) if key in report.per_class
    ]
    for start in range(0, len(asked), _CLASS_COLUMNS):
        keys, counts = asked[start : start + _CLASS_COLUMNS], {} if start else report.empty_counts or {}
        rows = [
            [name, *(number(report.per_class[key][index]) for key in keys), *(str(n[index]) for n in counts.values())]
            for index, name in enumerate(report.classes or ())
            if any(report.per_class[key][index] is not None for key in keys)
        ]
        about = (
            (key, unit_of(report.measures[key], report.settings), wording.pooling(report.measures[key])) for key in keys
        )
        _print_table(
            ["Class", *(f"{key}{f' ({unit})' * bool(unit)}\n{how}" for key, unit, how in about), *counts], rows
        )
    for key, values in report.per_group.items():
        _print_table(["Group", key], [[name, number(value)] for name, value in values.items()])
    if report.confusions:
        rows = [
            [f"{each['true']} taken for {each['predicted']}", f"{each['share']:.1%}", f"{each['pixels']:,}"]
            for each in report.confusions
        ]
        _print_table(["Confusion", "Of the true class", "Pixels"], rows[:_CONFUSIONS])
    for names, rows in wording.matrices(report):
        _print_table(["True, and predicted", *names], [[name, *row] for name, row in zip(names, rows, strict=True)])


def print_report(report: Report) -> None:
    groups = grouped(report.summary, report.measures, report.settings)
    _print_classes(report, groups[LEADING])
    for heading, keys in groups.items() if report.summary else ():
        rows = []
        for key in keys:
            value, described = number(report.summary[key]), report.measures[key]
            value += f" {unit_of(described, report.settings)}".rstrip() * (report.summary[key] is not None)
            value += f" ({number(report.relative[key])} relative)" if key in report.relative else ""
            rows.append(
                [
                    key,
                    direction(report.higher_is_better[key]),
                    value,
                    interval(report.intervals[key]),
                    wording.pooling(described),
                ]
            )
        _print_table([heading, "Better", "Value", "95% interval", "Averaged"], rows)
    about = ((key, report.measures[key]) for key in groups[LEADING])
    _print_lines(
        f"{key}: {own['name']}. {own['meaning']} {wording.explanation(own, report.higher_is_better[key])}"
        for key, own in about
    )
    counted = f" {wording.empty_text(report.empty_counts)}" if report.empty_counts else ""
    _print_lines(
        [
            *["`torchseg-metrics measures` explains the others."] * (len(groups) > 1),
            "",
            f"{_images(len(report.images))}.{counted}",
            *wording.blank_text(report.blank),
            *wording.lacking_intervals(report),
            *[wording.RELATIVE] * bool(report.relative),
            *wording.how_read(report.settings),
            *report.notes,
        ]
    )


def _print_differences(heading: str, differences: dict[str, Difference], level: float) -> None:
    rows = [
        [
            name,
            *map(number, (each.a, each.b, each.difference)),
            interval(each.interval),
            number(each.p_value),
            (each.better or "-").upper(),
        ]
        for name, each in differences.items()
    ]
    _print_table([heading, "A", "B", "B - A", f"{100 * level:g}% interval", "p", "Better"], rows)


def print_comparison(comparison: Comparison) -> None:
    settings = comparison.settings[-1]
    groups = grouped(comparison.differences, comparison.measures, settings)
    units = {key: f" ({unit})" if (unit := unit_of(own, settings)) else "" for key, own in comparison.measures.items()}
    with_classes = [key for key in groups[LEADING] if key in comparison.per_class]
    for key in with_classes if settings.get("metrics") else with_classes[:1]:
        _print_differences(f"{key}{units[key]} by class", comparison.per_class[key], comparison.level)
    for heading, keys in groups.items():
        _print_differences(heading, {key + units[key]: comparison.differences[key] for key in keys}, comparison.level)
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
    table.add_column(_plain(headings[0]), overflow="fold")
    for heading in headings[1:]:
        table.add_column(Text("\n").join(map(_plain, heading.split("\n"))), justify="right", no_wrap=True)
    for row in rows:
        table.add_row(*map(_plain, row))
    # In a pipe or a log there is no edge to fold names at.
    console = Console() if sys.stdout.isatty() else Console(width=1000)
    console.print(table)
    console.print()
