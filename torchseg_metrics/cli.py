"""The command line. Whatever imports torch is imported inside a command, so that --help is quick."""

import atexit
import gc
import io
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer import Argument, Option

from torchseg_metrics import __version__
from torchseg_metrics.protocols import PROTOCOLS

T = TypeVar("T")

_LISTS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("metrics", "worst_by"), str),
    **dict.fromkeys(("labels", "ignore_index", "pred_background", "target_background"), int),
    **dict.fromkeys(("spacing", "tolerance"), float),
}

app = typer.Typer(
    help="Score saved segmentation masks against their targets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **{"show_default": False, **settings})


Pred = Annotated[Path, Argument(metavar="PRED", help="A folder of predicted masks, or one file.")]
Target = Annotated[Path, Argument(metavar="TARGET", help="A folder of true masks, or one file.")]
IgnoreIndex = Annotated[
    str | None, _option("Reading", "The targets' value, or values, for pixels to skip.", metavar="IDS")
]
Protocol = Annotated[
    str | None, _option("Scoring", f"A benchmark's conventions: {', '.join(PROTOCOLS)}.", metavar="NAME")
]
TargetMap = Annotated[
    str | None, _option("Reading", "Each stored id's class, as in 7=0,8=1,3=void, or a file of these.", metavar="MAP")
]
PredMap = Annotated[str | None, _option("Reading", "The same for the predictions.", metavar="MAP")]
Set = Annotated[
    list[str] | None,
    _option(
        "Scoring",
        "One measure's option, such as hd95.one_empty=374. Repeat it for more.",
        "--set",
        metavar="KEY.OPTION=VALUE",
    ),
]
AreaWeighted = Annotated[bool, _option("Scoring", "Weigh surfaces by area, as KiTS and BraTS do.", "--area-weighted")]
Pool = Annotated[str | None, _option("Scoring", "dataset or image, for the measures of pixel counts.", metavar="HOW")]
PredPrefix = Annotated[str, _option("Pairing", "The beginning of the predictions' names.", metavar="TEXT")]
TargetPrefix = Annotated[str, _option("Pairing", "The beginning of the targets' names.", metavar="TEXT")]
Subset = Annotated[bool, _option("Pairing", "Score only the targets that have a prediction.", "--subset")]
IgnoreGeometry = Annotated[
    bool, _option("Pairing", "Voxels correspond as stored, whatever the headers say.", "--ignore-geometry")
]
ReverseAxes = Annotated[bool, _option("Pairing", "The predictions' axes are in the opposite order.", "--reverse-axes")]
Unit = Annotated[str | None, _option("Scoring", "Convert voxel sizes to this, such as mm or um.", metavar="NAME")]
Background = Annotated[str | None, _option("Reading", "The background's colour, if it is not black.", metavar="R,G,B")]
PredSuffix = Annotated[str, _option("Pairing", "The ending of the predictions' names.", metavar="TEXT")]
TargetSuffix = Annotated[
    str, _option("Pairing", "The ending of the targets' names, such as _gtFine_labelIds.", metavar="TEXT")
]
Metrics = Annotated[
    str | None, _option("Scoring", "Measures, such as iou,hd95. By default, all that apply.", metavar="KEYS")
]
Spacing = Annotated[str | None, _option("Scoring", "The pixel size on each axis, such as 2,0.5,0.5.", metavar="SIZES")]
Tolerance = Annotated[
    str | None,
    _option("Scoring", "That of surface_dice, in the spacing's units; or one for each class.", metavar="DISTANCE"),
]
Scale = Annotated[
    str | None, _option("Scoring", "For the block error and HOSUR: a whole number, or auto.", metavar="K")
]
MatchIou = Annotated[float | None, _option("Objects", "Objects match above this IoU. By default 0.5.", metavar="IOU")]
Inclusive = Annotated[bool, _option("Objects", "They also match at exactly that IoU.", "--inclusive")]
Connectivity = Annotated[int | None, _option("Objects", "1 joins faces only. By default, all neighbours.", metavar="N")]
WorstBy = Annotated[str | None, _option("Output", "The measures whose worst images the page shows.", metavar="KEYS")]
Pictures = Annotated[int | None, _option("Output", "How many it shows. By default, three a measure.", metavar="N")]
ObjectsCsv = Annotated[Path | None, _option("Output", "Write a row for each object.", metavar="FILE")]
Device = Annotated[str, _option("Scoring", "cpu, cuda, cuda:1... By default, a GPU if there is one.", metavar="NAME")]
BatchSize = Annotated[int, _option("Scoring", "Images scored at once.", metavar="N", show_default=True)]
Json = Annotated[Path | None, _option("Output", "Write every result, for programs and compare.", metavar="FILE")]
Csv = Annotated[Path | None, _option("Output", "Write a row for each image.", metavar="FILE")]
Html = Annotated[Path | None, _option("Output", "Write a page with charts and pictures.", metavar="FILE")]


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"torchseg-metrics {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
def binary(
    pred: Pred,
    target: Target,
    threshold: Annotated[
        float,
        _option("Reading", "A prediction is object above this share of full scale.", metavar="P", show_default=True),
    ] = 0.5,
    target_threshold: Annotated[
        float | None, _option("Reading", "The same for soft targets. By default 0.5.", metavar="P")
    ] = None,
    stretch: Annotated[bool, _option("Scoring", "Scale each soft map to the range 0 to 1.", "--stretch")] = False,
    ignore_index: IgnoreIndex = None,
    from_logits: Annotated[bool, _option("Reading", "The predictions are logits.", "--from-logits")] = False,
    nonzero: Annotated[bool, _option("Reading", "Every value but 0 is object.", "--nonzero")] = False,
    soft: Annotated[bool, _option("Reading", "Values are shades, even if they look like ids.", "--soft")] = False,
    mixed: Annotated[bool, _option("Reading", "A folder may hold masks beside soft maps.", "--mixed")] = False,
    full_scale: Annotated[
        float | None, _option("Reading", "Every prediction is shades, with this for white.", metavar="VALUE")
    ] = None,
    pred_background: Background = None,
    target_background: Background = None,
    target_map: TargetMap = None,
    pred_map: PredMap = None,
    pred_prefix: PredPrefix = "",
    pred_suffix: PredSuffix = "",
    target_prefix: TargetPrefix = "",
    target_suffix: TargetSuffix = "",
    subset: Subset = False,
    ignore_geometry: IgnoreGeometry = False,
    reverse_axes: ReverseAxes = False,
    metrics: Metrics = None,
    per_key: Set = None,
    spacing: Spacing = None,
    unit: Unit = None,
    tolerance: Tolerance = None,
    area_weighted: AreaWeighted = False,
    pool: Pool = None,
    match_iou: MatchIou = None,
    inclusive: Inclusive = False,
    connectivity: Connectivity = None,
    protocol: Protocol = None,
    scale: Scale = None,
    device: Device = "auto",
    batch_size: BatchSize = 8,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    worst_by: WorstBy = None,
    pictures: Pictures = None,
    objects_csv: ObjectsCsv = None,
) -> None:
    """Score masks of one object class: 0/1, 0/255, anti-aliased or soft."""
    _evaluate(mode="binary", **locals())


@app.command()
def classes(
    pred: Pred,
    target: Target,
    num_classes: Annotated[int | None, _option("Reading", "The ids are 0 to N - 1.", metavar="N")] = None,
    labels: Annotated[str | None, _option("Reading", "Sparse ids, such as 0,26,41.", metavar="IDS")] = None,
    ignore_index: IgnoreIndex = None,
    colors: Annotated[
        str | None, _option("Reading", "Each class's colour: voc, cityscapes or a file.", metavar="TABLE")
    ] = None,
    class_names: Annotated[
        str | None, _option("Reading", "Names with commas between, a file with one a line, or JSON.", metavar="NAMES")
    ] = None,
    target_map: TargetMap = None,
    pred_map: PredMap = None,
    groups: Annotated[
        list[str] | None,
        _option(
            "Reading", "A union of classes, such as whole=1,2,3. Repeat it for more.", "--group", metavar="NAME=IDS"
        ),
    ] = None,
    pred_prefix: PredPrefix = "",
    pred_suffix: PredSuffix = "",
    target_prefix: TargetPrefix = "",
    target_suffix: TargetSuffix = "",
    subset: Subset = False,
    ignore_geometry: IgnoreGeometry = False,
    reverse_axes: ReverseAxes = False,
    metrics: Metrics = None,
    per_key: Set = None,
    include_background: Annotated[
        bool,
        _option(
            "Scoring", "Whether the first class counts in means.", "--background/--no-background", show_default=True
        ),
    ] = True,
    spacing: Spacing = None,
    unit: Unit = None,
    tolerance: Tolerance = None,
    area_weighted: AreaWeighted = False,
    pool: Pool = None,
    match_iou: MatchIou = None,
    inclusive: Inclusive = False,
    connectivity: Connectivity = None,
    protocol: Protocol = None,
    scale: Scale = None,
    device: Device = "auto",
    batch_size: BatchSize = 8,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    worst_by: WorstBy = None,
    pictures: Pictures = None,
    objects_csv: ObjectsCsv = None,
) -> None:
    """Score maps of class ids, stored as grey values, palette indices or colours."""
    _evaluate(mode="classes", **locals())


@app.command()
def regions(
    pred: Pred,
    target: Annotated[list[Path], Argument(metavar="TARGET...", help="A folder, or a file, for each reference.")],
    ignore_index: IgnoreIndex = None,
    level: Annotated[
        float | None,
        _option("Reading", "In .mat predictions: which segmentation, from 1, or where to cut a ucm2.", metavar="L"),
    ] = None,
    pred_prefix: PredPrefix = "",
    pred_suffix: PredSuffix = "",
    target_prefix: TargetPrefix = "",
    target_suffix: TargetSuffix = "",
    subset: Subset = False,
    ignore_geometry: IgnoreGeometry = False,
    reverse_axes: ReverseAxes = False,
    metrics: Metrics = None,
    per_key: Set = None,
    spacing: Spacing = None,
    unit: Unit = None,
    scale: Scale = None,
    device: Device = "auto",
    batch_size: BatchSize = 8,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    worst_by: WorstBy = None,
    pictures: Pictures = None,
) -> None:
    """Score partitions with arbitrary region ids, against one reference or several."""
    _evaluate(mode="regions", **locals())


@app.command()
def objects(
    pred: Pred,
    target: Target,
    ignore_index: IgnoreIndex = None,
    pred_prefix: PredPrefix = "",
    pred_suffix: PredSuffix = "",
    target_prefix: TargetPrefix = "",
    target_suffix: TargetSuffix = "",
    subset: Subset = False,
    ignore_geometry: IgnoreGeometry = False,
    reverse_axes: ReverseAxes = False,
    metrics: Metrics = None,
    per_key: Set = None,
    match_iou: MatchIou = None,
    inclusive: Inclusive = False,
    pool: Pool = None,
    protocol: Protocol = None,
    spacing: Spacing = None,
    unit: Unit = None,
    device: Device = "auto",
    batch_size: BatchSize = 8,
    json: Json = None,
    csv: Csv = None,
    html: Html = None,
    worst_by: WorstBy = None,
    pictures: Pictures = None,
    objects_csv: ObjectsCsv = None,
) -> None:
    """Score maps of instance ids, such as cells, where 0 is the background."""
    _evaluate(mode="objects", **locals())


@app.command()
def compare(
    a: Annotated[Path, Argument(metavar="A.json", help="A report written with --json.")],
    b: Annotated[Path, Argument(metavar="B.json", help="Another, of the same images.")],
    level: Annotated[float, Option(help="The intervals' confidence level.", metavar="P")] = 0.95,
    resamples: Annotated[int, Option(help="The number of bootstrap samples.", metavar="N")] = 1000,
    seed: Annotated[int, Option(help="Fixes the draws.", metavar="N")] = 0,
    json: Annotated[Path | None, Option(help="Write the differences.", metavar="FILE")] = None,
    html: Annotated[Path | None, Option(help="Write them as a page.", metavar="FILE")] = None,
) -> None:
    """Show B - A for each measure and class, with paired bootstrap intervals and tests."""
    with _errors_as_messages():
        from torchseg_metrics import files
        from torchseg_metrics.files.terminal import print_comparison

        for option, path in (("--json", json), ("--html", html)):
            if path is not None and path.resolve() in (a.resolve(), b.resolve()):
                raise ValueError(f"{option} would overwrite the report {path}")
        comparison = files.compare(a, b, level=level, resamples=resamples, seed=seed)
        comparison.save(json=json, html=html)
        print_comparison(comparison)


@app.command()
def demo(
    output: Annotated[Path, Option(help="Where to save the picture.", metavar="FILE")] = Path("demo.png"),
) -> None:
    """Show what the measures see, on generated masks."""
    with _errors_as_messages():
        from torchseg_metrics.demo import run

        run(output)


@app.command()
def check(
    device: Annotated[
        str, Option(help="cuda, cuda:1, mps... By default, a GPU if there is one.", metavar="NAME")
    ] = "auto",
) -> None:
    """Test this machine's GPU: compare every measure with the CPU. Exit status 1 on a difference."""
    with _errors_as_messages():
        from torchseg_metrics.check import run

        passed = run(device)
    raise typer.Exit(0 if passed else 1)


@app.command()
def measures() -> None:
    """List every measure's key, with its meaning, range and direction."""
    from torchseg_metrics.core.catalogue import summary_of
    from torchseg_metrics.metrics import MEASURES

    for key, measure in MEASURES.items():
        about = summary_of(measure)
        typer.echo(f"{key}: {measure.name}\n  {measure.meaning}")
        typer.echo(f"  {about['Range']}; {about['Better']} is better; {about['Averaged']}; {about['Dimensions']}\n")


def _evaluate(**options: Any) -> None:
    with _errors_as_messages():
        options = _parsed(options)
        outputs = {name: options.pop(name) for name in ("json", "csv", "html", "objects_csv") if name in options}
        choice = {name: options.pop(name, None) for name in ("worst_by", "pictures")}

        from torchseg_metrics.files import evaluate
        from torchseg_metrics.files.outline import checked_choice
        from torchseg_metrics.files.output import check_destinations
        from torchseg_metrics.files.terminal import print_report
        from torchseg_metrics.metrics import MEASURES

        check_destinations(outputs.values(), options)
        named = (key for protocol in PROTOCOLS.values() for key in protocol.metrics)
        checked_choice(options.get("metrics") or dict.fromkeys([*MEASURES, *named]), **choice)
        report = evaluate(**options, list_objects="objects_csv" in outputs, progress=True)
        report.save(**outputs, **choice)
        print_report(report)


def _parsed(given: dict[str, Any]) -> dict[str, Any]:
    """`evaluate`'s arguments. Those at their defaults are left out, for a protocol to fill in."""
    defaults = {"threshold": 0.5, "include_background": True, "spacing": "metadata"}
    options = {
        name: value
        for name, value in given.items()
        if value is not None and (value != defaults[name] if name in defaults else value is not False)
    }
    for name, parse in _LISTS.items():
        if name in options:
            options[name] = _items(f"--{name.replace('_', '-')}", options[name], parse)
    if len(options.get("tolerance", ())) == 1:
        options["tolerance"] = options["tolerance"][0]
    if "scale" in options:
        options["scale"] = _value(options["scale"])
    groups, per_key = {}, {}  # type: ignore[var-annotated]
    for text in options.pop("groups", ()):
        name, _, ids = (part.strip() for part in text.rpartition("="))
        if not name or name in groups:
            raise ValueError(f"Each --group has its own name and its ids, as in whole=1,2,3, but one is {text!r}")
        groups[name] = _items("--group", ids, int)
    for text in options.pop("per_key", ()):
        if (match := re.fullmatch(r"\s*(\w+)\.([\w-]+)\s*=(.+)", text)) is None:
            raise ValueError(f"--set takes a key, its option and a value, as in hd95.one_empty=374, but got {text!r}")
        per_key.setdefault(match[1], {})[match[2].replace("-", "_")] = _value(match[3])
    return options | {"groups": groups or None, "per_key": per_key or None}


def _value(text: str) -> Any:
    """A number, a flag, None or a word; or a tuple of them, with commas between."""
    if "," in text:
        return tuple(_value(item) for item in text.strip("[]() ").split(",") if item.strip())
    for parse in (int, float):
        with suppress(ValueError):
            return parse(text)
    return {"true": True, "false": False, "none": None}.get(text.strip().lower(), text.strip())


def _items(option: str, text: str, parse: Callable[[str], T]) -> list[T]:
    try:
        return [parse(item) for item in text.replace(",", " ").split()]
    except ValueError:
        kind = "whole numbers" if parse is int else "numbers"
        raise ValueError(f"{option} takes {kind} with commas between, but got {text!r}") from None


@contextmanager
def _errors_as_messages() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except (ValueError, OSError, ModuleNotFoundError) as error:
        # A file's name may hold control codes.
        message = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in str(error))
        print(f"Error: {message}", file=sys.stderr)
        raise typer.Exit(1) from error


def main() -> None:
    """Run `torchseg-metrics`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A class's name may be outside the terminal's encoding.
    # tifffile complains of GDAL's usual value for floats, which is read here without its help.
    logging.getLogger("tifffile").addFilter(lambda record: "GDAL_NODATA" not in record.getMessage())
    gc.set_threshold(50_000)  # Importing torch and torchmetrics would otherwise collect hundreds of times, in vain.
    atexit.register(gc.freeze)  # Collecting torch's modules would add most of a second to the exit.
    app(prog_name="torchseg-metrics")
