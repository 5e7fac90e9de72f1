name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  ELMO_FAST_BUILD_CPU: "1"
  ELMO_FAST_BUILD_TEXT: "1"
  ELMO_FAST_WERROR: "1"
  # Beside the checkout. Without it, the tests of parity with TensorFlow would be skipped.
  ELMO_FAST_TEST_DATA: ${{ github.workspace }}/../test-data

jobs:
  linux:
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        stage: [quick, slow, lowest]
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python .github/fetch_test_data.py "$ELMO_FAST_TEST_DATA"
      - uses: mamba-org/setup-micromamba@v2
      - run: |
          .ci/install_tools "$RUNNER_TEMP/tools"
          echo "$RUNNER_TEMP/tools/bin" >>"$GITHUB_PATH"
      - if: matrix.stage != 'lowest'
        run: .ci/install test,bench,lint,ray,wheels
      - if: matrix.stage == 'quick'
        run: |
          .ci/lint
          pytest -n 2
      - if: matrix.stage == 'slow'
        run: |
          .ci/install_peers "$RUNNER_TEMP"
          .ci/test_slow "$RUNNER_TEMP"
      - if: matrix.stage == 'lowest'
        run: |
          .ci/install_lowest "$RUNNER_TEMP/lowest"
          .ci/test_lowest "$RUNNER_TEMP/lowest"

  other-systems:
    runs-on: ${{ matrix.system }}
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-24.04-arm, macos-15, windows-2022]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: python .github/fetch_test_data.py "$ELMO_FAST_TEST_DATA"
      - run: .ci/install
      - run: .ci/test_portable
