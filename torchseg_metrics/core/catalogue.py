"""Every measure by its key in logs."""

import inspect
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from torchseg_metrics._inputs import Config
from torchseg_metrics.core.measure import Measure
from torchseg_metrics.core.metric import DeclaredAverage, DeclaredState, SegmentationMetric, described_by
from torchseg_metrics.core.signatures import documented

Declared = TypeVar("Declared", bound=type[Measure] | Measure)
Class = TypeVar("Class", bound=type[SegmentationMetric])

MEASURES: dict[str, Measure] = {}
"""Each key's measure, built in or registered, with the default suite's first."""
METRICS: dict[str, Callable[..., SegmentationMetric]] = {}
"""For each key, a factory that takes the options of its class."""

DEFAULT_KEYS = (
    "block_error",
    "hosur",
    "iou",
    "dice",
    "miss_rate",
    "false_alarm_rate",
    "pixel_accuracy",
    "probabilistic_rand_index",
    "variation_of_information",
    "global_consistency_error",
    "local_consistency_error",
    "object_consistency_error",
    "segmentation_covering",
    "boundary_displacement_error",
    "contour_f1",
    "boundary_f1",
    "boundary_iou",
    "surface_dice",
    "average_surface_distance",
    "hausdorff_distance",
    "hd95",
)
"""The default suite. A new measure does not join it, so logs keep their keys and steps their cost."""
SHARED_OPTIONS = (
    "area_weighted",
    "connectivity",
    "inclusive",
    "match_iou",
    "pool",
    "relative",
    "scale",
    "stretch",
    "tolerance",
)
"""The measures' own options that a suite hands on."""
_FAMILIES = {
    "Pixel counts": ("overlap", "rates", "confusion"),
    "Outlines and distances": ("surface", "boundary", "contour", "centerline"),
    "Clusters and shapes": ("block", "hosur"),
    "Regions, whatever their labels": ("partition",),
    "Objects": ("objects", "object_overlap", "lesions"),
    "Soft maps": ("soft_cuts", "soft_maps", "curves"),
}


def metric_of(measure: Measure, **options: Any) -> SegmentationMetric:
    """A metric of this measure. The options may be the measure's own too."""
    own = {name: options.pop(name) for name in measure.options if name in options and name != "average"}
    return SegmentationMetric(measure.with_options(**own), **options)


def register(measure: Declared, key: str | None = None) -> Declared:
    """Make a measure known by its key: to the suite, the callback, `files.evaluate` and loaded reports.

    Args:
        measure: A `Measure` class, for which this is a decorator, or an instance with other options.
        key: Another name than the measure's own.
    """
    instance = measure() if isinstance(measure, type) else measure
    key = key or instance.key
    if not re.fullmatch(r"[A-Za-z]\w*", key) or key in ("id", "name"):
        raise ValueError(f"A measure's key is letters, digits and underscores, but not 'id' or 'name'; got {key!r}.")
    if key in DEFAULT_KEYS and key in MEASURES:
        raise ValueError(f"{key!r} is a built-in measure. Give {type(instance).__name__} a key of its own.")
    MEASURES[key], METRICS[key] = instance, partial(metric_of, instance)
    for table in (MEASURES, METRICS):
        for known in sorted(table, key=lambda known: (*DEFAULT_KEYS, known).index(known)):
            table[known] = table.pop(known)  # type: ignore[assignment]
    return measure


def metric_class(measure: type[Measure]) -> Callable[[Class], Class]:
    """Decorate a built-in measure's class: give it the measure's description and options, and register both."""

    def bind(cls: Class) -> Class:
        for name, value in described_by(measure).items():
            setattr(cls, name, value)
        register(measure)
        METRICS[measure.key] = cls
        cls.__doc__ = f"{measure.name}. {measure.meaning}\n\n{inspect.cleandoc(cls.__doc__ or '')}"
        return documented(measure, DeclaredAverage, implied=DeclaredState)(cls)

    return bind


def register_variant(cls: type[SegmentationMetric], key: str, name: str, meaning: str, **options: Any) -> None:
    """Give a built-in class with some options a key, a name and a meaning of its own."""
    variant = MEASURES[cls.key].with_options(**options)
    variant._keep(name=name, meaning=meaning)
    register(variant, key)
    METRICS[key] = partial(cls, **options)


def default_keys(config: Config) -> list[str]:
    """Those of the default suite that apply to such inputs."""
    return [key for key in DEFAULT_KEYS if not MEASURES[key].refusal(config)]


def shared_options(measure: Measure, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a suite's options that this measure takes. Other measures' tolerances mean other things."""
    known = (name for name in SHARED_OPTIONS if name != "tolerance" or measure.key == "surface_dice")
    return {name: options[name] for name in known if name in options and name in measure.options}


def default_ranking(keys: Iterable[str]) -> str | None:
    """The measure that ranks images unless another is named: IoU, or else the first."""
    keys = list(keys)
    return "iou" if "iou" in keys else next(iter(keys), None)


def averaging_of(measure: Measure, *, has_classes: bool = True) -> str:
    """How images, and then any classes, make one value."""
    over, average = (
        "pooled over images" if measure.pool == "dataset" else "mean over images",
        measure.options.get("average"),
    )
    if measure.unit == "objects":
        over, average = over.replace("pooled", "sum"), "sum"
    then = {
        "micro": ", with the classes' counts added up",
        "weighted": ", then mean over classes by their size",
        "sum": ", then sum over classes",
    }
    return over + then.get(average or "", ", then mean over classes") * (measure.has_classes and has_classes)


def family_of(measure: Measure) -> str:
    """The heading that it stands under in a report."""
    module = type(measure).__module__.removeprefix("torchseg_metrics.measures.")
    return next((family for family, modules in _FAMILIES.items() if module in modules), "Other measures")


def summary_of(measure: Measure) -> dict[str, str]:
    """A measure's declaration in words, under the headings of the manual's table."""
    low, high = measure.bounds
    unit = {"": "", "spacing": ", in the spacing's unit"}.get(measure.unit, f", in {measure.unit}")
    return {
        "Range": (f"{low:g} or more" if math.isinf(high) else f"{low:g} to {high:g}") + unit,
        "Better": {True: "higher", False: "lower", None: "neither"}[measure.higher_is_better],
        "Averaged": averaging_of(measure),
        "Compares": "partitions" if measure.reads == "ids" else measure.reads,
        "Dimensions": "2D" if measure.only_2d else "2D, 3D",
    }
