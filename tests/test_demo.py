import subprocess
import sys

import pytest
import torch
from PIL import Image
from scipy import ndimage

from torchseg_metrics import demo
from torchseg_metrics.functional import block_error, hosur


def test_the_hand_is_corrupted_as_in_table_1():
    target, predictions = demo.hand_masks()
    counts = {name: (int((p & ~target).sum()), int((~p & target).sum())) for name, p in predictions.items()}
    assert counts == {
        "Region false alarm": (540, 0),
        "Scattered false alarm": (540, 0),
        "Region miss": (0, 165),
        "Scattered miss": (0, 165),
    }
    pieces = [ndimage.label(preds != target, torch.ones(3, 3))[1] for preds in predictions.values()]
    assert pieces[::2] == [1, 1]
    assert pieces[1] > 400 and pieces[3] > 120


def test_the_masks_neither_use_nor_move_the_global_generator():
    state = torch.get_rng_state()
    first = demo.hand_masks()
    assert torch.equal(torch.get_rng_state(), state)
    torch.rand(1)
    torch.testing.assert_close(demo.hand_masks(), first)


def test_regions_score_far_worse_than_scattered_pixels():
    target, predictions = demo.hand_masks()
    errors = block_error(list(predictions.values()), [target] * 4)
    assert (errors[::2] > 10 * errors[1::2]).all()


@pytest.mark.parametrize("name", ["new/folder/hand.png", "no-suffix"])
def test_run_prints_each_score_and_saves_the_picture(name, tmp_path, capsys):
    demo.run(tmp_path / name)
    printed = capsys.readouterr().out
    target, predictions = demo.hand_masks()
    for label, preds in predictions.items():
        row = next(line for line in printed.splitlines() if label in line)
        scores = (preds & target).sum() / (preds | target).sum(), block_error(preds, target), hosur(preds, target)
        assert row.split()[-4:] == [str(int((preds != target).sum())), *(f"{x.item():.5f}" for x in scores)]
    assert str(tmp_path / name) in printed
    with Image.open(tmp_path / name) as picture:
        assert picture.format == "PNG" and picture.width > 1000


def test_the_demo_needs_no_optional_package(tmp_path):
    script = (
        "import sys, pathlib\n"
        "sys.modules.update(dict.fromkeys(['lightning', 'tifffile', 'nibabel', 'skimage', 'tensorboard']))\n"
        "from torchseg_metrics import demo\n"
        "demo.run(pathlib.Path('demo.png'))\n"
        "import torchseg_metrics.lightning\n"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (tmp_path / "demo.png").is_file(), done.stderr
    assert "pip install 'torchseg-metrics[lightning]'" in done.stderr.splitlines()[-1]
