#!/bin/sh
# rustc's own std::offload host code, on the CPU device. RUSTC_BOOTSTRAP lets a stable rustc emit it.
set -e
rustc --edition=2024 -O --crate-type=lib --emit=obj kernel.rs
RUSTC_BOOTSTRAP=1 rustc --edition=2024 -O -Clto=fat -Cpanic=abort -Zunstable-options -Zoffload=Test host.rs \
  -Clinker=pylinkwrap -Clink-arg=--device-input="$(uname -m)-linux-gnu=kernel.o"
OMP_TARGET_OFFLOAD=MANDATORY ./host
