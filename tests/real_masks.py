"""Where the public masks are. They may not be redistributed, so they live outside the project."""

import os
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("TORCHSEG_METRICS_DATA", Path(__file__).parents[2] / "shared" / "data"))


def data_path(*parts):
    """A path among the real masks. Without them the test is skipped, or fails in CI."""
    if not ROOT.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no real masks at {ROOT}; set TORCHSEG_METRICS_DATA")
    return ROOT.joinpath(*parts)
