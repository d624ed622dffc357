"""Each speed goal, as a ratio of two times from one run."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from benchmarks import ours, peers
from benchmarks.measuring import Call, figure, peak_bytes, print_table, seconds, threads, verdict
from benchmarks.workloads import Workload, load
from torchseg_metrics.protocols import PROTOCOLS

Prepare = Callable[[Workload], Call]


class Side(NamedTuple):
    """Something to time. With several calls, the fastest counts."""

    name: str
    calls: tuple[Prepare, ...]


class Goal(NamedTuple):
    """``other``'s time over ``ours`` should be at least ``ratio``."""

    ours: Side
    workload: str
    other: Side
    ratio: float


def side(name: str, *calls: Prepare) -> Side:
    return Side(name, calls)


def our(key: str, note: str = "", **changes: object) -> Side:
    return side(key + note, partial(ours.update, key, **changes))


def usual(base: str, key: str = "suite") -> Side:
    return side(f"{key} on {base}", lambda workload: ours.update(key, load(base, workload.target.device.type)))


def pysodmetrics(*names: str) -> Side:
    return side("PySODMetrics", partial(peers.pysodmetrics, names=names))


def time_limit(name: str, milliseconds: float) -> Side:
    """Stands in for a call that takes so long for each image."""
    return side(f"{milliseconds} ms {name}", lambda workload: milliseconds * len(workload.target) / 1000)


JACCARD = side("torchmetrics IoU, no checks", peers.jaccard)
CHECKED_JACCARD = side("torchmetrics IoU", partial(peers.jaccard, validate_args=True))
FASTEST_HD95 = side("MONAI or surface-distance", peers.monai_hd95, peers.surface_distance_hd95)
HOTCOCO = side("hotcoco's IoU", peers.hotcoco_iou)
MONAI = side("MONAI", peers.monai_hd95)
HOG = side("scikit-image hog", peers.skimage_hog)
VOI = side("scikit-image VOI", peers.skimage_voi)
READ = side("reading the inputs", peers.read_inputs)
OPENCV = {"boundary_f1": peers.opencv_boundary_f1, "boundary_iou": peers.opencv_boundary_iou}
ANY_IDS = our("variation_of_information", ", ids unknown", num_classes=None)
EVERY_PIXEL = our("hosur", ", scale 1", scale=1)  # as its peer reads
LOGITS = ("logits float32", "logits bfloat16")
BY_AREA = side("hd95 and surface_dice, by area", partial(ours.together, ["hd95", "surface_dice"], area_weighted=True))
ENLARGED = side("interpolate and argmax", peers.enlarged_argmax)
SOFT_KEYS = [key for key in PROTOCOLS["sod"].metrics if key != "weighted_f"]
MAPPED = [
    (side("cityscapes", partial(ours.protocol, "cityscapes")), "label ids"),
    (our("iou", ", mapped"), "label ids"),
    (our("iou", ", two maps", pred_map={label: label for label in range(19)}), "label ids"),
    (our("iou", ", groups", groups={"flat": (0, 1), "ground": (0, 1, 9), "moving": range(11, 19)}), "street"),
]

