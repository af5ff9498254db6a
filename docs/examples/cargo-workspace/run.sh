#!/bin/sh
# A program without a build script uses a library's kernels, on the devices that PYLINKWRAP_DEVICES names.
set -e
cargo run --quiet
