#!/bin/sh
# nvcc's kernels call functions and use variables of two libraries, whether the libraries are shared or static.
set -e
for shared in ON OFF; do
  cmake -B "build-$shared" -DBUILD_SHARED_LIBS=$shared -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-80}" \
    -DCMAKE_PROJECT_INCLUDE="$(pylinkwrap cmake)" -DPYLINKWRAP_OPTIONS=--export-device-code >/dev/null
  cmake --build "build-$shared" >/dev/null
  echo "BUILD_SHARED_LIBS=$shared: $("build-$shared/app")"
done
