"""Class names and colours: the built-in sets, and the small text files that people write."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

Colour = tuple[int, int, int]

_DEFAULT_VOID = 255

_VOC_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike "
    "person pottedplant sheep sofa train tvmonitor"
)
_COLUMNS = {
    "id": ("id", "idx", "index", "classid", "labelid", "trainid", "value"),
    "name": ("name", "classname", "labelname", "names", "class", "classes", "label", "category"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
    "colour": ("color", "colour", "rgb", "hex"),
}
_HEX = re.compile(r"#([0-9a-f]{6})\b", re.IGNORECASE)
_PUNCTUATION = " \t\u00a0,;:|()[]\"'"
_NUMBER = re.compile(r"(?<![^\s,;:|(\[\"'])[-+]?\d+(?:\.0+)?(?![^\s,;:|)\]\"'])")


@dataclass(frozen=True)
class Legend:
    """What a colour table says.

    Attributes:
        colours: The class id of each colour.
        names: The names that it gives to ids.
        ids: Its classes, in order.
        void: The id of void.
    """

    colours: dict[Colour, int]
    names: dict[int, str]
    ids: list[int]
    void: int | None


def read_colours(source: str | Path, ignore_index: int | None, labels: Sequence[int] | None) -> Legend:
    """`"voc"`, `"cityscapes"` or a file, whose rows are the `labels` in order unless they give ids."""
    void = _DEFAULT_VOID if ignore_index is None else ignore_index
    if str(source).lower() == "voc":
        colours = {_voc_colour(id_): id_ for id_ in range(255)} | {_voc_colour(255): void}
        return Legend(colours, dict(enumerate(_VOC_NAMES.split())), list(range(21)), void)
    if str(source).lower() == "cityscapes":
        from torchvision.datasets import Cityscapes

        scored = [label for label in Cityscapes.classes if not label.ignore_in_eval]
        ids = [label.id for label in scored]
        if labels is None or not set(ids) <= set(labels):
            ids = [label.train_id for label in scored]
        colours = {label.color: void for label in Cityscapes.classes}
        colours |= {label.color: id_ for id_, label in zip(ids, scored, strict=True)}
        return Legend(colours, {id_: label.name for id_, label in zip(ids, scored, strict=True)}, ids, void)
    if not Path(source).exists():
        raise ValueError(f"--colors is voc, cityscapes or a file, and there is no file {source}")
    return _colour_file(Path(source), ignore_index, labels)


def read_class_names(source: str | Path | Sequence[str]) -> list[str] | dict[int, str]:
    """Names in order of class or, from a file that gives ids, by id."""
    if not isinstance(source, str | Path):
        return [str(name) for name in source]
    if isinstance(source, str) and "," in source and (len(source) > 255 or not Path(source).is_file()):
        return [name.strip() for name in source.split(",")]
    path = Path(source)
    if not path.exists():
        raise ValueError(f"--class-names is names with commas between, or a file, and there is no file {path}")
    lines = _lines(path)
    rows = _table(path, lines, needs={"name"})
    if rows is None and len(lines) == 1 and "," in lines[0][1]:
        return _cells(lines[0][1], ",")
    if rows is None:
        numbered = [re.fullmatch(r"(\d+)[\s,;:]+(.+)", text) for _, text in lines]
        rows = [
            (
                line,
                {"id": match[1], "name": _unquoted(match[2])} if match and all(numbered) else {"name": _unquoted(text)},
            )
            for (line, text), match in zip(lines, numbered, strict=True)
        ]
    if "id" not in rows[0][1]:
        return [row["name"] for _, row in rows]
    names: dict[int, str] = {}
    for line, row in rows:
        if names.setdefault(_integer(path, line, row["id"]), row["name"]) != row["name"]:
            raise ValueError(f"{path}, line {line}: the id {row['id']} already has another name")
    return names


def _voc_colour(id_: int) -> Colour:
    """The id's bits are dealt to red, green and blue in turn, from each channel's high bit down."""
    red, green, blue = (sum((id_ >> (3 * k + c) & 1) << (7 - k) for k in range(3)) for c in range(3))
    return red, green, blue


def _colour_file(path: Path, ignore_index: int | None, labels: Sequence[int] | None) -> Legend:
    lines = _lines(path)
    rows = _table(path, lines, needs={"r", "g", "b"}) or _table(path, lines, needs={"colour"})
    if rows is None:
        rows = [(line, _free_row(path, line, text)) for line, text in lines]
        if len(rows) > 1 and all("id" in row and row["colour"].endswith(" 255") for _, row in rows):
            raise ValueError(f"{path} may end each colour with an alpha. Add a header: `r g b a` or `id r g b`.")
    if len({"id" in row for _, row in rows}) > 1:
        raise ValueError(f"{path} gives an id on some lines only. Give one on every line, or on none.")
    if labels is not None and "id" not in rows[0][1] and len(labels) != len(rows):
        raise ValueError(f"{path} has {len(rows)} colours and no ids, but there are {len(labels)} --labels")
    colours: dict[Colour, int] = {}
    names = {}
    for position, (line, row) in enumerate(rows):
        id_ = _integer(path, line, row["id"]) if "id" in row else labels[position] if labels else position
        colour = _colour(path, line, row.get("colour") or " ".join(row.get(key, "") for key in "rgb"))
        if colours.setdefault(colour, id_) != id_:
            raise ValueError(f"{path}, line {line}: the colour {colour} is already that of id {colours[colour]}")
        if row.get("name"):
            names[id_] = row["name"]
    return Legend(colours, names, sorted(set(colours.values())), ignore_index)


def _free_row(path: Path, line: int, text: str) -> dict[str, str]:
    """A line with no header above it: a colour, with an id before it and a name at either end if wanted."""
    if match := _HEX.search(text):
        numbers = list(_NUMBER.finditer(text, 0, match.start()))[:1]
        row, spans = {"colour": match[0]}, [match.span()]
    else:
        numbers = list(_NUMBER.finditer(text))
        if len(numbers) not in (3, 4) or re.search(
            r"\w", _NUMBER.sub("", text[numbers[-3].start() : numbers[-1].end()])
        ):
            raise ValueError(
                f"{path}, line {line}: expected `[id] red green blue [name]` or `[id] #rrggbb [name]`, "
                f"but got {text!r}. For another layout, add a header such as `name,r,g,b`."
            )
        row = {"colour": " ".join(number[0] for number in numbers[-3:])}
        spans, numbers = [(numbers[-3].start(), numbers[-1].end())], numbers[:-3]
    if numbers and not text[: numbers[0].start()].strip(_PUNCTUATION):  # Elsewhere it is part of the name.
        row["id"] = numbers[0][0]
        spans.append(numbers[0].span())
    for start, end in spans:
        text = text[:start] + text[end:]
    return row | {"name": text.strip(" \t\u00a0,;:|\"'").replace("()", "").replace("[]", "").strip(" ,;:")}


def _colour(path: Path, line: int, text: str) -> Colour:
    match = _HEX.fullmatch("#" + text.removeprefix("#"))
    channels = list(bytes.fromhex(match[1])) if match else [int(float(n)) for n in _NUMBER.findall(text)]
    if len(channels) != 3 or not all(0 <= channel <= 255 for channel in channels):
        raise ValueError(f"{path}, line {line}: {text!r} is not three whole numbers from 0 to 255, or #rrggbb")
    return channels[0], channels[1], channels[2]


def _integer(path: Path, line: int, text: str) -> int:
    if not _NUMBER.fullmatch(text):
        raise ValueError(f"{path}, line {line}: the id {text!r} is not a whole number")
    return int(float(text))


def _lines(path: Path) -> list[tuple[int, str]]:
    """Numbered lines, less blank ones and comments."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    lines = [
        (number, line.strip())
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip(_PUNCTUATION + "\x1a") and (not line.lstrip().startswith("#") or _HEX.match(line.lstrip()))
    ]
    if not lines:
        raise ValueError(f"{path} is empty")
    return lines


