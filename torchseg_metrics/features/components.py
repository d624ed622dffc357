"""Connected components."""

from functools import partial

import torch
from torch import Tensor

from torchseg_metrics import _kernels as kernels
from torchseg_metrics._inputs import Config, Reader
from torchseg_metrics._inputs.checks import one_of, whole_number
from torchseg_metrics.features._grey import image_batch


def _numbered(connectivity: int, background: int | None, reader: Reader) -> list[Tensor]:
    firsts = kernels.connected_components(reader.batch(0).target, connectivity, background, None)
    flat = firsts.flatten(1)
    is_first = flat == torch.arange(1, flat.shape[1] + 1, dtype=torch.int32, device=flat.device)
    numbers = torch.nn.functional.pad(is_first, (1, 0)).cumsum(dim=1, dtype=torch.int32)
    return [
        torch.stack([own.index_select(0, places) for own, places in zip(numbers, flat, strict=True)]).view_as(firsts)
    ]


def connected_components(
    labels: Tensor, *, connectivity: int | None = None, background: int | None = 0, spatial_dims: int = 2
) -> Tensor:
    """Number the connected components of all labels at once: int32 (N, ...), from 1 in order of their first pixels.

    Args:
        labels: Any integers, or bool.
        connectivity: Along how many axes neighbours may differ: 1 is faces only. By default every neighbour joins.
        background: The label that is in no component, and gives 0.
        spatial_dims: 2 for images, 3 for volumes.

    Examples:
        >>> connected_components(torch.tensor([[7, 0, 7, 3], [7, 0, 0, 7]]))
        tensor([[[1, 0, 2, 3],
                 [1, 0, 0, 2]]], dtype=torch.int32)
    """
    config = Config(spatial_dims=spatial_dims, any_ids=True)
    connectivity = one_of("connectivity", connectivity, (None, *range(1, spatial_dims + 1))) or spatial_dims
    background = None if background is None else whole_number("background", background)
    labels = image_batch("labels", labels, spatial_dims)
    reader = Reader(labels.long() if labels.is_floating_point() else labels, labels, None, config, at_once=True)
    work = partial(_numbered, int(connectivity), background)
    reader.verify("connected_components", work)
    return work(reader)[0]
