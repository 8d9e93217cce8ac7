#!/usr/bin/env bash
# Runs every GPU test, under compute-sanitizer too if there is one, and a short training run that is
# stopped and resumed on one rank and on two. Works in an unpacked bundle and in a built checkout.
# DEVICE=cpu runs the same checks on the CPU.
set -uo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
[[ -d $root/test_bin ]] || root=$root/build
device=${DEVICE:-cuda}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# NVIDIA's libraries: from a toolkit, or from pip's nvidia packages.
shopt -s nullglob
folders=(${CUDA_HOME:+"$CUDA_HOME/lib64"} /usr/local/cuda*/lib64 /usr/local/nvidia/lib*)
while IFS= read -r site; do
  folders+=("$site"/nvidia/*/lib)
done < <(python3 -c 'import sys; print(*sys.path, sep="\n")' 2>/dev/null)
for folder in "${folders[@]}"; do LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder; done
export LD_LIBRARY_PATH LOCKSTEP_REQUIRE_GPU=1

if [[ $device == cuda ]] && ! "$root/bin/trainer" --probe | grep .; then
  echo "No GPU can be used here. Check nvidia-smi, and that the driver is new enough." >&2
  exit 2
fi

failures=0
check() {
  local name=$1
  shift
  if "$@" >"$work/log" 2>&1; then
    echo "ok      $name"
  else
    echo "FAILED  $name"
    tail -n 40 "$work/log"
    failures=$((failures + 1))
  fi
}

sanitizer=$(PATH=$PATH:/usr/local/cuda/bin command -v compute-sanitizer)
if [[ $device == cuda ]] &&
  ! "${sanitizer:-false}" "$root/test_bin/tensor_tests" '--gtest_filter=*Clone*/cuda' >"$work/log" 2>&1; then
  echo "SKIPPED compute-sanitizer: it is not installed, or does not work on this host"
  tail -n 5 "$work/log"
  sanitizer=
fi
suites=0
for tests in "$root"/test_bin/*; do
  name=$(basename "$tests")
  run=("$tests" --gtest_brief=1 "--gtest_filter=*/$device")
  # A program that cannot even list its tests goes on, to fail below.
  if listed=$("${run[@]}" --gtest_list_tests 2>&1) && [[ $listed != *"/$device"* ]]; then continue; fi
  suites=$((suites + 1))
  check "$name" "${run[@]}"
  if [[ -n $sanitizer && $device == cuda && $name != e2e_tests ]]; then
    check "$name under compute-sanitizer" "$sanitizer" --error-exitcode 1 "${run[@]}"
  fi
done

check "there were tests to run" test $suites -gt 0

{
  echo text,label
  for ((i = 0; i < 4000; ++i)); do echo "w$((i % 97)) cue$((i % 5)) w$((i * 7 % 89)),$((i % 5))"; done
} >"$work/rows.csv"
cat >"$work/job.pbtxt" <<'JOB'
data { label: "label" feature { name: "text" text { ngrams: 2 buckets: 100000 } } }
model {
  layer { embedding { dim: 64 } }
  layer { sequence_pool {} }
  layer { dropout { rate: 0.1 } }
  layer { linear {} }
}
optimizer { adam {} learning_rate: 0.01 }
train { epochs: 3 }
JOB
# shellcheck disable=SC2317 # `check` calls it.
resumes_exactly() {
  local train=("$root/bin/launcher" --config "$work/job.pbtxt" "data.train=$work/rows.csv"
    --device "$device" --share_gpu --nproc "$1" --run_dir)
  "${train[@]}" "$work/stopped$1" --stop_at_step 100
  (($? == 75)) && "${train[@]}" "$work/stopped$1" &&
    "${train[@]}" "$work/calm$1" | grep '"accuracy":1.0' &&
    "$root/bin/ckpt" diff "$work/stopped$1/model" "$work/calm$1/model"
}
check "training and exact resume on 1 rank" resumes_exactly 1
check "training and exact resume on 2 ranks" resumes_exactly 2
exit $((failures > 0))
