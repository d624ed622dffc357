"""Bad values: raised at once where that is free, and otherwise counted on the device."""

from collections.abc import Callable, Sequence
from enum import IntEnum

import torch
from torch import Tensor

from torchseg_metrics._inputs.options import USABLE_SPACING, Reading


class Fault(IntEnum):
    """Each kind's place in a vector of counts."""

    PREDICTED_LABEL = 0
    TARGET_LABEL = 1
    NAN_SCORE = 2
    PROBABILITY = 3
    FRACTIONAL_TARGET = 4
    SPACING = 5


def _label_advice(reading: Reading) -> str:
    void = "If it marks pixels to skip, pass it as ignore_index (often ignore_index=255)."
    if reading.num_classes is None or reading.multilabel:
        classes = "" if reading.multilabel else " For class ids, pass num_classes."
        return f"but a binary mask holds only 0 and 1.{classes} For a 0/255 mask, pass mask > 0. {void}"
    last = reading.num_classes - 1
    return f"but num_classes={last + 1} allows only 0 to {last}. If it is a class, raise num_classes. {void}"


def describe(fault: Fault, reading: Reading, example: float | None = None) -> str:
    """What came, and the likely cure."""
    found = "" if example is None else f" ({example})"
    return {
        Fault.PREDICTED_LABEL: f"preds holds a label out of range{found}, {_label_advice(reading)}",
        Fault.TARGET_LABEL: f"target holds a label out of range{found}, {_label_advice(reading)}",
        Fault.NAN_SCORE: "preds holds NaN scores. Has the model diverged, or overflowed its precision?",
        Fault.PROBABILITY: (
            f"preds holds a score that is NaN or outside [0, 1]{found}, but one-channel float predictions are "
            "probabilities. For logits pass from_logits=True; for labels pass preds.long()."
        ),
        Fault.FRACTIONAL_TARGET: (
            f"target holds a value that is not a whole number{found}. Cut a soft target with target > 0.5, "
            "and resize label maps with nearest-neighbour interpolation."
        ),
        Fault.SPACING: f"spacing must be {USABLE_SPACING}, but holds another value{found}.",
    }[fault]


def raise_counted(counts: Sequence[int], reading: Reading) -> None:
    """Raise for the faults that earlier batches left in a state."""
    causes = [describe(fault, reading) for fault, count in zip(Fault, counts, strict=True) if count]
    if causes:
        raise ValueError(f"A batch since the last reset() had bad values: {' '.join(causes)}")


class FaultLog:
    """Takes one batch's faults. With ``at_once`` it raises, which waits for the device; otherwise it counts."""

    def __init__(self, reading: Reading, *, at_once: bool) -> None:
        self.reading, self.at_once = reading, at_once
        self.counts: Tensor | None = None

    def report(self, fault: Fault, count: Tensor, culprits: Callable[[], Tensor]) -> None:
        """Note ``count`` bad values; ``culprits`` finds them, for the message."""
        if not self.reading.validate_args:
            return
        if not self.at_once or count.is_meta:
            if self.counts is None:
                self.counts = torch.zeros(len(Fault), dtype=torch.int64, device=count.device)
            self.counts[fault].add_(count)
        elif count.item():
            raise ValueError(describe(fault, self.reading, culprits()[0].item()))
