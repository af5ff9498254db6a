#!/bin/sh
# A CUDA program from separately compiled files. Where there is a GPU, it checks its own result.
set -e
cuda=${CUDA_PATH:-/usr/local/cuda}
clang-22 --offload-new-driver -fgpu-rdc --offload-arch=sm_80,sm_90 --cuda-path="$cuda" -nocudainc -nocudalib \
  -Xclang -target-sdk-version=12.0 -Wno-unknown-cuda-version -O2 -c main.cu square.cu
pylinkwrap --cuda-path="$cuda" main.o square.o -o squares
./squares
