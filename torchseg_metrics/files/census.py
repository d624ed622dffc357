"""The joint table of each prediction with its first reference: sizes, confusions, and what deserves a note."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics.files.modes import Mode
from torchseg_metrics.files.reading import Sample

_MAX_CONFUSIONS = 20


class Census:
    """Sees each sample once."""

    def __init__(self, mode: Mode) -> None:
        self._mode, self._void = mode, mode.inputs["ignore_index"]
        self._pairs: Counter[tuple[int, int]] = Counter()
        self._sizes: list[np.ndarray] = []
        self.blank: list[str] = []
        """The images whose prediction has one label throughout, and is wrong."""
        self.exact: set[str] = set()

    def add(self, sample: Sample) -> None:
        maps = [
            each.values if each.values.dtype in (np.uint8, np.int32) else each.values.astype(np.int64)
            for each in sample.labels[:2]
        ]
        pixels, first = kernels.joint_cells(*(torch.from_numpy(labels)[None] for labels in maps))[:2].numpy()
        ours, theirs = (labels.ravel()[first].astype(np.int64) for labels in maps)
        valid = ~np.isin(theirs, self._void)
        pixels, ours, theirs = pixels[valid], ours[valid], theirs[valid]
        regions = [len(np.unique(labels)) for labels in (theirs, ours)]
        is_renamed = self._mode.partitions_only or "objects" in self._mode.inputs
        is_right = max(regions) == min(regions) == len(pixels) if is_renamed else bool((ours == theirs).all())
        is_right &= self._mode.partitions_only or bool(((ours == 0) == (theirs == 0)).all())
        if regions[1] == 1 and not is_right:
            self.blank.append(sample.pair.name)
        scores = sample.labels[0].scores
        if is_right and len(sample.labels) == 2 and (scores is None or np.array_equal(scores, maps[0])):
            self.exact.add(sample.pair.name)
        if self._mode.ids is not None:
            self._pairs.update(
                dict(zip(zip(ours.tolist(), theirs.tolist(), strict=True), pixels.tolist(), strict=True))
            )
        self._sizes.append(
            np.array(regions)[:, None]
            if self._mode.partitions_only
            else np.stack([self._class_sizes(labels, pixels) for labels in (theirs, ours)])
        )

    def _class_sizes(self, labels: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        has_class = ~np.isin(labels, self._void)
        if self._mode.ids is None:
            return pixels[has_class & (labels > 0)].sum(keepdims=True)
        sizes = np.bincount(labels[has_class], pixels[has_class], len(self._mode.ids))
        groups = self._mode.inputs["groups"]
        return sizes if groups is None else np.array([sizes[members].sum() for members in groups.values()])

    def sizes(self) -> dict[str, Tensor]:
        """For `Report.sizes`."""
        what = "regions" if self._mode.partitions_only else "pixels"
        sides = torch.from_numpy(np.stack(self._sizes, axis=1)).double()
        return {f"target_{what}": sides[0], f"predicted_{what}": sides[1]}

    def _totals(self) -> tuple[Counter[int], Counter[int]]:
        predicted, actual = Counter[int](), Counter[int]()
        for (ours, theirs), pixels in self._pairs.items():
            predicted[ours] += pixels
            actual[theirs] += pixels
        return predicted, actual

    def confusions(self) -> list[dict[str, Any]]:
        """For `Report.confusions`. Ranked by their pixels times their share, so that small classes show too."""
        names, actual = self._mode.stored_names or [], self._totals()[1]
        wrong = [(pixels, pixels / actual[b], a, b) for (a, b), pixels in self._pairs.items() if a != b]
        worst = sorted(wrong, key=lambda each: (-each[0] * each[1], each[2:]))[:_MAX_CONFUSIONS]
        return [
            {
                "true": names[b],
                "predicted": "no class" if a in self._void else names[a],
                "pixels": pixels,
                "share": share,
            }
            for pixels, share, a, b in worst
        ]

    def notes(self) -> list[str]:
        """A sentence, if more pixels lie in classes that match under other ids than under their own."""
        cells, ids, (predicted, actual) = dict(self._pairs.most_common()), self._mode.ids or (), self._totals()
        matches = [(a, b) for (a, b), pixels in cells.items() if 3 * pixels > predicted[a] + actual[b]]  # IoU > 1/2
        crossed = [(a, b) for a, b in matches if a != b and a < len(ids)]
        # One pair may be a model's own mistake, such as predicting a single class. The background proves nothing.
        straight = sum(cells[a, b] for a, b in matches if a == b != 0)
        if len(matches) < 2 or sum(map(cells.__getitem__, crossed)) <= straight:
            return []
        examples = ", ".join(f"{ids[a]} on {ids[b]}" for a, b in crossed[:4])
        return [
            "The folders seem to number their classes differently: predicted ids lie on other target ids "
            f"({examples}). "
            "The scores take ids as they are. Cityscapes' train ids against its label ids, or ADE20K counted from 0 "
            "against from 1, look like this: pass --protocol cityscapes or ade20k, or else --target-map or --pred-map."
        ]
