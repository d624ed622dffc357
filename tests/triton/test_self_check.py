"""A card's first batch is checked, and a card whose Triton fails still gives the right scores."""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

from triton.runtime import JITFunction

from tests.metrics.batches import OPTIONS, after, batch, same
from tests.triton.simulator import simulated
from torchseg_metrics import HOSUR, IoU, SegmentationSuite, backend, check, features, functional
from torchseg_metrics._kernels import dispatch, paths
from torchseg_metrics._kernels.cuda import counts, surf

BATCH = batch(1, size=(60, 70))
CPU = torch.device("cpu")


@pytest.fixture
def expected():
    return after(SegmentationSuite(**OPTIONS), BATCH)


@pytest.fixture
def as_a_card(monkeypatch):
    """The CPU as a card that has not been used yet, with the simulator for its driver."""

    @contextmanager
    def enter(capability=(9, 0)):
        with monkeypatch.context() as patch, simulated() as simulator:
            patch.setattr(paths, "is_card", lambda device: True)
            patch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
            for name, empty in (("_obstacles", {}), ("_passed", set()), ("_owed", {})):
                patch.setattr(paths, name, empty)
            dispatch._implementation.cache_clear()
            yield simulator
        dispatch._implementation.cache_clear()

    return enter


@pytest.fixture
def wrong_keypoints(monkeypatch):
    """A kernel that loses a layer, as a miscompiled one did."""
    right = surf.boundary_keypoints
    monkeypatch.setattr(surf, "boundary_keypoints", lambda *args: (found := right(*args)) * (found[..., :1] != 15))


def test_a_sound_card_is_checked_once_for_the_measures_in_use(as_a_card, expected):
    with as_a_card() as simulator, warnings.catch_warnings(action="error", category=RuntimeWarning):
        launches = []
        for _ in range(3):
            same(IoU(**OPTIONS)(*BATCH), expected["iou"])
            launches.append([launch.name for launch in simulator.launches])
            simulator.launches.clear()
        assert launches == [["_encode", "_count_runs"] * times for times in (2, 1, 1)]
        same(after(SegmentationSuite(**OPTIONS), BATCH), expected)
        assert paths.path(CPU) == "triton"


@pytest.mark.parametrize("options", [{"multilabel": True}, {"num_classes": 300}, {"num_classes": 4, "spatial_dims": 3}])
def test_the_built_in_batch_runs_the_kernels_of_the_real_one(as_a_card, options, monkeypatch):
    scores = torch.rand(2, options.get("num_classes", 3), 5, 9, 11).bfloat16()
    preds = scores if "spatial_dims" in options else scores[:, :, 0].contiguous(memory_format=torch.channels_last)
    target = preds > 0.5 if "multilabel" in options else preds.argmax(dim=1).int()
    compiled, run = [], JITFunction.run
    monkeypatch.setattr(JITFunction, "run", lambda *args, **kwargs: compiled.append(run(*args, **kwargs)))
    with as_a_card():
        suite = SegmentationSuite(["iou", "hd95"], **options)
        suite.update(preds, target)
        first = list(compiled)
        compiled.clear()
        suite.update(preds, target)
    assert set(compiled) == set(first[: -len(compiled)])


@pytest.mark.parametrize(
    "score",
    [
        lambda: HOSUR(**OPTIONS)(*BATCH),
        lambda: functional.hosur(*BATCH, **OPTIONS),
        lambda: features.surf_keypoints(features.boundary_map(BATCH[0])),
    ],
)
def test_a_kernel_that_disagrees_is_named_once_and_not_used(as_a_card, wrong_keypoints, score):
    right = score()
    with as_a_card():
        with backend("triton"):
            assert not torch.equal(score(), right)
        with pytest.warns(RuntimeWarning, match="disagree with plain torch") as said:
            same([score(), score()], [right, right])
        assert len(said) == 1


def test_a_kernel_that_cannot_be_built_is_not_used(as_a_card, expected, monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(counts, "launch", refuse)
    with as_a_card(), pytest.warns(RuntimeWarning, match="Failed to find C compiler") as said:
        same(after(SegmentationSuite(**OPTIONS), BATCH, BATCH), expected)
    assert len(said) == 1


def test_nothing_is_compiled_for_an_old_card(as_a_card, expected):
    with as_a_card((6, 1)) as simulator, pytest.warns(RuntimeWarning, match="sm_70 or later, and this is sm_61"):
        same(after(SegmentationSuite(**OPTIONS), BATCH), expected)
    assert not simulator.launches


def test_a_capture_puts_the_check_off_and_a_failure_is_then_an_error(as_a_card, wrong_keypoints, monkeypatch):
    metric = HOSUR(**OPTIONS)
    with as_a_card() as simulator:
        with monkeypatch.context() as patch:
            patch.setattr(paths, "is_capturing", lambda device: True)
            metric.update(*BATCH)
        assert [launch.name for launch in simulator.launches].count("_encode") == 1
        with pytest.raises(RuntimeError, match="A CUDA graph holds kernels that fail"):
            metric.compute()


def test_the_check_command_passes_sound_kernels_and_fails_a_wrong_one(as_a_card, request, capsys, monkeypatch):
    monkeypatch.setattr(check, "_SIZES", ((60, 70), (9, 20, 22)))
    monkeypatch.setattr(check, "_milliseconds", lambda call, device: 0.0)
    with as_a_card():
        assert check.run("cpu")
    assert "PASSED" in capsys.readouterr().out
    request.getfixturevalue("wrong_keypoints")
    with as_a_card(), pytest.warns(RuntimeWarning):
        assert not check.run("cpu")
    assert "FAILED: Triton's kernels differ" in capsys.readouterr().out
    with as_a_card(), backend("triton"):
        assert not check.run("cpu")
    assert "FAILED: hosur differs" in capsys.readouterr().out


WITHOUT_TRITON = """
import sys, warnings, torch
{prelude}
from tests.metrics.batches import *
from torchseg_metrics import IoU, SegmentationSuite
suite, iou, inputs = SegmentationSuite(**OPTIONS).cuda(), IoU(**OPTIONS).cuda(), batch(1, device="cuda")
with warnings.catch_warnings(record=True, action="always") as said:
    same(after(suite, inputs, inputs), after(SegmentationSuite(**OPTIONS), batch(1)))
print([str(each.message) for each in said if "Triton" in str(each.message)])
torch.cuda.set_sync_debug_mode("error")
iou.update(*inputs)
with warnings.catch_warnings(record=True, action="always") as waits:
    torch.cuda.set_sync_debug_mode("warn")
    suite.update(*inputs)
assert 1 <= sum("synchronizing" in str(each.message) for each in waits) <= 3, waits
"""


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("prelude", "environment", "messages"),
    [
        ("", {"CC": "/no/such/compiler"}, 1),
        ("", {"PATH": ""}, 1),
        (
            "import sysconfig as s; p = s.get_paths; s.get_paths = lambda *a, **k: p(*a, **k) | {'include': '.'}",
            {},
            1,
        ),
        ("sys.modules['triton'] = None", {}, 0),
    ],
    ids=["broken compiler", "no compiler", "no headers", "no Triton"],
)
def test_a_real_card_where_triton_cannot_build(tmp_path, prelude, environment, messages):
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TRITON.format(prelude=prelude)],
        env=os.environ | {"TRITON_CACHE_DIR": str(tmp_path)} | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-2000:]
    assert done.stdout.count("does not use Triton") == messages


@pytest.mark.cuda
def test_the_check_command_passes_on_a_card(capsys):
    assert check.run("cuda"), capsys.readouterr().out
    assert capsys.readouterr().out.count(": yes") == 2
