"""How results read, in the terminal and on the page alike."""

from collections.abc import Mapping, Sequence


def number(value: float | None) -> str:
    if value is None:
        return "n/a"
    return format(value, ".1e" if 0 < abs(value) < 1e-4 else ".4f" if abs(value) < 10 else ".2f")


def interval(ends: Sequence[float | None]) -> str:
    return "n/a" if None in ends else " to ".join(map(number, ends))


def direction(higher_is_better: bool) -> str:
    return "higher" if higher_is_better else "lower"


def empty_text(counts: Mapping[str, Sequence[int]]) -> str:
    missed, invented = sum(counts["missed"]), sum(counts["invented"])
    subject = "Objects" if len(counts["missed"]) == 1 else "Classes"
    text = f"{subject} missed altogether in an image: {missed}. Invented: {invented}."
    return text + (" Each gets the worst score; for distances, the image's diagonal." if missed or invented else "")
