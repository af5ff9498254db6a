"""Measures what compression, pruning and --gc-kernels save, and what they cost."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import workloads
from emulator_harness import HIP_RUNTIME, WITH_HEADERS
from harness import CLANGXX, CUDA, UNPACKED
from in_parts import from_scratch
from large_library import ARCHS, build_library, measure
from nvidia_harness import Toolkit, gencode
from plumbum import local
from timing import CACHE_ON, cpu_seconds, fresh_folder, medians, shim

import pylinkwrap

TESTS = workloads.SUPPORT.parent
# AMReX's test DeviceGlobal links 83 objects, of which 14 have kernels. It launches 6 of 255, and its image has 2.9 MB.
FILES_WITH_KERNELS = 14
FILES_WITHOUT_KERNELS = 67
KERNELS_IN_A_FILE = 18
# A framework's header: a kernel template that takes a lambda, and an inline function that launches one.
FRAMEWORK_HEADER = """
extern __device__ double scale;
template <class F> __global__ void each(int count, F body) { for (int i = THREAD; i < count; i += 64) body(i); }
template <class T> inline void clear(T *p, int n) { each<<<1, 64>>>(n, [=] __device__(int i) { p[i] = 0; }); }
inline void clear_all(float *a, double *b, int *c) { clear(a, 1), clear(b, 1), clear(c, 1); }
"""


def device_bytes(name):
    return pylinkwrap.size(name).device_bytes


def shrinking(rounds, _only):
    with fresh_folder():
        thrust()
    with fresh_folder():
        large_library()
    with fresh_folder():
        framework(rounds)


def thrust():
    """Thrust's sort, scan and reduction for three GPUs, without relocatable device code."""
    toolkit = Toolkit(CUDA, Path("toolkit").absolute())
    statistics = TESTS / "cuda/thrust/statistics.cu"
    local[str(toolkit.nvcc)]("-c", "-O3", "-DELEMENT=int", *gencode(*ARCHS), statistics, "-o", "cuda.o")
    source = Path(shutil.copytree(TESTS / "hip/particles", "particles"), "statistics.hip")
    source.write_text(source.read_text().replace("force_at(", "("))  # that function is in another file
    local[CLANGXX]("-c", "-O3", *WITH_HEADERS, "--offload-arch=gfx906,gfx908,gfx90a", source, "-o", "hip.o")

    print("\n| Thrust for three GPUs | Bytes before | Bytes after | Ratio | Goal |\n|---|---|---|---|---|")
    cases = [
        ("CUDA 13, compressed", "cuda.o", {}, 0.25),
        ("The same with LZ4", "cuda.o", {"compress": "lz4"}, ""),
        ("HIP, compressed", "hip.o", {}, 0.10),
    ]
    for title, name, options, goal in cases:
        pylinkwrap.shrink(name, "small.o", **options)
        before, after = device_bytes(name), device_bytes("small.o")
        print(f"| {title} | {before:,} | {after:,} | {after / before:.2f} | {goal} |")

    local[str(UNPACKED / "nvprune/bin/nvprune")]("-arch=sm_86", "cuda.o", "-o", "pruned.o")
    pylinkwrap.shrink("cuda.o", "small.o", archs=["sm_86"])
    before, after = device_bytes("cuda.o"), device_bytes("small.o")
    print(f"| CUDA, only sm_86 | {before:,} | {after:,} | {after / before:.2f} | {device_bytes('pruned.o'):,} bytes |")


def large_library():
    print("\n| `shrink` | Device code, MB | Output, MB | Seconds | CPU seconds | Peak memory, MB |")
    print("|---|---|---|---|---|---|")
    for megabytes in (30, 300):
        with fresh_folder():
            library, _ = build_library(megabytes)
            for option in ("--offload-arch=sm_80", "--compress"):
                wall, cpu, memory, _ = sorted(measure("shrink", library, option, "-o", "out") for _ in range(3))[1]
                output = Path("out").stat().st_size / 1e6
                print(f"| `{option}` | {megabytes} | {output:.0f} | {wall:.1f} | {cpu:.1f} | {memory:.0f} |")


def framework(rounds):
    """A program with the shape of AMReX's: it links all of a framework's objects, and launches few of their kernels."""
    sources = {"globals": "__device__ double scale = 2;"}
    for file in range(FILES_WITH_KERNELS):
        launchers = [launcher(f"step{file}_{number}", number) for number in range(KERNELS_IN_A_FILE)]
        sources[f"part{file}"] = FRAMEWORK_HEADER + "".join(launchers)
    for file in range(FILES_WITHOUT_KERNELS):
        sources[f"host{file}"] = f"int host{file}() {{ return {file}; }}"
    calls = "".join(f"void step0_{number}(double *, int); step0_{number}(0, 1);" for number in range(6))
    sources["main"] = f"int main() {{ {calls} }}"

    def compile_one(name):
        Path(f"{name}.hip").write_text(sources[name])
        flags = "-O3", "-gline-tables-only", f"-include{workloads.SUPPORT}/hip.h"
        local[CLANGXX]("-c", *gpu, "-nogpuinc", *flags, f"{name}.hip")
        return f"{name}.o"

    gpu = "-fgpu-rdc", "--offload-arch=gfx90a", "-nogpulib"
    with ThreadPoolExecutor() as threads:
        objects = list(threads.map(compile_one, sources))
    line = [CLANGXX, "--hip-link", "-no-hip-rt", *gpu, "-Qunused-arguments", "-O3", *objects, *HIP_RUNTIME]
    commands = [*line, f"-B{shim('')}", "-Wl,--gc-kernels", "-o", "slim"], [*line, "-o", "whole"]
    ours, theirs = medians(commands, CACHE_ON, max(rounds // 10, 3), from_scratch, cpu_seconds)

    slim, whole = device_bytes("slim"), device_bytes("whole")
    print("\n| `--gc-kernels` on a framework | Ours | clang's | Ratio | Goal |\n|---|---|---|---|---|")
    print(f"| Image, bytes | {slim:,} | {whole:,} | {slim / whole:.2f} | 0.15 |")
    print(f"| First link, CPU ms | {ours * 1000:.0f} | {theirs * 1000:.0f} | {ours / theirs:.2f} | 0.2 |")


def launcher(name, number):
    """Return a host function that launches a kernel of some 450 instructions."""
    body = workloads.physics(f"{name}_body", number, 11, "static inline")
    launch = f"each<<<1, 64>>>(n, [=] __device__(int i) {{ p[i] = {name}_body(p, n, p[i] * scale); }});"
    return f"{body} void {name}(double *p, int n) {{ {launch} }}\n"
