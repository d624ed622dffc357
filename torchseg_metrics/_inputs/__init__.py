"""From what users pass to checked batches of label maps: one reading for every measure."""

from torchseg_metrics._inputs.batch import read_batch
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.options import InputOptions, Reading, Spacing
from torchseg_metrics._inputs.pairs import Pairs
from torchseg_metrics._inputs.shapes import Images

__all__ = ["Fault", "FaultLog", "Images", "InputOptions", "Pairs", "Reading", "Spacing", "read_batch"]
