"""Pictures of errors, class values and features.

Every function returns a matplotlib `Figure` that pyplot does not know of: it needs no display and no
closing. Save it with `figure.savefig(path)`; a notebook shows it as a cell's result.
"""

from torchseg_metrics.plots.bars import class_bars
from torchseg_metrics.plots.confusion import confusion_picture
from torchseg_metrics.plots.curves import curve_picture
from torchseg_metrics.plots.errors import comparison_picture, error_picture, error_rows, object_picture, region_picture
from torchseg_metrics.plots.features import hog_picture, keypoint_picture

__all__ = [
    "class_bars",
    "comparison_picture",
    "confusion_picture",
    "curve_picture",
    "error_picture",
    "error_rows",
    "hog_picture",
    "keypoint_picture",
    "object_picture",
    "region_picture",
]
