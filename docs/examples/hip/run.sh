#!/bin/sh
# A HIP program from separately compiled files. GPU lists the processors, and ROCM_PATH is where HIP's runtime is.
# Without a GPU: ../../../tests/support/on-emulator gfx90a ./run.sh
set -e
rocm=${ROCM_PATH:-/opt/rocm}
clang-22 --offload-new-driver -fgpu-rdc --offload-arch="${GPU:-gfx90a,gfx1100}" -nogpuinc -nogpulib -O2 -c main.hip scale.hip
# conda's runtime needs a newer libstdc++ than the linker sees, and brings it along.
pylinkwrap main.o scale.o -L"$rocm/lib" -lamdhip64 -Wl,-rpath,"$rocm/lib",--allow-shlib-undefined -o scaled
pylinkwrap inspect scaled
./scaled
