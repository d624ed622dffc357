"""Whether one set of predictions is better than another on the same images."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from torchseg_metrics import __version__
from torchseg_metrics.files.output import check_destinations, finite, json_text, write_whole
from torchseg_metrics.files.pairing import listing, name_key
from torchseg_metrics.files.report import FORMAT_VERSION, Report
from torchseg_metrics.functional.means import mean_of_ratios, percentile_interval, resampled_sums

# The others say how predictions were read, which may be just what is being compared.
_SETTINGS_THAT_MUST_MATCH = (
    "mode",
    "num_classes",
    "labels",
    "ignore_index",
    "include_background",
    "spacing",
    "tolerance",
)


@dataclass(frozen=True)
class Difference:
    """One measure in two reports.

    Attributes:
        a: Its value in the first.
        b: Its value in the second.
        difference: `b - a`.
        interval: The ends of the difference's bootstrap interval.
        higher_is_better: The measure's direction.
        better: `"a"` or `"b"`, or None if the interval holds 0 or is undefined.
    """

    a: float | None
    b: float | None
    difference: float | None
    interval: list[float | None]
    higher_is_better: bool
    better: str | None


@dataclass(frozen=True)
class Comparison:
    """Paired differences between two reports.

    Attributes:
        differences: One for each measure that both have.
        images: The number of images.
        level: The intervals' confidence level.
        notes: What was left out, or deserves a look.
    """

    differences: dict[str, Difference]
    images: int
    level: float
    notes: list[str]

    def save(self, *, json: str | Path) -> None:
        """Write the comparison as JSON."""
        check_destinations([Path(json)])
        write_whole({Path(json): json_text({"format_version": FORMAT_VERSION, "version": __version__, **asdict(self)})})


def compare(
    a: Report | str | Path, b: Report | str | Path, *, level: float = 0.95, resamples: int = 1000, seed: int = 0
) -> Comparison:
    """Each measure in `b` less its value in `a`, with a paired bootstrap interval.

    Images are paired by name. Each resample draws the same images from both reports, and redoes the
    measure's own reduction, so a pooled IoU stays pooled.

    Args:
        a: A report, or the path of its JSON.
        b: The same, for the same images.
        level: The intervals' confidence level.
        resamples: The number of bootstrap samples.
        seed: Fixes the draws.
    """
    if not 0 < level < 1 or resamples < 1:
        raise ValueError(f"level is between 0 and 1 and resamples at least 1, but they are {level} and {resamples}")
    first, second = (each if isinstance(each, Report) else Report.load(each) for each in (a, b))
    for name in _SETTINGS_THAT_MUST_MATCH:
        if (one := first.settings.get(name)) != (other := second.settings.get(name)):
            raise ValueError(f"The reports measure different things: {name} is {one} in A and {other} in B.")
    order = _order_of(second, like=first)
    keys = [key for key in first.summary if key in second.summary]
    if not keys:
        raise ValueError("The reports have no measure in common.")

    differences = {}
    for key in keys:
        rows = torch.stack(first.ratios[key], 1), torch.stack(second.ratios[key], 1)[order]
        value_a, value_b = (mean_of_ratios(*each.sum(0)) for each in rows)
        drawn_a, drawn_b = (
            mean_of_ratios(*resampled_sums(each, resamples=resamples, seed=seed).unbind(1)) for each in rows
        )
        low, high = finite(percentile_interval(drawn_b - drawn_a, level).tolist()) if len(order) > 1 else (None, None)
        higher = first.higher_is_better[key]
        better = None
        if low is not None and high is not None and (low > 0 or high < 0):
            better = "b" if (low > 0) == higher else "a"
        values = finite([value_a.item(), value_b.item(), (value_b - value_a).item()])
        differences[key] = Difference(values[0], values[1], values[2], [low, high], higher, better)

    notes = []
    if lone := [key for key in first.summary | second.summary if key not in keys]:
        notes.append(f"In only one report: {', '.join(lone)}.")
    if first.settings.get("targets") != second.settings.get("targets"):
        notes.append("The reports name different targets: check that they are the same masks.")
    return Comparison(differences, len(order), level, notes)


def _order_of(report: Report, *, like: Report) -> list[int]:
    """Where each of the other report's images is in this one."""
    wanted, places = (
        {name_key(str(image["name"])): place for place, image in enumerate(each.images)} for each in (like, report)
    )
    if wanted.keys() != places.keys():
        only_a = [like.images[place]["name"] for key, place in wanted.items() if key not in places]
        only_b = [report.images[place]["name"] for key, place in places.items() if key not in wanted]
        parts = [f"only {side} has {listing(names)}" for side, names in (("A", only_a), ("B", only_b)) if names]
        raise ValueError(f"The reports are not of the same images: {'; '.join(parts)}.")
    return [places[key] for key in wanted]
