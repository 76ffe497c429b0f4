#!/usr/bin/env bash
# Builds MinkowskiEngine and installs torch-points3d's blocks into the environment in $1.
# Needs a C++ compiler and OpenBLAS headers (Debian: build-essential libopenblas-dev).
set -euo pipefail
export PATH="$(cd "$1/bin" && pwd):$PATH"

if ! python -c "import MinkowskiEngineBackend" 2>/dev/null; then
  pip install ninja wheel setuptools
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  # pip unpacks the source and then fails, since setup.py needs the flags below. Keep what it unpacked.
  TMPDIR=$work pip download --no-deps --no-build-isolation --no-clean --no-binary :all: \
    --dest "$work" MinkowskiEngine==0.5.4 >"$work/download.log" 2>&1 || true
  setup=$(find "$work" -maxdepth 3 -name setup.py)
  [ -n "$setup" ] || { cat "$work/download.log"; exit 1; }
  (
    cd "$(dirname "$setup")"
    # These names left "collections" in Python 3.10.
    grep -rl "from collections import" MinkowskiEngine | xargs sed -i \
      -e 's/^from collections import Sequence, namedtuple/from collections import namedtuple\nfrom collections.abc import Sequence/' \
      -e 's/^from collections import Sequence/from collections.abc import Sequence/'
    MAX_JOBS=${MAX_JOBS:-2} python setup.py bdist_wheel ${MINKOWSKI_FLAGS:---cpu_only} --blas=openblas
    pip install --no-deps dist/*.whl
  )
fi
# Its pinned requirements date from 2021; the blocks that we compare with need none of them.
pip install --no-deps --ignore-requires-python torch-points3d==1.3.0
