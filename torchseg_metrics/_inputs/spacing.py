"""Spacing for each image of a batch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from torchseg_metrics._inputs.checks import as_python
from torchseg_metrics._inputs.config import MAX_SPACING, MIN_SPACING, pixel_size
from torchseg_metrics._inputs.faults import Fault, FaultLog
from torchseg_metrics._inputs.hints import Found
from torchseg_metrics._inputs.shapes import plain_tensor
from torchseg_metrics._kernels.numbers import widen

Rows = list[tuple[float, ...]]


def _refusal(shape: Sequence[int], images: int, dims: int) -> ValueError:
    cure = "A DataLoader turns tuples into one tensor an axis: yield a tensor instead."
    if tuple(shape) == (images,):
        cure = "For one number an image, pass spacing[:, None]."
    return ValueError(
        f"spacing needs {dims} numbers for spatial_dims={dims}, or one such row for each of the {images} images; "
        f"got shape {tuple(shape)}. {cure}"
    )


def _tensor_rows(spacing: Tensor, images: int, log: FaultLog) -> Tensor:
    dims = log.config.spatial_dims
    if spacing.shape not in ((), (1,), (dims,), (1, 1), (1, dims), (images, 1), (images, dims)):
        raise _refusal(spacing.shape, images, dims)
    if spacing.is_floating_point() and spacing.itemsize < 4 and not spacing.is_meta:
        raise ValueError(
            f"spacing is {spacing.dtype}, which has rounded it and would change distances. Lightning's bf16-true and "
            "16-true cast every float tensor of a batch: use bf16-mixed or 16-mixed, give spacing to the metric's "
            "constructor, or have the data set yield whole micrometres and pass spacing / 1000 from the step."
        )
    if spacing.shape == (dims,) and images == dims and not (spacing.is_cpu and len(spacing.unique()) == 1):
        raise ValueError(
            f"spacing is a tensor of {dims} numbers, for {dims} images with {dims} axes. If it has one for each image, "
            "as a DataLoader makes of numbers, pass spacing[:, None]; if one for each axis, spacing[None]."
        )
    steps = widen(plain_tensor("spacing", spacing))
    usable = (steps >= MIN_SPACING) & (steps <= MAX_SPACING)
    log.report(Fault.SPACING, (~usable).sum()[None], lambda _: Found(steps[~usable][0].item(), steps, steps))
    return steps.where(usable, 1.0).expand(images, dims)


def stack_rows(spacing: Any, images_are_listed: bool) -> Any:
    """A list of tensors as one tensor; any other spacing as it is."""
    is_list = isinstance(spacing, (list, tuple)) and len(spacing) > 0  # torch 2.8 cannot trace a union.
    if not is_list or not all(isinstance(row, Tensor) and row.shape == spacing[0].shape for row in spacing):
        return spacing
    if spacing[0].shape == (len(spacing),) and not images_are_listed:
        raise ValueError(
            f"spacing is a list of {len(spacing)} tensors of {len(spacing)} numbers: one for each image or, as a "
            "DataLoader makes of tuples, one for each axis? Pass torch.stack(spacing) for the first, and "
            "torch.stack(spacing, dim=1) for the second."
        )
    return torch.stack(list(spacing))


def read_spacing(spacing: Any, images: int, device: torch.device, log: FaultLog) -> Tensor | Rows:
    """A row for each image: as an (images, dims) tensor if it came on the `device`, and otherwise as numbers."""
    dims = log.config.spatial_dims
    if isinstance(spacing, Tensor) and spacing.device == device:
        return _tensor_rows(spacing, images, log)
    if isinstance(spacing, Tensor):
        checked = _tensor_rows(spacing.cpu(), images, FaultLog(log.config, at_once=True))
        return list(map(tuple, checked.tolist()))
    spacing = as_python(spacing)
    has_rows = isinstance(spacing, Sequence) and spacing and isinstance(as_python(spacing[0]), list | tuple)
    rows = spacing if has_rows else [spacing]
    if len(rows) not in (1, images):
        raise _refusal((len(rows), len(rows[0])), images, dims)
    return [pixel_size(row[0] if has_rows and len(row) == 1 else row, dims) for row in rows] * (images // len(rows))
