"""`--scale`, and the relative values of a report."""

from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from tests.files.writers import BOX, MOVED, folders
from torchseg_metrics import HOSUR, BlockError
from torchseg_metrics.cli import app
from torchseg_metrics.files import Report, compare, evaluate

LARGE = [np.kron(mask, np.ones((24, 24), np.uint8)) for mask in (MOVED, BOX)]


@pytest.fixture
def pair(tmp_path):
    return folders(tmp_path, *({"a": mask} for mask in LARGE))


@pytest.mark.parametrize("scale", [None, 1, 3, "auto"])
def test_the_command_scores_at_its_scale_and_shows_relative_values(pair, tmp_path, scale):
    outputs = ["--json", str(tmp_path / "r.json"), "--html", str(tmp_path / "r.html")]
    result = CliRunner().invoke(app, ["binary", *map(str, pair), *outputs, *[f"--scale={scale}"] * bool(scale)])
    report, own = Report.load(tmp_path / "r.json"), {"scale": scale} if scale else {}
    assert len(report.summary) == len(report.measures) == 21 and report.relative.keys() == {"block_error", "hosur"}
    for kind in (BlockError, HOSUR):
        raw, blank = (
            kind(**own)(torch.tensor(side), torch.tensor(LARGE[1])).item() for side in (LARGE[0], 0 * LARGE[0])
        )
        assert (report.summary[kind.key], report.relative[kind.key]) == pytest.approx((raw, raw / blank))
        assert report.settings["scale"][kind.key] == kind(**own).scale
        assert all(f"{raw / blank:.4f}" in text for text in (result.stdout, (tmp_path / "r.html").read_text("utf-8")))


def test_a_scale_that_nothing_takes_is_refused(pair):
    with pytest.raises(ValueError, match="--scale is an option of none"):
        evaluate(*pair, metrics=["iou"], scale=2)
    assert "whole number" in CliRunner().invoke(app, ["binary", *map(str, pair), "--scale=1.5"]).stderr


def test_values_at_different_scales_are_not_compared(pair):
    reports = [evaluate(*pair, metrics=["iou", "hosur", "hosur_hog", "block_error"], scale=k) for k in (None, 1)]
    comparison = compare(*reports)
    assert (
        comparison.differences.keys() == {"iou", "block_error"} and "Left out: hosur, at scale" in comparison.notes[0]
    )
    with pytest.raises(ValueError, match=r"no measure to compare.*--scale"):
        compare(*(evaluate(*pair, metrics=["hosur"], scale=k) for k in (2, 3)))


def test_the_first_releases_reports_are_at_scale_1():
    report = Report.load(Path(__file__).with_name("report_version_1.json"))
    scaled = report.summary.keys() & {"hosur", "block_error"}
    assert scaled and {report.measures[key]["options"]["scale"] for key in scaled} == {1} and report.relative == {}


def test_a_relative_measure_is_saved_and_compared_by_its_own_reduction(tmp_path):
    targets = {"a": BOX, "b": BOX | MOVED}
    for name, preds in (("a", {"a": MOVED, "b": BOX}), ("b", dict.fromkeys(targets, 0 * BOX))):
        report = evaluate(*folders(tmp_path / name, preds, targets), metrics=["relative_hosur", "relative_block_error"])
        report.save(json=tmp_path / f"{name}.json")
    first = Report.load(tmp_path / "a.json")
    for key, found in compare(first, tmp_path / "b.json").differences.items():
        assert (found.a, found.b) == pytest.approx((first.summary[key], 1)) and key not in first.ratios
