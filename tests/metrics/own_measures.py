"""Measures as a user would add them, from public names alone."""

import torch

from tests.metrics import batches
from torchseg_metrics import Fraction, Measure, option

PREDS, TARGET = batches.batch(1, images=60, size=(12, 14))


def pixels(images=slice(None), preds=PREDS):
    valid = TARGET[images] != 255
    return TARGET[images][valid], preds[images][valid]


class FBeta(Fraction):
    key, name, meaning = "own_f", "F-beta", "The weighted harmonic mean of precision and recall."
    higher_is_better, bounds, has_classes = True, (0, 1), True
    beta: float = option(1.0, "How many times as much recall counts.")

    def count(self, batch):
        shared, predicted, actual = batch.class_sizes()
        return {"numerator": (1 + self.beta**2) * shared, "denominator": self.beta**2 * actual + predicted}


class Kappa(Measure):
    """No mean of ratios."""

    key, higher_is_better, pool, rows = "own_kappa", True, "dataset", ("shared", "predicted", "actual")

    def shape(self, name, classes):
        return (classes,) if name in self.rows else ()

    def count(self, batch):
        return batch.class_sizes()._asdict()

    def score(self, rows):
        total = rows["actual"].sum(dim=-1)
        chance = (rows["predicted"] * rows["actual"]).sum(dim=-1) / total**2
        return (rows["shared"].sum(dim=-1) / total - chance) / (1 - chance)


class Confusion(Measure):
    """A matrix."""

    key, pool, rows = "confusion", "dataset", ("score",)

    def shape(self, name, classes):
        return classes, classes

    def count(self, batch):
        labels = torch.arange(batch.classes, device=batch.device)[:, None]
        actual, predicted = ((maps.flatten(1)[:, None] == labels).double() for maps in (batch.target, batch.preds))
        return {"score": actual @ predicted.mT}


class BestAccuracy(Measure):
    """The maximum of a curve over the scores themselves, which is averaged over images first."""

    key, higher_is_better, reads = "best_accuracy", True, "scores"
    cuts: tuple = (0.2, 0.5, 0.8)

    def shape(self, name, classes):
        return (len(self.cuts),)

    def count(self, batch):
        valid = (batch.target != batch.config.void).flatten(1)
        right = [((batch.scores()[:, 0] > cut) == (batch.target == 1)).flatten(1) & valid for cut in self.cuts]
        return {"score": torch.stack(right, dim=1).sum(dim=2).double() / valid.sum(dim=1, keepdim=True)}

    def summary(self, scores):
        return scores.amax(dim=-1)


class Regions(Measure):
    """Reads values back from the device."""

    key, reads, waits = "regions", "ids", True

    def count(self, batch):
        return {"score": torch.tensor([len(ids.unique()) for ids in batch.preds], device=batch.device)}
