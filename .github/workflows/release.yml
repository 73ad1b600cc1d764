# Builds and checks the wheels, and keeps them as the run's artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  manylinux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheels
      - uses: actions/upload-artifact@v5
        with:
          name: wheels-manylinux
          path: dist/*.whl
          if-no-files-found: error
      - name: Install them with no compiler, on the oldest and the newest PyTorch
        run: |
          rm -rf build # the runner's disk does not hold it beside the PyTorches
          python -m pip install uv
          uv pip install --system torch hypothesis pytest
          python -m pytest tests/building/install_trials.py -k manylinux -o faulthandler_timeout=0

  cpu:
    name: ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, windows-2022]
        python: ["3.10", "3.11", "3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Tag the wheel for arm64 alone, as this Python is universal
        if: runner.os == 'macOS'
        run: printf '%s\n' MACOSX_DEPLOYMENT_TARGET=14.0 _PYTHON_HOST_PLATFORM=macosx-14.0-arm64 >> "$GITHUB_ENV"
      - name: Build against the oldest PyTorch
        env:
          FORCE_CUDA: "0"
        run: |
          python -m pip install torch==2.10.0
          python -m pip wheel -v --no-deps --wheel-dir dist .
      - name: Run it on the oldest and the newest PyTorch
        working-directory: dist # the checkout would hide the installed package
        run: |
          python -m pip install ./*.whl
          python -m detection_ops doctor
          python -m pip install --upgrade torch
          python -m detection_ops doctor
      - uses: actions/upload-artifact@v5
        with:
          name: wheels-${{ matrix.os }}-${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
