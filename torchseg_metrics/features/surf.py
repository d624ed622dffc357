"""SURF keypoints, orientations and descriptors (Bay et al. 2008; the HOSUR paper's eqs. 7-10)."""

import math
from functools import partial

import torch
from torch import Tensor, nn

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.batch import whole_extents
from torchseg_metrics._inputs.checks import distance, whole_number
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.surf import BoxSums, find_keypoints, haar_sums
from torchseg_metrics._kernels.surf_layout import RESPONSE_THRESHOLD, SAMPLES, haar_radius, sample_offset
from torchseg_metrics.features._grey import grey_batch, on_binary
from torchseg_metrics.features.patches import PatchDescriptor

MAX_KEYPOINTS = 2**14

_ORIENTATION_RADIUS, _ORIENTATION_SIGMA = 6, 2
_SECTORS, _SECTORS_PER_WINDOW = 72, 12


def keypoint_count(max_keypoints: int) -> int:
    """`max_keypoints`, checked."""
    if whole_number("max_keypoints", max_keypoints, least=1) > MAX_KEYPOINTS:
        raise ValueError(f"max_keypoints is at most {MAX_KEYPOINTS}, got {max_keypoints}.")
    return int(max_keypoints)


def _binary_keypoints(count: int, threshold: float, images: Tensor) -> Tensor:
    return kernels.boundary_keypoints(images, whole_extents(images), count, threshold)


def surf_keypoints(images: Tensor, *, max_keypoints: int = 128, threshold: float = RESPONSE_THRESHOLD) -> Tensor:
    """The strongest peaks of the box-filter Hessian, over three octaves.

    The response is `(Dxx Dyy - 0.81 Dxy^2) / L^4` for filter size L, with the image zero outside. A peak is
    above `threshold` and at least as strong as its 3x3x3 neighbours. Ties go to smaller L, then y, then x.

    Convention:
        There is no sub-pixel step, unlike in mahotas and OpenCV. The default threshold suits values in [0, 1].
        Bool images take the tuned kernels.

    Returns:
        int64 (N, max_keypoints, 3): rows of (L, y, x), strongest first. Unused rows are all 0.

    Examples:
        >>> blob = torch.zeros(64, 64)
        >>> blob[27:38, 15:26] = 1
        >>> surf_keypoints(blob, max_keypoints=1)[0, 0, 1:]
        tensor([32, 20])
    """
    images, count, threshold = (
        grey_batch(images),
        keypoint_count(max_keypoints),
        distance("threshold", threshold),
    )
    if images.dtype == torch.bool:
        return on_binary(partial(_binary_keypoints, count, threshold), images)
    return find_keypoints(images, whole_extents(images), count, threshold)


def _checked_keypoints(keypoints: Tensor, images: Tensor) -> Tensor:
    if keypoints.is_floating_point() or keypoints.ndim != 3 or keypoints.shape[::2] != (len(images), 3):
        raise ValueError(
            f"keypoints must be integer ({len(images)}, K, 3) rows of (size, y, x), as from surf_keypoints; "
            f"got {keypoints.dtype} {tuple(keypoints.shape)}."
        )
    return keypoints.long()


