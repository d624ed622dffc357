"""Pages from disk in headless Chromium, with no network."""

import os
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium():
    """Gives a function from a path to its open page. A script's error or a request for anything else fails the test."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("no Chromium or Chrome on PATH")
    from playwright.sync_api import sync_playwright

    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)

        def visit(path, width=1280):
            page = browser.new_page(viewport={"width": width, "height": 800}, offline=True)
            page.on("pageerror", problems.append)
            page.on("request", lambda request: request.url.startswith("file:") or problems.append(request.url))
            page.goto(path.as_uri())
            return page

        yield visit
    assert not problems
