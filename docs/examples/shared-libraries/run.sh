#!/bin/sh
# Kernels in a program and in two libraries share a device global, whether the libraries are shared or static.
set -e
for shared in ON OFF; do
  cmake -B "build-$shared" -DBUILD_SHARED_LIBS=$shared -DCMAKE_CXX_COMPILER="${CXX:-clang++-22}" \
    -DCMAKE_PROJECT_INCLUDE="$(pylinkwrap cmake)" >/dev/null
  cmake --build "build-$shared" >/dev/null
  echo "BUILD_SHARED_LIBS=$shared: $("build-$shared/app")"
done
