#!/usr/bin/env bash
# Installs what is missing for each named purpose: build, test, quickstart, lint, bundle, package, cudnn, arrow,
# python, and for scripts/drills/: drills, ssh, slurm.
set -euo pipefail

declare -A packages_for=(
  [build]="g++ cmake make ninja-build ccache git openmpi-bin protobuf-compiler
           $(grep -v '^#' "$(dirname "$0")/../cmake/debian_libraries.txt")"
  [cudnn]="python3-pip"
  [arrow]="python3-pip"
  [python]="python3-dev python3-venv"
  [package]="dpkg-dev file"
  [test]="libgtest-dev libgmock-dev libbenchmark-dev"
  [quickstart]="wordnet-base"
  [lint]="clang-format-19 clang-tidy-19 libomp-19-dev shellcheck mypy"
  [bundle]="binutils xz-utils"
  [roots]="debootstrap debian-archive-keyring iproute2 xz-utils"
  [drills]="jq iproute2"
  [ssh]="openssh-client openssh-server tini"
  [slurm]="slurmctld slurmd slurm-client munge libpmix-dev"
)

wanted=()
for purpose in "$@"; do
  read -r -d '' -a more <<<"${packages_for[$purpose]:?unknown purpose}" || true
  wanted+=("${more[@]}")
done

if ! command -v apt-get >/dev/null; then
  echo "There is no apt here. If the build fails, install the equivalents of: ${wanted[*]}" >&2
  exit 0
fi

# Ubuntu 22.04's g++ is 11, and it has 12 under another name.
if [[ " ${wanted[*]} " == *" g++ "* ]] && grep -qsx UBUNTU_CODENAME=jammy /etc/os-release; then
  wanted+=(g++-12)
fi

missing=()
for package in "${wanted[@]}"; do
  state=$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "Ask an administrator to run: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi
echo "Installing ${missing[*]}" >&2
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
