"""Benchmarks beside the peers. Run them with ``make bench``; docs/performance.md has the method."""
