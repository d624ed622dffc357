"""A measure that a user declares works wherever the built-in ones do."""

import pickle

import numpy as np
import pytest
import torch
from scipy.stats import bootstrap
from sklearn.metrics import cohen_kappa_score, confusion_matrix, fbeta_score
from torchmetrics import MetricCollection

from tests.metrics.batches import OPTIONS, after, batch, same
from tests.metrics.own_measures import PREDS, TARGET, BestAccuracy, Confusion, FBeta, Kappa, Regions, pixels
from tests.metrics.test_contract import compiled
from torchseg_metrics import Measure, SegmentationMetric, SegmentationSuite, register, shared
from torchseg_metrics._kernels.dispatch import primitive
from torchseg_metrics.functional import score_images


def test_values_are_scikit_learns(registered, device):
    suite = SegmentationSuite(["f2", "own_kappa", Confusion(), "iou"], per_class=True, **OPTIONS).to(device)
    suite = pickle.loads(pickle.dumps(suite))
    values = after(suite, *((PREDS[part].to(device), TARGET[part].to(device)) for part in (slice(7), slice(7, 60))))
    assert values["f2"].item() == pytest.approx(fbeta_score(*pixels(), beta=2, average="macro"))
    assert values["f2/3"].item() == pytest.approx(fbeta_score(*pixels(), beta=2, average=None)[3])
    assert values["own_kappa"].item() == pytest.approx(cohen_kappa_score(*pixels()))
    assert values["confusion"].tolist() == confusion_matrix(*pixels()).tolist()
    assert len(SegmentationSuite(**OPTIONS)) == 21
    assert score_images(Kappa(), PREDS, TARGET, **OPTIONS)[5] == pytest.approx(cohen_kappa_score(*pixels(5)))


def test_void_unscored_classes_and_channels_need_no_code():
    class FalsePositives(Measure):
        key, pool, has_classes = "false_positives", "dataset", True

        def count(self, batch):
            return {"score": batch.class_sizes().predicted - batch.class_sizes().shared}

    preds, target = torch.tensor([[[0, 1, 1]], [[1, 1, 1]]]), torch.tensor([[[0, 0, 1]], [[9, 9, 9]]])
    options = {"num_classes": 3, "ignore_index": 9, "include_background": False}
    same(
        SegmentationMetric(FalsePositives(), average="none", **options)(preds, target), torch.tensor([torch.nan, 1, 0])
    )
    assert score_images(FalsePositives(), preds, target, **options)[1].isnan().all()
    channels = [torch.stack([maps[:1] == 0, maps[:1] == 1], dim=1) for maps in (preds, target)]
    assert score_images(FalsePositives(), *channels, multilabel=True).tolist() == [[0, 1]]


def test_a_curve_of_the_scores_beside_classes_and_ids():
    scores = [torch.tensor([[0.1, 0.3, 0.6, 0.9]]), torch.tensor([[0.4, 0.7]])]
    target = [torch.tensor([[0, 1, 1, 1]]), torch.tensor([[0, 1]])]
    values = SegmentationSuite([BestAccuracy(), "iou", Regions()])(scores, target)
    assert values == {"best_accuracy": (3 / 4 + 1) / 2, "iou": 3 / 4, "regions": 2}
    with pytest.raises(ValueError, match="reads the scores themselves"):
        SegmentationMetric(BestAccuracy())(target, target)


def test_the_interval_resamples_the_measures_own_reduction():
    metric = SegmentationMetric(Kappa(), keep_samples=True, **OPTIONS)
    metric.update(PREDS, TARGET)
    tables = np.array([confusion_matrix(*pixels(image), labels=range(4)) for image in range(60)])

    def kappa(rows):
        table = tables[rows].sum(axis=0) / tables[rows].sum()
        chance = table.sum(axis=0) @ table.sum(axis=1)
        return (table.trace() - chance) / (1 - chance)

    low, high = bootstrap([np.arange(60)], kappa, n_resamples=4000, method="percentile", rng=0).confidence_interval
    assert metric.confidence_interval(resamples=4000).tolist() == pytest.approx([low, high], abs=0.05 * (high - low))