def dominant_angles(images: Tensor, keypoints: Tensor) -> Tensor:
    """`surf_orientations` of checked inputs, in full precision."""
    size, y, x = keypoints[..., None, None].unbind(dim=2)
    index = torch.arange(-_ORIENTATION_RADIUS, _ORIENTATION_RADIUS, device=images.device)
    squares = (widen(index)[:, None] + 0.5) ** 2 + (widen(index) + 0.5) ** 2
    # Whole weights keep a binary image's sums exact, so that every device breaks ties alike.
    weights = (256 * torch.exp(-squares / (2 * _ORIENTATION_SIGMA**2))).round() * (squares < _ORIENTATION_RADIUS**2)
    offsets = sample_offset(index + SAMPLES // 2, size)
    dx, dy = BoxSums(images).haar(y + offsets.mT, x + offsets, haar_radius(2 * size))
    sector = (torch.atan2(dy, dx) * (_SECTORS / math.tau)).round().long().remainder(_SECTORS).flatten(2)
    vectors = (torch.stack([dx, dy]) * weights).flatten(3)
    sums = vectors.new_zeros(*vectors.shape[:3], _SECTORS).scatter_add(3, sector.expand_as(vectors), vectors)
    around = torch.cat([sums, sums[..., : _SECTORS_PER_WINDOW - 1]], dim=3)
    windows = around.unfold(3, _SECTORS_PER_WINDOW, 1).sum(dim=-1)
    longest = (windows * windows).sum(dim=0).argmax(dim=2, keepdim=True)
    return torch.atan2(windows[1].gather(2, longest), windows[0].gather(2, longest))[..., 0]


def surf_orientations(images: Tensor, keypoints: Tensor) -> Tensor:
    """Each keypoint's dominant orientation, after Bay et al.

    With scale s = 2L / 15, Haar responses of side 4s are sampled every s within 6s, under a Gaussian of 2s. A
    60 degree window slides in steps of 5 degrees, and the longest sum of the responses in it gives the angle.

    Returns:
        float32 (N, K) radians, from the x axis towards the y axis; 0 where nothing varies.

    Examples:
        >>> ramp = torch.arange(64.0)[:, None].expand(64, 64)
        >>> surf_orientations(ramp, torch.tensor([[[15, 32, 32]]])).rad2deg()
        tensor([[90.]])
    """
    images = grey_batch(images)
    return dominant_angles(images, _checked_keypoints(keypoints, images)).float()


def unit_length(vectors: Tensor) -> Tensor:
    """Scale the last axis to length 1; zeros stay zeros."""
    return vectors / torch.linalg.vector_norm(vectors, dim=-1, keepdim=True).clamp(min=torch.finfo(vectors.dtype).tiny)


def describe(images: Tensor, keypoints: Tensor, angles: Tensor | None, descriptor: PatchDescriptor | None) -> Tensor:
    """`surf_descriptors` of checked inputs, in full precision."""
    if descriptor is not None:
        return descriptor(images, keypoints, angles)
    return unit_length(haar_sums(images, keypoints, angles))


def surf_descriptors(
    images: Tensor, keypoints: Tensor, *, angles: Tensor | None = None, descriptor: nn.Module | None = None
) -> Tensor:
    """Describe a window of side 8L / 3 around each keypoint.

    Haar responses at 20x20 samples are weighted by a Gaussian. Each of the 4x4 groups of samples gives
    (sum dx, sum dy, sum |dx|, sum |dy|), and the 64 numbers are scaled to unit length.

    Args:
        images: Grey images; they are zero outside.
        keypoints: (N, K, 3) rows of (L, y, x), not necessarily from these images.
        angles: (N, K) radians to turn the windows by, as from `surf_orientations`. Upright without.
        descriptor: A kornia patch descriptor, or any module from (B, 1, P, P) patches to (B, D) vectors, to
            describe the same windows instead. P is its `patch_size`, or 32. Its vectors are used as they are.

    Returns:
        float32 (N, K, 64), or (N, K, D). Zeros for an unused keypoint, or by default a blank window.

    Examples:
        >>> ramp = torch.arange(64.0).expand(64, 64)
        >>> surf_descriptors(ramp, torch.tensor([[[15, 32, 32]]])).view(4, 4, 4)[1, 1].round(decimals=2)
        tensor([0.3500, 0.0000, 0.3500, 0.0000])
    """
    images = grey_batch(images)
    keypoints = _checked_keypoints(keypoints, images)
    if angles is not None and angles.shape != keypoints.shape[:2]:
        raise ValueError(f"angles must be {tuple(keypoints.shape[:2])}, one a keypoint; got {tuple(angles.shape)}.")
    patches = None if descriptor is None else PatchDescriptor(descriptor)
    return describe(images, keypoints, None if angles is None else widen(angles), patches).float()