def _table(path: Path, lines: list[tuple[int, str]], needs: set[str]) -> list[tuple[int, dict[str, str]]] | None:
    """The rows under a header that has the needed columns, or None if there is no such header."""
    for start, (_, header) in enumerate(lines):
        delimiter = next((mark for mark in "\t,;| " if mark in header), "\t")
        titles = [re.sub(r"[\W_]", "", title.lower()) for title in _cells(header, delimiter)]
        columns = {
            column: titles.index(next(title for title in spellings if title in titles))
            for column, spellings in _COLUMNS.items()
            if set(spellings) & set(titles)
        }
        # One word on its own may be a class: "label", say.
        if needs <= columns.keys() and (len(columns) > 1 or (start == 0 and "name" in header.lower())):
            break
    else:
        return None
    if start + 1 == len(lines):
        raise ValueError(f"{path} has no rows under its header")
    rows = []
    for line, text in lines[start + 1 :]:
        cells = _cells(text, delimiter)
        if any(cells[len(titles) :]):
            raise ValueError(f"{path}, line {line}: {len(cells)} cells under a header of {len(titles)}")
        cells += [""] * len(titles)
        rows.append((line, {column: cells[place] for column, place in columns.items()}))
    return rows


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _unquoted(text: str) -> str:
    return _cells(text, "\0")[0]
