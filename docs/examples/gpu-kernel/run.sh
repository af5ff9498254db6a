#!/bin/sh
# A library that registers Rust kernels for gfx90a, and exports a launch handle for each.
set -e
RUSTC_BOOTSTRAP=1 rustc --edition=2024 --target=amdgcn-amd-amdhsa -Ctarget-cpu=gfx90a --crate-type=lib -O \
  -Zmerge-functions=disabled kernels.rs
pylinkwrap --linker-path=ld -shared -o libgpu.so --device-input=amdgcn-amd-amdhsa:gfx90a=libkernels.rlib \
  --kernel=answer '--kernel=store_f32=kernels::store::<f32>' '--kernel=store_i64=kernels::store::<i64>'
pylinkwrap inspect libgpu.so
