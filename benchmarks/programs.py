"""Whole programs: a Lightning loop, a new process, and the command line."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks import masks, ours
from benchmarks.measuring import figure, print_table, seconds, verdict
from benchmarks.workloads import Workload, load

_STEPS = 30
_PAIRS = 500


def _validation_seconds(workload: Workload, device: str, *, evaluate: bool) -> tuple[float, float]:
    """The time of a step, and that of the epoch's end, with a model that only hands the batch on."""
    import lightning

    from torchseg_metrics.lightning import SegmentationEvaluator

    clock: list[float] = []

    class Model(lightning.LightningModule):
        def validation_step(self, *_: object) -> dict[str, object]:
            return {"preds": workload.preds, "target": workload.target}

        def on_validation_batch_end(self, *_: object) -> None:
            if device != "cpu":
                torch.cuda.synchronize()
            clock.append(time.perf_counter())

    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [SegmentationEvaluator(ours.make("suite", workload))] if evaluate else []
        quiet = {"logger": False, "enable_progress_bar": False, "default_root_dir": folder}
        trainer = lightning.Trainer(accelerator=device, devices=1, callbacks=callbacks, **quiet)
        trainer.validate(Model(), torch.utils.data.DataLoader(range(_STEPS)), verbose=False)
        return float(np.median(np.diff(clock))), time.perf_counter() - clock[-1]


def callback(device: str) -> None:
    """What the callback adds to a step, beside the suite's own time."""

    def row(name: str) -> list[str]:
        workload = load(name, device)
        (own,) = seconds(ours.update("suite", workload))
        (bare, _), (step, end) = (_validation_seconds(workload, device, evaluate=on) for on in (False, True))
        return [name, figure(1000 * own), figure(1000 * (step - bare)), figure(end)]

    _validation_seconds(load("small 8", device), device, evaluate=True)  # imports matplotlib
    header = ["Input", "Suite, ms", "Callback, ms a step", "End of the epoch, with its picture, s"]
    print_table("The callback", header, map(row, ["street", "objects", "many", "spine", "small 8"]))


def _python(*arguments: object, **environment: str) -> str:
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


_START = """
import time, torch, torchmetrics
labels = torch.randint(19, (2, 2, 128, 128), device="{device}")
start = time.perf_counter()
from torchseg_metrics import SegmentationSuite
imported = time.perf_counter()
suite = SegmentationSuite(num_classes=19, ignore_index=255).to("{device}")
suite.update(*labels)
suite.compute()
print(imported - start, time.perf_counter() - imported)
"""


def _start_up_rows(device: str) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory() as cache:
        start = partial(_python, "-c", _START.format(device=device), NUMBA_CACHE_DIR=cache, TRITON_CACHE_DIR=cache)
        (_, cold), (importing, warm) = (map(float, start().split()) for _ in range(2))
    yield ["Import, after torchmetrics", figure(importing), "0.3"]
    yield ["First suite update, cold kernel cache", figure(cold), "15"]
    yield ["First suite update, warm kernel cache", figure(warm), "2"]
    yield ["`--help`", figure(seconds(partial(_python, "-m", "torchseg_metrics", "--help"))[0]), "0.5"]


def start_up(device: str) -> None:
    """Each in a new process."""
    print_table("Start-up", ["", "Seconds", "Limit"], _start_up_rows(device))


def _write_street(folder: Path, pairs: int) -> None:
    from PIL import Image

    for name, maps in zip(("pred", "target"), masks.street(6), strict=True):
        (folder / name).mkdir(parents=True)
        for index in range(pairs):
            file = folder / name / f"{index}.png"
            if index < len(maps):
                Image.fromarray(maps[index].byte().numpy()).save(file)
            else:
                shutil.copy(file.with_stem(str(index % len(maps))), file)


_RUN = """
import pathlib, re
from torchseg_metrics.cli import main
try:
    main()
finally:
    status = pathlib.Path("/proc/self/status")
    print(re.findall(r"VmHWM:[^0-9]+([0-9]+)", status.read_text())[0] if status.exists() else "nan")
"""


def _command_line_row(pairs: int, device: str) -> list[str]:
    from PIL import Image

    def decode(file: Path) -> None:
        np.asarray(Image.open(file))

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(torch.get_num_threads()) as pool:
        folder = Path(name)
        _write_street(folder, pairs)
        files, six = list(folder.glob("*/*.png")), Workload(*masks.street(6), load("street", device).options)
        update = ours.update("suite", Workload(six.preds.byte(), six.target.byte(), six.options).to(device))
        decoding, scoring = seconds(lambda: list(pool.map(decode, files)), update, rounds=1)
        options = "--num-classes", 19, "--ignore-index", 255, "--device", device
        _write_street(folder / "few", 6)  # to compile the kernels
        _python("-c", _RUN, "classes", folder / "few/pred", folder / "few/target", *options)
        start = time.perf_counter()
        output = _python("-c", _RUN, "classes", folder / "pred", folder / "target", *options)
        total, scoring = time.perf_counter() - start, scoring * pairs / 6
    kilobytes = float(output.split()[-1])
    imports = [
        seconds(partial(_python, "-c", f"import {name}, os; os._exit(0)"))[0] for name in ("torch", "torchmetrics")
    ]
    ratio = (total - imports[0]) / (decoding + scoring)
    return [*map(figure, (decoding, scoring, *imports, total, kilobytes / 1024, ratio)), verdict(ratio <= 1.3)]


def command_line(device: str) -> None:
    """``torchseg-metrics classes`` on street pairs, from the start of the process to its end."""
    header = ["Decoding, s", "Suite, s", "`import torch`, s", "`import torchmetrics`, s", "Command, s", "Peak, MB"]
    header += ["Command less `import torch`, over decoding plus suite", "At most 1.3"]
    print_table(f"The command line on {_PAIRS} pairs", header, [_command_line_row(_PAIRS, device)])
