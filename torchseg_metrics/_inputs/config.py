"""The input options that every measure takes."""

from collections.abc import Iterable, Sequence
from dataclasses import MISSING, dataclass, field, replace
from functools import cached_property
from itertools import count
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar

from torch import Tensor

from torchseg_metrics._inputs.checks import as_python, flag, number, one_of, whole_number
from torchseg_metrics._inputs.tables import (
    Groups,
    IdMap,
    IgnoreIndex,
    checked_groups,
    checked_ignored,
    checked_map,
    kinds_of,
    listed,
)
from torchseg_metrics._kernels.plain.labels import ANY_POSITIVE, label_table

Value = TypeVar("Value")
Spacing: TypeAlias = (
    float | Sequence[float] | Sequence[Sequence[float]] | Sequence[Tensor] | Tensor | Literal["metadata"]
)

MAX_CLASSES = 2**16
# Within these, no distance overflows float32 or vanishes in it.
MIN_SPACING, MAX_SPACING = 1e-15, 1e15
USABLE_SPACING = f"above 0 and finite, from {MIN_SPACING:g} to {MAX_SPACING:g}"
_FLAGS = (
    "include_background",
    "from_logits",
    "multilabel",
    "multi_reference",
    "resize",
    "align_corners",
    "validate_args",
)


def option(default: Value, meaning: str, *, former: Any = MISSING, former_dims: tuple[int, ...] = (2, 3)) -> Value:
    """Declare an option with its default, and the sentence that `help()` and the manual show for it.

    Args:
        default: Its value unless another is given.
        meaning: One sentence, or two.
        former: For an option that came later, if its default changes values: what results stored before it had.
        former_dims: The `spatial_dims` in which it changes them.
    """
    earlier = {} if former is MISSING else {"former": former, "former_dims": former_dims}
    return field(default=default, metadata={"meaning": meaning, **earlier})


class OtherInputOptions(TypedDict, total=False):
    """The input options that signatures do not spell out."""

    include_background: bool
    threshold: float
    from_logits: bool
    spatial_dims: int
    spacing: Spacing | None
    multilabel: bool
    multi_reference: bool
    target_map: IdMap | None
    pred_map: IdMap | None
    groups: Groups | None
    objects: Literal["components", "ids", "panoptic"]
    stuff: Iterable[int] | None
    resize: bool
    align_corners: bool
    validate_args: bool


class InputOptions(OtherInputOptions, total=False):
    """How predictions and targets are read. Every function and class takes these as keywords, and lists them."""

    num_classes: int | None
    ignore_index: IgnoreIndex


def checked_classes(classes: Any) -> int:
    """`num_classes`, checked."""
    if whole_number("num_classes", classes, least=1) > MAX_CLASSES:
        raise ValueError(
            f"num_classes is at most {MAX_CLASSES}, got {classes}. "
            "For region ids, use a partition measure and leave it out."
        )
    return int(classes)


def checked_threshold(threshold: Any) -> float:
    """`threshold`, checked."""
    return number("threshold", threshold, "a probability in [0, 1]", lambda x: 0 <= x <= 1)


