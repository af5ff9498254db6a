#!/bin/sh
# A HIP library for two GPUs, from separately compiled files. It builds and is checked without a GPU or ROCm.
set -e
clang-22 --offload-new-driver -fgpu-rdc --offload-arch=gfx90a,gfx1100 -nogpuinc -nogpulib -O2 -fPIC -c main.hip scale.hip
pylinkwrap -shared main.o scale.o -o libscale.so
pylinkwrap inspect libscale.so
pylinkwrap verify --arch gfx90a --arch gfx1100 libscale.so
