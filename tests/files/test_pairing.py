import os
import sys

import pytest

from torchseg_metrics.files.pairing import pair_files


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def pairs_of(pred, *targets, **suffixes):
    pairs, notes = pair_files(pred, targets, **suffixes)
    return {pair.name: [path and path.name for path in (pair.pred, *pair.targets)] for pair in pairs}, notes


def test_files_pair_by_relative_path_whatever_the_extension_case_or_accent_form(tmp_path):
    pred = touch(tmp_path / "p", "x/1.PNG", "y/1.npy", "Scan.v2.nii", "cafe\u0301.jpg")
    target = touch(tmp_path / "t", "x/1.tif", "Y/1.png", "scan.v2.NII.GZ", "caf\u00e9.png")
    assert pairs_of(pred, target) == (
        {
            "Y/1": ["1.npy", "1.png"],
            "caf\u00e9": ["cafe\u0301.jpg", "caf\u00e9.png"],
            "scan.v2": ["Scan.v2.nii", "scan.v2.NII.GZ"],
            "x/1": ["1.PNG", "1.tif"],
        },
        [],
    )


def test_hidden_and_other_files_are_passed_over(tmp_path):
    clutter = ("._a.png", ".DS_Store", "Thumbs.db", "a.json", ".ipynb_checkpoints/a.png", "__MACOSX/b.png")
    pred, target = touch(tmp_path / ".p", "a.png"), touch(tmp_path / "t", "a.png", *clutter)
    assert pairs_of(pred, target) == ({"a": ["a.png", "a.png"]}, [])


@pytest.mark.parametrize("suffix", ["_gtFine_labelIds", "_gtfine_labelids.png"])
def test_suffixes_choose_among_a_folders_files(tmp_path, suffix):
    pred = touch(tmp_path / "p", "ulm/1_leftImg8bit.png")
    target = touch(tmp_path / "t", "ulm/1_gtFine_labelIds.png", "ulm/1_gtFine_color.png")
    assert pairs_of(pred, target, pred_suffix="_leftImg8bit", target_suffix=suffix) == (
        {"ulm/1": ["1_leftImg8bit.png", "1_gtFine_labelIds.png"]},
        [],
    )
    with pytest.raises(ValueError, match=r"1_gtFine_color.*1_leftImg8bit.*--target-suffix"):
        pairs_of(pred, target)


def test_predictions_beside_or_below_their_targets(tmp_path):
    both = touch(tmp_path / "both", "a.png", "a_pred.png")
    assert pairs_of(both, both, pred_suffix="_pred") == ({"a": ["a_pred.png", "a.png"]}, [])
    outer = touch(tmp_path / "outer", "a.png", "pred/a.npy")
    assert pairs_of(outer / "pred", outer) == ({"a": ["a.npy", "a.png"]}, [])


def test_single_files(tmp_path):
    touch(tmp_path, "out.npy", "truth.png", "p/truth.tif")
    assert pairs_of(tmp_path / "out.npy", tmp_path / "truth.png") == ({"truth": ["out.npy", "truth.png"]}, [])
    assert pairs_of(tmp_path / "p", tmp_path / "truth.png") == ({"truth": ["truth.tif", "truth.png"]}, [])


def test_what_is_left_over_or_absent_is_noted(tmp_path):
    pred = touch(tmp_path / "p", "a.png", "b.png", "spare.png")
    pairs, notes = pairs_of(pred, touch(tmp_path / "t1", "a.png"), touch(tmp_path / "t2", "a.tif", "b.tif"))
    assert pairs == {"a": ["a.png", "a.png", "a.tif"], "b": ["b.png", None, "b.tif"]}
    assert "spare.png" in notes[0] and "t1 lacks them: b." in notes[1]


@pytest.mark.parametrize(
    ("preds", "targets", "message"),
    [
        (["a.png"], ["a.png", "b.png"], r"no prediction for .*b\.png"),
        (["a.png"], [f"{n}.png" for n in range(9)], "and 4 more"),
        (["a.png", "a.jpg"], ["a.png"], r"a\.jpg and .*a\.png are both candidates"),
        (["a.png"], ["a.nii", "a.nii.gz"], "both candidates"),
        (["a.png"], ["a.dcm"], "has no mask"),
        ([], ["a.png"], "no file or folder"),
    ],
)
def test_refusals(tmp_path, preds, targets, message):
    with pytest.raises(ValueError, match=message):
        pairs_of(touch(tmp_path / "p", *preds), touch(tmp_path / "t", *targets))


@pytest.mark.skipif(sys.platform != "linux", reason="needs links, and names that are any bytes")
def test_links_are_followed_but_not_round_a_loop_and_any_name_can_be_printed(tmp_path):
    name = os.fsdecode(b"caf\xe9.png")
    pred, target = touch(tmp_path / "p", f"x/{name}"), touch(tmp_path / "t", "notes.txt")
    (target / "x").symlink_to(touch(tmp_path / "elsewhere", name))
    (target / "x" / "again").symlink_to(target / "x")
    assert list(pairs_of(pred, target)[0]) == ["x/caf\\udce9"]
