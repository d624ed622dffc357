"""MkDocs hooks."""

from pathlib import Path
from typing import Any

from mkdocs.plugins import event_priority


@event_priority(-100)
def on_post_build(config: Any) -> None:
    """Turn the search index into a script, since a page on disk may not fetch JSON."""
    index = Path(config["site_dir"], "search", "search_index.json")
    index.with_suffix(".js").write_bytes(b"const SEARCH_INDEX = " + index.read_bytes())
    index.unlink()
