# Runs the demo and every lesson on the light install: a CPU build of PyTorch, and no CuPy.
name: Light install

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  light:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"  # as on Colab
      - run: .ci/light
