#!/usr/bin/env bash
# Puts Apache Arrow's C++ headers and libraries, from pyarrow's wheel on PyPI, into build/arrow. The
# next build then makes the module that reads Parquet. See docs/install.md.
set -euo pipefail
cd "$(dirname "$0")/.."

# pyproject.toml and tests/python/requirements.txt must name the same major version.
version=27.0.0

[[ ! -d build/arrow/pyarrow-$version.dist-info ]] || exit 0
scripts/install_deps.sh arrow
rm -rf build/arrow
# The C++ libraries need no Python, so the host's may be older than pyarrow asks for.
python3 -m pip install --quiet --no-deps --only-binary :all: --python-version 3.11 \
  --target build/arrow pyarrow==$version
