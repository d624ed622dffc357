"""The input options that every measure takes."""

from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, TypedDict, TypeVar

from torch import Tensor

from torchseg_metrics._inputs.checks import as_python, flag, number, one_of, whole_number

Value = TypeVar("Value")
Spacing: TypeAlias = float | Sequence[float] | Sequence[Sequence[float]] | Sequence[Tensor] | Tensor

MAX_CLASSES = 2**16
# Within these, no distance overflows float32 or vanishes in it.
MIN_SPACING, MAX_SPACING = 1e-15, 1e15
USABLE_SPACING = f"above 0 and finite, from {MIN_SPACING:g} to {MAX_SPACING:g}"


def option(default: Value, meaning: str, *, former: Any = MISSING) -> Value:
    """Declare an option with its default, and the sentence that `help()` and the manual show for it.

    Args:
        default: Its value unless another is given.
        meaning: One sentence, or two.
        former: For an option that came later, if its default changes values: what results stored before it had.
    """
    return field(default=default, metadata={"meaning": meaning} | ({} if former is MISSING else {"former": former}))


class OtherInputOptions(TypedDict, total=False):
    """The input options that signatures do not spell out."""

    include_background: bool
    threshold: float
    from_logits: bool
    spatial_dims: int
    spacing: Spacing | None
    multilabel: bool
    multi_reference: bool
    validate_args: bool


class InputOptions(OtherInputOptions, total=False):
    """How predictions and targets are read. Every function and class takes these as keywords, and lists them."""

    num_classes: int | None
    ignore_index: int | None


def checked_classes(count: Any) -> int:
    """`num_classes`, checked."""
    if whole_number("num_classes", count, least=1) > MAX_CLASSES:
        raise ValueError(
            f"num_classes is at most {MAX_CLASSES}, got {count}. "
            "For region ids, use a partition measure and leave it out."
        )
    return int(count)


def checked_threshold(threshold: Any) -> float:
    """`threshold`, checked."""
    return number("threshold", threshold, "a probability in [0, 1]", lambda x: 0 <= x <= 1)


def pixel_size(spacing: Any, dims: int) -> tuple[float, ...]:
    """One image's spacing, from one number or one for each axis."""
    spacing = as_python(spacing)
    steps = spacing if isinstance(spacing, Sequence) else [spacing] * dims
    if len(steps) != dims:
        raise ValueError(f"spacing needs {dims} numbers for spatial_dims={dims}, got {spacing!r}.")
    return tuple(number("spacing", step, USABLE_SPACING, lambda x: MIN_SPACING <= x <= MAX_SPACING) for step in steps)


@dataclass(frozen=True, kw_only=True)
class Config:
    """Checked input options. Measures with equal ones can share one pass over a batch."""

    num_classes: int | None = option(
        None,
        "Labels are 0 to num_classes - 1. Left out, masks are binary with the object as 1 and results have no class "
        "axis; partition measures then take any integer ids.",
    )
    ignore_index: int | None = option(
        None, 'Target pixels with this value are void. Predicted on another pixel, it means "no class".'
    )
    include_background: bool = option(True, "False leaves class 0 out of means, with NaN in its column.")
    threshold: float = option(0.5, "One-channel scores are object where the probability is above this.")
    from_logits: bool = option(False, "One-channel scores are logits, not probabilities.")
    spatial_dims: int = option(2, "2 for images, 3 for volumes.")
    spacing: Any = option(
        None,
        "The size of a pixel: one number, or one for each axis in the tensors' order. A function, like update(), "
        "also takes one row for each image.",
    )
    multilabel: bool = option(False, "Both inputs are (N, C, ...), with one binary mask in each channel.")
    multi_reference: bool = option(False, "The target is (N, A, ...), or a list with an (A, ...) tensor an image.")
    validate_args: bool = option(True, "Check values as well as shapes.")
    any_ids: bool = False
    """Labels only tell regions apart."""

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "threshold": checked_threshold(self.threshold),
            "spatial_dims": int(one_of("spatial_dims", self.spatial_dims, (2, 3))),
        }
        for name in ("include_background", "from_logits", "multilabel", "multi_reference", "validate_args"):
            checked[name] = flag(name, getattr(self, name))
        if self.num_classes is not None:
            if self.num_classes == 1 and not self.multilabel:
                raise ValueError("num_classes=1 has nothing to tell apart. For binary masks, leave it out.")
            checked["num_classes"] = checked_classes(self.num_classes)
        if self.ignore_index is not None:
            checked["ignore_index"] = whole_number("ignore_index", self.ignore_index)
        if self.spacing is not None:
            checked["spacing"] = pixel_size(self.spacing, checked["spatial_dims"])
        vars(self).update(checked)

    @property
    def has_class_axis(self) -> bool:
        """Whether results for each class are more than the object's."""
        return self.multilabel or self.num_classes is not None

    @cached_property
    def labels(self) -> range:
        """The labels of a map that are classes: in a binary mask, the object alone."""
        return range(1, 2) if self.multilabel or self.num_classes is None else range(self.num_classes)

    @cached_property
    def label_count(self) -> int | None:
        """How many labels one map can hold; `None` for any ids."""
        if self.any_ids:
            return None
        return 2 if self.multilabel or self.num_classes is None else self.num_classes

    @property
    def void(self) -> int | None:
        """What marks void in a target's label map."""
        return self.ignore_index if self.label_count is None else self.label_count + 1

    @cached_property
    def unscored_classes(self) -> tuple[int, ...]:
        """The columns that are NaN whatever the masks hold."""
        unscored = [0] if self.has_class_axis and not self.include_background else []
        if not self.multilabel and self.ignore_index is not None and 0 <= self.ignore_index < (self.num_classes or 0):
            unscored.append(self.ignore_index)
        return tuple(unscored)

    @cached_property
    def has_unscored(self) -> bool:
        """Whether `fill_unscored` has anything to do."""
        return self.ignore_index == 1 or bool(self.unscored_classes)

    def fill_unscored(self, values: Tensor, filler: float) -> Tensor:
        """Overwrite the columns of (..., K) `values` that the options leave out."""
        if self.labels.start and self.ignore_index == 1:
            return values.fill_(filler)
        for label in self.unscored_classes:
            values[..., label].fill_(filler)
        return values
