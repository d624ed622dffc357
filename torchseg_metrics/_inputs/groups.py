"""Unions of classes, as binary masks that are only drawn if a measure needs more than their pixel counts."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs.batch import Batch
from torchseg_metrics._inputs.config import Config
from torchseg_metrics._kernels.numbers import constant, wide_float
from torchseg_metrics._kernels.plain.labels import label_table, table_parts

_VOID = 3


@lru_cache(maxsize=256)
def group_table(table: tuple[int, ...], classes: int, members: tuple[int, ...]) -> tuple[int, ...]:
    """A `label_table` that gives a group's binary mask, from one that gives classes."""
    kept, listed, codes = table_parts(table)
    entries = dict(zip(range(kept), range(kept), strict=True)) | dict(zip(listed, codes, strict=True))
    return label_table(0, {label: _VOID if code > classes else int(code in members) for label, code in entries.items()})


def masks_of(pairs: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
    """Each channel's two (n, ...) maps, as two (n * channels, ...) ones."""
    preds, target = (
        side[0] if len(side) == 1 else torch.stack(side, dim=1).flatten(0, 1) for side in zip(*pairs, strict=True)
    )
    return preds, target


class GroupBatch(Batch):
    """Some of the groups of a batch of classes."""

    def __init__(self, source: Batch, config: Config, channels: range) -> None:
        super().__init__(*source.maps, config, source._spacing, channels, None, source.may_be_padded)
        self._keys = lambda: (keys.repeat_interleave(len(channels), dim=0) for keys in source.segment_keys())
        self._source, self.pairs = source, source.pairs * len(channels)

    @cached_property
    def maps(self) -> tuple[Tensor, Tensor]:
        classes, groups = self._source.classes, list(self.config.groups.values())
        codes = label_table(classes + 1, {classes + 1: classes + 1})
        tables = (group_table(codes, classes, groups[channel]) for channel in self._channels)
        return masks_of([kernels.encode_labels(*self._source.maps, 2, table, table)[:2] for table in tables])

    def _for_each_group(self, values: Tensor) -> Tensor:
        return values[:, None].expand(-1, len(self._channels), -1).flatten(0, 1).contiguous()

    def scores(self) -> Tensor:
        raise ValueError("This measure reads scores, which groups only have with multilabel=True.")

    def _find_extents(self) -> Tensor:
        return self._for_each_group(self._source.extents())

    def _count_labels(self) -> Tensor:
        kinds, members = self.config.kinds
        # A product of floats would wake the CPU's BLAS threads, whose spinning slows the kernels that follow.
        dtype = torch.int64 if self.device.type == "cpu" else wide_float(self.device)
        table = kernels.joint_counts(*self._source.maps, kinds).to(dtype)
        inside = constant(members, dtype, self.device).view(-1, len(self.config.groups))
        inside = inside[:, self._channels.start : self._channels.stop].T
        # (groups, labels, kinds), for the labels 0, 1 and "no class"
        masks = torch.stack([1 - inside, inside, 0 * inside], dim=1).flatten(0, 1)
        by_prediction = masks @ table
        counts = (by_prediction * masks).sum(dim=2), table.sum(dim=1) @ masks.T, by_prediction.sum(dim=2)
        return torch.stack(counts, dim=1).view(len(table), 3, -1, 3).transpose(1, 2).flatten(0, 1)
