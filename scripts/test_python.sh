#!/usr/bin/env bash
# Builds the wheel, installs it into build/venv, and runs the Python tests. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/python_environment.sh
scripts/wheel.sh "$@"
build/venv/bin/pip install --quiet --disable-pip-version-check --force-reinstall --no-deps \
  build/dist/*.whl
build/venv/bin/pytest
