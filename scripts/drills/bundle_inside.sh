#!/usr/bin/env bash
# The half of bundle.sh that runs inside a root. Its argument is the filter for the tests.
set -uo pipefail
bundle=/opt/lockstep
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
failures=0

check() {
  if "${@:2}" &>output; then
    echo "ok      $1"
  else
    echo "FAILED  $1"
    tail -n 40 output
    failures=$((failures + 1))
  fi
}

# A program of the host's, as a rank, has the host's variables and none that leads to the bundle.
# mpirun records its own command line in variables that are only for information. Rank 0 has the
# launcher's library for loopback, which is a file in memory.
# shellcheck disable=SC2317 # `check` calls it.
host_program_is_untouched() {
  rm -f seen.*
  # shellcheck disable=SC2016 # It is the rank that expands this.
  timeout 60 "$@" sh -c 'env >seen.$OMPI_COMM_WORLD_RANK' || return
  for seen in seen.0 seen.1; do
    if grep -vE '^(_|OMPI_ARGV|OMPI_COMMAND)=|^LD_PRELOAD= /proc/[0-9]+/fd/[0-9]+$' $seen | grep -E "$bundle|^LD_"; then return 1; fi
    for variable in PATH OPAL_PREFIX OPAL_DESTDIR PMIX_PREFIX; do
      grep -qxF "$variable=${!variable}" $seen || { echo "$variable has changed" && return 1; }
    done
  done
}

# The wrapper's shell is the host's, and needs its C library.
# shellcheck disable=SC2317
loads_only_its_own() {
  LD_DEBUG=files LD_DEBUG_OUTPUT=$PWD/loads \
    $bundle/bin/launcher doctor --device cpu --nproc 2 --run_dir run --hang_timeout 30 || return
  sed -n 's/.*calling init: //p' loads.* | sort -u >loaded
  grep -q "^$bundle/runtime/pmix/" loaded &&
    ! grep -vE "^$bundle/|^/proc/[0-9]+/fd/[0-9]+$|/libc\.so\.6$|/ld-linux[^/]*$" loaded
}

check "the host's programs run untouched under mpirun" \
  host_program_is_untouched $bundle/bin/mpirun --oversubscribe -np 2
check "the host's programs run untouched under the launcher" \
  host_program_is_untouched $bundle/bin/launcher --nproc 2 --run_dir host --max_restarts 0 --
check "two ranks add up, with no library or plug-in of the host's" loads_only_its_own

# These roots have no driver.
filter=$1
if [[ $filter == *-* ]]; then filter+=':*/cuda'; else filter+='-*/cuda'; fi
: >results
for program in "$bundle"/test_bin/*; do
  "$program" "--gtest_filter=$filter" &>output
  code=$?
  grep -E '^\[ +(OK|SKIPPED|FAILED) +\] .* \([0-9]+ ms\)$' output >>results
  if ((code != 0)); then
    echo "FAILED  ${program##*/}, with code $code"
    # What each test printed that did not pass, or did not end.
    awk '/^\[ RUN /{ text = "" } { text = text substr($0, 1, 400) "\n" }
      /^\[  FAILED .*ms\)$/ { printf "%s", text }
      /^\[ +(OK|SKIPPED|FAILED) .*ms\)$/ { text = "" } END { if (text ~ /^\[ RUN /) printf "%s", text }' output
    failures=$((failures + 1))
  fi
done
grep SKIPPED results
count() { grep -cE "^\[ +$1 " results; }
echo "tests: $(count OK) passed, $(count FAILED) failed, $(count SKIPPED) skipped"
((failures == 0 && $(count OK) > 0))
