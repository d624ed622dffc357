"""Centre-line Dice (Shit et al. 2021), for vessels, roads and other thin structures."""

import math
from importlib.util import find_spec
from typing import Unpack

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, Config, IgnoreIndex, Images, OtherInputOptions
from torchseg_metrics.core.catalogue import metric_class
from torchseg_metrics.core.measure import Rows
from torchseg_metrics.core.metric import Average, OtherOptions, SegmentationMetric
from torchseg_metrics.core.scorer import score_images
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._boxes import box_around
from torchseg_metrics.measures._classes import Similarity


def _share_on(mask: np.ndarray, other: np.ndarray) -> float:
    """How much of a mask's skeleton lies in another mask."""
    from skimage.morphology import skeletonize

    box = box_around(mask, 1)
    mask, other = np.ascontiguousarray(mask[box]), other[box]
    skeleton = skeletonize(mask).astype(bool)
    return float(other[skeleton if skeleton.any() else mask].mean())


class CenterlineDiceMeasure(Similarity):
    key, name = "centerline_dice", "Centre-line Dice"
    meaning = "The harmonic mean of how much of each mask's skeleton lies in the other mask."
    uses_spacing, waits = False, True

    def refusal(self, config: Config) -> str | None:
        if find_spec("skimage") is None:
            return 'takes its skeletons from scikit-image. Install it with: pip install "torchseg-metrics[skeletons]"'
        return super().refusal(config)

    def count(self, batch: Batch) -> Rows:
        preds, target = (labels.cpu().numpy() for labels in batch.maps)
        in_both = batch.label_counts()[:, 0, : batch.classes].cpu().numpy() > 0
        scores = np.zeros(in_both.shape)
        for pair, label in zip(*in_both.nonzero(), strict=True):
            if label >= batch.first_class:
                ours, theirs = preds[pair] == label, target[pair] == label
                precision, recall = _share_on(ours, theirs), _share_on(theirs, ours)
                scores[pair, label] = 2 * precision * recall / (precision + recall or 1)
        return self.filled(batch, torch.from_numpy(scores).to(batch.label_counts()))


@documented(CenterlineDiceMeasure)
def centerline_dice(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    both_empty: float = math.nan,
    **options: Unpack[OtherInputOptions],
) -> Tensor:
    """clDice of each image and class: (N, [C]). It runs on the CPU, and needs scikit-image.

    A mask whose skeleton is empty stands for its own skeleton.

    Examples:
        >>> centerline_dice(torch.tensor([[1, 1, 0, 0]]), torch.tensor([[1, 1, 1, 1]]))
        tensor([0.6667])
    """
    return score_images(
        CenterlineDiceMeasure(both_empty=both_empty), preds, target, num_classes, ignore_index, **options
    )


@metric_class(CenterlineDiceMeasure)
class CenterlineDice(SegmentationMetric):
    """This is `functional.centerline_dice`, averaged over images."""

    def __init__(
        self,
        *,
        num_classes: int | None = None,
        ignore_index: IgnoreIndex = None,
        both_empty: float = math.nan,
        average: Average = "macro",
        **options: Unpack[OtherOptions],
    ) -> None:
        super().__init__(CenterlineDiceMeasure(both_empty=both_empty), num_classes, ignore_index, average, **options)
