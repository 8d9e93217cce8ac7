#!/usr/bin/env bash
# Configures and builds everything in build/. Arguments go to CMake, such as -DLOCKSTEP_CUDA=OFF.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ! -f build/CMakeCache.txt ]] && command -v ninja >/dev/null; then
  export CMAKE_GENERATOR=Ninja
fi
cmake -S . -B build --log-level=WARNING "$@"
cmake --build build --parallel "$(nproc)"
