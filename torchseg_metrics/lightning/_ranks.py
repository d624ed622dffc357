"""What differs between the processes of a distributed run."""

from typing import Any, TypeVar

from torch import distributed
from torch.utils.data import BatchSampler, DistributedSampler

Value = TypeVar("Value")

# torch's sampler and Lightning's wrapper, by name. Any other subclass may pad in another way.
_PADDING_SAMPLERS = ("DistributedSampler", "DistributedSamplerWrapper")


def from_all_ranks(value: Value) -> list[Value]:
    """Each rank's value, by rank. All ranks must call it."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


class Shard:
    """Which items a loader gives this rank, if a `DistributedSampler` deals them out.

    That sampler repeats its first items until every rank has as many as the others.
    """

    def __init__(self, loader: Any) -> None:
        self._indices: list[int] = []
        self._batch_size = 0
        self.repeated: set[int] = set()
        batches = getattr(loader, "batch_sampler", None)
        if type(batches) is not BatchSampler or not getattr(loader, "in_order", True):
            return
        sampler: Any = batches.sampler
        if not isinstance(sampler, DistributedSampler) or type(sampler).__name__ not in _PADDING_SAMPLERS:
            return
        self._indices, self._batch_size = list(DistributedSampler.__iter__(sampler)), batches.batch_size
        items = len(sampler.dataset)  # type: ignore[arg-type]
        places = range(sampler.rank, sampler.total_size, sampler.num_replicas)
        once = range(max(0, sampler.total_size - items), items)
        self.repeated = {index for index, place in zip(self._indices, places, strict=True) if place not in once}

    def indices(self, batch_idx: int, images: int) -> list[int] | None:
        """The batch's items, if they are known and the step returned one image for each."""
        indices = self._indices[batch_idx * self._batch_size : (batch_idx + 1) * self._batch_size]
        return indices if indices and len(indices) == images else None
