"""Reading what a validation or test step returned."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchseg_metrics._inputs import Images, Spacing
from torchseg_metrics._inputs.shapes import from_arrays
from torchseg_metrics.core.ids import Ids


class Step(NamedTuple):
    preds: Images
    target: Images
    image: Images | None
    ids: Ids | None
    spacing: Spacing | None


def _moved(images: Any, device: torch.device) -> Any:
    if isinstance(images, list | tuple):
        return [_moved(image, device) for image in images]
    return images.to(device) if isinstance(images, Tensor) else from_arrays(images, device)


def read_step(outputs: Any, source: str, device: torch.device) -> Step:
    """The parts of `outputs`, which the function named `source` returned."""
    if isinstance(outputs, Mapping):
        missing = [key for key in ("preds", "target") if outputs.get(key) is None]
        if not missing:
            preds, target, *extras = map(outputs.get, Step._fields)
            return Step(_moved(preds, device), _moved(target, device), *extras)
        came = f"a dict without {' or '.join(map(repr, missing))} (its keys are {list(outputs)})"
    else:
        came = "nothing" if outputs is None else f"a {type(outputs).__name__}"
    raise ValueError(
        f"SegmentationEvaluator needs predictions and targets, but {source} returned {came}. End it with\n\n"
        '    return {"preds": logits, "target": mask}  # optional: "image", "ids", "spacing"\n\n'
        'or map what the step returns: extract=lambda outputs, batch: {"preds": outputs, "target": batch[1]}'
    )
