"""HOG's block normalisation (eq. 6), shared by every back end."""

from typing import Any

BINS = 9
BLOCK_FEATURES = 4 * BINS
EPSILON = 1e-6


def block_difference(length_a: Any, length_b: Any, aa: Any, bb: Any, ab: Any, epsilon: Any) -> Any:
    """The sum of squared differences between two blocks' 36 features, without forming them.

    ``length`` is a block's sum of magnitudes, and ``aa``, ``bb`` and ``ab`` are inner products of the blocks'
    bin sums. Equal blocks give exactly 0.
    """
    scale_a, scale_b = 1 / (length_a + epsilon), 1 / (length_b + epsilon)
    own_a = (aa + (length_a + length_a + 36 * epsilon) * epsilon) * (scale_a * scale_a)
    own_b = (bb + (length_b + length_b + 36 * epsilon) * epsilon) * (scale_b * scale_b)
    cross = (ab + (length_a + length_b + 36 * epsilon) * epsilon) * (scale_a * scale_b)
    return own_a + own_b - 2 * cross
