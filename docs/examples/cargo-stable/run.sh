#!/bin/sh
# Four Rust kernels on the CPU device, with stable Rust.
set -e
cargo run --quiet
