"""Bad values: raised at once where that is free, and otherwise counted on the device."""

from collections.abc import Callable, Sequence
from enum import IntEnum

from torch import Tensor
from torch.nn.functional import pad

from torchseg_metrics._inputs import hints
from torchseg_metrics._inputs.config import USABLE_SPACING, Config
from torchseg_metrics._inputs.hints import Found


class Fault(IntEnum):
    """Each kind's place in a vector of counts."""

    PREDICTED_LABEL = 0
    TARGET_LABEL = 1
    NAN_SCORE = 2
    PROBABILITY = 3
    FRACTIONAL_TARGET = 4
    SPACING = 5


def _describe(fault: Fault, config: Config, found: Found | None = None) -> str:
    """What came, and the likely cure."""
    example = "" if found is None else f" ({found.example})"
    if fault in (Fault.PREDICTED_LABEL, Fault.TARGET_LABEL):
        name = "preds" if fault == Fault.PREDICTED_LABEL else "target"
        if config.objects == "ids":
            return f"{name} holds a negative id{example}. The background is 0; for pixels to skip, pass ignore_index."
        if getattr(config, table := "pred_map" if name == "preds" else "target_map") is not None:
            return f"{name} holds an id{example} that {table} does not list. Add it, with its class or None."
        return f"{name} holds a label out of range{example}, {hints.for_labels(name, config, found)}"
    if fault == Fault.PROBABILITY:
        return (
            f"preds holds a score that is NaN or outside [0, 1]{example}, but one-channel float predictions are "
            f"probabilities. {hints.for_probabilities(config, found)}"
        )
    if fault == Fault.FRACTIONAL_TARGET:
        return (
            f"target holds a value that is not a whole number, or too large for its dtype to hold exactly{example}. "
            + hints.for_fractions(config, found)
        )
    if fault == Fault.NAN_SCORE:
        return f"preds holds NaN scores. {hints.DIVERGED}"
    return f"spacing must be {USABLE_SPACING}, but holds another value{example}."


def raise_counted(counts: Sequence[int], config: Config) -> None:
    """Raise for the faults that earlier batches left in a state."""
    causes = [_describe(fault, config) for fault, count in zip(Fault, counts, strict=True) if count]
    if causes:
        raise ValueError(f"A batch since the last reset() had bad values: {' '.join(causes)}")


class FaultLog:
    """Takes one batch's faults. With `at_once` it raises, which waits for the device; otherwise it counts."""

    def __init__(self, config: Config, *, at_once: bool) -> None:
        self.config, self.at_once = config, at_once
        self.counts: Tensor | None = None

    def report(self, first: Fault, counts: Tensor, find: Callable[[Fault], Found]) -> None:
        """Note the `counts` of one kind of fault or of consecutive ones; `find` shows them, for the message."""
        if not self.config.validate_args:
            return
        if not self.at_once or counts.is_meta:
            spread = pad(counts, (first, len(Fault) - first - len(counts)))
            self.counts = spread if self.counts is None else self.counts + spread
            return
        for place, count in reversed(list(enumerate(counts.tolist(), first))):
            if count:
                raise ValueError(_describe(Fault(place), self.config, find(Fault(place))))
