"""Evaluate folders of saved masks: what the command line does, as Python calls."""

from importlib.util import find_spec

_EXTRA = {"PIL": "pillow"} | {name: name for name in ("tifffile", "imagecodecs", "nibabel", "jinja2")}

if _missing := [package for module, package in _EXTRA.items() if find_spec(module) is None]:
    raise ModuleNotFoundError(
        f'Evaluating files needs {", ".join(_missing)}. Install with: pip install "torchseg-metrics[files]"'
    )

from torchseg_metrics.files.comparison import Comparison, Difference, compare  # noqa: E402
from torchseg_metrics.files.evaluation import evaluate  # noqa: E402
from torchseg_metrics.files.report import Report  # noqa: E402

__all__ = ["Comparison", "Difference", "Report", "compare", "evaluate"]
