#!/bin/sh
# Builds a wheel, repairs it, and runs it in a new environment. It needs scikit-build-core, auditwheel and patchelf.
set -e
CC="${CC:-clang-22}" python -m pip -q wheel --no-build-isolation --no-deps --no-index -w built . \
  --config-settings=cmake.define.CMAKE_PROJECT_INCLUDE="$(pylinkwrap cmake)"
auditwheel repair --zip-compression-level 0 -w repaired built/*.whl >repair.log 2>&1
python -m venv --without-pip fresh
python -m pip -q --python fresh/bin/python install --no-index repaired/*.whl
fresh/bin/python -I -c 'from tally import tens, ones; print(ones.add(), tens.add(), ones.add())'
