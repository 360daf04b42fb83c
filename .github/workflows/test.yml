# The CPU tests on systems that .ci/run does not cover.
name: Other systems

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: The README's first command
        run: pip install . && lpdip demo
      - name: Install what the tests need
        run: pip install -e ".[all,docs]" pytest pytest-xdist hypothesis scikit-image PyWavelets cvxpy xarray
      - name: Test
        run: pytest -n auto -m "not cuda" --ignore tests/cuda
