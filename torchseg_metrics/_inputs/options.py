"""The input options that every measure takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypedDict

from torch import Tensor

from torchseg_metrics._inputs.checks import as_python, flag, number, one_of, whole_number

Spacing: TypeAlias = float | Sequence[float] | Sequence[Sequence[float]] | Sequence[Tensor] | Tensor

MOST_CLASSES = 2**16
# Within these, no distance overflows float32 or vanishes in it.
LEAST_SPACING, MOST_SPACING = 1e-15, 1e15
USABLE_SPACING = f"above 0 and finite, from {LEAST_SPACING:g} to {MOST_SPACING:g}"


class InputOptions(TypedDict, total=False):
    """How predictions and targets are read. Every function and class takes these as keywords.

    Attributes:
        num_classes: Labels are 0 to ``num_classes - 1``. Left out, masks are binary with the object as 1 and
            results have no class axis; partition measures then take any integer ids.
        ignore_index: Target pixels with this value are void. Predicted on another pixel, it means "no class".
        include_background: ``False`` leaves class 0 out of means, with NaN in its column. Default ``True``.
        threshold: One-channel scores are object where the probability is above this. Default 0.5.
        from_logits: One-channel scores are logits, not probabilities.
        spatial_dims: 2 (the default) or 3.
        spacing: The size of a pixel along each axis, in the tensors' order. A function, like ``update``,
            also takes one row for each image.
        multilabel: Both inputs are (N, C, ...), with one binary mask in each channel.
        multi_reference: The target is (N, A, ...), or a list with one (A_i, ...) tensor for each image.
        validate_args: Check values as well as shapes. Default ``True``.
    """

    num_classes: int | None
    ignore_index: int | None
    include_background: bool
    threshold: float
    from_logits: bool
    spatial_dims: int
    spacing: Spacing | None
    multilabel: bool
    multi_reference: bool
    validate_args: bool


def pixel_size(spacing: Any, dims: int) -> tuple[float, ...]:
    """One image's spacing, from one number or one for each axis."""
    spacing = as_python(spacing)
    steps = spacing if isinstance(spacing, Sequence) else [spacing] * dims
    if len(steps) != dims:
        raise ValueError(f"spacing needs {dims} numbers for spatial_dims={dims}, got {spacing!r}.")
    return tuple(
        number("spacing", step, USABLE_SPACING, lambda x: LEAST_SPACING <= x <= MOST_SPACING) for step in steps
    )


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Checked ``InputOptions``. Measures with equal readings can share one pass over a batch."""

    num_classes: int | None = None
    ignore_index: int | None = None
    include_background: bool = True
    threshold: float = 0.5
    from_logits: bool = False
    spatial_dims: int = 2
    spacing: tuple[float, ...] | None = None
    multilabel: bool = False
    multi_reference: bool = False
    validate_args: bool = True
    any_ids: bool = False

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "threshold": number("threshold", self.threshold, "a probability in [0, 1]", lambda x: 0 <= x <= 1),
            "spatial_dims": int(one_of("spatial_dims", self.spatial_dims, (2, 3))),
        }
        for name in ("include_background", "from_logits", "multilabel", "multi_reference", "validate_args"):
            checked[name] = flag(name, getattr(self, name))
        if self.num_classes is not None:
            if self.num_classes == 1 and not self.multilabel:
                raise ValueError("num_classes=1 has nothing to tell apart. For binary masks, leave it out.")
            checked["num_classes"] = whole_number("num_classes", self.num_classes, least=1)
            if self.num_classes > MOST_CLASSES:
                raise ValueError(
                    f"num_classes is at most {MOST_CLASSES}, got {self.num_classes}. "
                    "For region ids, use a partition measure and leave it out."
                )
        if self.ignore_index is not None:
            checked["ignore_index"] = whole_number("ignore_index", self.ignore_index)
        if self.spacing is not None:
            checked["spacing"] = pixel_size(self.spacing, checked["spatial_dims"])
        vars(self).update(checked)

    @property
    def has_class_axis(self) -> bool:
        """Whether results for each class are more than the object's."""
        return self.multilabel or self.num_classes is not None

    @property
    def label_count(self) -> int | None:
        """How many labels one map can hold; ``None`` for any ids."""
        if self.any_ids:
            return None
        return 2 if self.multilabel or self.num_classes is None else self.num_classes

    @property
    def void(self) -> int | None:
        """What marks void in a target's label map."""
        return self.ignore_index if self.label_count is None else self.label_count + 1

    @property
    def unscored_classes(self) -> tuple[int, ...]:
        """The columns that are NaN whatever the masks hold."""
        unscored = [0] if self.has_class_axis and not self.include_background else []
        if not self.multilabel and self.ignore_index is not None and 0 <= self.ignore_index < (self.num_classes or 0):
            unscored.append(self.ignore_index)
        return tuple(unscored)
