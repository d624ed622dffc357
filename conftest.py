"""Settings that also reach the doctests."""

from importlib.util import find_spec

import pytest
import torch

collect_ignore = [] if find_spec("triton") else ["torchseg_metrics/_kernels/cuda", "tests/triton"]


@pytest.fixture(autouse=True, scope="session")
def torch_in_doctests(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace["torch"] = torch
