"""Spacing for each image of a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics._inputs.checks import as_python
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.options import LEAST_SPACING, MOST_SPACING, pixel_size
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics._kernels.numbers import constant, widen


def _refusal(shape: Sequence[int], images: int, dims: int) -> ValueError:
    return ValueError(
        f"spacing needs {dims} numbers for spatial_dims={dims}, or one such row for each of the {images} images; "
        f"got shape {tuple(shape)}. A DataLoader turns tuples into one tensor an axis: yield a tensor instead."
    )


def _on_device(spacing: Tensor, images: int, log: FaultLog) -> Tensor:
    dims = log.reading.spatial_dims
    if spacing.shape not in ((), (dims,), (1, dims), (images, dims)):
        raise _refusal(spacing.shape, images, dims)
    steps = widen(plain_tensor("spacing", spacing))
    usable = (steps >= LEAST_SPACING) & (steps <= MOST_SPACING)
    log.report(Fault.SPACING, (~usable).count_nonzero(), lambda: steps[~usable])
    return steps.where(usable, 1.0).expand(images, dims)


def stack_rows(spacing: Any, images_are_listed: bool) -> Any:
    """A list of tensors as one tensor; any other spacing as it is."""
    is_list = isinstance(spacing, list | tuple) and len(spacing) > 0
    if not is_list or not all(isinstance(row, Tensor) and row.shape == spacing[0].shape for row in spacing):
        return spacing
    if spacing[0].shape == (len(spacing),) and not images_are_listed:
        raise ValueError(
            f"spacing is a list of {len(spacing)} tensors of {len(spacing)} numbers: one for each image or, as a "
            "DataLoader makes of tuples, one for each axis? Pass torch.stack(spacing) for the first, and "
            "torch.stack(spacing, dim=1) for the second."
        )
    return torch.stack(list(spacing))


def read_spacing(spacing: Any, images: int, device: torch.device, log: FaultLog) -> Tensor:
    """(images, dims) floats on the device, from one spacing or a row for each image."""
    dims = log.reading.spatial_dims
    if isinstance(spacing, Tensor) and spacing.device == device:
        return _on_device(spacing, images, log)
    spacing = as_python(spacing)
    has_rows = isinstance(spacing, Sequence) and spacing and isinstance(as_python(spacing[0]), list | tuple)
    rows = spacing if has_rows else [spacing]
    if len(rows) not in (1, images):
        raise _refusal((len(rows), len(rows[0])), images, dims)
    steps = [step for row in rows for step in pixel_size(row, dims)]
    return constant(steps, device).view(-1, dims).expand(images, dims)
