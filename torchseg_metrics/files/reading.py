"""Pairs of files as label maps, decoded on other threads while earlier ones are scored."""

import itertools
import os
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from torchseg_metrics.files.decoding import decode
from torchseg_metrics.files.geometry import Geometry, in_unit
from torchseg_metrics.files.pairing import Pair
from torchseg_metrics.files.raster import Raster

# Decoded images in waiting, and batches, hold at most this many pixels, or one image.
PIXEL_BUDGET = 2**26

_MAX_THREADS = 8


class Labels(NamedTuple):
    """A file's label map, the kind of file that it was read as, and any probabilities or palette that it had."""

    values: np.ndarray
    kind: str
    scores: np.ndarray | None = None
    palette: np.ndarray | None = None


class Reader(Protocol):
    """What the values of one folder's files mean."""

    def read(self, raster: Raster) -> Labels:
        """From this file alone, on any thread."""

    def check_folder(self, kinds: dict[str, Path]) -> None:
        """Raise if files of these kinds, each with an example, make no sense together."""


@dataclass(frozen=True)
class Sample:
    """One image: its prediction and then each reference, with the place of its folder, which is 0 for predictions."""

    pair: Pair
    labels: list[Labels]
    folders: list[int]
    spacing: tuple[float, ...] | None
    unit: str | None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels[0].values.shape


@dataclass(frozen=True)
class Source:
    """The files to score, and how to read them."""

    pairs: Sequence[Pair]
    pred_reader: Reader
    target_reader: Reader
    geometry: Geometry
    level: float | None = None
    unit: str | None = None

    def read(self, pair: Pair) -> Sample:
        pred, *others = decode(pair.pred, self.level)
        if others:
            raise ValueError(f"{pair.pred} holds {len(others) + 1} segmentations. Choose one with --level.")
        found = [(place, raster) for place, path in enumerate(pair.targets, 1) if path for raster in decode(path)]
        pred, *targets = self.geometry.aligned([raster for _, raster in found], pred)
        labels = [self.pred_reader.read(pred), *map(self.target_reader.read, targets)]
        spacing, unit, sized = None, None, [raster for raster in (*targets, pred) if raster.spacing]
        if sized:
            own = sized[0].unit or ("mm" if sized[0].x_first else None)
            unit = self.unit or own
            spacing = tuple(float(f"{size * in_unit(own, unit):.12g}") for size in sized[0].spacing or ())
        return Sample(pair, labels, [0, *(place for place, _ in found)], spacing, unit)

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
