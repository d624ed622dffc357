import io
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from torchseg_metrics.core.catalogue import DEFAULT_KEYS

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore:.*(many workers|LeafSpec)")


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    def run_script(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        for variable in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
            monkeypatch.setenv(variable, "0")  # so that what the script sets is undone
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        return capsys.readouterr().out

    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # threads that spin on busy cores make training many times slower
    yield run_script
    torch.set_num_threads(threads)


def test_the_lightning_example_learns_and_writes_its_events(run, tmp_path):
    printed = run("train_lightning.py", "--epochs", "3")
    folder = tmp_path / "lightning_logs" / "version_0"
    events = EventAccumulator(str(folder)).Reload()
    tags = events.Tags()["scalars"]
    assert {f"val/{key}" for key in (*DEFAULT_KEYS, "iou/disc", "hd95/square", "missed", "invented/disc")} <= set(tags)
    iou = [event.value for event in events.Scalars("val/iou")]
    assert len(iou) == 3 and iou[-1] > max(0.7, iou[0])

    (checkpoint,) = (folder / "checkpoints").iterdir()
    assert torch.load(checkpoint)["epoch"] == iou.index(max(iou))
    assert f"{max(iou):.5f}" in printed

    pictures = events.Images("val/worst_images")
    assert [picture.step for picture in pictures] == [32, 64, 96]
    with Image.open(io.BytesIO(pictures[-1].encoded_image_string)) as picture:
        assert min(picture.size) > 1000 and len(picture.getcolors(2**24)) > 1000


def test_the_plain_example_learns_and_draws(run, tmp_path):
    printed = run("train_plain.py", "--epochs", "3")
    iou = [float(value) for value in re.findall(r"epoch \d: iou ([\d.]+)", printed)]
    low, high = map(float, re.search(r"iou: 95% interval ([\d.]+) to ([\d.]+)", printed).groups())
    assert len(iou) == 3 and iou[-1] > max(0.7, iou[0]) and low < iou[-1] < high
    with Image.open(tmp_path / "worst-images.png") as picture:
        assert min(picture.size) > 1000
