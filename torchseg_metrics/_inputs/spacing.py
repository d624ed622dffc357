"""Spacing for each image of a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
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


def _stored_rows(name: str, images: Any, count: int, dims: int) -> np.ndarray | None:
    """(count, dims): the lengths of the columns of each image's affine, if all have one."""
    if isinstance(images, list | tuple):
        rows = [_stored_rows(name, image, 1, dims) for image in images]
        return None if any(row is None for row in rows) else np.concatenate(rows)  # type: ignore[arg-type]
    if (affine := getattr(images, "affine", None)) is None:
        return None
    affines = np.array(as_python(affine), np.float64, ndmin=3)
    if len(affines) != count or affines.shape[2] <= dims:
        raise ValueError(
            f'spacing="metadata" needs an affine of {dims} axes for each of the {count} images, but that of {name} has '
            f"shape {tuple(affine.shape)}. torch.stack keeps only the first image's: pass a list, or use MONAI's "
            "DataLoader."
        )
    return np.linalg.norm(affines[:, :-1, :dims], axis=1)


def from_metadata(preds: Any, target: Any, images: int, dims: int, *, is_resized: bool) -> list[list[float]]:
    """A row for each image, from the target's affine or else the prediction's."""
    theirs = _stored_rows("target", target, images, dims)
    ours = None if is_resized else _stored_rows("preds", preds, images, dims)
    if theirs is None and ours is None:
        raise ValueError(
            'spacing="metadata" reads the affine of a MONAI MetaTensor, and the target has none. Keep it a MetaTensor, '
            "with set_track_meta(True), or pass the spacing as numbers."
        )
    # The identity is what a MetaTensor has that was made without an affine.
    stated = [rows for rows in (theirs, ours) if rows is not None and (rows != 1).any()]
    if len(stated) == 2 and not np.allclose(stated[0], stated[1], rtol=1e-3, atol=0):
        place = int(np.abs(stated[0] / stated[1] - 1).max(axis=1).argmax())
        raise ValueError(
            f"The affines give an image two voxel sizes: {stated[0][place].tolist()} in the target, and "
            f"{stated[1][place].tolist()} in preds. Pass the spacing as numbers, or preds.as_tensor() to use the "
            "target's."
        )
    return (stated[0] if stated else np.ones((images, dims))).tolist()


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
