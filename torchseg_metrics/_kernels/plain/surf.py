"""SURF's box responses, on integral images."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool3d, pad

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import wide_float, widen
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS
from torchseg_metrics._kernels.surf_layout import (
    GAUSSIAN_SIGMA,
    GROUP,
    MARGIN,
    OCTAVES,
    SAMPLES,
    haar_radius,
    hessian_response,
    sample_offset,
)


class BoxSums:
    """Sums of (N, H, W) images over any boxes; the images are zero outside. Exact for integers."""

    def __init__(self, images: Tensor) -> None:
        from kornia.enhance import integral_image  # slow to import, and the tuned paths do without it

        self.height, self.width = images.shape[1:]
        # With a margin, the filters of a whole grid are strided slices.
        self.integral = integral_image(pad(images, (MARGIN + 1, MARGIN) * 2))

    def __call__(self, top: Tensor, bottom: Tensor, left: Tensor, right: Tensor) -> Tensor:
        """Rows ``top:bottom`` and columns ``left:right``; the four broadcast to (N or 1, ...)."""

        def corner(y: Tensor, x: Tensor) -> Tensor:
            index = (y.clamp(0, self.height) + MARGIN) * self.integral.shape[2] + x.clamp(0, self.width) + MARGIN
            index = index.expand(len(self.integral), *index.shape[1:])
            return self.integral.flatten(1).gather(1, index.flatten(1)).view(index.shape)

        return widen(corner(bottom, right) - corner(bottom, left) - corner(top, right) + corner(top, left))

    def haar(self, y: Tensor, x: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
        """The Haar wavelet responses dx and dy."""
        top, bottom, left, right = y - radius, y + radius, x - radius, x + radius
        return (
            self(top, bottom, x, right) - self(top, bottom, left, x),
            self(y, bottom, left, right) - self(top, y, left, right),
        )

    def hessian(self, size: int, step: int) -> Tensor:
        """The response of the box filters of one size, at every ``step``-th pixel."""
        lobe = size // 3

        def box(top: int, left: int, height: int, width: int) -> Tensor:
            upper, lower = (self.integral[:, MARGIN + row :][:, : self.height : step] for row in (top, top + height))
            first, last = (
                slice(MARGIN + column, MARGIN + column + self.width, step) for column in (left, left + width)
            )
            return widen(lower[..., last] - lower[..., first] - upper[..., last] + upper[..., first])

        def centred(height: int, width: int) -> Tensor:
            return box(-(height // 2), -(width // 2), height, width)

        dxx = centred(2 * lobe - 1, size) - 3 * centred(2 * lobe - 1, lobe)
        dyy = centred(size, 2 * lobe - 1) - 3 * centred(lobe, 2 * lobe - 1)
        dxy = (
            box(-lobe, -lobe, lobe, lobe)
            + box(1, 1, lobe, lobe)
            - box(-lobe, 1, lobe, lobe)
            - box(1, -lobe, lobe, lobe)
        )
        # A tensor as divisor: CUDA would multiply by a number's reciprocal, and round ties apart.
        return hessian_response(dxx, dyy, dxy, dxx.new_full((), size))


def find_keypoints(images: Tensor, extents: Tensor, count: int, threshold: float) -> Tensor:
    """int64 (N, count, 3) rows of (size, y, x), strongest first; unused rows are 0."""
    boxes, device = BoxSums(images), images.device
    strengths, places = [], []
    for step, sizes in OCTAVES:
        y = torch.arange(0, boxes.height, step, device=device).view(1, -1, 1)
        x = torch.arange(0, boxes.width, step, device=device).view(1, 1, -1)
        inside = (y < extents[:, :1, None]) & (x < extents[:, 1:, None])
        layers = torch.stack([boxes.hessian(size, step).where(inside, -torch.inf) for size in sizes], dim=1)
        around = max_pool3d(pad(layers, (1, 1, 1, 1), value=-torch.inf), 3, stride=1)
        middle = layers[:, 1:3]
        strengths.append(middle.where((middle >= around) & (middle > threshold), -torch.inf).flatten(1))
        for size in sizes[1:3]:
            places.append(torch.stack(torch.broadcast_tensors(y.new_full((), size), y, x), -1).view(-1, 3))
    # Candidates stand in the order of (size, y, x), so a stable sort settles ties.
    strength, order = torch.cat(strengths, dim=1).sort(dim=1, descending=True, stable=True)
    keypoints = torch.cat(places)[order[:, :count]] * strength[:, :count, None].isfinite()
    return pad(keypoints, (0, 0, 0, count - keypoints.shape[1]))


def sample_weights(device: torch.device) -> Tensor:
    """The descriptor's (20, 20) Gaussian."""
    squares = (torch.arange(SAMPLES, device=device, dtype=wide_float(device)) - (SAMPLES - 1) / 2) ** 2
    return torch.exp(-(squares[:, None] + squares) / (2 * GAUSSIAN_SIGMA**2))


def haar_sums(images: Tensor, keypoints: Tensor, angles: Tensor | None = None) -> Tensor:
    """(N, K, 64) descriptors before scaling: 4x4 groups, row by row, of sum dx, dy, |dx| and |dy|."""
    size, y, x = keypoints[..., None, None].unbind(dim=2)
    index = torch.arange(SAMPLES, device=images.device)
    down, across = sample_offset(index[:, None], size), sample_offset(index, size)
    if angles is not None:
        cos, sin = angles.cos()[..., None, None], angles.sin()[..., None, None]
        # Samples sit on pixel corners; the window turns about the keypoint's centre, half a pixel on.
        v, u = widen(down) - 0.5, widen(across) - 0.5
        down, across = (u * sin + v * cos + 1).floor().long(), (u * cos - v * sin + 1).floor().long()
    dx, dy = BoxSums(images).haar(y + down, x + across, haar_radius(size))
    if angles is not None:
        dx, dy = dx * cos + dy * sin, dy * cos - dx * sin
    weighted = torch.stack([dx, dy, dx.abs(), dy.abs()], dim=-1) * sample_weights(images.device)[..., None]
    return weighted.unfold(2, GROUP, GROUP).unfold(3, GROUP, GROUP).sum(dim=(-2, -1)).flatten(2)


@primitive
def boundary_keypoints(flags: Tensor, extents: Tensor, count: int, threshold: float) -> Tensor:
    """``find_keypoints`` on the boundary map in (N, H, W) ``flags``. ``threshold`` is at least 0."""
    return find_keypoints(flags & BETWEEN_LABELS, extents, count, threshold)


@primitive
def boundary_haar_sums(flags: Tensor, keypoints: Tensor) -> Tensor:
    """Upright ``haar_sums`` on the boundary map in (N, H, W) ``flags``; zeros for an unused keypoint."""
    return haar_sums(flags & BETWEEN_LABELS, keypoints)
