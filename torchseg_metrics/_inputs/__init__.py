"""From what users pass to checked batches of label maps, read once for every measure."""

from torchseg_metrics._inputs.batch import Batch, reading, shared
from torchseg_metrics._inputs.config import Config, InputOptions, OtherInputOptions, Spacing, option
from torchseg_metrics._inputs.faults import Fault
from torchseg_metrics._inputs.reader import Reader
from torchseg_metrics._inputs.shapes import Images
from torchseg_metrics._inputs.tables import IgnoreIndex

__all__ = [
    "Batch",
    "Config",
    "Fault",
    "IgnoreIndex",
    "Images",
    "InputOptions",
    "OtherInputOptions",
    "Reader",
    "Spacing",
    "option",
    "reading",
    "shared",
]
