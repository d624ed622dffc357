"""Writing results so that a failure leaves no half of a file."""

import json
import math
import os
import uuid
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torchseg_metrics.files.decoding import mask_extension


def finite(values: Any) -> Any:
    """A number, or nested lists of them, with None for NaN and infinity."""
    if isinstance(values, list):
        return [finite(value) for value in values]
    return values if math.isfinite(values) else None


def json_text(content: Mapping[str, Any]) -> str:
    return json.dumps(content, indent=1, allow_nan=False, ensure_ascii=False) + "\n"


def check_destinations(paths: Iterable[Path], settings: Mapping[str, Any] | None = None) -> None:
    """Refuse at once what would otherwise fail after a long evaluation, or overwrite a mask or a legend."""
    legends = [str(source) for name in ("colors", "class_names") if (source := (settings or {}).get(name))]
    seen = set()
    for path in paths:
        if path.is_dir():
            raise ValueError(f"Cannot write {path}: it is a folder")
        if _is_stream(path):
            continue
        place = path.resolve()
        is_legend = place.exists() and any(os.path.isfile(legend) and place.samefile(legend) for legend in legends)  # noqa: PTH113
        if is_legend or (place.exists() and (mask_extension(path.name) or mask_extension(place.name))):
            raise ValueError(f"Cannot write {path}: it would overwrite {'a legend' if is_legend else 'a mask'}")
        if place in seen:
            raise ValueError(f"Two outputs are both to be written to {path}")
        seen.add(place)
        folder = next(parent for parent in place.parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(f"Cannot write {path}: {folder} is not a folder that can be written to")


def write_whole(texts: Mapping[Path, str]) -> None:
    """Write every file in full beside its place, and only then move them in."""
    drafts: dict[Path, Path] = {}
    try:
        for path, text in texts.items():
            content = text.encode("utf-8", "replace")
            if _is_stream(path):
                path.write_bytes(content)
                continue
            place = path.resolve()
            place.parent.mkdir(parents=True, exist_ok=True)
            drafts[place] = place.with_name(f".{uuid.uuid4().hex}.part")
            try:
                drafts[place].write_bytes(content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from error
            if place.exists():
                drafts[place].chmod(place.stat().st_mode)
        for place, draft in drafts.items():
            draft.replace(place)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _is_stream(path: Path) -> bool:
    """A pipe or a device, which must be written to and not replaced."""
    return path.exists() and not path.is_file()
