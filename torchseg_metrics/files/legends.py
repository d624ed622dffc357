"""Class names and colours: the built-in sets, and the small text files that people write."""

import csv
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchseg_metrics.protocols import PROTOCOLS, voc_colour

Colour = tuple[int, int, int]

_DEFAULT_VOID = 255

_COLUMNS = {
    "id": ("id", "idx", "index", "classid", "labelid", "trainid", "value"),
    "name": ("name", "classname", "labelname", "names", "class", "classes", "label", "category"),
    "r": ("r", "red"),
    "g": ("g", "green"),
    "b": ("b", "blue"),
    "colour": ("color", "colour", "rgb", "hex"),
}
_TITLE = re.compile(
    r":$|^(class|label|category)$|\b(classes|labels|categories|names|legend|data ?set)\b", re.IGNORECASE
)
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
        colours = {voc_colour(id_): id_ for id_ in range(255)} | {voc_colour(255): void}
        return Legend(colours, dict(enumerate(PROTOCOLS["voc"].options["class_names"])), list(range(21)), void)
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


def read_class_names(
    source: str | Path | Sequence[str] | Mapping[Any, str], ids: Sequence[int] | None = None
) -> list[str] | dict[int, str]:
    """Names in order of class or, from a source that gives ids, by id. Known `ids` can settle a doubt."""
    if isinstance(source, Mapping):
        return _by_id("class_names", source)
    if not isinstance(source, str | Path):
        return [str(name) for name in source]
    if isinstance(source, str) and "," in source and (len(source) > 255 or not Path(source).is_file()):
        return [name.strip() for name in source.split(",")]
    path = Path(source)
    if not path.exists():
        raise ValueError(f"--class-names is names with commas between, or a file, and there is no file {path}")
    lines = text_lines(path)
    if path.suffix.lower() == ".json" or re.match(r'\{|\[\s*("|$)', lines[0][1]):
        return _json_names(path)
    rows = _table(path, lines, needs={"name"})
    if rows is None and len(lines) == 1 and "," in lines[0][1]:
        return _cells(lines[0][1], ",")
    rows = rows or _free_names(path, lines, ids)
    if "id" not in rows[0][1]:
        return [row["name"] for _, row in rows]
    names: dict[int, str] = {}
    for line, row in rows:
        if names.setdefault(_integer(path, line, row["id"]), row["name"]) != row["name"]:
            raise ValueError(f"{path}, line {line}: the id {row['id']} already has another name")
    return names


def read_regions(source: Any) -> dict[str, list[int]] | None:
    """The ids under each name, if this is a JSON file in which some name has a list of them, as in nnU-Net."""
    if not (isinstance(source, str | Path) and str(source).lower().endswith(".json") and Path(source).is_file()):
        return None
    content = _json_labels(Path(source))
    if not isinstance(content, dict) or not any(isinstance(ids, list) for ids in content.values()):
        return None
    regions = {name: ids if isinstance(ids, list) else [ids] for name, ids in content.items()}
    if not all(ids and all(re.fullmatch(r"\d+", str(id_)) for id_ in ids) for ids in regions.values()):
        raise ValueError(f"{source} should have an id, or a list of ids, under each name.")
    return {name: list(map(int, ids)) for name, ids in regions.items()}


