"""Which prediction goes with which target."""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from torchseg_metrics.files.decoding import EXTENSIONS, mask_extension


@dataclass(frozen=True)
class Pair:
    """One image's files: its prediction, and its target in each folder, or None where a folder lacks it."""

    name: str
    pred: Path
    targets: tuple[Path | None, ...]


@dataclass(frozen=True)
class _Entry:
    name: str
    path: Path


def pair_files(
    pred: Path, targets: Sequence[Path], *, pred_suffix: str = "", target_suffix: str = ""
) -> tuple[list[Pair], list[str]]:
    """The pairs in order of name, and a note for each kind of file that was left over or absent."""
    for root in (pred, *targets):
        if not root.exists():
            raise ValueError(f"There is no file or folder {root}")
    if not any(root.is_dir() for root in (pred, *targets)):
        name = _stem(targets[0].name, target_suffix) or _stem(targets[0].name, "") or targets[0].name
        return [Pair(printable(name), pred, tuple(targets))], []

    # Where one folder holds both, the longer suffix claims a file; a folder inside another keeps its own.
    roots = {root.resolve() for root in (pred, *targets)}
    shared = any(pred.resolve() == root.resolve() for root in targets)
    longer = max(pred_suffix, target_suffix, key=len) if shared and pred_suffix != target_suffix else ""
    preds = _index(pred, roots, pred_suffix, longer, "--pred-suffix")
    references = [_index(root, roots, target_suffix, longer, "--target-suffix") for root in targets]
    wanted = {key: entry for reference in reversed(references) for key, entry in reference.items()}

    spare = [entry.path for key, entry in preds.items() if key not in wanted]
    if missing := [entry.path for key, entry in wanted.items() if key not in preds]:
        message = f"{pred} has no prediction for {listing(missing)}."
        if spare:
            message += (
                f" It has {listing(spare)}. Where names differ in their endings, pass --pred-suffix or --target-suffix."
            )
        raise ValueError(message)

    notes = [f"Not scored, for want of a target: {listing(spare)}."] if spare else []
    for root, reference in zip(targets, references, strict=True):
        if absent := [entry.name for key, entry in wanted.items() if key not in reference]:
            notes.append(f"Scored against the other references, since {root} lacks them: {listing(absent)}.")
    pairs = [
        Pair(entry.name, preds[key].path, tuple(found[key].path if key in found else None for found in references))
        for key, entry in wanted.items()
    ]
    return sorted(pairs, key=lambda pair: pair.name), [printable(note) for note in notes]


def listing(items: Sequence[object], limit: int = 5) -> str:
    """The first few of many names, for a message."""
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + rest


def printable(text: str) -> str:
    """With the bytes of a file name that are not UTF-8 spelled out."""
    return text.encode("utf-8", "backslashreplace").decode()


def name_key(name: str) -> str:
    """Equal for names that differ only in letter case, or in how a file system stores accents."""
    return unicodedata.normalize("NFC", name).casefold()


def _stem(name: str, suffix: str) -> str | None:
    """A mask's name less its extension and the suffix, which may include the extension."""
    extension = mask_extension(name)
    if extension is None:
        return None
    stem = name if mask_extension(suffix) else name[: -len(extension)]
    cut = len(stem) - len(suffix)
    return stem[:cut] if cut >= 0 and name_key(stem[cut:]) == name_key(suffix) else None


def _index(root: Path, roots: set[Path], suffix: str, claimed: str, option: str) -> dict[str, _Entry]:
    found: dict[str, _Entry] = {}
    for path in _walk(root, roots) if root.is_dir() else [root]:
        relative = path.name if path == root else path.relative_to(root).as_posix()
        name = _stem(relative, suffix)
        if name is None or (claimed not in ("", suffix) and _stem(relative, claimed) is not None):
            continue
        entry = _Entry(printable(name.rstrip("/") or path.name), path)
        other = found.setdefault(name_key(name), entry)
        if other is not entry:
            raise ValueError(
                f"{other.path} and {path} are both candidates for {entry.name!r}. "
                f"Remove one, or choose an extension with {option}."
            )
    if not found:
        ending = f" whose name ends in {suffix!r}" if suffix else ""
        raise ValueError(f"{root} has no mask{ending}. Masks are {', '.join(EXTENSIONS)} files.")
    return found


def _walk(folder: Path, closed: set[Path]) -> Iterator[Path]:
    """Files that are not hidden. Links are followed, but not into `closed` folders or round a loop."""
    with os.scandir(folder) as entries:
        visible = sorted((e.name, e.is_dir()) for e in entries if not e.name.startswith((".", "__MACOSX")))
    for name, is_folder in visible:
        path = folder / name
        if not is_folder:
            yield path
        elif path.resolve() not in closed:
            yield from _walk(path, closed | {path.resolve()})
