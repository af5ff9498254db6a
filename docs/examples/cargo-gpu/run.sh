#!/bin/sh
# Rust kernels that use `core`, on the CPU device or on the GPUs that PYLINKWRAP_DEVICES names.
# Without a GPU: PYLINKWRAP_DEVICES=gfx90a ../../../tests/support/on-emulator gfx90a ./run.sh
set -e
cargo run --quiet
