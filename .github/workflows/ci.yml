name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  cpu:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make lint docs
      # Without CI, the tests that need the real masks or the simulator are skipped.
      - run: env -u CI make test

  cuda:
    # Never for a pull request: that would run a stranger's code on the owner's machine.
    if: vars.GPU_RUNNER == 'true' && github.event_name != 'pull_request'
    runs-on: [self-hosted, gpu]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make .venv/ready
      - run: .venv/bin/torchseg-metrics check
      - run: env -u CI make test-gpu
      - run: make -s bench-gpu >> "$GITHUB_STEP_SUMMARY"
