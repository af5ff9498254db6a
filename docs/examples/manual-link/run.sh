#!/bin/sh
# A C host and a plain device object. The name `triple` is bound to math::triple(void*, int*).
set -e
cc -c host.c
clang-22 -fPIC -O2 -c kernel.cpp
pylinkwrap host.o --device-input="$(uname -m)-linux-gnu=kernel.o" --kernel=triple -o triple
OMP_TARGET_OFFLOAD=MANDATORY ./triple
