#!/usr/bin/env bash
# Makes build/venv, with PyTorch and all else that the Python tests and linters need.
set -euo pipefail
cd "$(dirname "$0")/.."

cmp -s tests/python/requirements.txt build/venv/requirements.txt && exit
scripts/install_deps.sh python
python3 -m venv build/venv
build/venv/bin/pip install --quiet --disable-pip-version-check -r tests/python/requirements.txt
cp tests/python/requirements.txt build/venv/
