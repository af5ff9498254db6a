#!/bin/sh
# Rust kernels for an AMD GPU, launched from C. GPU names the processor, by default gfx90a.
# Without a GPU: ../../../tests/support/on-emulator gfx90a ./run.sh
set -e
gpu=${GPU:-gfx90a}
RUSTC_BOOTSTRAP=1 rustc --edition=2024 --target=amdgcn-amd-amdhsa -Ctarget-cpu="$gpu" --crate-type=lib -O \
  -Zmerge-functions=disabled kernels.rs
cc -c host.c
pylinkwrap host.o -o kernels --device-input="amdgcn-amd-amdhsa:$gpu=libkernels.rlib" \
  --kernel=answer '--kernel=store_f32=kernels::store::<f32>' '--kernel=store_i64=kernels::store::<i64>'
pylinkwrap inspect kernels
./kernels
