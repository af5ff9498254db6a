#!/bin/sh
# An OpenMP kernel on the CPU device, with pylinkwrap in the place of LLVM's wrapper.
set -e
clang-22 -B"$(pylinkwrap shims)" -fopenmp -fopenmp-targets="$(uname -m)-linux-gnu" saxpy.c -o saxpy
OMP_TARGET_OFFLOAD=MANDATORY ./saxpy
