"""A subclass's own methods and states count everywhere, as in torchmetrics."""

import pytest
import torch
from torchmetrics import MetricCollection

from torchseg_metrics import HausdorffDistance, IoU, SegmentationSuite

# IoU is 1/3 and 0 as they are, and 1/3 and 3/4 once the prediction is inverted.
BATCHES = [
    (torch.tensor([[[1, 1, 0, 0]]]), torch.tensor([[[0, 1, 1, 0]]])),
    (torch.tensor([[[0, 0, 0, 0]]]), torch.tensor([[[1, 1, 1, 0]]])),
]


class Inverted(IoU):
    def update(self, preds, target):
        super().update(1 - preds, target)


class Percent(IoU):
    def compute(self):
        return 100 * super().compute()


class PerImage(IoU):
    """With a state of its own."""

    def __init__(self, **options):
        super().__init__(**options)
        self.add_state("images", torch.tensor(0), "sum")

    def update(self, preds, target, **arguments):
        super().update(preds, target, **arguments)
        self.images += len(target)

    def compute(self):
        return super().compute() / self.images


class FullState(PerImage):
    full_state_update = True


@pytest.mark.parametrize(
    ("kind", "by_batch", "in_all"),
    [
        (Inverted, [1 / 3, 3 / 4], 4 / 7),
        (Percent, [100 / 3, 0], 100 / 6),
        (PerImage, [1 / 3, 0], 1 / 12),
        (FullState, [1 / 3, 0], 1 / 12),
    ],
)
@pytest.mark.parametrize("group", [SegmentationSuite, MetricCollection])
def test_update_forward_and_a_suite_agree(kind, by_batch, in_all, group, device):
    batches = [[side.to(device) for side in inputs] for inputs in BATCHES]
    metric, both = kind().to(device), group({"own": kind(), "plain": IoU()}).to(device)
    for forward in (False, True, False):
        for inputs, expected in zip(batches, by_batch, strict=True):
            values = [(each if forward else each.update)(*inputs) for each in (metric, both)]
            assert not forward or [values[0].item(), values[1]["own"].item()] == pytest.approx([expected] * 2)
        assert metric.compute().item() == pytest.approx(in_all)
        assert {key: value.item() for key, value in both.compute().items()} == pytest.approx(
            {"own": in_all, "plain": 1 / 6}
        )
        assert metric.update_count == 2
        metric.reset(), both.reset()


def test_a_suites_ids_spacing_and_classes_reach_a_subclass_that_does_not_pass_them_on():
    class Mirrored(HausdorffDistance):
        def update(self, preds, target):
            super().update(preds.flip(-1), target)

    suite = SegmentationSuite(
        {"own": Mirrored(num_classes=2, include_background=False)}, keep_samples=True, per_class=True
    )
    dot = torch.tensor([[[1, 0, 0, 0]]])
    assert suite(dot, dot, ids=["a"], spacing=2.0) == {"own": 6, "own/1": 6}
    assert suite.update_and_score(dot, dot, ids=["b"], spacing=3.0) == {"own": 9}
    assert suite.worst() == [("b", 9), ("a", 6)]


def test_an_error_in_forward_keeps_the_earlier_batches():
    metric = PerImage()
    metric(*BATCHES[0])
    with pytest.raises(ValueError, match="out of range"):
        metric(BATCHES[1][0] + 5, BATCHES[1][1])
    assert (metric.compute(), metric.images) == (pytest.approx(1 / 3), 1)


def test_the_interval_is_that_of_the_subclasss_value():
    preds, target = torch.rand(2, 12, 5, 5, generator=torch.Generator().manual_seed(0)) > 0.5
    metric = Percent(keep_samples=True)
    metric.update(preds, target)
    low, high = metric.confidence_interval(resamples=200)
    assert 15 < low < metric.compute() < high < 60


def test_a_subclass_may_store_its_options():
    class Storing(IoU):
        def __init__(self, num_classes):
            super().__init__(num_classes=num_classes)
            self.num_classes, self.threshold = num_classes, "its own"

    assert (Storing(3).num_classes, Storing(3).threshold) == (3, "its own")
