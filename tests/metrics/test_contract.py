"""What every class promises, whatever it measures."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
from matplotlib import pyplot
from torch.utils._python_dispatch import TorchDispatchMode
from torchmetrics import MetricCollection

from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import HausdorffDistance, IoU, SegmentationSuite, functional
from torchseg_metrics.metrics import MEASURES, METRICS

FIRST, SECOND = batch(1), batch(2)
ODD = {label: label % 2 for label in range(4)}


def options_of(key):
    is_soft = key in MEASURES and MEASURES[key].reads == "scores"
    return {"ignore_index": 255, "target_map": ODD, "pred_map": ODD} if is_soft else OPTIONS


@pytest.fixture(params=[key for key in METRICS if key not in ("confusion_matrix", "panoptic_stuff", "best_threshold")])
def make(request):
    return partial(METRICS[request.param], **options_of(request.param))


@pytest.fixture(params=[*METRICS, "suite"])
def make_any(request):
    return partial(METRICS.get(request.param, SegmentationSuite), **options_of(request.param))


@pytest.fixture(params=[*(key for key, measure in MEASURES.items() if not measure.waits), "suite"])
def make_unwaiting(request):
    return partial(METRICS.get(request.param, SegmentationSuite), **options_of(request.param))


def test_the_value_is_a_float32_scalar_that_batching_does_not_change(make, device):
    value = after(make().to(device), batch(1, device=device), batch(2, device=device))
    assert (value.shape, value.dtype, value.device.type) == ((), torch.float32, device.type)
    assert value.isfinite()
    same(value, after(make(), [torch.cat(both) for both in zip(FIRST, SECOND, strict=True)]))


def test_one_image_gives_the_functions_value(make):
    metric, image = make(), batch(3, images=1)
    options = {
        name: value
        for name, value in metric.measure.options.items()
        if name not in ("pool", "average") and value is not None
    }
    scores = getattr(functional, metric.key)(*image, **options_of(metric.key), **options)
    same(metric(*image), scores.nansum() if metric.measure.unit == "objects" else scores.nanmean())


def test_the_direction_is_right(make):
    perfect, flawed = make()(FIRST[1] % 255, FIRST[1]), make()(*FIRST)
    assert perfect > flawed if make().higher_is_better else perfect < flawed


def test_forward_gives_the_batch_and_accumulates(make_any):
    metric = make_any()
    metric(*FIRST)
    same(metric(*SECOND), after(make_any(), SECOND))
    same(metric.compute(), after(make_any(), FIRST, SECOND))


def test_reset_keeps_the_memory_and_forgets_the_rest(make):
    metric = make()
    memory = [state.detach() for state in metric.metric_state.values() if torch.is_tensor(state)]
    after(metric, FIRST)
    metric.update(*FIRST, ids=[1, 2])
    metric.reset()
    same(after(metric, SECOND), after(make(), SECOND))
    assert all(a.is_set_to(b) for a, b in zip(memory, metric.metric_state.values(), strict=False))


@pytest.mark.parametrize("duplicate", [lambda x: pickle.loads(pickle.dumps(x)), lambda x: x.clone(), copy.deepcopy])
def test_copies_go_their_own_way(make_any, duplicate):
    metric = make_any()
    before = after(metric, FIRST)
    same(after(duplicate(metric), SECOND), after(make_any(), FIRST, SECOND))
    same(metric.compute(), before)


def test_a_saved_state_resumes(make_any):
    saved, resumed, file = make_any(keep_samples=True), make_any(keep_samples=True), io.BytesIO()
    assert not saved.state_dict()
    saved.persistent(True)
    saved.update(*FIRST, ids=["a", "b"])
    torch.save(saved.state_dict(), file)
    resumed.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    same(after(resumed, SECOND), after(make_any(), FIRST, SECOND))


def test_merged_states_add_up(make):
    one, other = make(), make()
    one.update(*FIRST)
    other.update(*SECOND, ids=[1, 2])
    one.merge_state(other)
    same(one.compute(), after(make(), FIRST, SECOND))
    with pytest.raises(ValueError, match="same class and settings"):
        one.merge_state(make(ignore_index=254))


def test_a_collection_does_not_merge_look_alikes():
    def members():
        return {key: make(**options_of(key)) for key, make in METRICS.items()} | {
            "median": HausdorffDistance(percentile=50, **OPTIONS),
            "twin": IoU(**OPTIONS),
            "per_image": IoU(pool="image", **OPTIONS),
        }

    perfect = (FIRST[1] % 255, FIRST[1])
    collection = MetricCollection(members())
    for _ in range(2):
        alone = {key: after(metric, perfect, FIRST, SECOND) for key, metric in members().items()}
        same(after(collection, perfect, FIRST, SECOND), alone)
        collection.reset()


def test_low_precision_changes_nothing(make_any, device):
    big = batch(4, size=(150, 170), device=device)
    parent = torch.nn.ModuleList([make_any()]).to(device).to(torch.bfloat16).half()
    torch.set_default_dtype(torch.bfloat16)
    try:
        with torch.autocast(device.type, dtype=torch.bfloat16):
            values = after(parent[0], big), after(make_any().to(device), big)
    finally:
        torch.set_default_dtype(torch.float32)
    for value in values:
        same(value, after(make_any().to(device), big))


def test_inference_mode_leaves_the_state_usable(make_any):
    with torch.inference_mode():
        made = make_any()
        made.update(*FIRST)
        copied, emptied = made.clone(), made.clone()
    emptied.reset()
    same(after(emptied, SECOND), after(make_any(), SECOND))
    for metric in (made, copied):
        same(after(metric, SECOND), after(make_any(), FIRST, SECOND))


@pytest.mark.parametrize("call", ["update", "forward"])
def test_a_refused_batch_leaves_the_state(make_any, call):
    metric = make_any()
    before, (preds, target) = after(metric, FIRST), SECOND
    refusals = [
        ((preds + 1, target), {}, "preds holds (a label out of range|an id)"),
        ((preds, target[..., 1:]), {}, "sizes differ"),
        (([preds[0], preds[1] + 9], list(target)), {}, "out of range|does not list"),
        (SECOND, {"ids": [1]}, "1 ids for 2 images"),
        (SECOND, {"spacing": (1, 0)}, "spacing"),
        ((preds.to("meta"), target.to("meta")), {}, "is on meta"),
    ]
    waits = not isinstance(metric, SegmentationSuite) and metric.measure.waits
    for args, kwargs, message in refusals[: -1 if waits else None]:
        with pytest.raises(ValueError, match=message):
            getattr(metric, call)(*args, **kwargs)
    same(metric.compute(), before)


def test_an_empty_batch_adds_nothing(make_any):
    same(after(make_any(), FIRST, ([], []), (FIRST[0][:0], FIRST[1][:0])), after(make_any(), FIRST))


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.append(str(operator))
        return operator(*args, **(kwargs or {}))


def test_update_never_waits_for_the_device(make_unwaiting):
    """A meta tensor has no values to wait for, and ``lift_fresh`` is a copy from the host."""
    metric, (preds, target) = make_unwaiting().to("meta"), batch(1, device="meta")
    channels = 1 if getattr(metric, "pred_map", None) else 4
    scores = torch.empty(2, channels, *target.shape[1:], device="meta", dtype=torch.bfloat16)
    with Operators() as operators:
        metric.update(preds, target, spacing=[[1.0, 2.5], [0.7, 3.0]])
        metric.update([scores[0], scores[1, :, 3:]], [target[0].float(), target[1, 3:]], ids=target[:, 0, 0])
        value = metric(scores, target, spacing=scores[:, 0, 0, :2])
    assert all(each.is_meta for each in (value.values() if isinstance(value, dict) else [value]))
    assert not [name for name in operators.names if "lift_fresh" in name or "local_scalar" in name]


def compiled(function, backend="aot_eager"):
    """The compiled function, and the list of the graphs made for it."""
    torch.compiler.reset()
    graphs, inner = [], torch._dynamo.lookup_backend(backend)

    def counting(graph, inputs):
        graphs.append(graph)
        return inner(graph, inputs)

    return torch.compile(function, fullgraph=True, backend=counting), graphs


def test_twenty_compiled_updates_make_one_graph(make_unwaiting):
    metric, batches = make_unwaiting(), [batch(seed) for seed in range(20)]
    update, graphs = compiled(metric.update)
    for index, inputs in enumerate([FIRST, *batches]):
        update(*inputs)
        if index == 0:
            metric.compute()
            metric.reset()
    assert len(graphs) == 1
    same(metric.compute(), after(make_unwaiting(), *batches))


def test_a_compiled_step_with_a_model_matches_eager(device):
    torch.manual_seed(0)
    model, target = torch.nn.Conv2d(1, 4, 1).to(device), batch(1, device=device)[1]
    suite, eager = (SegmentationSuite(["iou", "hd95"], per_class=True, **OPTIONS).to(device) for _ in range(2))
    suite = suite.clone()

    def step(image, spacing, suite=suite):
        return suite(model(image), target, spacing=spacing)

    fast, graphs = compiled(step, "inductor")
    for _ in range(3):
        inputs = torch.randn(2, 1, *target.shape[1:], device=device), torch.rand(2, 2, device=device) + 1
        same(fast(*inputs), step(*inputs, eager))
    assert len(graphs) == 1
    same(suite.compute(), eager.compute())


def test_kept_samples_compile_with_a_graph_break():
    torch.compiler.reset()
    metric = IoU(keep_samples=True, **OPTIONS)
    update = torch.compile(metric.update, backend="aot_eager")
    for step in range(12):
        update(*FIRST, ids=torch.tensor([2 * step, 2 * step + 1]))
    assert metric.samples()["id"] == list(range(24))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p, t: (p - 2, t), "preds holds a label out of range"),
        (lambda p, t: (p, t + 300), "target holds a label out of range"),
        (lambda p, t: (p, t / 2), "whole number"),
        (lambda p, t: (torch.full((2, 4, *t.shape[1:]), torch.nan, device=p.device), t), "NaN"),
    ],
)
def test_bad_values_that_cannot_be_waited_for_are_raised_by_compute(device, spoil, message):
    suite, good = SegmentationSuite(**OPTIONS).to(device), batch(1, device=device)
    forward = suite if device.type == "cuda" else compiled(suite.forward)[0]
    assert all(value.isnan() for value in forward(*spoil(*good)).values())
    suite.update(*good)
    for metric in suite.values():
        with pytest.raises(ValueError, match=message):
            metric.compute()
    suite.reset()
    same(after(suite, good), after(SegmentationSuite(**OPTIONS), FIRST))


def test_plot(make):
    metric = make()
    value = after(metric, FIRST)
    figure, axes = metric.plot()
    assert value.item() in axes.lines[0].get_ydata()
    pyplot.close(figure)


def test_channels_may_be_left_to_the_first_batch():
    masks = torch.rand(2, 2, 3, 9, 9, generator=torch.Generator().manual_seed(0)) > 0.5
    metric = IoU(multilabel=True, average="none")
    same(after(metric, masks), after(IoU(multilabel=True, num_classes=3, average="none"), masks))
    with pytest.raises(ValueError, match="2 channels, but earlier ones had 3"):
        metric.update(*masks[:, :, :2])


def test_state_names_stay_as_released():
    """Checkpoints hold these names and this layout."""
    metric = IoU(num_classes=2, average="none")
    sums = torch.tensor([[1.0, 3.0], [2.0, 4.0], [0.0, 5.0], [6.0, 0.0]], dtype=torch.float64)
    metric.load_state_dict({"iou_ab8b85f98dae": sums, "_faults": torch.zeros(6), "_kept_rows": [], "_kept_ids": []})
    assert metric.compute().tolist() == [0.5, 0.75]
    assert {name: counts.tolist() for name, counts in metric.empty_counts().items()} == {
        "missed": [0, 5],
        "invented": [6, 0],
    }


@pytest.mark.cuda
def test_no_wait_on_a_card(make_unwaiting):
    metric, inputs = make_unwaiting().cuda(), batch(1, device="cuda")
    metric.update(*inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        metric.update(*inputs, spacing=[[1.0, 2.0], [3.0, 0.25]])
        value = metric(*inputs, ids=["a", "b"])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    same(value, after(make_unwaiting(), FIRST))


@pytest.mark.cuda
def test_a_cuda_graph_survives_reset(make_unwaiting):
    metric, inputs, graph = make_unwaiting().cuda(), batch(1, device="cuda"), torch.cuda.CUDAGraph()
    metric.update(*inputs)
    with torch.cuda.graph(graph):
        metric.update(*inputs)
    for batches in ([SECOND, FIRST], [SECOND]):
        metric.reset()
        for new in batches:
            for static, values in zip(inputs, new, strict=True):
                static.copy_(values)
            graph.replay()
        same(metric.compute(), after(make_unwaiting(), *batches))
