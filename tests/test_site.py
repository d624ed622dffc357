"""The manual, opened from disk."""

import subprocess
import sys
from pathlib import Path

from tests.browser import chromium


def test_it_works_from_disk_and_finds_definitions_first(tmp_path):
    with chromium() as visit:
        build = [sys.executable, "-m", "mkdocs", "build", "--strict", "--quiet", "--site-dir", tmp_path]
        subprocess.run(build, cwd=Path(__file__).parents[1], check=True)
        page = visit(tmp_path / "index.html")
        page.get_by_role("link", name="installing").click()
        assert page.locator("h1").inner_text() == "Installation"
        for term, section in (("HD95", "surfaces-and-boundaries"), ("mIoU", "overlap")):
            page.locator("#rtd-search-form input").fill(term)
            page.keyboard.press("Enter")
            page.wait_for_url(f"**/search.html?q={term}")
            page.locator("#mkdocs-search-results a").first.click()
            page.wait_for_url(f"**/measures.html#{section}*")
        entry = visit(tmp_path / "api.html").locator(".doc-class", has_text="HausdorffDistance(").first.inner_text()
        assert all(option in entry for option in ("percentile", "area_weighted", "ignore_index", "keep_samples"))
