"""Real gloo processes give the single-process value, however the images are dealt."""

from datetime import timedelta
from pathlib import Path

import pytest
import torch
from torch import distributed, multiprocessing
from torch.utils.data import DistributedSampler

from tests.files.writers import BOX, save
from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.own_measures import Kappa
from tests.metrics.test_subclasses import PerImage
from torchseg_metrics import Dice, IoU, SegmentationSuite
from torchseg_metrics.files import evaluate

RANKS = 3
UNEVEN = [[1, 2], [3], []]
PREDS, TARGET = batch(7, images=4)
OF_OBJECTS = ["panoptic_quality", "object_fp", "lesion_hd95", "confusion_matrix"]
CHANNELS = torch.stack([PREDS == 1, PREDS > 1], dim=1), torch.stack([TARGET == 1, TARGET > 1], dim=1)


def run_rank(rank, folder):
    distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=RANKS, timeout=timedelta(seconds=120)
    )
    results = {}

    suite = SegmentationSuite(per_class=True, **OPTIONS)
    sums = suite["iou"]._sums
    results["uneven"] = after(suite, *map(batch, UNEVEN[rank]))
    results["again"] = after(suite, batch(4)) if rank == 2 else suite.compute()
    results["counts"], results["same tensor"] = suite.empty_counts(), suite["iou"]._sums is sums

    kept = SegmentationSuite(keep_samples=True, **OPTIONS)
    for image in DistributedSampler(range(4), shuffle=False):
        kept.update(PREDS[image], TARGET[image], ids=[image] if rank else torch.tensor([image]))
    results["padded"], results["table"], results["worst"] = kept.compute(), kept.samples(), kept.worst(2)

    # Dice 0, 1, 1 over two ranks, so that the first image comes twice; the third rank has nothing.
    dice = Dice()
    for image in [[0, 2], [1, 0], []][rank]:
        dice.update(torch.tensor([[image > 0]]), torch.tensor([[True]]), ids=[f"{image}.png"])
    results["dice"] = dice.compute()

    # Namesakes with mirrored targets, then a repeat that is padded to another size.
    named, diagonal = IoU(ignore_index=255), torch.eye(2, dtype=torch.int64)
    masks = [diagonal, diagonal.flip(0), torch.nn.functional.pad(diagonal, (0, 3, 0, 1), value=255)][rank]
    named.update(masks == 1 if rank != 1 else masks * 0, masks, ids=["a.png"])
    results["namesakes"] = named.compute()

    own = SegmentationSuite({"kappa": Kappa(), "subclass": PerImage(**OPTIONS)}, **OPTIONS)
    results["own"] = after(own, *map(batch, UNEVEN[rank]))
    if rank == 0:
        masks = save(Path(folder, "mask.png"), BOX)
        results["files"] = evaluate(masks, masks, metrics=["iou"]).summary

    results["objects"] = after(SegmentationSuite(OF_OBJECTS, **OPTIONS), *map(batch, UNEVEN[rank]))
    results["channels"] = after(IoU(multilabel=True, average="none"), *[CHANNELS][: rank == 1])
    results["step"] = IoU(dist_sync_on_step=True, **OPTIONS)(*batch(rank + 1))

    faulty = IoU(**OPTIONS)
    if rank == 0:
        torch.compile(faulty.update, backend="eager")(PREDS + 9, TARGET)
    with pytest.raises(ValueError, match="out of range"):
        faulty.compute()
    faulty.reset()
    results["recovered"] = after(faulty, batch(rank + 1))

    torch.save(results, f"{folder}/{rank}.pt")
    distributed.destroy_process_group()


def test_every_rank_gets_the_single_process_value(tmp_path):
    multiprocessing.spawn(run_rank, args=(str(tmp_path),), nprocs=RANKS)
    suite, kept = SegmentationSuite(per_class=True, **OPTIONS), SegmentationSuite(keep_samples=True, **OPTIONS)
    uneven, again, padded = after(suite, *map(batch, (1, 2, 3))), after(suite, batch(4)), after(kept, (PREDS, TARGET))
    for rank in range(RANKS):
        results = torch.load(tmp_path / f"{rank}.pt")
        same(results["uneven"], uneven)
        same(results["again"], again)
        same(results["counts"], suite.empty_counts())
        assert results["same tensor"]
        same(results["padded"], padded)
        same(results["table"]["hd95"], kept.samples()["hd95"][results["table"]["id"]])
        assert sorted(results["table"]["id"]) == [0, 1, 2, 3] and results["worst"] == kept.worst(2)
        assert results["dice"] == pytest.approx(2 / 3)
        assert results["namesakes"] == 0.5
        assert results.get("files") == ({"iou": 1} if rank == 0 else None)
        own = SegmentationSuite({"kappa": Kappa(), "subclass": PerImage(**OPTIONS)}, **OPTIONS)
        same(results["own"], after(own, *map(batch, (1, 2, 3))))
        same(results["objects"], after(SegmentationSuite(OF_OBJECTS, **OPTIONS), *map(batch, (1, 2, 3))))
        same(results["channels"], after(IoU(multilabel=True, average="none"), CHANNELS))
        same(results["step"], uneven["iou"])
        same(results["recovered"], uneven["iou"])
