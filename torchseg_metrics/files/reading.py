"""Pairs of files as label maps, decoded on other threads while earlier ones are scored."""

import itertools
import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from torchseg_metrics.files.decoding import Raster, decode, size_text
from torchseg_metrics.files.pairing import Pair

# Decoded images in waiting, and batches, hold at most this many pixels, or one image.
PIXEL_BUDGET = 2**26

_MAX_THREADS = 8
_VOXEL_TOLERANCE = 0.05  # Headers are float32, and tools round them differently.


class Reader(Protocol):
    """What one folder's values mean. Only `prepare` is called from several threads."""

    def prepare(self, raster: Raster) -> Any:
        """Do what can be done with this file alone."""

    def admit(self, prepared: Any) -> bool:
        """Learn from a file. False if labels should wait until every file has been seen."""

    def settle(self) -> None:
        """Having admitted every file, raise if the folder makes no sense."""

    def labels(self, prepared: Any) -> np.ndarray:
        """The label map of a file that was admitted."""


@dataclass(frozen=True)
class Sample:
    """One image, decoded. `masks` has the prediction and then each reference, with its folder's reader."""

    pair: Pair
    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None
    masks: list[tuple[Reader, Any]]

    def admit(self) -> bool:
        verdicts = [reader.admit(prepared) for reader, prepared in self.masks]
        return all(verdicts)

    def labels(self) -> list[np.ndarray]:
        return [reader.labels(prepared) for reader, prepared in self.masks]


@dataclass(frozen=True)
class Source:
    """The files to score, with a reader for the predictions and one for each folder of targets."""

    pairs: Sequence[Pair]
    pred_reader: Reader
    target_readers: Sequence[Reader]
    level: float | None = None

    def read(self, pair: Pair) -> Sample:
        pred, *others = decode(pair.pred, self.level)
        if others:
            raise ValueError(f"{pair.pred} holds {len(others) + 1} segmentations. Choose one with --level.")
        targets = [
            (reader, raster)
            for reader, path in zip(self.target_readers, pair.targets, strict=True)
            if path is not None
            for raster in decode(path)
        ]
        rasters = [raster for _, raster in targets] + [pred]
        for raster in rasters[1:]:
            if raster.shape != rasters[0].shape:
                raise ValueError(
                    f"Sizes differ: {raster.path} is {size_text(raster.shape)}, "
                    f"but {rasters[0].path} is {size_text(rasters[0].shape)}."
                )
        placed = [raster for raster in rasters if raster.spacing is not None]
        for raster in placed[1:]:
            _check_geometry(raster, placed[0])
        masks = [(reader, reader.prepare(raster)) for reader, raster in [(self.pred_reader, pred), *targets]]
        return Sample(pair, pred.shape, placed[0].spacing if placed else None, masks)

    def samples(self) -> Generator[Sample, None, None]:
        """Every pair in order, with a bounded number read ahead."""
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        threads = min(cores, _MAX_THREADS)
        pairs = iter(self.pairs)
        pool = ThreadPoolExecutor(threads)
        try:
            waiting: deque[Future[Sample]] = deque([pool.submit(self.read, next(pairs))])
            largest = 1
            while waiting:
                sample = waiting.popleft().result()
                largest = max(largest, int(np.prod(sample.shape)))
                room = max(1, min(4 * threads, PIXEL_BUDGET // largest)) - len(waiting)
                waiting.extend(pool.submit(self.read, pair) for pair in itertools.islice(pairs, max(room, 0)))
                yield sample
        finally:
            pool.shutdown(cancel_futures=True)

    def settle(self) -> None:
        for reader in (*self.target_readers, self.pred_reader):
            reader.settle()


def _check_geometry(raster: Raster, other: Raster) -> None:
    assert raster.spacing and other.spacing and raster.corners is not None and other.corners is not None
    start = f"Geometry differs between {raster.path} and {other.path}"
    if not np.allclose(raster.spacing, other.spacing, rtol=1e-3, atol=0):
        sizes = [" x ".join(f"{size:g}" for size in each.spacing or ()) for each in (raster, other)]
        raise ValueError(f"{start}: their voxels are {sizes[0]} and {sizes[1]} mm. Resample one onto the other.")
    gap = np.linalg.norm(raster.corners - other.corners, axis=1).max()
    if not gap <= _VOXEL_TOLERANCE * min(other.spacing):
        raise ValueError(
            f"{start}: their origins or orientations put voxels up to {gap:.3g} mm apart. "
            "Resample one onto the other, or copy the target's header if the prediction lost it."
        )
