#!/usr/bin/env bash
# Builds for CPUs under sanitizers, in build-<kind>/, and runs tests. Further arguments go to ctest.
#
#   scripts/sanitize.sh address   all tests, under ASan and UBSan
#   scripts/sanitize.sh thread    those that reach the threads of kernels, loader and checkpoints, under TSan
set -euo pipefail
cd "$(dirname "$0")/.."

kind=${1:-}
case $kind in
  address) sanitizers=address,undefined targets=(all) chosen=. ;;
  thread)
    sanitizers=thread targets=({comm,ops,data,checkpoint,e2e}_tests)
    chosen='^(TreeSum|TunedCpu)|Cache|Corpus|Store|ResumeTest|FileFault|TensorBoardTest|RanksTest'
    ;;
  *)
    echo "usage: $0 address|thread [arguments for ctest]" >&2
    exit 2
    ;;
esac

scripts/install_deps.sh build test
cmake -S . -B "build-$kind" -G Ninja --log-level=WARNING -DLOCKSTEP_CUDA=OFF -DLOCKSTEP_TESTS=ON \
  -DLOCKSTEP_SANITIZE=$sanitizers -DCMAKE_CXX_FLAGS_RELEASE='-O1 -g1'
cmake --build "build-$kind" --parallel "$(nproc)" --target "${targets[@]}"

# A report from a program whose failure a test expects must not go unseen, so reports go to files.
reports=$PWD/build-$kind/reports
rm -rf "$reports" && mkdir "$reports"
# Some tests preload a library of their own, and some ask for more memory than there is.
export ASAN_OPTIONS="log_path=$reports/asan:verify_asan_link_order=0:allocator_may_return_null=1"
export UBSAN_OPTIONS="log_path=$reports/ubsan:print_stacktrace=1"
# With a log_path, TSan calls the preloaded mkdir too early. Its own exit code fails any test.
export TSAN_OPTIONS=halt_on_error=1

code=0
ctest --test-dir "build-$kind" --output-on-failure --parallel "$(nproc)" -R "$chosen" "${@:2}" || code=$?
if grep -rlE 'ERROR: |runtime error' "$reports"; then
  echo "The sanitizers wrote the reports above." >&2
  exit 1
fi
exit "$code"
