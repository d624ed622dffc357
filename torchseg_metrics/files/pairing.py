"""Which prediction goes with which target."""

import os
import re
import shlex
import string
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from torchseg_metrics.files.decoding import EXTENSIONS, mask_extension

# Notes, tables and code, and the voxels that belong to a header of their own.
_NO_MASK = re.compile(
    r"^[^.]*$|\.(txt|md|rst|pdf|html?|log|[ct]sv|xlsx?|jsonl?|xml|ya?ml|toml|ini|cfg|db|py|ipynb|sh|pkl|tfw|z?raw(\.gz)?)$",
    re.IGNORECASE,
)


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


@dataclass(frozen=True)
class Naming:
    """What stands before and after the shared part of a folder's file names."""

    prefix: str = ""
    suffix: str = ""

    def stem(self, relative: str) -> str | None:
        """A mask's path less its extension, the prefix and the suffix, which may include the extension."""
        if (extension := mask_extension(relative)) is None:
            return None
        stem = relative if mask_extension(self.suffix) else relative[: -len(extension)]
        start, end = stem.rfind("/") + 1, len(stem) - len(self.suffix)
        rest = start + len(self.prefix)
        fits = end >= 0 and name_key(stem[end:] + stem[start:rest]) == name_key(self.suffix + self.prefix)
        return (stem[:start] + stem[rest:end] if self.prefix else stem[:end]) if fits else None


def pair_files(
    pred: Path,
    targets: Sequence[Path],
    *,
    pred_prefix: str = "",
    pred_suffix: str = "",
    target_prefix: str = "",
    target_suffix: str = "",
    subset: bool = False,
) -> tuple[list[Pair], list[str]]:
    """The pairs in order of name, and a note for each kind of file that was left over or absent."""
    ours, theirs = Naming(pred_prefix, pred_suffix), Naming(target_prefix, target_suffix)
    for root in (pred, *targets):
        if not root.exists():
            raise ValueError(f"There is no file or folder {root}")
    if not any(root.is_dir() for root in (pred, *targets)):
        name = theirs.stem(targets[0].name) or Naming().stem(targets[0].name) or targets[0].name
        return [Pair(printable(name), pred, tuple(targets))], []

    # Where one folder holds both, the longer naming claims a file; a folder inside another keeps its own.
    roots = {root.resolve() for root in (pred, *targets)}
    shared = ours != theirs and any(pred.resolve() == root.resolve() for root in targets)
    longer = max(ours, theirs, key=lambda naming: len(naming.prefix + naming.suffix)) if shared else None
    files = {root: list(_walk(root, roots)) if root.is_dir() else [root] for root in (pred, *targets)}
    preds = _index(pred, files[pred], ours, longer, "--pred-suffix")
    references = [_index(root, files[root], theirs, longer, "--target-suffix") for root in targets]
    wanted = {key: entry for reference in reversed(references) for key, entry in reference.items()}

    spare = [entry.path for key, entry in preds.items() if key not in wanted]
    missing = [entry.path for key, entry in wanted.items() if key not in preds]
    if missing and not (subset and len(missing) < len(wanted)):
        message = f"{pred} has no prediction for {listing(missing)}."
        if spare:
            message += f" It has {listing(spare)}. {_naming_hint(spare, missing)}"
        raise ValueError(
            message
            + " To score only the predicted images, as of one fold, pass --subset." * (len(missing) < len(wanted))
        )

    notes = [f"Not scored, for want of a target: {listing(spare)}."] if spare else []
    if missing:
        notes.append(
            f"Not scored, for want of a prediction: {len(missing)} of {len(wanted)} targets, {listing(missing)}."
        )
        wanted = {key: entry for key, entry in wanted.items() if key in preds}
    notes += _passed_over(files.values(), [preds, *references])
    for root, reference in zip(targets, references, strict=True):
        if absent := [entry.name for key, entry in wanted.items() if key not in reference]:
            notes.append(f"Scored against the other references, since {root} lacks them: {listing(absent)}.")
    pairs = [
        Pair(entry.name, preds[key].path, tuple(found[key].path if key in found else None for found in references))
        for key, entry in wanted.items()
    ]
    return sorted(pairs, key=lambda pair: pair.name), [printable(note) for note in notes]


