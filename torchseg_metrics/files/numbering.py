"""Noticing that two folders number their classes differently."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

_PIXELS_AN_IMAGE = 2**13


class Numbering:
    """Counts pairs of labels on a sample of each image's pixels."""

    def __init__(self, ids: Sequence[int], void: Sequence[int]) -> None:
        self._ids, self._void = ids, void
        self._pixels: Counter[int] = Counter()

    def add(self, pred: np.ndarray, target: np.ndarray) -> None:
        step = pred.size // _PIXELS_AN_IMAGE | 1  # Odd, so that it seldom falls in step with the rows.
        pred, target = (labels.ravel()[::step].astype(np.int64) for labels in (pred, target))
        pairs, counts = np.unique((pred << 32 | target)[~np.isin(target, self._void)], return_counts=True)
        self._pixels.update(dict(zip(pairs.tolist(), counts.tolist(), strict=True)))

    def notes(self) -> list[str]:
        """A sentence, if more pixels lie in classes that match under other ids than under their own."""
        cells = {divmod(pair, 2**32): pixels for pair, pixels in self._pixels.most_common()}
        predicted, actual = Counter[int](), Counter[int]()
        for (ours, theirs), pixels in cells.items():
            predicted[ours] += pixels
            actual[theirs] += pixels
        matches = [(a, b) for (a, b), pixels in cells.items() if 3 * pixels > predicted[a] + actual[b]]  # IoU > 1/2
        crossed = [(a, b) for a, b in matches if a != b and a < len(self._ids)]
        # One pair may be a model's own mistake, such as predicting a single class. The background proves nothing.
        straight = sum(cells[a, b] for a, b in matches if a == b != 0)
        if len(matches) < 2 or sum(map(cells.__getitem__, crossed)) <= straight:
            return []
        examples = ", ".join(f"{self._ids[a]} on {self._ids[b]}" for a, b in crossed[:4])
        return [
            "The folders seem to number their classes differently: predicted ids lie on other target ids "
            f"({examples}). "
            "The scores take ids as they are. Cityscapes' train ids against its label ids, or ADE20K counted from 0 "
            "against from 1, look like this: pass --protocol cityscapes or ade20k, or else --target-map or --pred-map."
        ]
