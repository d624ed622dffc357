"""`--target-map` and `--pred-map`: a list of entries, a file of them, or a protocol's map."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchseg_metrics._inputs.tables import IdMap, checked_map
from torchseg_metrics.files.legends import text_lines
from torchseg_metrics.protocols import PROTOCOLS

MapSource = IdMap | str | Path | None

_ENTRY = re.compile(r"""["']?(-?\d+)["']?\s*(?:->|[=:,;\s])\s*["']?(-?\d+|void|none|null)["']?[\s,;]*""", re.IGNORECASE)
_CLASS_COLUMN = re.compile(r"\W*(class|train|new|to\b)", re.IGNORECASE)


def read_id_map(name: str, source: MapSource) -> IdMap | None:
    """The checked map of the option with this name."""
    if source is None or isinstance(source, Mapping):
        return None if source is None else checked_map(name, source)
    option, text = "--" + name.replace("_", "-"), str(source)
    if text in PROTOCOLS and "target_map" in PROTOCOLS[text].options:
        return checked_map(name, PROTOCOLS[text].options["target_map"])
    if isinstance(source, str) and re.match(r"\s*-?\d+\s*=", text):
        return _entries(name, [(option, entry.strip()) for entry in text.split(",") if entry.strip()])
    if not Path(source).is_file():
        raise ValueError(
            f"{option} is entries such as 7=0,3=void, a protocol's name or a file. There is no file {source}"
        )
    lines = [(f"{source}, line {number}", line) for number, line in text_lines(Path(source))]
    if lines[0][1].startswith("{"):
        return checked_map(name, _json_entries(name, source, "\n".join(line for _, line in lines)))
    if not re.search(r"\d", lines[0][1]):
        if _CLASS_COLUMN.match(lines[0][1]):
            raise ValueError(f"{source} seems to start with the class. Put the stored id first, and its class second.")
        lines = lines[1:]
    cut = ((place, line.partition("#")[0].strip()) for place, line in lines)
    return _entries(
        name,
        [
            (place, each.strip())
            for place, line in cut
            for each in (line.split(",") if "=" in line else [line])
            if each.strip()
        ],
    )


def _json_entries(name: str, source: object, text: str) -> IdMap:
    try:
        pairs: Any = json.loads(text, object_pairs_hook=list)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source} is not JSON: {error}") from error
    return _entries(name, [(str(source), f"{stored}={label}") for stored, label in pairs])


def _entries(name: str, entries: list[tuple[str, str]]) -> IdMap:
    table: dict[int, int | None] = {}
    for place, entry in entries:
        if (match := _ENTRY.fullmatch(entry)) is None or match[2].startswith("-"):
            raise ValueError(f"{place}: expected a stored id and its class, as in 7=0 or 3=void, but got {entry!r}")
        label = int(match[2]) if match[2].isdecimal() else None
        if table.setdefault(int(match[1]), label) != label:
            raise ValueError(f"{place}: the id {match[1]} already has another class")
    return checked_map(name, table)