def fitting_naming(pred: Path, target: Path, usual: Mapping[str, str]) -> dict[str, str]:
    """Those of a benchmark's usual prefixes and suffixes that some file has, on either side."""
    fitting = {}
    for side, root in (("pred", pred), ("target", target)):
        names = (
            [path.relative_to(root).as_posix() for path in _walk(root, {pred.resolve(), target.resolve()})]
            if root.is_dir()
            else []
        )
        # Predictions are often named as their targets are.
        for option, text in sorted(usual.items(), key=lambda entry: not entry[0].startswith(side)):
            end = option.partition("_")[2]
            if any(Naming(**{end: text}).stem(name) for name in names):
                fitting[f"{side}_{end}"] = text
                break
    return fitting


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


def _common_start(texts: list[str]) -> str:
    """What all start with, short of a number."""
    shared = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in shared).rstrip(string.digits)


def _naming_of(paths: list[Path]) -> tuple[Naming, set[str | None]]:
    stems = [Naming().stem(path.name) or "" for path in paths]
    prefix = _common_start(stems)
    naming = Naming(prefix, _common_start([stem[len(prefix) :][::-1] for stem in stems])[::-1])
    return naming, {naming.stem(path.name) for path in paths}


def _naming_hint(spare: list[Path], missing: list[Path]) -> str:
    """The options that would pair these files, if any do."""
    (ours, our_names), (theirs, their_names) = _naming_of(spare), _naming_of(missing)
    options = [
        f"--{side}-{end}={shlex.quote(getattr(naming, end))}"
        for end in ("prefix", "suffix")
        for side, naming in (("pred", ours), ("target", theirs))
        if getattr(naming, end) and getattr(ours, end) != getattr(theirs, end)
    ]
    if options and our_names & their_names - {""}:
        return f"To pair them, pass {' '.join(options)}."
    return "Where names differ at an end, pass --pred-suffix, --target-suffix, --pred-prefix or --target-prefix."


def _passed_over(folders: Iterable[list[Path]], indices: list[dict[str, _Entry]]) -> list[str]:
    """Notes on the files that may be masks, and that no naming took."""
    entries = [entry for index in indices for entry in index.values()]
    left = sorted({path for paths in folders for path in paths} - {entry.path for entry in entries})
    scored = {(entry.path.parent, entry.name.rpartition("/")[2]) for entry in entries}

    def is_sibling(path: Path) -> bool:
        """Another picture of an image that is scored, which is what a suffix is given to pass over."""
        return any((path.parent, path.name[: end.start()]) in scored for end in re.finditer(r"[\W_]", path.name))

    misnamed = [path for path in left if mask_extension(path.name) and not is_sibling(path)]
    unknown = [path for path in left if not mask_extension(path.name) and not _NO_MASK.search(path.name)]
    reasons = {"since their names lack the prefix or suffix": misnamed, "since their format is not known": unknown}
    return [f"Not scored, {reason}: {listing(paths)}." for reason, paths in reasons.items() if paths]


def _index(root: Path, paths: list[Path], naming: Naming, claimed: Naming | None, option: str) -> dict[str, _Entry]:
    found: dict[str, _Entry] = {}
    for path in paths:
        relative = path.name if path == root else path.relative_to(root).as_posix()
        name = naming.stem(relative)
        if name is None or (claimed is not None and claimed != naming and claimed.stem(relative) is not None):
            continue
        entry = _Entry(printable(name.rstrip("/") or path.name), path)
        other = found.setdefault(name_key(name), entry)
        if other is not entry:
            raise ValueError(
                f"{other.path} and {path} are both candidates for {entry.name!r}. "
                f"Remove one, or choose an extension with {option}."
            )
    if not found:
        ends = [
            f"{verb} {text!r}" for verb, text in (("starts with", naming.prefix), ("ends in", naming.suffix)) if text
        ]
        named = f" whose name {' and '.join(ends)}" if ends else ""
        raise ValueError(f"{root} has no mask{named}. Masks are {', '.join(EXTENSIONS)} files.")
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
