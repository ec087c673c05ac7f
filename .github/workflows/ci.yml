name: CI

on:
  push:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    # This image has Chromium on the PATH, so .ci/run does not install Ubuntu's package, which is a snap.
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The petastorm environment runs `python3.12`. The version that is set up last is the default.
      - uses: actions/setup-python@v7
        with:
          python-version: "3.12"
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - uses: actions/setup-java@v6
        with:
          distribution: temurin
          java-version: "25"
      - name: Free disk space for two environments with PyTorch and CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: .ci/run