EVERYWHERE = [
    *(Goal(own, name, usual("street", "iou"), 1 / 1.3) for own, name in MAPPED),
    *(Goal(our(key, ", 150 classes", num_classes=150), "street", our(key), 1 / 2) for key in ("block_error", "iou")),
    *(Goal(our("suite"), f"{base}: noise", usual(base), 1 / 10) for base in ("street", "objects", "spine")),
    *(Goal(our("suite"), f"{base}: upside down", usual(base), 1 / 3) for base in ("street", "objects")),
    Goal(our("iou"), "small 1", JACCARD, 1),
    Goal(our("iou"), "small 1", CHECKED_JACCARD, 1),
    Goal(our("suite"), "small 1", time_limit("an image", 5), 1),
]
GOALS = {
    "cpu": [
        *(Goal(our("iou"), name, HOTCOCO, 1.3) for name in ("street", "objects")),
        *(Goal(our("iou"), name, HOTCOCO, 4) for name in ("uint8", "objects, uint8")),
        *(Goal(our("suite"), name, HOTCOCO, 1 / 7) for name in ("street", "objects")),
        *(
            Goal(our("hd95"), name, side("mikan-rs", peers.mikan_hd95), goal)
            for name, goal in (("spine", 15), ("lesion", 1))
        ),
        Goal(our("suite"), "street", CHECKED_JACCARD, 1),
        Goal(our("suite"), "objects", CHECKED_JACCARD, 1),
        Goal(our("block_error"), "street", JACCARD, 2.5),
        Goal(our("block_error"), "objects", JACCARD, 1),
        Goal(EVERY_PIXEL, "street", HOG, 10),
        Goal(EVERY_PIXEL, "objects", HOG, 10),
        Goal(our("iou"), "street", JACCARD, 12),
        Goal(our("iou"), "objects", JACCARD, 2.5),
        *(Goal(our("iou"), name, side("torch.argmax", peers.argmax), 15) for name in LOGITS),
        Goal(our("iou"), "coarse", ENLARGED, 20),
        Goal(our("iou"), "coarse, random", ENLARGED, 4),
        Goal(our("confusion_matrix"), "street", side("torchmetrics', no checks", peers.confusion_matrix), 15),
        *(
            Goal(BY_AREA, name, side("surface-distance", peers.surface_distance_both), ratio)
            for name, ratio in (("spine", 25), ("lesion", 10))
        ),
        *(
            Goal(our("object_f1"), name, side("cc3d, labelling only", peers.cc3d_labelling), 1)
            for name in ("lesion", "uint8")
        ),
        *(
            Goal(our("object_f1"), name, side("StarDist", peers.stardist_matching), ratio)
            for name, ratio in (("instances", 12), ("nuclei", 2))
        ),
        Goal(our("panoptic_quality"), "panoptic", side("torchmetrics'", peers.panoptic_quality), 300),
        Goal(
            side("brats2023-met", partial(ours.protocol, "brats2023-met")),
            "tumours",
            side("its loop over lesions", peers.lesion_loop),
            30,
        ),
        Goal(our("object_f1"), "uint8 noise", usual("uint8", "object_f1"), 1 / 20),
        Goal(
            side("sod, less weighted_f", partial(ours.together, SOFT_KEYS, stretch=True)),
            "soft",
            pysodmetrics("MAE", "Fmeasure", "Emeasure", "Smeasure"),
            10,
        ),
        Goal(our("weighted_f", stretch=True), "soft", pysodmetrics("WeightedFmeasure"), 3),
        Goal(ANY_IDS, "street", VOI, 8),
        *(
            Goal(our("hd95"), name, FASTEST_HD95, ratio)
            for name, ratio in (("street", 25), ("spine", 15), ("objects", 6))
        ),
        *(
            Goal(our(key), name, side("OpenCV", peer), ratio)
            for key, peer in OPENCV.items()
            for name, ratio in (("street", 10), ("objects", 3))
        ),
        *(
            Goal(our("hd95"), f"{base}: {early}", side("SciPy's transform a class", peers.scipy_transforms), 1 / 2)
            for base in ("objects", "spine")
            for early in ("noise", "checkerboard", "far blobs")
        ),
        *EVERYWHERE,
    ],
    "cuda": [
        Goal(our("suite"), "logits bfloat16", side("DeepLabV3-ResNet50", peers.deeplab_forward), 20),
        Goal(our("block_error"), "street", JACCARD, 2),
        Goal(our("hosur"), "street", time_limit("an image", 0.25), 1),
        Goal(our("iou"), "street", JACCARD, 5),
        Goal(our("iou"), "street", READ, 1 / 2),
        *(Goal(our("iou"), name, READ, 1 / 1.5) for name in LOGITS),
        Goal(ANY_IDS, "street", VOI, 100),
        Goal(our("hd95"), "objects", MONAI, 20),
        Goal(our("hd95"), "street", MONAI, 20),
        Goal(our("hd95"), "spine", MONAI, 5),
        *(Goal(our(key), "street", time_limit("an image", 0.1), 1) for key in OPENCV),
        *EVERYWHERE,
    ],
}


def _goal_row(goal: Goal, device: str) -> list[str]:
    workload, row = load(goal.workload, device), [goal.ours.name, goal.workload, goal.other.name]
    try:
        prepared = [prepare(workload) for prepare in goal.ours.calls + goal.other.calls]
    except ModuleNotFoundError as missing:
        return [*row, "", "", "", "", f"no {missing.name}"]
    limits = [call for call in prepared if not callable(call)]
    own, *others = seconds(*filter(callable, prepared)) + limits
    ratio = min(others) / own
    return [*row, *map(figure, (1000 * own, 1000 * min(others), ratio, goal.ratio)), verdict(ratio >= goal.ratio)]


def against_peers(device: str, only: str) -> None:
    """The goals that compare two calls."""
    header = ["`update()`", "Input", "Against", "Ours, ms", "Theirs, ms", "Times faster", "Goal", "Met"]
    goals = (goal for goal in GOALS[device] if re.search(only, f"{goal.ours.name} {goal.workload}"))
    print_table("Goals", header, (_goal_row(goal, device) for goal in goals))


def _growth_rows(device: str) -> Iterator[list[str]]:
    for name in ("street", "objects"):
        base = load(name, device)
        # Tiling keeps the masks' structure, so that only the size changes.
        for what, repeats in (("batch", (10, 1, 1)), ("pixels", (1, 5, 2))):
            large = replace(base, preds=base.preds.repeat(repeats), target=base.target.repeat(repeats))
            calls = [ours.update("suite", workload) for workload in (base, large)]
            times, sizes = seconds(*calls), [peak_bytes(call, device) for call in calls]
            ratios = times[1] / times[0], sizes[1] / sizes[0]
            yield [name, what, *map(figure, ratios), verdict(max(ratios) <= 12)]


def growth(device: str) -> None:
    """The suite on ten times the input."""
    header = ["Input", "Ten times the", "Time, times", "Memory, times", "At most 12"]
    print_table("Growth of the suite", header, _growth_rows(device))


def _thread_rows() -> Iterator[list[str]]:
    def on(count: int, call: Call) -> None:
        with threads(count):
            call()

    for key in ("suite", "block_error", "hosur", "iou", "hd95"):
        call = ours.update(key, load("street", "cpu"))
        one, two = seconds(partial(on, 1, call), partial(on, 2, call), budget=1.5)
        yield [key, *map(figure, (1000 * one, 1000 * two, one / two)), verdict(one / two >= 1.6)]


def two_threads() -> None:
    """What a second thread gives on street."""
    print_table("Threads", ["`update()`", "One, ms", "Two, ms", "Times faster", "At least 1.6"], _thread_rows())
