#!/bin/sh
# An ordinary HIP program from separately compiled files. Only the -B is ours.
# GPU lists the processors, and ROCM_PATH is where HIP's headers and runtime are.
# Without a GPU: ../../../tests/support/on-emulator gfx90a ./run.sh
set -e
rocm=${ROCM_PATH:-/opt/rocm}
[ -d "$rocm/include/hip" ] || rocm=$rocm/../rocm-headers/usr # the emulator's runtime comes without headers
hip() { clang++-22 --rocm-path="$rocm" -fgpu-rdc --offload-arch="${GPU:-gfx90a,gfx942}" -O2 "$@"; }

# Headers before ROCm 7 need a macro that clang 22 has dropped.
hip -D__AMDGCN_WAVEFRONT_SIZE=64 -c main.hip scale.hip
# conda's runtime needs a newer libstdc++ than the linker sees, and brings it along.
hip -B"$(pylinkwrap shims)" --hip-link main.o scale.o -Wl,-rpath,"${ROCM_PATH:-$rocm}/lib",--allow-shlib-undefined -o scaled
pylinkwrap inspect scaled
./scaled
