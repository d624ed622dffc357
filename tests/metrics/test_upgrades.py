"""What an upgrade, of this package or of those that it leans on, must not break in silence."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from numba.core.caching import FunctionCache
from torchmetrics import Metric, MetricCollection

import torchseg_metrics
from tests.metrics.batches import OPTIONS, after, batch, same
from torchseg_metrics import HOSUR, HausdorffDistance, IoU, SegmentationSuite
from torchseg_metrics._kernels.cpu.cache import KernelCache
from torchseg_metrics.core.state import TallyState
from torchseg_metrics.metrics import METRICS

# Written by 0.1.0, each after batch(1).
CHECKPOINTS = json.loads(Path(__file__).with_name("checkpoints_version_1.json").read_text())


def tensors(stored):
    if isinstance(stored, list):
        return list(map(tensors, stored))
    return torch.tensor(stored["values"], dtype=getattr(torch, stored["dtype"]))


@pytest.mark.parametrize("idle", [{}, {"validate_args": False}, {"validate_args": True, "keep_samples": True}], ids=str)
@pytest.mark.parametrize("stored", CHECKPOINTS, ids=lambda stored: stored["key"])
def test_a_checkpoint_of_the_first_release_loads_and_resumes(stored, idle):
    metric = METRICS[stored["key"]](**stored["options"] | idle)
    parent = torch.nn.ModuleDict({"metric": metric})
    parent.load_state_dict({f"metric.{name}": tensors(state) for name, state in stored["state"].items()})
    assert metric.compute().item() == stored["value"]
    same(after(metric, batch(2)), after(METRICS[stored["key"]](**stored["options"]), batch(1), batch(2)))


def saved(metric, **arguments):
    metric.persistent(True)
    metric.update(*batch(1), **arguments)
    return metric.state_dict()


def test_kept_images_survive_a_change_of_idle_settings_and_summed_ones_are_not_made_up():
    metric = IoU(keep_samples=True, **OPTIONS)
    metric.load_state_dict(saved(IoU(validate_args=False, **OPTIONS), ids=["a", "b"]))
    assert metric.samples()["id"] == ["a", "b"]
    metric.load_state_dict(saved(IoU(**OPTIONS)))
    with pytest.raises(ValueError, match="lacks their images"):
        metric.confidence_interval()


def test_another_measures_checkpoint_is_not_taken_in():
    metric, state = HausdorffDistance(**OPTIONS), saved(HausdorffDistance(percentile=50, **OPTIONS), ids=[1, 2])
    with pytest.raises(RuntimeError, match="Unexpected key"):
        metric.load_state_dict(state)
    metric.load_state_dict(state, strict=False)
    same(after(metric, batch(2)), after(HausdorffDistance(**OPTIONS), batch(2)))


# Each with the parameters that we pass on or take, and the method that has to call it.
HOOKS = {
    (Metric, "_wrap_update"): (["update"], "__init__"),
    (Metric, "_copy_state_dict"): ([], "sync"),
    (Metric, "_sync_dist"): (["dist_sync_fn", "process_group"], "sync"),
    (Metric, "_apply"): (["fn", "exclude_state"], None),
    (Metric, "_load_from_state_dict"): (["state_dict", "prefix"], None),
    (Metric, "_reduce_states"): (["incoming_state"], "merge_state"),
    (Metric, "_filter_kwargs"): (["kwargs"], None),
    (Metric, "_plot"): (["val", "ax"], None),
    (MetricCollection, "_set_name"): (["base"], None),
    (FunctionCache, "_index_key"): (["sig", "codegen"], "_load_overload"),
}


@pytest.mark.parametrize(("owner", "name"), HOOKS, ids=lambda part: getattr(part, "__name__", part))
def test_each_private_hook_is_still_there(owner, name):
    parameters, caller = HOOKS[owner, name]
    assert list(inspect.signature(getattr(owner, name)).parameters)[1 : 1 + len(parameters)] == parameters
    assert caller is None or f"self.{name}(" in inspect.getsource(getattr(owner, caller))


def test_every_private_method_that_we_override_is_listed():
    for ours, theirs in (
        (TallyState, Metric),
        (IoU.__base__, Metric),
        (SegmentationSuite, MetricCollection),
        (KernelCache, FunctionCache),
    ):
        private = {name for name in vars(ours) if name.startswith("_") and not name.endswith("__")}
        assert {(theirs, name) for name in private if callable(getattr(theirs, name, None))} <= HOOKS.keys()


def test_the_private_attributes_that_we_set_are_still_read():
    source = inspect.getsource(Metric)
    for name in (
        "_defaults",
        "_reductions",
        "_persistent",
        "_is_synced",
        "_to_sync",
        "_update_count",
        "_forward_cache",
        "_device",
    ):
        assert source.count(f"self.{name}") > 1, name


@pytest.fixture
def scored_by_a_copy(tmp_path):
    """A copy of the package, and a call that scores with it in a new process, with a kernel cache of its own."""
    package = Path(torchseg_metrics.__file__).parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("__pycache__"))
    code = """
