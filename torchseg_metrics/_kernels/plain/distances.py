"""Exact distances from each point of one set to the nearest of another."""

import torch
from torch import Tensor

from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics._kernels.numbers import widen
from torchseg_metrics._kernels.plain.edges import BETWEEN_LABELS, positions
from torchseg_metrics._kernels.plain.labels import classes_in

_CHUNK_ELEMENTS = 2**21


def _squared_distances(queries: Tensor, features: Tensor, spacing: Tensor) -> Tensor:
    """From each pixel of one bool mask to the nearest pixel of another: first those in both, then the others."""
    points = (queries & ~features).nonzero()
    shared = spacing.new_zeros(int((queries & features).sum()))
    if not len(points) or not features.any():
        return torch.cat([shared, spacing.new_full((len(points),), torch.inf)])
    # Along the first axis, then over every line of that axis that holds a feature.
    lines = features.any(dim=0)
    columns, places = features[:, lines], lines.nonzero()
    index = widen(positions(columns, 0))
    before = index - index.where(columns, -torch.inf).cummax(0).values
    after = index.where(columns, torch.inf).flip(0).cummin(0).values.flip(0) - index
    along = (before.minimum(after) * spacing[0]) ** 2
    # One result for all chunks: a small tensor kept from each would pin the heap between their large ones.
    found, step = spacing.new_empty(len(points)), max(1, _CHUNK_ELEMENTS // len(places))
    for chunk, nearest in zip(points.split(step), found.split(step), strict=True):
        squares = along[chunk[:, 0]]
        for axis in range(1, features.ndim):
            squares += (widen(chunk[:, axis, None] - places[:, axis - 1]) * spacing[axis]) ** 2
        nearest.copy_(squares.amin(dim=1))
    return torch.cat([shared, found])


@primitive
def nearest_distances(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    """Distances between the two surfaces of each class or, without ``classes``, the two boundary maps.

    ``flags`` come from ``edge_flags``, and ``spacing`` is float64 (N, dims). Segment ``2 * (n * K + k) + d``,
    with K = classes or 1, is ``distances[offsets[s]:offsets[s + 1]]``: in any order, one float64 for each
    surface pixel of class k in the prediction (d = 0) or the target (d = 1), and inf if the other has none.
    Classes below ``first_class`` have no pixels. ``distances`` may have unused entries at its end.
    """
    segments = [spacing.new_empty(0)] * (2 * len(preds) * (classes or 1))
    for image in range(len(preds)):
        for label in [0] if classes is None else classes_in(preds[image], target[image], first_class, classes):
            if classes is None:
                sides = (flags[:, image] & BETWEEN_LABELS).bool()
            else:
                sides = (torch.stack([preds[image], target[image]]) == label) & flags[:, image].bool()
            for side in (0, 1):
                squares = _squared_distances(sides[side], sides[1 - side], spacing[image])
                segments[2 * (image * (classes or 1) + label) + side] = squares
    lengths = torch.tensor([0, *map(len, segments)], device=preds.device)
    return torch.cat(segments).sqrt(), lengths.cumsum(0)


def _corner_patterns(mask: Tensor) -> Tensor:
    """At each pixel, a bit for each of the square or cube of pixels that starts there, in their flat order."""
    patterns = mask.long()
    for turn, axis in enumerate(reversed(range(mask.ndim))):
        patterns = patterns + patterns.roll(-1, axis) * 2 ** (2**turn)
    return patterns


@primitive
def element_distances(
    preds: Tensor, target: Tensor, areas: Tensor, spacing: Tensor, classes: int, first_class: int
) -> tuple[Tensor, Tensor, Tensor]:
    """``nearest_distances`` between surface elements, and then each element's int32 area.

    The maps have a rim that is of no scored class. A class has an element wherever some, but not all, of a square or
    cube of two pixels a side are of it. They make its pattern, whose area is in the image's row of the int32 ``areas``.
    """
    count = 2 * len(preds) * classes
    segments, weights = [spacing.new_empty(0)] * count, [areas.new_empty(0)] * count
    for image in range(len(preds)):
        for label in classes_in(preds[image], target[image], first_class, classes):
            patterns = [_corner_patterns(labels[image] == label) for labels in (preds, target)]
            mixed = [(each > 0) & (each < areas.shape[1] - 1) for each in patterns]
            for side in (0, 1):
                own, other, segment = mixed[side], mixed[1 - side], 2 * (image * classes + label) + side
                segments[segment] = _squared_distances(own, other, spacing[image])
                weights[segment] = areas[image, torch.cat([patterns[side][own & other], patterns[side][own & ~other]])]
    lengths = torch.tensor([0, *map(len, segments)], device=preds.device)
    return torch.cat(segments).sqrt(), lengths.cumsum(0), torch.cat(weights)


def _davis_edges(mask: Tensor) -> Tensor:
    def shifted(values: Tensor, axis: int) -> Tensor:
        last = values.shape[axis] - 1
        return torch.cat([values.narrow(axis, 1, last), values.narrow(axis, last, 1)], dim=axis)

    east = shifted(mask, 1)
    return (mask != east) | (mask != shifted(mask, 0)) | (mask != shifted(east, 0))


@primitive
def edge_matches(
    preds: Tensor, target: Tensor, extents: Tensor, radii: Tensor, classes: int, first_class: int
) -> Tensor:
    """int64 (N, 2, classes, 2): how many of a class's edge pixels are matched, and how many it has, in the
    prediction and in the target (the last axis); 0 below ``first_class``.

    An edge pixel differs, in the class's mask, from its east, south or south-east neighbour within
    ``extents``. It is matched if its squared distance to the other map's edge is at most the square of its
    image's finite float64 radius, in pixels. 2D only.
    """
    matches = preds.new_zeros(len(preds), 2, classes, 2, dtype=torch.int64)
    for image, (height, width) in enumerate(extents.tolist()):
        for label in classes_in(preds[image], target[image], first_class, classes):
            edges = [_davis_edges(labels[image, :height, :width] == label) for labels in (preds, target)]
            for side in (0, 1):
                squares = _squared_distances(edges[side], edges[1 - side], radii.new_ones(2))
                matches[image, 0, label, side] = (squares <= radii[image] ** 2).sum()
                matches[image, 1, label, side] = len(squares)
    return matches


# The plain versions above list points, which a meta tensor cannot; the Triton ones have these shapes.
@torch.library.register_fake("torchseg_metrics::nearest_distances")
def _nearest_distances_shapes(
    preds: Tensor, target: Tensor, flags: Tensor, spacing: Tensor, classes: int | None, first_class: int
) -> tuple[Tensor, Tensor]:
    segments = len(preds) * (classes or 1) * 2
    return spacing.new_empty(flags.numel()), preds.new_empty(segments + 1, dtype=torch.int64)


@torch.library.register_fake("torchseg_metrics::element_distances")
def _element_distances_shapes(
    preds: Tensor, target: Tensor, areas: Tensor, spacing: Tensor, classes: int, first_class: int
) -> tuple[Tensor, Tensor, Tensor]:
    room, segments = 2 * target.numel() * min(2 ** (target.ndim - 1), classes - first_class), len(preds) * classes * 2
    return spacing.new_empty(room), preds.new_empty(segments + 1, dtype=torch.int64), areas.new_empty(room)


@torch.library.register_fake("torchseg_metrics::edge_matches")
def _edge_matches_shape(
    preds: Tensor, target: Tensor, extents: Tensor, radii: Tensor, classes: int, first_class: int
) -> Tensor:
    return preds.new_empty(len(preds), 2, classes, 2, dtype=torch.int64)
