"""SURF's sizes and formulas, shared by every back end."""

from typing import Any

# (pixel step, filter sizes) of each octave. Keypoints lie in the two middle sizes.
OCTAVES = ((2, (9, 15, 21, 27)), (4, (15, 27, 39, 51)), (8, (27, 51, 75, 99)))
MARGIN = OCTAVES[-1][1][-1] // 2 + 1  # how far the largest filter reaches
RESPONSE_THRESHOLD = 1e-4

SAMPLES = 20
GROUP = 5
GAUSSIAN_SIGMA = 3.3
DESCRIPTOR_LENGTH = 64


def hessian_response(dxx: Any, dyy: Any, dxy: Any, size: Any) -> Any:
    """Eq. 9 over L^4, as one division of whole numbers so that ties are ties on every device."""
    return (100 * dxx * dyy - 81 * dxy * dxy) / (100 * size * size * size * size)


def sample_offset(index: Any, size: Any) -> Any:
    """``floor((2i - 19) L / 15) + 1``, with no negative dividend: Triton would round that towards 0."""
    return (2 * index + 11) * size // 15 - 2 * size + 1


def haar_radius(size: Any) -> Any:
    """Half the side of the descriptor's Haar wavelets."""
    return (4 * size + 15) // 30