class FTwo(FBeta):
    beta = 2.0


def closed_over(beta):
    class Hidden(FBeta):
        def count(self, batch):
            return FBeta(beta=beta).count(batch)

    return Hidden()


class Weighted(FBeta):
    weights: object = None

    def count(self, batch):
        return FBeta(beta=float(self.weights[1000])).count(batch)


@pytest.mark.parametrize(
    "make",
    [
        lambda beta: FBeta(beta=beta),
        lambda beta: FTwo() if beta == 2 else FBeta(beta=beta),
        closed_over,
        lambda beta: Weighted(weights=torch.zeros(2000).index_fill(0, torch.tensor(1000), beta)),
    ],
)
def test_measures_that_differ_are_not_merged(make):
    collection = MetricCollection({str(int(beta)): SegmentationMetric(make(beta), **OPTIONS) for beta in (0.5, 2)})
    collection.update(0 * TARGET + 255, 0 * TARGET + 255)  # All void, so that the first states are equal.
    for beta, value in zip((0.5, 2), after(collection, (PREDS, TARGET)).values(), strict=True):
        assert value.item() == pytest.approx(fbeta_score(*pixels(), beta=beta, average="macro"))


def test_an_intermediate_is_shared_only_for_equal_arguments():
    calls = []

    @shared
    def area(batch, labels=(0,), *, side="preds"):
        calls.append((labels, side))
        return sum((getattr(batch, side) == label).sum(dim=(1, 2)) for label in labels)

    class Area(Measure):
        key = "area"
        label: int = 1
        side: str = "preds"

        def count(self, batch):
            return {"score": area(batch, labels=[self.label], side=self.side)}

    members = {"a": Area(), "b": Area(side="target"), "c": Area(label=0), "d": Area()}
    values = SegmentationSuite(members)(torch.tensor([[1, 1, 1, 0]]), torch.tensor([[1, 1, 0, 0]]))
    assert values == {"a": 3, "b": 2, "c": 1, "d": 3} and len(calls) == 3


def test_only_a_measure_that_waits_leaves_the_compiled_graph():
    metric = SegmentationMetric(Kappa(), **OPTIONS)
    same(compiled(metric.forward)[0](PREDS, TARGET), SegmentationMetric(Kappa(), **OPTIONS)(PREDS, TARGET))
    waiting = SegmentationMetric(Regions())
    with pytest.raises(torch._dynamo.exc.Unsupported):
        compiled(waiting.forward)[0](PREDS, TARGET)
    torch.compiler.reset()
    assert torch.compile(waiting.forward, backend="aot_eager")(PREDS[:1] % 2, PREDS[:1]) == 2


@pytest.mark.cuda
def test_a_cuda_graph_refuses_a_measure_that_waits():
    metric, inputs = SegmentationMetric(Regions()).cuda(), (PREDS.cuda(), TARGET.cuda())
    metric.update(*inputs)
    with pytest.raises(RuntimeError, match="regions declares it"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        metric.update(*inputs)


def doubled(labels: torch.Tensor) -> torch.Tensor:
    return 2 * labels


doubled.__module__ = "torchseg_metrics._kernels.plain.doubling"
doubled = primitive(doubled)


def test_a_primitive_with_only_a_plain_version_runs_everywhere(device):
    assert doubled(torch.tensor([2], device=device)).tolist() == [4]
    assert doubled(torch.empty(3, device="meta")).shape == (3,)


def test_mistakes_in_a_declaration_are_named():
    with pytest.raises(TypeError, match="annotated attribute"):
        type("Own", (FBeta,), {"__init__": lambda self, beta: None})
    with pytest.raises(ValueError, match="'iou' is a built-in"):
        register(FBeta(), "iou")
    for rows, message in (
        ({"hits": torch.ones(2)}, r"its rows are \['hits'\]"),
        ({"score": torch.ones(())}, r"\(2,\)"),
    ):
        wrong = type("Wrong", (Measure,), {"key": "wrong", "count": lambda self, batch, rows=rows: rows})
        with pytest.raises(ValueError, match=message):
            score_images(wrong(), *batch(1), **OPTIONS)