import torch
from torchseg_metrics._kernels import class_counts
from torchseg_metrics._kernels.cpu.counts import _count_classes
{}
codes = torch.tensor([[[0, 0, 1]]], dtype=torch.uint8)
print(class_counts(codes, codes, 2)[0, 0].tolist(), "cached" if _count_classes.stats.cache_hits else "compiled")
"""

    def run(prelude=""):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-c", code.format(prelude)]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return tmp_path, run


def test_the_kernel_cache_follows_helpers_and_survives_damage(scored_by_a_copy):
    folder, run = scored_by_a_copy
    full_disk = "import resource as r, signal as s; s.signal(s.SIGXFSZ, s.SIG_IGN); r.setrlimit(r.RLIMIT_FSIZE, (0, 0))"
    assert [run(full_disk), run()] == ["[2, 1, 0] compiled"] * 2
    for pattern in ("*.nbi", "*.nbc"):
        files = list(folder.glob(f"cache/*/{pattern}"))
        assert files
        for file in files:
            file.write_bytes(b"")
        assert run() == "[2, 1, 0] compiled"
    assert run() == "[2, 1, 0] cached"
    with (folder / "torchseg_metrics/_kernels/cpu/vectors.py").open("a") as helpers:
        helpers.write("\nfrom torchseg_metrics._kernels.cpu.jit import inlined\nlowest_bit = inlined(lambda bits: 0)\n")
    assert run() == "[1, 0, 0] compiled"


@pytest.fixture
def unscaled():
    """A checkpoint of HOSUR under the name that 0.1.0 gave it, from images that "auto" would shrink."""
    metric, pair = HOSUR(scale=1, **OPTIONS), batch(1, size=(500, 900))
    stored = next(stored["state"] for stored in CHECKPOINTS if stored["key"] == "hosur")
    state = {name: tensors(values) for name, values in stored.items()}
    value = after(metric, pair)
    assert value != after(HOSUR(**OPTIONS), pair)
    return state | {next(name for name in state if name.startswith("hosur_")): metric._sums.clone()}, pair, value


@pytest.mark.parametrize("options", [{}, {"scale": 1}])
def test_hosur_of_the_first_release_goes_on_at_its_scale_until_a_reset(unscaled, options):
    state, pair, value = unscaled
    suite = SegmentationSuite(["hosur"], **OPTIONS, **options)
    suite.load_state_dict({f"hosur.{name}": values for name, values in state.items()})
    same(suite.compute()["hosur"], value)
    same(after(suite, pair)["hosur"], value)
    suite.persistent(True)
    again = SegmentationSuite(["hosur"], **OPTIONS)
    again.load_state_dict(suite.state_dict())
    same(after(again, pair)["hosur"], value)
    with pytest.raises(ValueError, match="scale=1 cannot be merged"):
        HOSUR(**OPTIONS).merge_state(again["hosur"])
    suite.reset()
    same(after(suite, pair)["hosur"], after(HOSUR(**OPTIONS, **options), pair))


def test_scales_do_not_mix_in_checkpoints(unscaled):
    state, *_ = unscaled
    for metric, stored in ((HOSUR(scale=2, **OPTIONS), state), (HOSUR(**OPTIONS), saved(HOSUR(scale=1, **OPTIONS)))):
        with pytest.raises(RuntimeError, match="Unexpected key"):
            metric.load_state_dict(stored)
    metric = HOSUR(**OPTIONS)
    metric.load_state_dict({name: 0 * values if torch.is_tensor(values) else values for name, values in state.items()})
    assert metric.scale == "auto", "an empty state has no scale to keep"
