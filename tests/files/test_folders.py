"""What goes wrong between folders: names, numbering, files that are left out, and outputs on top of inputs."""

import csv
import json
import re
import shlex

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

from tests import real_masks
from tests.files.writers import BOX, IDS, MOVED, folders, paletted, save
from tests.real_masks import data_path
from torchseg_metrics.cli import app
from torchseg_metrics.files import Report, evaluate


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)))


def test_the_hint_pairs_names_that_differ_by_a_prefix(tmp_path):
    words = "regions", *(data_path("cell_tracking", side) for side in ("RES", "SEG")), "--json", tmp_path / "r.json"
    options = shlex.split(re.search(r"To pair them, pass (.*)\.", run(*words).stderr)[1])
    assert options == ["--pred-prefix=mask", "--target-prefix=man_seg"]
    assert run(*words, *options).exit_code == 0
    assert [image["name"] for image in Report.load(tmp_path / "r.json").images] == ["000", "001", "002"]


def test_one_fold_against_all_labels(tmp_path):
    pair = folders(tmp_path, {"b": MOVED}, dict.fromkeys("abc", BOX))
    with pytest.raises(ValueError, match="--subset"):
        evaluate(*pair)
    report = evaluate(*pair, subset=True, metrics=["iou"])
    assert report.images == [{"name": "b", "iou": pytest.approx(0.6)}] and "2 of 3 targets" in report.notes[0]


def test_every_file_that_may_be_a_mask_is_scored_or_named(tmp_path):
    pred, target = folders(tmp_path, {"a": BOX}, {"a_gt": BOX, "a_colour": BOX, "b_tg": BOX})
    for name in ("c_gt.dcm", "notes.txt", "dataset.json", "README"):
        (target / name).touch()
    notes = evaluate(pred, target, target_suffix="_gt", metrics=["iou"]).notes
    assert [re.findall(r"\w+\.\w+(?=[.,])", note.rpartition("/")[2]) for note in notes] == [["b_tg.png"], ["c_gt.dcm"]]


def test_drives_two_observers():
    def shown(folder):
        return np.stack([np.asarray(Image.open(path).convert("L")) > 127 for path in sorted(folder.iterdir())])

    pair = data_path("drive", "2nd_manual"), data_path("drive", "1st_manual")
    result = run("binary", *pair, "--pred-suffix=_manual2", "--target-suffix=_manual1", "--metrics=iou")
    second, first = map(shown, pair)
    assert f"{(second & first).sum() / (second | first).sum():.4f}" in result.stdout
    assert result.stdout.count("as: white on black (4)") == 2


def test_every_cdnet_target_is_refused_as_binary():
    for path in data_path("cdnet").rglob("*.png"):
        with pytest.raises(ValueError, match="170, 255, which look like ids"):
            evaluate(path, path)


def test_the_same_colours_numbered_differently(tmp_path):
    colours = [(0, 0, 0), (128, 0, 0), (0, 128, 0)]
    swapped = paletted(np.uint8([0, 2, 1])[IDS % 3 + BOX * (IDS == 0) * 2], [colours[n] for n in (0, 2, 1)])
    pair = folders(tmp_path, {"a": swapped}, {"a": paletted(IDS % 3 + BOX * (IDS == 0) * 2, colours)})
    with pytest.raises(ValueError, match="--colors"):
        evaluate(*pair, mode="classes", num_classes=3)
    assert evaluate(*pair, mode="classes", colors="voc", metrics=["iou"]).summary["iou"] == 1


