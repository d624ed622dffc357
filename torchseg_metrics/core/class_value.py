"""One class's value as a metric of its own, since Lightning logs only scalar metrics."""

from typing import Any

from torch import Tensor
from torchmetrics import Metric

from torchseg_metrics.core.metric import SegmentationMetric


class ClassValue(Metric):
    """A view with no state: it reads its source, and resets it."""

    full_state_update = False
    is_differentiable = False
    plot_lower_bound = 0.0
    source: SegmentationMetric
    label: int

    def __init__(self, source: SegmentationMetric, label: int) -> None:
        super().__init__(compute_with_cache=False, sync_on_compute=False)
        # Set past torch and torchmetrics: the source is the suite's submodule, and directions are constants.
        vars(self).update(source=source, label=label, higher_is_better=source.higher_is_better)

    @property
    def update_called(self) -> bool:
        return self.source.update_called

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Nothing: the source is updated instead."""

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """This class's share of the source's last `forward`."""
        value = self.source._member.class_values(self.source._last_batch_total[:, self.label, None])[0].float()
        self._forward_cache = value  # type: ignore[assignment]
        return value

    def compute(self) -> Tensor:
        return self.source.compute_per_class()[self.label]

    def reset(self) -> None:
        super().reset()
        self.source.reset()

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        return self._plot(val, ax)