def _json_labels(path: Path) -> Any:
    """From nnU-Net's dataset.json, Hugging Face's config.json, or only their dict or a list."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from error
    if isinstance(content, dict):
        content = next(
            (content[key] for key in ("id2label", "labels") if isinstance(content.get(key), dict | list)), content
        )
    return content


def _json_names(path: Path) -> list[str] | dict[int, str]:
    content = _json_labels(path)
    if isinstance(content, list) and content and all(isinstance(name, str) for name in content):
        return content
    return _by_id(path, content)


def _by_id(source: object, table: Any) -> dict[int, str]:
    """From a dict of names by id, or of ids by name."""
    entries = list(table.items()) if isinstance(table, Mapping) else []
    if any(isinstance(value, list) for _, value in entries):
        raise ValueError(
            f"{source} has a list under a name. For unions of classes, pass groups or nnU-Net's dataset.json."
        )
    readings = [
        {int(id_): name for id_, name in pairs}
        for pairs in (entries, [entry[::-1] for entry in entries])
        if pairs and all(re.fullmatch(r"-?\d+", str(id_)) and isinstance(name, str) for id_, name in pairs)
    ]
    if not readings or len(readings[0]) < len(entries):
        raise ValueError(
            f'{source} should give each id one name, as {{"0": "sky"}} or {{"sky": 0}} does, or be a list of names.'
        )
    return readings[0]


def _free_names(
    path: Path, lines: list[tuple[int, str]], ids: Sequence[int] | None
) -> list[tuple[int, dict[str, str]]]:
    """Lines with no header: each a name, or each an id and a name. A title may stand above them."""
    numbered = [re.fullmatch(r"(\d+)([\s,;:=]+)(.+)", text) for _, text in lines]
    is_numbered = all(numbered[1:]) and len(lines) > (1 if numbered[0] else 2)
    has_gap = len(lines) > 2 and lines[1][0] - lines[0][0] > 1 == lines[2][0] - lines[1][0]
    stands_out = lines[0][1][0].isupper() and not any(text[0].isupper() for _, text in lines[1:])
    may_be_title = _TITLE.search(lines[0][1]) or (stands_out and (has_gap or " " in lines[0][1]))
    if is_numbered and not numbered[0]:
        lines, numbered = lines[1:], numbered[1:]
    elif not is_numbered and may_be_title and len(ids or ()) != len(lines):
        if len(ids or ()) != len(lines) - 1:
            raise ValueError(
                f"{path} starts with {lines[0][1]!r}, which may be a title or a class. Put # before a title, or pass "
                "--num-classes to settle it."
            )
        lines = lines[1:]
    if not is_numbered:
        return [(line, {"name": _unquoted(text)}) for line, text in lines]
    matches = list(filter(None, numbered))
    if all(len(_NUMBER.findall(match[3])) >= 3 and not re.search(r"[^\W\d]", match[3]) for match in matches):
        raise ValueError(f"{path} has colours but no names. Pass it as --colors.")
    numbers = {int(match[1]) for match in matches}
    if 0 not in numbers and all(match[2] == " " for match in matches) and not (ids and set(ids) - {0} == numbers):
        raise ValueError(
            f"Every line of {path} starts with a number, which may be an id or part of the name. Add a header: `name` "
            "above names alone, or `id,name` above ids and names with commas between."
        )
    return [
        (line, {"id": match[1], "name": _unquoted(match[3])}) for (line, _), match in zip(lines, matches, strict=True)
    ]


def _colour_file(path: Path, ignore_index: int | None, labels: Sequence[int] | None) -> Legend:
    lines = text_lines(path)
    rows = _table(path, lines, needs={"r", "g", "b"}) or _table(path, lines, needs={"colour"})
    if rows is None:
        rows = [(line, _free_row(path, line, text)) for line, text in lines]
        if _may_be_rgba([row for _, row in rows], labels):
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


def _may_be_rgba(rows: list[dict[str, str]], labels: Sequence[int] | None) -> bool:
    """Whether rows of four numbers fit a colour and an alpha, and not only an id and a colour."""
    if len(rows) < 2 or not all("id" in row and " " in row["colour"] for row in rows):
        return False
    ids, lasts = sorted(int(float(row["id"])) for row in rows), {row["colour"].split()[-1] for row in rows}
    counted = [id_ for id_ in ids if 0 <= id_ < 255]
    counts_up = len(counted) > 1 and counted in (list(range(len(counted))), list(range(1, len(counted) + 1)))
    return not counts_up and ids != sorted(labels or ()) and (len(lasts - {"0"}) <= 1 or len(set(ids)) < len(ids) / 2)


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


def text_lines(path: Path) -> list[tuple[int, str]]:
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
        if line.strip(_PUNCTUATION + "\x1a=-") and (not line.lstrip().startswith("#") or _HEX.match(line.lstrip()))
    ]
    if not lines:
        raise ValueError(f"{path} is empty")
    return lines


def _table(path: Path, lines: list[tuple[int, str]], needs: set[str]) -> list[tuple[int, dict[str, str]]] | None:
    """The rows under a header that has the needed columns, or None if there is no such header."""
    for start, (_, header) in enumerate(lines):
        delimiter = next((mark for mark in "\t,;| " if mark in header), "\t")
        titles = [re.sub(r"[\W_]", "", title.lower()) for title in _cells(header, delimiter)]
        known = {column for column, spellings in _COLUMNS.items() if set(spellings) & set(titles)}
        # One word on its own may be a class: "label", say.
        several = sum(title in spellings for title in titles for spellings in _COLUMNS.values()) > 1
        if needs <= known and (
            several or (start == 0 and "name" in header.lower() and (delimiter != " " or len(titles) < 3))
        ):
            break
    else:
        return None
    if start + 1 == len(lines):
        raise ValueError(f"{path} has no rows under its header")
    if delimiter == " " and known == {"name"} and titles in (["class", "name"], ["class", "names"], ["label", "names"]):
        titles, delimiter = ["name"], "\t"
    table = {line: _cells(text, delimiter) for line, text in lines[start + 1 :]}
    for line, cells in table.items():
        if any(cells[len(titles) :]):
            raise ValueError(f"{path}, line {line}: {len(cells)} cells under a header of {len(titles)}")
        cells += [""] * len(titles)
    columns = _columns(path, titles, list(table.values()))
    if not needs <= columns.keys():
        raise ValueError(f"{path} has no column of names beside its ids")
    return [(line, {column: cells[place] for column, place in columns.items()}) for line, cells in table.items()]


def _columns(path: Path, titles: list[str], rows: list[list[str]]) -> dict[str, int]:
    """Where each known column is. One called "label" or "class" holds ids if it holds whole numbers."""
    values = [[row[place] for row in rows] for place in range(len(titles))]
    whole = [place for place, cells in enumerate(values) if all(map(_NUMBER.fullmatch, cells))]
    places = {
        column: [titles.index(title) for title in spellings if title in titles]
        for column, spellings in _COLUMNS.items()
    }
    numeric = [place for place in places["name"] if place in whole and "name" not in titles[place]]
    places["name"], places["id"] = [place for place in places["name"] if place not in numeric], places["id"] + numeric
    taken = {place for own in places.values() for place in own}
    counting = list(map(str, range(len(rows))))
    others = [
        place
        for place in whole
        if place not in taken and titles[place] not in ("a", "alpha") and values[place] != counting
    ]
    rivals = [titles[place] for place in places["id"] or others]
    if len({tuple(values[place]) for place in places["id"]}) > 1 or (others and not places["id"]):
        raise ValueError(
            f"{path} does not say which ids the masks hold: {' or '.join(map(repr, rivals))}? Keep one column of "
            "ids, and call it id."
        )
    return {column: own[0] for column, own in places.items() if own}


def _cells(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]


def _unquoted(text: str) -> str:
    return _cells(text, "\0")[0]
