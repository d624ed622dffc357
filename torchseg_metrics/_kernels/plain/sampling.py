"""Every k-th row and column of label maps."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive


@primitive
def sample_labels(
    preds: Tensor,
    target: Tensor,
    extents: Tensor,
    steps: Tensor | None,
    step: int,
    size: Sequence[int],
    void: int | None,
) -> Tensor:
    """(2, N, *size): both maps at the rows and columns k // 2, k // 2 + k, ... within ``extents``, and ``void`` beyond.

    k is each image's entry in the int64 ``steps``, or else ``step``. An axis that is too short for a sample keeps its
    last pixel. Labels are codes or any ids; without ``void``, no sample lies beyond. 2D only.
    """
    k, last = step if steps is None else steps[:, None, None], extents[..., None] - 1
    numbers = torch.arange(max(size), device=target.device)
    wanted = numbers * k + k // 2
    places, outside = wanted.minimum(last).clamp(min=0), (wanted > last) & (numbers > 0)
    images = torch.arange(len(target), device=target.device)[:, None, None]
    rows, columns = places[:, 0, : size[0], None], places[:, 1, None, : size[1]]
    maps = torch.stack([side[images, rows, columns] for side in (preds, target)])
    padding = outside[:, 0, : size[0], None] | outside[:, 1, None, : size[1]]
    return maps if void is None else maps.masked_fill(padding, void)
