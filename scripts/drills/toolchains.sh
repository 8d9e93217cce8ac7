#!/usr/bin/env bash
# Tries the sources on the oldest and the newest toolchains that docs/install.md allows.
# Usage: toolchains.sh [PART...]; without any, all of these:
#
#   kernels   the .cu files, with conda-forge's nvcc of CUDA 12.0
#   headers   the *_cuda.cc files, against the headers of CUDA 12.0 in NVIDIA's wheels
#   oldest    builds the programs with the least CMake and libraries, and runs a job
#   newest    the same with conda-forge's latest
#
# It needs micromamba and pip, and no GPU. Downloads and builds stay in $TOOLCHAINS, or else in
# build/toolchains. $JOBS compilers run at once.
set -euo pipefail
# shellcheck source=scripts/drills/common.sh
source "$(dirname "$0")/common.sh"
cd "$root"
scripts/install_deps.sh build test drills
store=$(realpath -m "${TOOLCHAINS:-build/toolchains}")
mkdir -p "$store"

# from_conda create|install NAME PACKAGE...
from_conda() {
  command -v micromamba >/dev/null || fail "this drill needs micromamba"
  micromamba "$1" --yes --prefix "$store/$2" --override-channels --channel conda-forge "${@:3}" \
    >"$work/log" 2>&1 || fail "cannot install ${*:3}: $(tail -20 "$work/log")"
}

# once NAME COMMAND...: runs the command unless it has succeeded before.
once() {
  [[ -f $store/$1.done ]] && return
  "${@:2}"
  touch "$store/$1.done"
}

get_wheels() {
  pip install --quiet --no-deps --upgrade --target "$store/wheels" \
    nvidia-{cuda-runtime,cuda-nvcc,cuda-nvrtc,cublas,nvtx}-cu12'==12.0.*'
}

# The wheels have no nvcc, so they only complete conda-forge's toolkit.
get_nvcc() {
  once wheels get_wheels
  from_conda create cuda cuda-version=12.0 cuda-nvcc-impl cuda-cudart-dev cuda-cudart-static cuda-cccl
  cp -r "$store"/wheels/nvidia/{cuda_nvrtc,cublas,nvtx}/include "$store"/cuda/targets/*-linux/
}

# conda-forge's spdlog 1.10 has a copy of fmt 8 inside. Debian 12's, which CI builds with, has none.
get_oldest() {
  from_conda create oldest cmake=3.22 fmt=9.1 spdlog=1.11 libprotobuf=3.21 onednn=2.3 nlohmann_json=3.10
}

get_newest() {
  from_conda create newest 'cmake>=4' 'spdlog>=1.17' 'libprotobuf>=7' 'onednn>=3' nlohmann_json re2
  from_conda install newest --no-deps 'fmt>=12.2' # The package of spdlog would hold it back.
}

# Configures for CUDA 12.0 in $build, and makes the generated headers there.
configure_for_cuda() {
  once cuda get_nvcc
  build=$store/build-cuda
  CUDACXX=$store/cuda/bin/nvcc CUDAARCHS=80-real cmake -S . -B "$build" -G Ninja \
    --log-level=WARNING -DLOCKSTEP_TESTS=OFF -DLOCKSTEP_WERROR=ON -DLOCKSTEP_UNITY=OFF >/dev/null
  grep -qx LOCKSTEP_WITH_CUDA:INTERNAL=ON "$build/CMakeCache.txt" || fail "CUDA 12.0 was refused"
  git ls-files '*.proto' | xargs protoc -I. --cpp_out="$build/generated"
}

# command_for SOURCE: the build's command for a source, without its input and output.
command_for() {
  jq -r --arg file "$root/$1" '.[] | select(.file == $file) | .command' "$build/compile_commands.json" |
    sed -E 's/ -[co] [^ ]+//g'
}

# unit SOURCE...: a file that includes them all, which spares reading their headers again.
unit() {
  printf '#include "%s"\n' "$@"
  echo '#include <cuda_runtime_api.h>'
  echo 'static_assert(CUDART_VERSION == 12000);'
}

try_kernels() {
  configure_for_cuda
  mapfile -t sources < <(git ls-files 'trainer/*.cu')
  unit "${sources[@]}" >"$work/kernels.cu"
  local nvcc
  nvcc=$(command_for trainer/ops/dropout.cu)
  sh -c "$nvcc -c $work/kernels.cu -o $work/kernels.o"
  # A user's op sees only the public headers.
  sh -c "${nvcc/"-I$root "/"-isystem $build/include "} -c examples/custom_model/swish.cu -o $work/swish.o"
  echo "ok: $((${#sources[@]} + 1)) .cu files compile with $("$store/cuda/bin/nvcc" --version | grep -o 'V[0-9.]*$')"
}

try_headers() {
  configure_for_cuda
  local wheels count=0
  wheels=$(printf ' -isystem %s' "$store"/wheels/nvidia/*/include)
  for source in $(git ls-files '*_cuda.cc' ':!*_no_cuda.cc' ':!tests'); do
    unit "$source" >"$work/host.cc"
    sh -c "$(command_for "$source" | sed "s| -isystem $store/cuda/[^ ]*||g") $wheels -fsyntax-only $work/host.cc"
    count=$((count + 1))
  done
  echo "ok: $count *_cuda.cc files compile against the headers of CUDA 12.0"
}

