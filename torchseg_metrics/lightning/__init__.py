"""A Lightning callback that logs a suite, and a picture of the worst images."""

from importlib.util import find_spec

if find_spec("lightning") is None:
    raise ModuleNotFoundError(
        "SegmentationEvaluator needs Lightning: pip install 'torchseg-metrics[lightning]'. "
        "The metrics and the suite work without it.",
        name="lightning",
    )

from torchseg_metrics.lightning.evaluator import SegmentationEvaluator

__all__ = ["SegmentationEvaluator"]
