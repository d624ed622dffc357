"""The package's shape, and how it behaves in other processes."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import torchseg_metrics
from tests.metrics.batches import OPTIONS, batch, same

PACKAGE = Path(torchseg_metrics.__file__).parent
LAYERS = [
    "protocols",
    "_kernels",
    "_inputs",
    "features",
    "core",
    "measures",
    "functional",
    "metrics",
    "plots",
    "meta",
    "lightning",
    "files",
    "demo",
    "check",
    "cli",
]


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("torchseg_metrics."))


def test_imports_run_one_way():
    files = [file for file in PACKAGE.rglob("*.py") if file.parent != PACKAGE or not file.name.startswith("__")]
    assert files
    for file in files:
        own = LAYERS.index(file.relative_to(PACKAGE).parts[0].removesuffix(".py"))
        assert set(imported_parts(file)) <= {*LAYERS[: own + 1], "__version__"}, file


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_importing_loads_no_compiler_and_no_optional_package():
    code = """
import sys, torchmetrics
before = set(sys.modules)
from torchseg_metrics import *
print(sorted({"numba", "kornia", "lightning", "triton", "nibabel"} & (set(sys.modules) - before)))
"""
    assert python(code) == "[]"


def test_kernels_run_where_no_folder_is_writable():
    # Root can write anywhere, so refuse in numba's own check.
    code = """
from numba.core import caching
def refuse(self): raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
import torch, torchseg_metrics
print(torchseg_metrics.functional.iou(torch.tensor([[1, 1]]), torch.tensor([[0, 1]])).item())
"""
    assert python(code) == "0.5"


def test_a_new_size_compiles_nothing():
    from numba.core import event

    suite = torchseg_metrics.SegmentationSuite(**OPTIONS)
    suite.update(*batch(0))
    with event.install_recorder("numba:compile") as recorder:
        for images, size in ((1, (1, 1)), (1, (1, 77)), (3, (64, 1)), (1, (700, 801)), (5, (16, 16))):
            suite.update(*batch(0, images, size))
    assert not recorder.buffer


class Scores(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, seed):
        return torchseg_metrics.SegmentationSuite(**OPTIONS)(*batch(seed, size=(600, 900)))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_forked_workers_after_threads_have_run():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    serial = [Scores()[seed] for seed in range(2)]
    torch.set_num_threads(5)
    try:
        same([Scores()[seed] for seed in range(2)], serial)
        assert torch.get_num_threads() == 5
    finally:
        torch.set_num_threads(threads)
    loader = torch.utils.data.DataLoader(Scores(), None, num_workers=2, multiprocessing_context="fork", timeout=120)
    same(list(loader), serial)


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="'numpy'"), torchseg_metrics.backend("numpy"):
        pass