# try_libraries NAME [CMAKE_ARGUMENT...]
# Builds without optimization, to be quick.
try_libraries() {
  once "$1" "get_$1"
  local cmake=$store/$1/bin/cmake build=$store/build-$1 code=0
  "$cmake" -S . -B "$build" -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$store/$1" \
    -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_TESTS=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_FLAGS_DEBUG=-O0 \
    "${@:2}" &>"$work/log" || fail "$(<"$work/log")"
  "$cmake" --build "$build" --parallel "${JOBS:-$(nproc)}" \
    --target trainer launcher ckpt config_reference base_tests config_tests >"$work/log" || fail "$(grep -v '^\[' "$work/log")"
  bin=$build/bin
  for library in protobuf fmt spdlog dnnl; do
    ldd "$bin/trainer" | grep "lib$library\.so.* => $store/$1/" >/dev/null || fail "$library is not the $1"
  done
  # These depend on how fmt escapes text, and on protobuf's words for the faults in a config.
  for tests in base config; do "$build/test_bin/${tests}_tests" --gtest_brief=1; done

  write_job 2
  rm -rf "$work/calm"
  local job=("$bin/launcher" --config "$work/job.pbtxt" --device cpu --run_dir "$work/$1" --nproc 2)
  "${job[@]}" --stop_at_step 110 &>"$work/log" || code=$?
  ((code == 75)) || fail "the stop gave the code $code: $(<"$work/log")"
  "${job[@]}" train.mode=STATIC &>"$work/log" || fail "$(<"$work/log")"
  "$bin/ckpt" verify "$work/$1" >/dev/null
  expect_calm_bytes "$1"
  echo "ok: with $(basename -s .json "$store/$1"/conda-meta/{cmake,fmt,spdlog,libprotobuf,onednn}-[0-9]* |
    sed 's/-[^-]*$//' | xargs)"
}

(($# > 0)) || set -- kernels headers oldest newest
for part in "$@"; do
  case $part in
    kernels | headers) "try_$part" ;;
    oldest) try_libraries oldest ;;
    # These need the C++ library that came with them. CMake leaves a folder named by -L out of the rpath.
    newest) try_libraries newest -DCMAKE_EXE_LINKER_FLAGS="-L$store/newest/lib -Wl,-rpath,$store/newest/lib" ;;
    *) fail "there is no part $part; the parts are kernels, headers, oldest and newest" ;;
  esac
done
