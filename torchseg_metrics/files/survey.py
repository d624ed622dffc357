"""What the files of one evaluation have to have in common, and how they were read."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from torchseg_metrics.files.census import Census
from torchseg_metrics.files.ids import ONE_ID
from torchseg_metrics.files.modes import Mode
from torchseg_metrics.files.reading import Sample, Source


class Survey:
    """Sees each sample once. It may refuse, but changes no file's meaning."""

    def __init__(self, source: Source, mode: Mode, references: int, *, has_spacing: bool) -> None:
        self._source, self._has_spacing = source, has_spacing
        self._kinds = [Counter[str]() for _ in range(1 + references)]
        self._examples: list[dict[str, Path]] = [{} for _ in self._kinds]
        self.census = Census(mode)
        self._first: tuple[Path, int, bool, str | None] | None = None
        self._spacings: dict[str, list[float]] = {}

    def add(self, sample: Sample) -> None:
        path, own = sample.pair.pred, (len(sample.shape), sample.spacing is None, sample.unit)
        self._first = first, dims, has_none, unit = self._first or (path, *own)
        if own[0] != dims:
            raise ValueError(f"{path} is {own[0]}D, but {first} is {dims}D. Evaluate images and volumes separately.")
        if not self._has_spacing and own[1] != has_none:
            raise ValueError(
                f"Of {path} and {first}, one has a voxel size and one has none, so their distances have no common "
                "unit. Pass --spacing."
            )
        if not self._has_spacing and sample.unit != unit:
            raise ValueError(
                f"{path} is in {sample.unit or 'pixels'}, but {first} in {unit or 'pixels'}. Choose one with --unit."
            )
        self._spacings[sample.pair.name] = list(sample.spacing or (1.0,) * dims)
        for folder, labels in zip(sample.folders, sample.labels, strict=True):
            self._kinds[folder][labels.kind] += 1
            self._examples[folder].setdefault(labels.kind, (path, *sample.pair.targets)[folder])  # type: ignore[arg-type]
        self.census.add(sample)

    def check_folders(self) -> None:
        for examples in self._examples[1:]:
            self._source.target_reader.check_folder(examples)
        self._source.pred_reader.check_folder(self._examples[0])

    def settings(self, given: list[float] | float | None) -> dict[str, Any]:
        """For the report: the voxel sizes and the unit that took effect, and each folder's kinds of file."""
        assert self._first is not None
        _, dims, has_none, unit = self._first
        sizes: Any = self._spacings if given is None else {"": np.broadcast_to(given, dims).tolist()}
        if len(set(map(tuple, sizes.values()))) == 1:
            sizes = next(iter(sizes.values()))
        return {
            "voxel_size": sizes,
            "unit": self._source.unit if given is not None else "pixels" if has_none else unit or "pixels",
            "read_as": {"pred": dict(self._kinds[0]), "targets": list(map(dict, self._kinds[1:]))},
        }

    def notes(self) -> list[str]:
        notes = self.census.notes()
        for side, kinds in zip(("prediction", "target"), self._kinds, strict=False):
            if all(kind.endswith(ONE_ID) for kind in kinds):
                notes.append(
                    f"No {side} has two ids, so each is one object at most. If they are binary masks, use `binary "
                    "--metrics object_f1`, which finds connected components."
                )
        return notes
