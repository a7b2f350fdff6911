# This workflow has not been run yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu # torch without CUDA

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: .ci/run

  # The two ends of the ranges in pyproject.toml. requirements.txt lies between them.
  versions:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { resolution: lowest-direct, python: "3.11" }
          - { resolution: highest, python: "3.15" }
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: pip install uv
      - run: .ci/versions ${{ matrix.resolution }}
        env:
          UV_TORCH_BACKEND: cpu

  demo:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: pip install .
      - run: sh examples/demo.sh
        shell: bash
      - run: stoke-forecast artifacts/synthetic-events.csv --ahead 7 --html artifacts/report.html
      - run: stoke-review artifacts/synthetic-events.csv --top 5
