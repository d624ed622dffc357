"""What became of each object: as a table, and as a map for pictures."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, Unpack

import numpy as np
import torch
from torch import Tensor

from torchseg_metrics._inputs import Batch, IgnoreIndex, Images, OtherInputOptions, Reader
from torchseg_metrics._inputs.instances import instance_of
from torchseg_metrics._kernels import paths
from torchseg_metrics.core.measure import Measure
from torchseg_metrics.core.signatures import documented
from torchseg_metrics.measures._matching import Matched, OfObjects, matches
from torchseg_metrics.measures._objects import PREDICTED, TRUE, Objects, at, object_keys, objects_of
from torchseg_metrics.measures.lesions import LesionWise
from torchseg_metrics.measures.objects import ObjectF1Measure

COLUMNS = "image", "reference", "side", "class", "id", "status", "match", "iou", "size", "position"


class Status(IntEnum):
    """0 is no object."""

    MATCHED = 1
    MISSED = 2
    INVENTED = 3
    FORGIVEN = 4


def _statuses(objects: Objects, matched: Tensor) -> list[Tensor]:
    """uint8, for each cell that stands for an object of the prediction, and of the target."""
    found = []
    for side, unmatched in ((PREDICTED, Status.INVENTED), (TRUE, Status.MISSED)):
        status = objects.exists[side].byte() * unmatched.value
        if side == PREDICTED and objects.is_forgivable is not None:
            status = status.masked_fill(objects.is_forgivable & objects.exists[side], Status.FORGIVEN.value)
        found.append(
            status.masked_fill(objects.sums(objects.overlaps.objects[side], matched) > 0, Status.MATCHED.value)
        )
    return found


def status_maps(batch: Batch, rule: Matched, shown: Callable[[Tensor], Tensor]) -> list[tuple[Tensor, Tensor]]:
    """For each side, the keys and the `Status` of the pixels that `shown` takes from (P, ...) maps."""
    objects, keys = objects_of(batch, rule.connectivity), object_keys(batch, rule.connectivity)
    statuses, found = _statuses(objects, matches(objects, np.min(rule.match_iou).item(), rule.inclusive)), []
    pair = objects.first // batch.target.shape[1:].numel()
    for own, status in zip(keys, statuses, strict=True):
        # A key's status is looked up among those of its pair's objects, in order.
        known, asked = at(own.flatten(), objects.first).long(), shown(own).long()
        per_pair = len(known) // batch.pairs if paths.path(batch.device) == "triton" or known.is_meta else None
        rows = []
        for place, wanted in enumerate(asked):
            cells = pair == place if per_pair is None else slice(place * per_pair, (place + 1) * per_pair)
            ordered, order = known[cells].masked_fill(status[cells] == 0, torch.iinfo(torch.int64).max).sort()
            places = torch.searchsorted(ordered, wanted.contiguous()).clamp(max=len(ordered) - 1)
            rows.append(status[cells][order[places]] * (ordered[places] == wanted))
        found.append((asked, torch.stack(rows)))
    return found


def _ids(batch: Batch, objects: Objects, keys: Tensor, side: int, pairs: np.ndarray) -> np.ndarray:
    """For each cell: the user's id of its object, or a component's number in its image."""
    ids = instance_of(at(keys.flatten(), objects.first).long(), batch.config).cpu().numpy()
    if batch.config.objects != "components":
        return ids
    cells = np.flatnonzero(objects.exists[side].cpu().numpy())
    cells = cells[np.lexsort((ids[cells], pairs[cells]))]
    ids[cells] = np.arange(1, len(cells) + 1) - np.searchsorted(pairs[cells], pairs[cells])
    return ids


def _rows(batch: Batch, rule: Matched) -> dict[str, np.ndarray]:
    objects, size = objects_of(batch, rule.connectivity), batch.target.shape[1:]
    matched = matches(objects, np.min(rule.match_iou).item(), rule.inclusive)
    pairs, is_matched = objects.first.cpu().numpy() // size.numel(), matched.cpu().numpy()
    ids = [_ids(batch, objects, keys, side, pairs) for side, keys in enumerate(object_keys(batch, rule.connectivity))]
    ends, sides = [each.cpu().numpy()[is_matched] for each in objects.overlaps.objects], []
    for side, status in reversed(list(enumerate(_statuses(objects, matched)))):
        ious = objects.extremes(objects.overlaps.objects[side], objects.ious, "amax").cpu().numpy()
        partners = np.full(len(ious), None)
        partners[ends[side]], ious[ends[side]] = (
            ids[1 - side][ends[1 - side]].tolist(),
            objects.ious.cpu().numpy()[is_matched],
        )
        valid_first = objects.first.masked_fill(objects.pixels == 0, torch.iinfo(torch.int32).max)
        first = objects.extremes(objects.regions[side], valid_first, "amin")
        own = {
            "status": status,
            "class": objects.classes[side],
            "size": objects.sizes[side],
            "position": first % size.numel(),
        }
        columns = {name: values.cpu().numpy() for name, values in own.items()}
        columns |= {"pair": pairs, "side": np.full(len(pairs), side), "id": ids[side], "match": partners, "iou": ious}
        sides.append({name: values[columns["status"] > 0] for name, values in columns.items()})
    rows = {name: np.concatenate([own[name] for own in sides]) for name in sides[0]}
    order = np.lexsort((rows["id"], rows["class"], -rows["side"], rows["pair"]))
    rows["position"] = np.stack(np.unravel_index(rows["position"], size), axis=1)
    return {name: values[order] for name, values in rows.items()}


def table_of(reader: Reader, rule: Matched) -> dict[str, list[Any]]:
    """`object_table` of a reader's images."""
    table: dict[str, list[Any]] = {name: [] for name in COLUMNS}
    images, config, names = 0, reader.config, [None, *(status.name.lower() for status in Status)]
    for group in reader.groups() if reader.images else ():
        pairs = 0
        for batch in group.batches:
            rows = _rows(batch.on_host(), rule)
            image, rows["reference"], channel = np.unravel_index(rows.pop("pair") + pairs, group[:3])
            rows |= {"image": image + images, "class": channel if config.has_channels else rows["class"]}
            is_scored = ~np.isin(rows["class"], config.unscored_classes)
            rows |= {
                "status": np.array(names)[rows["status"]],
                "side": np.array(["prediction", "target"])[rows["side"]],
            }
            for name, values in rows.items():
                table[name] += values[is_scored].tolist()
            pairs += batch.pairs
        images += group.images
    return table


