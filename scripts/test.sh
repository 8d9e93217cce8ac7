#!/usr/bin/env bash
# Installs what is missing, builds, and runs all tests. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_deps.sh build test
scripts/build.sh -DLOCKSTEP_TESTS=ON "$@"
ctest --test-dir build --output-on-failure --parallel "$(nproc)"
