#!/usr/bin/env bash
# Checks formatting, the order of the folders, scripts, Python, and clang-tidy's rules.
# Needs a finished build/, for the generated headers. `--fix` reformats first.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/install_deps.sh lint

files() { git ls-files --cached --others --exclude-standard -- "$@"; }

mapfile -t sources < <(files '*.cc' '*.h' '*.cu' '*.cuh')
if [[ ${1:-} == --fix ]]; then clang-format-19 -i "${sources[@]}"; fi
clang-format-19 --dry-run --Werror "${sources[@]}"
files '*.sh' '*.sbatch' .ci/run | xargs shellcheck
scripts/python_environment.sh
files '*.py' '*.pyi' | xargs build/venv/bin/ruff check --quiet
if [[ ${1:-} == --fix ]]; then build/venv/bin/ruff format --quiet python tests/python; fi
build/venv/bin/ruff format --quiet --check python tests/python
build/venv/bin/mypy python/lockstep

# A folder may include only those before it.
folders=(base run config comm checkpoint launcher
  trainer/{tensor,kernels,cudnn,graph,ops,compile,engines,nn,optim,data,parquet,init,model,infer,report,train,commands} lockstep)
for i in "${!folders[@]}"; do
  for later in "${folders[@]:i+1}" tests; do
    if grep -rn "#include \"$later/" "${folders[i]}"; then
      echo "${folders[i]} must not include $later" >&2
      exit 1
    fi
  done
done

# Two may include less than their place allows.
if grep -rnE '#include "comm/' launcher ||
  grep -nE '#include "trainer/' trainer/data/formats/* | grep -v '"trainer/data/formats/'; then
  echo "launcher must not include comm, and trainer/data/formats may include only base, run and config" >&2
  exit 1
fi

# Most of clang-tidy's time goes to library headers, so each folder is checked as one unit.
flags=(-std=c++20 -fopenmp -I. -isystem build/generated -DOMPI_SKIP_MPICXX -DLOCKSTEP_WITH_CUDA=1
  -DLOCKSTEP_OLDEST_GPU=80)
for directory in $(mpicxx --showme:incdirs); do flags+=(-isystem "$directory"); done

# GPU sources are read against the simulated GPU's headers, as C++. Those that need NVRTC or cuDNN are read
# against NVIDIA's, if there are any.
nvcc=$(sed -n 's/^CMAKE_CUDA_COMPILER:[A-Z]*=//p' build/CMakeCache.txt)
units=build/lint
rm -rf $units && mkdir -p $units/{simulated,nvidia}
for source in "${sources[@]}"; do
  unit=$units/simulated/$(dirname "$source" | tr / _)
  case $source in
    *_no_cuda.cc) unit=$units/simulated/no_cuda ;;
    trainer/engines/*_cuda.cc)
      [[ -x $nvcc ]] || continue
      unit=$units/nvidia/engines
      ;;
    trainer/cudnn/*.cc)
      [[ -d build/cudnn-frontend && -x $nvcc ]] || continue
      unit=$units/nvidia/cudnn
      ;;
    trainer/parquet/*.cc)
      [[ -d build/arrow ]] || continue
      flags+=(-isystem build/arrow/pyarrow/include)
      ;;
    python/*.cc)
      unit=$units/simulated/python
      for directory in $(build/venv/bin/python -c 'import nanobind, sysconfig
print(nanobind.include_dir(), sysconfig.get_path("include"))'); do flags+=(-isystem "$directory"); done
      ;;
    tests/*.cu) ;;
    *.cu) unit=$units/simulated/kernels ;;
    *.h | *.cuh) continue ;;
  esac
  echo "#include \"$source\" // NOLINT(bugprone-suspicious-include)" >>"$unit.cc"
done
{
  printf '%s -- -Itests/simulated_gpu/include\n' $units/simulated/*.cc
  find $units/nvidia -name '*.cc' -printf "%p -- -isystembuild/cudnn-frontend/include -isystem$(dirname "$(realpath -m "${nvcc:-.}")")/../include\n"
} | sed "s|\$| ${flags[*]}|" |
  xargs -P "$(nproc)" -L 1 clang-tidy-19 --quiet 2> >(grep -v 'generated\.$' >&2)
mypy --strict --ignore-missing-imports --cache-dir build/mypy-benchmarks benchmarks
echo "lint: clean"
