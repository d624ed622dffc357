"""What a measure is, for function, class, suite and command line alike."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from dataclasses import MISSING, Field, dataclass, fields, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, dataclass_transform

import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, InputOptions, option
from torchseg_metrics._inputs.checks import one_of

Rows: TypeAlias = Mapping[str, Tensor]
Pool: TypeAlias = Literal["dataset", "image"]
RATIO = "numerator", "denominator"


def mean_over_references(values: Tensor) -> Tensor:
    """(N, A, ...) to (N, ...), without the undefined ones."""
    return values[:, 0] if values.shape[1] == 1 else values.nanmean(dim=1)


@dataclass_transform(frozen_default=True, kw_only_default=True)
@dataclass(frozen=True, kw_only=True)
class Measure(ABC):
    """The one declaration of a measure: what it is called, what it means, and its formula.

    A subclass sets the attributes below, declares each option as an annotated attribute, and writes `count`. It
    needs no decorator and no `__init__`; `__post_init__` may check the options.

    Attributes:
        key: Its name in logs, tables and the command line.
        name: Its name for people.
        meaning: One sentence.
        higher_is_better: Its direction, or None if it has none.
        bounds: Its least and its greatest possible value.
        unit: Such as "bits"; "spacing" for a length in the spacing's unit; "" for a plain number.
        pool: "image" averages the images' scores. "dataset" adds up their `rows`, and scores the sums.
        rows: The names of what `count` gives. Needed only for pool="dataset".
        notes: The names of more rows that `count` gives, which are always added up.
        has_classes: Whether there is a score for each class, along the last axis.
        reads: "classes"; "ids" if labels only tell regions apart; or "scores" if it calls `Batch.scores`.
        needs_one_label: Whether `multilabel` and `groups` are refused, as they are with "ids".
        only_2d: Whether volumes are refused.
        uses_spacing: Whether the pixel's size can change it.
        waits: Whether `count` reads values back from the device, as `item`, `nonzero` and `unique` do. Such a
            measure runs outside `torch.compile`'s graph, and refuses to be captured in a CUDA graph.
        is_lean: Whether `count` needs only the batch's pixel counts, which every device finds quickly.
    """

    key = name = meaning = unit = ""
    higher_is_better: ClassVar[bool | None] = None
    bounds: ClassVar[tuple[float, float]] = -math.inf, math.inf
    pool = "image"
    rows: ClassVar[tuple[str, ...]] = ("score",)
    notes: ClassVar[tuple[str, ...]] = ()
    has_classes: ClassVar[bool] = False
    reads: ClassVar[Literal["classes", "ids", "scores"]] = "classes"
    needs_one_label: ClassVar[bool] = False
    only_2d: ClassVar[bool] = False
    uses_spacing: ClassVar[bool] = True
    waits: ClassVar[bool] = False
    is_lean: ClassVar[bool] = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "__init__" in vars(cls):
            raise TypeError(
                f"{cls.__name__} has an __init__, whose arguments would not tell its states apart. Declare each "
                "option as an annotated attribute, such as `beta: float = 1.0`, and check it in __post_init__."
            )
        annotations = dict(cls.__annotations__)
        for inherited in fields(cls):
            # A dataclass would pass over a new default that has no annotation.
            if inherited.name in vars(cls) and not isinstance(default := vars(cls)[inherited.name], Field):
                changed, annotations[inherited.name] = copy(inherited), inherited.type
                changed.metadata = {"first_default": inherited.default, **inherited.metadata}  # type: ignore[assignment]
                changed.default, changed.default_factory = default, MISSING
                setattr(cls, inherited.name, changed)
        cls.__annotations__ = annotations
        dataclass(frozen=True, kw_only=True)(cls)

    def __post_init__(self) -> None:
        """Check the options. An override calls this one too."""
        one_of("pool", self.pool, ("dataset", "image"))

    @abstractmethod
    def count(self, batch: Batch) -> Rows:
        """Each pair's numbers, by name: (P,), or (P, K) with `has_classes`. Void must add nothing to them.

        With `multilabel` and no classes, an image's channels are added up, or for a "score" averaged.
        """

    def score(self, rows: Rows) -> Tensor:
        """The formula, NaN where undefined. It gets pairs' rows or their sums, with any leading axes."""
        return rows["score"]

    def summary(self, scores: Tensor) -> Tensor:
        """From the data set's scores to the value: by default the mean over the classes that have one."""
        return scores.nanmean(dim=-1) if self.has_classes else scores

    def shape(self, name: str, classes: int) -> tuple[int, ...]:
        """The axes that a row or the "score" has after P and before K, as a curve or a matrix does."""
        return ()

    def pooled_scores(self, tally: Rows) -> Tensor:
        """The scores of a sum of images' tallies."""
        if self.has_ratios:
            return tally["numerator"] / tally["denominator"]
        scores, unscored = self.score(tally), tally["scored"] == 0
        while unscored.ndim < scores.ndim:
            unscored = unscored.unsqueeze(-2 if self.has_classes else -1)
        return scores.masked_fill(unscored, math.nan)

    def value(self, tally: Rows) -> Tensor:
        """What `compute()` gives for a sum of images' tallies, with any leading axes."""
        return self.summary(self.pooled_scores(tally))

    def class_values(self, tally: Rows) -> Tensor:
        """The same for each class: (..., K)."""
        if not self.has_classes:
            return self.value(tally)[..., None]
        return self.summary(self.pooled_scores(tally).movedim(-1, 0)[..., None]).movedim(0, -1)

    def image_scores(self, scores: Tensor) -> Tensor:
        """From the (N, A, ...) scores against each reference to one for each image, to rank it by."""
        return self.summary(mean_over_references(scores))

    def across_classes(self, rows: Rows, config: Config) -> Rows:
        """The (N, A, ...) rows, once an image's channels have become its columns. Asked for if `is_ranked_by_value`."""
        return rows

    @property
    def is_ranked_by_value(self) -> bool:
        """Whether an image is ranked by the `value` of its own tally, and not by `image_scores`."""
        return False

    def result(self, values: Tensor) -> Tensor:
        """A copy of values, in the dtype that users get."""
        return values.to(torch.float32, copy=True)

    @property
    def has_ratios(self) -> bool:
        """Whether a tally is numerators and denominators, beside the notes."""
        return self.pool == "image" or (self.rows == RATIO and type(self).score is Fraction.score)

    @property
    def is_mean_of_ratios(self) -> bool:
        """Whether the value is just the mean of the summed ratios: over classes, and then over any parts."""
        reductions = "summary", "pooled_scores", "value"
        return self.has_ratios and all(getattr(type(self), name) is getattr(Measure, name) for name in reductions)

    def former_options(self, dims: int | None = None) -> dict[str, Any]:
        """The values that results had, which were stored before these options came: in `dims` dimensions, or any."""
        later = ((field.name, field.metadata) for field in fields(self) if "former" in field.metadata)
        return {name: about["former"] for name, about in later if dims in (None, *about["former_dims"])}

    @property
    def options(self) -> dict[str, Any]:
        """Its own options, by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def with_options(self, **options: Any) -> Self:
        """The same measure, under the same name, with other options."""
        changed = replace(self, **options)
        changed._keep(name=self.name, meaning=self.meaning)
        return changed

    @classmethod
    def split_options(cls, options: Mapping[str, Any]) -> tuple[Self, dict[str, Any]]:
        """A measure made from the options that are its own, and the other options."""
        others = dict(options)
        return cls(**{field.name: others.pop(field.name) for field in fields(cls) if field.name in others}), others

    def refusal(self, config: Config) -> str | None:
        """Why this measure does not apply to such inputs, if it does not."""
        if self.only_2d and config.spatial_dims != 2:
            return "is for 2D images only, and these masks are 3D (spatial_dims=3). Pass the slices as a batch."
        if (self.reads == "ids" or self.needs_one_label) and config.has_channels:
            what = "compares partitions, with" if self.reads == "ids" else "needs"
            return f"{what} one label a pixel, so it cannot take {'groups' if config.groups else 'multilabel=True'}."
        if self.reads != "ids" and config.any_ids:
            return "compares classes, and region ids are not classes. Use `binary` or `classes`."
        return None

    def config(self, options: Mapping[str, Any]) -> Config:
        """How this measure reads its inputs under the given input options."""
        config = input_config(options, self.options, reads_ids=self.reads == "ids")
        if refusal := self.refusal(config):
            raise ValueError(f"{self.key or 'This measure'} {refusal}")
        return config

    def check_classes(self, classes: int) -> None:  # noqa: B027
        """Raise if the options do not fit this many classes."""

    def _keep(self, **checked: Any) -> None:
        """Store options in their checked form."""
        vars(self).update(checked)


def input_config(options: Mapping[str, Any], others: Mapping[str, Any], *, reads_ids: bool = False) -> Config:
    """Checked input options. `others` are the options that were known beside them."""
    if unknown := options.keys() - InputOptions.__optional_keys__:
        known = sorted({*InputOptions.__optional_keys__, *others} - unknown)
        raise ValueError(f"Unknown option {', '.join(sorted(unknown))}. The options are {', '.join(known)}.")
    has_classes = any(options.get(name) is not None for name in ("num_classes", "target_map", "pred_map"))
    return Config(**options, any_ids=reads_ids and not has_classes)


class Fraction(Measure):
    """A measure whose `count` gives a "numerator" and a "denominator". It has the option `pool`."""

    rows = RATIO
    pool: Pool = option(
        "dataset", '"dataset" adds up all counts and divides once; "image" averages the images\' scores.'
    )

    def score(self, rows: Rows) -> Tensor:
        return rows["numerator"] / rows["denominator"]
