"""Connected components of all classes at once."""

from itertools import product

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive


def _links(labels: Tensor, places: Tensor, is_object: Tensor, connectivity: int) -> Tensor:
    """(2, links): the places of neighbours with one label."""
    links, dims = [], labels.ndim - 1
    for step in product((-1, 0, 1), repeat=dims):
        if step > (0,) * dims and sum(map(abs, step)) <= connectivity:
            here, there = (
                (..., *(slice(max(0, way * n), way * n if way * n < 0 else None) for n in step)) for way in (1, -1)
            )
            joined = (labels[here] == labels[there]) & is_object[here]
            links.append(torch.stack([places[here][joined], places[there][joined]]))
    return torch.cat(links, dim=1)


@primitive
def connected_components(labels: Tensor, connectivity: int, background: int | None, classes: int | None) -> Tensor:
    """int32: for each pixel, 1 more than the flat index, within its image, of its component's first pixel.

    Labels are uint8, int32 or int64. Neighbours differ along at most ``connectivity`` axes, and join if their labels
    are equal. The ``background``, and labels from ``classes`` on, are in no component and give 0.
    """
    is_object = torch.ones_like(labels, dtype=torch.bool) if classes is None else labels.long() < classes
    is_object = is_object if background is None else is_object & (labels.long() != background)
    roots = torch.arange(labels.numel(), device=labels.device)
    links = _links(labels, roots.view(labels.shape), is_object, connectivity)
    while links.numel():
        roots = roots.scatter_reduce(0, links.amax(dim=0), links.amin(dim=0), "amin")
        while not torch.equal(higher := roots[roots], roots):
            roots = higher
        links = roots[links]
        links = links[:, links[0] != links[1]]
    return ((roots.view(labels.shape) % labels.shape[1:].numel() + 1) * is_object).int()


@torch.library.register_fake("torchseg_metrics::connected_components")
def _components_shape(labels: Tensor, connectivity: int, background: int | None, classes: int | None) -> Tensor:
    return labels.new_empty(labels.shape, dtype=torch.int32)
