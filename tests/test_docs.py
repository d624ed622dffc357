"""Every Python snippet of the manual runs. A page's snippets share one namespace."""

import re
from pathlib import Path
from unittest.mock import patch

import pytest
from matplotlib import pyplot

from torchseg_metrics.metrics import MEASURES, METRICS

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if SNIPPET.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@patch.dict(MEASURES)  # A page may register a measure.
@patch.dict(METRICS)
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for snippet in SNIPPET.finditer(text):
        lines_before = "\n" * text.count("\n", 0, snippet.start(1))
        exec(compile(lines_before + snippet[1], str(page), "exec"), namespace)
    pyplot.close("all")
