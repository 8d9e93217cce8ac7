#!/usr/bin/env bash
# Builds the wheel into build/dist, with every library inside that it needs but MPI, NVIDIA's and
# Apache Arrow. Arguments go to CMake, such as -DLOCKSTEP_CUDA=OFF. See docs/python.md.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install_deps.sh build python
scripts/fetch_cudnn_frontend.sh
scripts/fetch_arrow.sh
# The tools stay where they are, so that the next build has only the changes to compile.
tools=$PWD/build/wheel-tools
[[ -x $tools/bin/pip ]] || python3 -m venv "$tools"
"$tools/bin/pip" install --quiet --disable-pip-version-check \
  scikit-build-core==1.2.1 nanobind==3.1.0 auditwheel==6.8.2 patchelf==0.19.3.0

rm -rf build/dist build/wheel/plain
settings=(-Cbuild-dir=build/wheel)
for option in "-DCUDNN_FRONTEND_INCLUDE_DIR=$PWD/build/cudnn-frontend/include" \
  "-DARROW_INCLUDE_DIR=$PWD/build/arrow/pyarrow/include" "$@"; do
  settings+=("-Ccmake.args=$option")
done
CMAKE_BUILD_PARALLEL_LEVEL=$(nproc) "$tools/bin/pip" wheel --quiet --disable-pip-version-check \
  --no-deps --no-build-isolation --wheel-dir build/wheel/plain "${settings[@]}" .
PATH=$tools/bin:$PATH auditwheel repair --exclude 'libarrow.so.*' --exclude 'libparquet.so.*' \
  --wheel-dir build/dist build/wheel/plain/*.whl
du -h build/dist/*.whl
