"""What one cell of the joint table adds to the partition measures, shared by every back end.

A cell is a predicted and a target region that share n pixels, and have a and b pixels.
"""

from typing import Any

SUMS = 12
# Columns of the sums. Each but the first four starts a pair: of the prediction's regions, then of the target's.
PIXELS, DISAGREEMENTS, LOCAL_REFINEMENT, COVERED, ENTROPY, REFINEMENT, OBJECT_AGREEMENT, OBJECT_PIXELS = (
    *range(4),
    *range(4, SUMS, 2),
)


def region_iou(n: Any, a: Any, b: Any) -> Any:
    """Of a cell's two regions."""
    return n / (a + b - n)


def cell_terms(n: Any, sizes: Any, logs: Any, objects: Any, met: Any, best_iou: Any) -> Any:
    """The cell's share of each sum. All are at least 0, so no order of summation loses digits.

    The pairs ``sizes``, ``logs``, ``objects`` and ``met`` hold for each of the two regions: its pixels; the log of
    that over n; 1 if it is an object, else 0; and the pixels of all objects that it meets, or 1 if there are none.
    ``best_iou`` is the highest of the target's region.
    """
    a, b = sizes
    apart_a, apart_b = n * (a - n), n * (b - n)
    agreement = objects[0] * objects[1] * a * b * n / (a + b - n)
    return (
        n,
        apart_a + apart_b,
        apart_a / a * (a <= b) + apart_b / b * (a > b),
        n * best_iou,
        n * logs[0],
        n * logs[1],
        apart_a / a,
        apart_b / b,
        agreement / met[0],
        agreement / met[1],
        n * objects[0],
        n * objects[1],
    )
