"""Benchmarks' conventions, as data. `SegmentationSuite.from_protocol` and `--protocol` read them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

__all__ = ["PROTOCOLS", "Protocol"]


@dataclass(frozen=True)
class Protocol:
    """What gives one benchmark's number.

    Attributes:
        metrics: For each name in the results, the measure's key.
        options: The suite's options.
        per_key: Those of single members.
        mode: The command that reads its files.
        naming: How its files' names begin and end, for folders in which some do.
        reading: That command's options. `color_table` is the built-in one for files that are stored as colours.
        class_colors: For pictures.
    """

    metrics: Mapping[str, str]
    options: Mapping[str, Any]
    per_key: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    mode: str = "classes"
    naming: Mapping[str, str] = field(default_factory=dict)
    reading: Mapping[str, Any] = field(default_factory=dict)
    class_colors: Sequence[tuple[int, int, int]] | None = None


def _keys(*keys: str) -> dict[str, str]:
    return {key: key for key in keys}


def voc_colour(id_: int) -> tuple[int, int, int]:
    """The id's bits are dealt to red, green and blue in turn, from each channel's high bit down."""
    red, green, blue = (sum((id_ >> (3 * k + c) & 1) << (7 - k) for k in range(3)) for c in range(3))
    return red, green, blue


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.replace("_", " ") for name in text.split())


_CITYSCAPES_IDS = 7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33
_CITYSCAPES_NAMES = _names("""
    road sidewalk building wall fence pole traffic_light traffic_sign vegetation terrain sky person rider car truck bus
    train motorcycle bicycle
""")
_CITYSCAPES_COLOURS = (
    *(0x804080, 0xF423E8, 0x464646, 0x66669C, 0xBE9999, 0x999999, 0xFAAA1E, 0xDCDC00, 0x6B8E23, 0x98FB98),
    *(0x4682B4, 0xDC143C, 0xFF0000, 0x00008E, 0x000046, 0x003C64, 0x005064, 0x0000E6, 0x770B20),
)
_CITYSCAPES_CATEGORIES = {
    "flat": (0, 1),
    "construction": (2, 3, 4),
    "object": (5, 6, 7),
    "nature": (8, 9),
    "sky": (10,),
    "human": (11, 12),
    "vehicle": (13, 14, 15, 16, 17, 18),
}
_VOC_NAMES = _names("""
    background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
    pottedplant sheep sofa train tvmonitor
""")
_ADE20K_NAMES = _names("""
    wall building sky floor tree ceiling road bed windowpane grass cabinet sidewalk person earth door table mountain
    plant curtain chair car water painting sofa shelf house sea mirror rug field armchair seat fence desk rock wardrobe
    lamp bathtub railing cushion base box column signboard chest_of_drawers counter sand sink skyscraper fireplace
    refrigerator grandstand path stairs runway case pool_table pillow screen_door stairway river bridge bookcase blind
    coffee_table toilet flower book hill bench countertop stove palm kitchen_island computer swivel_chair boat bar
    arcade_machine hovel bus towel light truck tower chandelier awning streetlight booth television airplane dirt_track
    apparel pole land bannister escalator ottoman bottle buffet poster stage van ship fountain conveyer_belt canopy
    washer plaything swimming_pool stool barrel basket waterfall tent bag minibike cradle oven ball food step tank
    trade_name microwave pot animal bicycle lake dishwasher screen blanket sculpture hood sconce vase traffic_light tray
    ashcan fan pier crt_screen plate monitor bulletin_board shower radiator glass clock flag
""")


def _brats2023(**lesions: int) -> Protocol:
    groups = {"whole": (1, 2, 3), "core": (1, 3), "enhancing": (3,)}
    overlap, distance = {"both_empty": 1.0}, {"both_empty": 0.0, "one_empty": 374.0}
    return Protocol(
        _keys("dice", "hd95", "lesion_dice", "lesion_hd95"),
        {"num_classes": 4, "spatial_dims": 3, "groups": groups, "area_weighted": True},
        {"dice": overlap, "hd95": distance, "lesion_dice": overlap | lesions, "lesion_hd95": distance | lesions},
        naming={"target_suffix": "-seg"},
    )


PROTOCOLS: dict[str, Protocol] = {
    "cityscapes": Protocol(
        {"iou": "iou", "category_iou": "iou"},
        {
            "num_classes": 19,
            "target_map": dict.fromkeys(range(-1, 34)) | {stored: n for n, stored in enumerate(_CITYSCAPES_IDS)},
            "class_names": _CITYSCAPES_NAMES,
        },
        {"category_iou": {"groups": _CITYSCAPES_CATEGORIES}},
        naming={"target_suffix": "_gtFine_labelIds", "pred_suffix": "_leftImg8bit"},
        reading={"color_table": "cityscapes"},
        class_colors=[(rgb >> 16, rgb >> 8 & 255, rgb & 255) for rgb in _CITYSCAPES_COLOURS],
    ),
    "ade20k": Protocol(
        _keys("iou", "recall", "pixel_accuracy"),
        {"num_classes": 150, "target_map": {0: None} | {n + 1: n for n in range(150)}, "class_names": _ADE20K_NAMES},
    ),
    "voc": Protocol(
        _keys("iou", "recall", "pixel_accuracy"),
        {"num_classes": 21, "ignore_index": 255, "class_names": _VOC_NAMES},
        reading={"color_table": "voc"},
        class_colors=list(map(voc_colour, range(21))),
    ),
    "cdnet": Protocol(
        _keys("f_beta", "precision", "recall"),
        {"target_map": {0: 0, 50: 0, 85: None, 170: None, 255: 1}, "pred_map": {0: 0, 1: 1, 255: 1}},
        mode="binary",
        naming={"target_prefix": "gt", "pred_prefix": "bin"},
    ),
    "kits23": Protocol(
        _keys("dice", "surface_dice"),
        {
            "num_classes": 4,
            "spatial_dims": 3,
            "groups": {"kidney_and_mass": (1, 2, 3), "mass": (2, 3), "tumor": (2,)},
            "area_weighted": True,
            "tolerance": (1.0330772532390826, 1.1328796488598762, 1.1498198361434828),
        },
        {"dice": {"both_empty": 1.0}, "surface_dice": {"both_empty": 1.0}},
        naming={"target_suffix": "/segmentation"},
    ),
    "brats2023-gli": _brats2023(dilation=3, min_size=50),
    "brats2023-met": _brats2023(dilation=1, min_size=2),
    "stardist": Protocol(
        _keys("object_f1", "object_ap", "panoptic_quality"), {"objects": "ids", "inclusive": True}, mode="objects"
    ),
    "sod": Protocol(
        _keys("mae", "max_f", "mean_f", "adaptive_f", "weighted_f", "s_measure", "max_e", "mean_e", "adaptive_e"),
        {"stretch": True},
        mode="binary",
        reading={"soft": True, "mixed": True, "target_threshold": 128 / 255},
    ),
}
"""By name."""
