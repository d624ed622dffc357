"""Docstring examples take ``torch`` as imported."""

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def torch_in_doctests(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace["torch"] = torch
