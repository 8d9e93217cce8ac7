#!/usr/bin/env bash
# Installs a build, moves the result, and builds and runs the installed examples against it alone.
# Usage: installed_package.sh BUILD_DIR [arguments for CMake]
set -euo pipefail
build=$(realpath "$1")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

cmake --install "$build" --prefix "$scratch/first" >/dev/null
prefix="$scratch/moved prefix"
mv first "$prefix"
if grep -rlF -e "$build" -e "$scratch" --include='*.cmake' "$prefix"; then
  fail "the package names the build or the prefix"
fi
examples=$prefix/share/doc/lockstep/examples

# A user's own base/error.h must not take the place of ours.
mkdir -p own/base && echo '#error this is not the header of Lockstep' >own/base/error.h
cmake -S "$examples" -B examples -DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_CXX_FLAGS="-I$scratch/own" \
  --log-level=WARNING "${@:2}"
cmake --build examples --parallel 2

mkdir -p data/wordnet
rows() {
  echo gloss,category
  for i in "$@"; do printf 'a small bird %d,animal\nto walk far %d,motion\n' "$i" "$i"; done
}
rows {1..100} >data/wordnet/train.csv
rows {101..200} >data/wordnet/valid.csv
job=(--config "$examples/custom_model/job.pbtxt" --device cpu train.batch_size=16)
launch=("$prefix/bin/launcher" --trainer examples/gated_trainer --nproc 2)

examples/gated_trainer "${job[@]}" --run_dir calm
code=0
"${launch[@]}" "${job[@]}" --stop_at_step 7 || code=$?
((code == 75)) || fail "the stop gave the code $code"
"${launch[@]}" "${job[@]}" train.mode=STATIC --strict_graph
cmp calm/model/model.safetensors runs/gated/model/model.safetensors
"$prefix/bin/ckpt" verify runs/gated

labels=$(examples/classify runs/gated/model "to walk" "a bird" | cut -f1 | xargs)
[[ $labels == "motion animal" ]] || fail "classify printed $labels"

examples/gated_trainer "${job[@]}" --run_dir plugged train.mode=STATIC \
  --engine_plugin=examples/libexample_engine.so --enable_custom_engine=example
labels=$(examples/classify plugged "a bird" | cut -f1)
[[ $labels == animal ]] || fail "with the plug-in, classify printed $labels"