@documented(ObjectF1Measure)
def object_table(
    preds: Images,
    target: Images,
    *,
    num_classes: int | None = None,
    ignore_index: IgnoreIndex = None,
    match_iou: float = 0.5,
    inclusive: bool = False,
    connectivity: int | None = None,
    **options: Unpack[OtherInputOptions],
) -> dict[str, list[Any]]:
    """A row for each true and each predicted object, as columns that `pandas.DataFrame` takes.

    Returns:
        The places of its "image" and "reference"; its "side", "class" and "id" (components count from 1 in each image);
        its "status", which is "matched", "missed", "invented" or "forgiven"; the id of its "match"; the "iou" of that,
        or else its best one; its "size" in valid pixels; and the "position" of the first of them.

    Examples:
        >>> table = object_table(torch.tensor([[7, 7, 0, 0]]), torch.tensor([[3, 3, 3, 5]]), objects="ids")
        >>> table["id"], table["status"], table["match"]
        ([3, 5, 7], ['matched', 'missed', 'matched'], [7, None, 3])
    """
    rule = ObjectF1Measure(match_iou=match_iou, inclusive=inclusive, connectivity=connectivity)
    config = rule.config({"num_classes": num_classes, "ignore_index": ignore_index, **options, "spacing": None})
    return table_of(Reader(preds, target, None, config, at_once=True), rule)


def matching_rule(measures: Iterable[Measure]) -> Matched | None:
    """How objects are matched for a table or a picture, if any of these measures is about objects."""
    of_objects = [each for each in measures if isinstance(each, OfObjects | LesionWise)]
    matching = (each for each in of_objects if isinstance(each, Matched))
    if not of_objects:
        return None
    return next(matching, None) or ObjectF1Measure(connectivity=getattr(of_objects[0], "connectivity", None))
