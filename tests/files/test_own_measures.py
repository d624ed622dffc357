"""A measure that a user declares reaches reports and comparisons."""

import csv

import pytest
import torch
from sklearn.metrics import cohen_kappa_score, confusion_matrix, fbeta_score

from tests.files.writers import folders
from tests.metrics.batches import OPTIONS
from tests.metrics.own_measures import PREDS, TARGET, Confusion, FBeta, Kappa, pixels
from torchseg_metrics.files import Report, compare, evaluate


def test_files_reports_and_comparisons_use_the_measures_own_reduction(tmp_path, registered):
    def report(name, preds, metrics):
        pair = folders(
            tmp_path / name, *({f"{n:02}": maps[n].byte().numpy() for n in range(9)} for maps in (preds, TARGET))
        )
        found = evaluate(*pair, mode="classes", metrics=metrics, **OPTIONS)
        found.save(json=tmp_path / f"{name}.json", html=tmp_path / "r.html")
        return found

    better = PREDS.where(torch.arange(14) < 7, TARGET % 255)
    first = report("a", PREDS, ["own_kappa", FBeta(beta=3), Confusion()])
    report("b", better, ["own_kappa", FBeta(beta=3)])
    loaded = Report.load(tmp_path / "a.json")
    assert loaded == first and loaded.arrays == {"confusion": confusion_matrix(*pixels(slice(9))).tolist()}
    kappa = compare(loaded, tmp_path / "b.json").differences["own_kappa"]
    assert [kappa.a, kappa.b] == pytest.approx([cohen_kappa_score(*pixels(slice(9), side)) for side in (PREDS, better)])
    assert kappa.better == "b"
    loaded.save(csv=tmp_path / "r.csv")
    row = next(csv.DictReader((tmp_path / "r.csv").read_text().splitlines()))
    assert float(row["own_f/1"]) == pytest.approx(fbeta_score(*pixels(0), beta=3, labels=[1], average="macro"))
    with pytest.raises(ValueError, match="measure different things: own_f"):
        compare(loaded, report("c", PREDS, ["own_f"]))


def test_reports_of_measures_that_are_not_registered_here(tmp_path):
    pair = folders(tmp_path, *({str(n): maps[n].byte().numpy() for n in range(3)} for maps in (PREDS, TARGET)))
    report = evaluate(*pair, mode="classes", metrics=[FBeta(), Kappa()], **OPTIONS)
    report.save(json=tmp_path / "a.json")
    assert compare(report, tmp_path / "a.json").differences.keys() == {"own_f", "own_kappa"}
    comparison = compare(tmp_path / "a.json", tmp_path / "a.json")
    assert comparison.differences["own_f"].a == pytest.approx(report.summary["own_f"])
    assert "own_kappa" not in comparison.differences and "Left out: own_kappa" in comparison.notes[0]