def test_ids_that_never_meet_get_a_note_and_poor_predictions_do_not(tmp_path):
    def notes(name, pred, target, **options):
        pair = folders(tmp_path / name, {"a": pred.astype(np.uint8)}, {"a": target})
        return " ".join(evaluate(*pair, mode="classes", metrics=["iou"], **options).notes)

    scene = np.asarray(Image.open(next(data_path("ade20k", "gt").iterdir())))
    assert "number their classes differently" in notes("ade", scene.clip(1) - 1, scene, num_classes=151, ignore_index=0)
    pred, target = real_masks.street_pair(0)
    label_ids = np.zeros(256, np.uint8)
    label_ids[:19] = 7, 8, 11, 12, 13, 17, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 31, 32, 33
    assert "0 on 7" in notes("city", pred, label_ids[target], num_classes=34)
    noise = np.random.default_rng(0).integers(19, size=pred.shape)
    for name, poor in (("right", pred), ("noise", noise), ("constant", 0 * pred + 5)):
        assert not notes(name, poor, target, num_classes=19, ignore_index=255)


def test_nnunets_own_table_with_its_ignore_label(tmp_path):
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "liver": 1, "ignore": 2}}))
    pair = folders(tmp_path, {"a": MOVED}, {"a": np.where(MOVED > BOX, 2, BOX).astype(np.uint8)})
    report = evaluate(*pair, mode="classes", class_names=tmp_path / "dataset.json", metrics=["iou"])
    assert (report.classes, report.per_class["iou"][1]) == (["background", "liver"], 0.75)


def test_names_counted_from_1_for_masks_counted_from_0(tmp_path):
    (tmp_path / "names.txt").write_text("1: sky\n2: road\n")
    with pytest.raises(ValueError, match="from 1 to 2, but the ids are 0 to 1"):
        evaluate(
            *folders(tmp_path, {"a": BOX}, {"a": BOX}),
            mode="classes",
            num_classes=2,
            class_names=tmp_path / "names.txt",
        )


@pytest.mark.parametrize("option", ["--csv", "--html", "--json"])
def test_no_output_overwrites_an_input(tmp_path, option):
    pair, names = folders(tmp_path, {"a": BOX}, {"a": BOX}), tmp_path / "names.csv"
    names.write_text("sky\nroad\n")
    (tmp_path / "link.csv").symlink_to(pair[1] / "a.png")
    report = evaluate(*pair, mode="classes", class_names=names, metrics=["iou"])
    for path in (names, pair[0] / "a.png", tmp_path / "link.csv"):
        before = path.read_bytes()
        assert "would overwrite" in run("classes", *pair, "--class-names", names, option, path).stderr
        with pytest.raises(ValueError, match="would overwrite"):
            report.save(**{option[2:]: path})
        assert path.read_bytes() == before


def test_a_class_in_no_mask_is_empty_in_the_csv(tmp_path):
    pair = folders(tmp_path, {"a": MOVED, "b": IDS}, {"a": BOX, "b": IDS})
    evaluate(*pair, mode="classes", num_classes=4, metrics=["block_error"]).save(json=tmp_path / "r.json")
    Report.load(tmp_path / "r.json").save(csv=tmp_path / "r.csv")
    rows = csv.DictReader((tmp_path / "r.csv").read_text().splitlines())
    assert [(row["block_error/2"], row["block_error/3"]) for row in rows] == [("", ""), ("", "0.0")]


def test_arrays_are_parsed_by_one_thread_at_a_time(tmp_path, monkeypatch):
    from torchseg_metrics.files.formats import arrays

    held, parse = [], np.lib.format.read_array_header_1_0
    monkeypatch.setattr(
        arrays.npy, "read_array_header_1_0", lambda file: held.append(arrays._PARSING.locked()) or parse(file)
    )
    path = save(tmp_path / "a.npy", BOX)
    assert evaluate(path, path, metrics=["iou"]).summary["iou"] == 1 and held == [True, True]


def test_many_classes_take_no_more_at_once_than_their_rows(tmp_path):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **(kwargs or {}))
            self.size = max(self.size, result.untyped_storage().nbytes() if torch.is_tensor(result) else 0)
            return result

    masks = dict.fromkeys(map(str, range(20)), IDS)
    with Largest() as largest:
        report = evaluate(*folders(tmp_path, masks, masks), mode="classes", num_classes=14176)
    # A thousand resamples of one measure's rows would take over 200 MB.
    assert report.intervals["iou"][1] == 1 and largest.size < 64 * 2**20