def is_metadata(spacing: Any) -> bool:
    """Whether the inputs themselves are to say their spacing."""
    if isinstance(spacing, str) and spacing != "metadata":
        raise ValueError(f'spacing must be numbers, or "metadata"; got {spacing!r}.')
    return isinstance(spacing, str)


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
    ignore_index: Any = option(
        None,
        'Target pixels with this value, or one of these, are void. Predicted on another pixel, it means "no class".',
    )
    include_background: bool = option(True, "False leaves class 0 out of means, with NaN in its column.")
    threshold: float = option(0.5, "One-channel scores are object where the probability is above this.")
    from_logits: bool = option(False, "One-channel scores are logits, not probabilities.")
    spatial_dims: int = option(2, "2 for images, 3 for volumes.")
    spacing: Any = option(
        None,
        "The size of a pixel: one number, or one for each axis in the tensors' order. A function, like update(), "
        'also takes one row for each image. "metadata" reads it from the affine of a MONAI MetaTensor.',
    )
    multilabel: bool = option(False, "Both inputs are (N, C, ...), with one binary mask in each channel.")
    multi_reference: bool = option(False, "The target is (N, A, ...), or a list with an (A, ...) tensor an image.")
    target_map: Any = option(
        None,
        "The class of each id that targets store, or None for void. Any other id is refused unless it is ignored, and "
        "ignore_index then names stored target values only.",
    )
    pred_map: Any = option(None, 'The same for predicted labels or winning channels, with None for "no class".')
    groups: Any = option(
        None,
        'Unions of classes by name, such as {"whole": [1, 2, 3], "core": [1, 3]}, to score in place of the classes. '
        "With multilabel, preds has a channel for each, and the target stays a label map.",
    )
    objects: str = option(
        "components",
        'What an object is: a connected component of one class; with "ids" all pixels of one id, where 0 is '
        'background; or with "panoptic" a (class, instance) pair along a last axis, where a true -1 is a crowd.',
    )
    stuff: Any = option(None, "The classes that are one segment in each image, and have no instances.")
    resize: bool = option(False, "Bring scores to the target's size, by linear interpolation along each axis.")
    align_corners: bool = option(False, "For resize, as in torch's interpolate.")
    validate_args: bool = option(True, "Check values as well as shapes.")
    any_ids: bool = False
    """Labels only tell regions apart."""

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {
            "threshold": checked_threshold(self.threshold),
            "spatial_dims": int(one_of("spatial_dims", self.spatial_dims, (2, 3))),
        }
        for name in _FLAGS:
            checked[name] = flag(name, getattr(self, name))
        if self.num_classes is not None:
            if self.num_classes == 1 and (not self.multilabel or self.groups is not None):
                raise ValueError("num_classes=1 has nothing to tell apart. For binary masks, leave it out.")
            checked["num_classes"] = checked_classes(self.num_classes)
        checked["ignore_index"] = checked_ignored(self.ignore_index)
        if self.spacing is not None and not is_metadata(self.spacing):
            checked["spacing"] = pixel_size(self.spacing, checked["spatial_dims"])
        for name in ("target_map", "pred_map"):
            checked[name] = None if getattr(self, name) is None else checked_map(name, getattr(self, name))
        checked["groups"] = None if self.groups is None else checked_groups(self.groups)
        stuff = () if self.stuff is None else sorted({whole_number("stuff", n, least=0) for n in listed(self.stuff)})
        vars(self).update(checked, stuff=tuple(stuff) or None)
        self._check_objects()
        if self.align_corners and not self.resize:
            raise ValueError("align_corners=True says how to resize. Pass resize=True too.")
        self._check_named_classes()

    def _check_objects(self) -> None:
        one_of("objects", self.objects, ("components", "ids", "panoptic"))
        if self.objects == "ids":
            names = *["num_classes"] * (not self.multilabel), "target_map", "pred_map", "groups", "stuff"
            if given := [name for name in names if getattr(self, name) is not None]:
                raise ValueError(
                    f'objects="ids" has no classes, so it takes no {given[0]}. For both, pass objects="panoptic".'
                )
        if self.objects == "panoptic" and (self.num_classes is None or self.multilabel):
            raise ValueError('objects="panoptic" needs num_classes, and one class a pixel.')
        if self.stuff and (self.stuff[-1] >= (self.num_classes or 0) or self.multilabel):
            raise ValueError(f"stuff lists classes below num_classes, without multilabel; got {list(self.stuff)}.")

    def _named_classes(self) -> dict[str, int]:
        """The highest class that each table names."""
        named = {name: (getattr(self, name) or {}).values() for name in ("target_map", "pred_map")}
        named["groups"] = [members[-1] for members in (self.groups or {}).values()]
        return {name: max(filter(None, labels), default=0) for name, labels in named.items()}

    def _check_named_classes(self) -> None:
        for name, highest in self._named_classes().items():
            is_binary = self.multilabel and (name == "pred_map" or self.groups is None)
            if highest >= (2 if is_binary else self.stored_classes):
                cure = (
                    "With multilabel=True each channel is 0 or 1"
                    if is_binary
                    else f"Pass num_classes={highest + 1} or more"
                )
                raise ValueError(f"{name} names the class {highest}, which is out of range. {cure}.")
        if self.groups is not None:
            self.kinds  # noqa: B018

    @cached_property
    def stored_classes(self) -> int:
        """How many classes a label map can hold, before any groups are formed."""
        if self.groups is None:
            return self.label_count or 2
        return self.num_classes or checked_classes(max(1, *self._named_classes().values()) + 1)

    @cached_property
    def ungrouped(self) -> "Config":
        """How the classes are read, of which groups are made."""
        return replace(self, groups=None, num_classes=self.stored_classes)

    @cached_property
    def kinds(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """`kinds_of` the groups."""
        return kinds_of(self.groups, self.stored_classes)

    @property
    def has_channels(self) -> bool:
        """Whether each class or group is a binary mask of its own."""
        return self.multilabel or self.groups is not None

    @property
    def has_class_axis(self) -> bool:
        """Whether results for each class are more than the object's."""
        return self.has_channels or self.num_classes is not None

    @property
    def columns(self) -> int | None:
        """How many classes or groups results have, if the options say."""
        return self.num_classes if self.groups is None else len(self.groups)

    @cached_property
    def labels(self) -> range:
        """The labels of a map that are classes: in a binary mask, the object alone."""
        return range(1, 2) if self.has_channels or self.num_classes is None else range(self.num_classes)

    @cached_property
    def label_count(self) -> int | None:
        """How many labels one map can hold; `None` for any ids."""
        if self.any_ids:
            return None
        return 2 if self.has_channels or self.num_classes is None else self.num_classes

    @cached_property
    def ignored(self) -> tuple[int, ...]:
        """The values of `ignore_index`."""
        given = self.ignore_index
        return given if isinstance(given, tuple) else () if given is None else (given,)

    @cached_property
    def ignored_labels(self) -> tuple[int, ...]:
        """Those that are no class either, and "no class" in a prediction."""
        return self.ignored if self.target_map is None else ()

    @cached_property
    def has_void(self) -> bool:
        """Whether a target can hold void."""
        return bool(self.ignored) or None in (self.target_map or {}).values()

    @property
    def void(self) -> int | None:
        """What marks void in a target's label map."""
        return next(iter(self.ignored), None) if self.label_count is None else self.label_count + 1

    @cached_property
    def unreadable(self) -> int:
        """A predicted label that is bad whatever the options, for a score that gives none."""
        return next(label for label in count(-1, -1) if label not in (*self.ignored, *(self.pred_map or ())))

    def _table(self, id_map: IdMap | None, overruled: IdMap, classes: int) -> tuple[int, ...]:
        entries = {**dict.fromkeys(self.ignored_labels), **(id_map or {}), **overruled}
        void = {*self.ignored_labels, None}
        codes = {stored: classes + 1 if label in void else label for stored, label in entries.items()}
        return label_table(ANY_POSITIVE if self.objects == "ids" else classes if id_map is None else 0, codes)  # type: ignore[arg-type]

    @cached_property
    def pred_table(self) -> tuple[int, ...]:
        """How kernels read predicted labels."""
        return self._table(self.pred_map, {}, 2 if self.multilabel else self.stored_classes)

    @cached_property
    def target_table(self) -> tuple[int, ...]:
        """How they read the target's, before any groups are formed."""
        return self._table(self.target_map, dict.fromkeys(self.ignored), self.stored_classes)

    @cached_property
    def unscored_classes(self) -> tuple[int, ...]:
        """The columns that are NaN whatever the masks hold."""
        if self.groups is not None:
            return ()
        unscored = [0] if self.has_class_axis and not self.include_background else []
        classes = 0 if self.multilabel else self.num_classes or 0
        return *unscored, *(label for label in self.ignored_labels if 0 <= label < classes)

    @cached_property
    def _ignores_the_object(self) -> bool:
        return bool(self.labels.start) and self.groups is None and 1 in self.ignored_labels and self.objects != "ids"

    @cached_property
    def has_unscored(self) -> bool:
        """Whether `fill_unscored` has anything to do."""
        return self._ignores_the_object or bool(self.unscored_classes)

    def fill_unscored(self, values: Tensor, filler: float) -> Tensor:
        """Overwrite the columns of (..., K) `values` that the options leave out."""
        if self._ignores_the_object:
            return values.fill_(filler)
        for label in self.unscored_classes:
            values[..., label].fill_(filler)
        return values
