#!/usr/bin/env bash
# Installs what is missing, builds, and runs all tests. Arguments go to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."

# The wheel holds the same code, so one architecture's kernels will do for its tests.
wheel_options=(-DCMAKE_CUDA_ARCHITECTURES=80 "$@")

scripts/install_deps.sh build test
scripts/build.sh -DLOCKSTEP_TESTS=ON "$@"
ctest --test-dir build --output-on-failure --parallel "$(nproc)"
scripts/test_python.sh "${wheel_options[@]}"
