"""Every k-th row and column of label maps."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._kernels.cpu.jit import kernel


@kernel
def _sample(labels: np.ndarray, extents: np.ndarray, steps: np.ndarray, void: int, sampled: np.ndarray) -> None:
    for image in range(len(labels)):
        k, height, width = steps[image], extents[image, 0], extents[image, 1]
        rows, columns = max(len(range(k // 2, height, k)), 1), max(len(range(k // 2, width, k)), 1)
        top, left = max(min(k // 2, height - 1), 0), max(min(k // 2, width - 1), 0)
        for y in range(sampled.shape[1]):
            own, inside = sampled[image, y], min(columns, sampled.shape[2]) if y < rows else 0
            row = labels[image, top + y * k if y < rows else 0, left:]
            for x in range(inside):
                own[x] = row[np.uint64(x * k)]
            own[inside:] = void


def sample_labels(
    preds: Tensor,
    target: Tensor,
    extents: Tensor,
    steps: Tensor | None,
    step: int,
    size: Sequence[int],
    void: int | None,
) -> Tensor:
    maps = preds.numpy(), target.numpy()
    each = np.full(len(maps[1]), step) if steps is None else steps.contiguous().numpy()
    sampled = np.empty((2, len(each), *size), maps[1].dtype)
    for labels, own in zip(maps, sampled, strict=True):
        _sample(labels, extents.contiguous().numpy(), each, void or 0, own)
    return torch.from_numpy(sampled)
