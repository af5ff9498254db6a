"""Times the commands that read finished files, on libraries with many images."""

import struct
import sys
from pathlib import Path

from harness import CUDA
from nvidia_harness import Toolkit, gencode
from plumbum import local
from timing import PYLINKWRAP, fresh_folder

ARCHS = ("sm_80", "sm_86", "sm_90")
# Forty static kernels with a few kilobytes of code each. Being static, they can be linked many times over.
SOURCE = """
template <int N> static __global__ void kernel(float *out) {
  float x = out[threadIdx.x];
#pragma unroll
  for (int i = 0; i < 150; i++) x = x * (N + i) + out[i];
  out[threadIdx.x] = x;
}
template <int N> static void launch(float *out) {
  kernel<N><<<1, 1>>>(out);
  if constexpr (N > 0) launch<N - 1>(out);
}
__attribute__((used)) static void (*entry)(float *) = launch<39>;
"""
# Linux counts the memory of a process's parent in its peak. So a small process starts the command and measures it.
MEASURING_PARENT = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


def build_library(megabytes):
    """Link a library with about this much device code, in the working directory, and return its name."""
    toolkit = Toolkit(CUDA, Path("toolkit").absolute())
    Path("k.cu").write_text(SOURCE)
    local[str(toolkit.nvcc)]("-c", "-O2", "-std=c++17", "-Xcompiler=-fPIC", *gencode(*ARCHS), "k.cu")
    content = Path("k.o").read_bytes()
    (size,) = struct.unpack_from("<Q", content, content.index(b"\x50\xed\x55\xba") + 8)
    copies = ["k.o"] * -(-megabytes * 10**6 // size)
    local["g++"]("-shared", *copies, f"-L{toolkit.libraries}", "-lcudart", f"-Wl,-rpath,{CUDA}/lib", "-o", "libk.so")
    return "libk.so", len(copies) * len(ARCHS)


def measure(*arguments):
    """Run pylinkwrap. Return its wall time and CPU time in seconds, its peak memory in MB, and its output."""
    _, printed, figures = local[sys.executable].run(["-IS", "-c", MEASURING_PARENT, PYLINKWRAP, *arguments])
    wall_seconds, cpu_seconds, peak_kilobytes = map(float, figures.splitlines()[-1].split())
    return wall_seconds, cpu_seconds, peak_kilobytes / 1024, printed


def reading(_rounds, _only):
    print("\n| Command | Device code, MB | Images | Seconds | Peak memory, MB | Lines |\n|---|---|---|---|---|---|")
    for megabytes in (30, 300):
        with fresh_folder():
            library, images = build_library(megabytes)
            for command in ("verify",), ("size",), ("inspect", "--json"):
                wall, _, memory, printed = sorted(measure(*command, library) for _ in range(3))[1]
                lines = f"{len(printed.splitlines()):,}" if len(command) == 1 else ""
                print(f"| `{' '.join(command)}` | {megabytes} | {images:,} | {wall:.1f} | {memory:.0f} | {lines} |")
