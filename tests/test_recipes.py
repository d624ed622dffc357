"""The recipes of the manual's page on benchmarks give what their tools give."""

import json
import shlex

import numpy as np
import pytest
import torch
from sklearn.metrics import f1_score, jaccard_score
from torch.nn.functional import interpolate

from tests.files.test_cli import run
from tests.files.writers import IDS, save
from tests.oracles import classwise
from tests.test_docs import ROOT, SNIPPET

PAGE = (ROOT / "docs" / "benchmarks.md").read_text()


def recipe(heading):
    namespace = {}
    exec(
        "import torch\nfrom torchseg_metrics import SegmentationSuite\n"
        + SNIPPET.search(PAGE.partition(heading)[2])[1],
        namespace,
    )
    return namespace


def test_hugging_faces_trainer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    found = recipe("## Hugging Face")
    images, labels = (torch.stack([each[key] for each in found["data"]]) for key in ("pixel_values", "labels"))
    preds = interpolate(found["model"].cpu()(images).logits, (64, 64), mode="bilinear").argmax(dim=1)
    assert found["results"]["eval_iou"] == pytest.approx(
        jaccard_score(labels.ravel(), preds.ravel(), average="macro"), abs=1e-4
    )


def test_nnunets_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = shlex.split(
        PAGE.partition("## nnU-Net")[2].split("```")[1].removeprefix("sh").replace("\\\n", "").replace("...", "3d")
    )
    target = np.stack([IDS.clip(max=2)] * 5)
    target[0] = 3
    preds = [np.roll(target % 3, shift, 2) for shift in (1, 4)]
    for case, pred in enumerate([*preds, None]):
        save(tmp_path / words[3] / f"case_{case}.nii.gz", target)
        if pred is not None:
            save(tmp_path / words[2] / f"case_{case}.nii.gz", pred)
    (tmp_path / words[2] / "summary.json").write_text("{}")
    (tmp_path / words[5]).write_text(json.dumps({"labels": {"background": 0, "liver": 1, "tumour": 2, "ignore": 3}}))
    assert run(*words[1:], "--json", "r.json").exit_code == 0
    expected = np.mean([f1_score(target[1:].ravel(), pred[1:].ravel(), labels=[1, 2], average=None) for pred in preds])
    assert json.loads((tmp_path / "r.json").read_text())["summary"]["dice"] == pytest.approx(expected)


def test_davis_averages_over_objects():
    random, sequences, expected = np.random.default_rng(0), [], []
    for objects, frames in ((1, 4), (3, 6), (2, 5)):
        preds, target = np.zeros((2, frames, 30, 70), np.uint8)
        for side, frame, label in np.ndindex(2, frames, objects):
            top, left = random.integers(2, 8), 20 * label + random.integers(2, 8)
            (preds, target)[side][frame, top : top + 12, left : left + 9] = (label + 1) * (
                frame == 0 or random.random() < 0.7
            )
        target[:, 12:14] = 255
        sequences.append((torch.tensor(preds), torch.tensor(target)))
        valid = np.ones((30, 70), bool)
        for label in range(1, objects + 1):
            masks = list(zip(preds[1:-1] == label, target[1:-1] == label, strict=True))
            expected.append(
                [
                    np.mean([measure(*pair, valid, both_empty=1.0) for pair in masks])
                    for measure in (classwise.iou, classwise.boundary_f1)
                ]
            )
    np.testing.assert_allclose(recipe("## DAVIS")["j_and_f"](sequences), np.mean(expected, axis=0), rtol=1e-6)
