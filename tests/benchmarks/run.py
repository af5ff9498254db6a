"""The figures of docs/performance.md.

run.py [speed] [hip] [size] [nvcc] [incremental] [plain] [cargo] [features] [growth] [reading] [shrinking]
       [--rounds N] [--only TEXT]

Whole processes are timed in alternation on the same line, with lld as the host linker. Medians are printed.
"""

import argparse
import itertools
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import workloads
from features import features
from harness import CUDA
from in_parts import from_scratch, incremental
from large_library import reading
from nvidia_harness import Toolkit, gencode
from plumbum import local
from shrinking import shrinking
from timing import (
    CACHE_OFF,
    CACHE_ON,
    PYLINKWRAP,
    cpu_seconds,
    empty_cache,
    forget_results,
    fresh_folder,
    medians,
    seconds,
    shim,
    wrapper_line,
)

import pylinkwrap

INCREMENTAL, ONE = "--device-lto=incremental", ("--device-compiler=-flto-partitions=1",)
EDITS = itertools.count(1)
# Runs us as a shim does, and then reports this process alone, without the tools it started.
SELF_MEASURING = f"""
import os, sys
sys.path[:] = {sys.path!r}
leave = os._exit
def report(status):
    peak = [line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
    print(sum(os.times()[:2]), int(peak) / 1024, flush=True)
    leave(status)
os._exit, sys.argv[0] = report, "clang-linker-wrapper"
from pylinkwrap.main import main
main()
"""


class Case(NamedTuple):
    name: str
    variables: dict
    goal: float | str
    between: Callable = lambda number: None  # before each round
    our_options: tuple = ()
    their_options: tuple = ()


def edit_main(number):
    workloads.main_calling([], number)


def edit_one_of(count):
    return lambda number: workloads.hip_file(7, count, constant=next(EDITS))


def edit_cpp(number):
    """As a compiler and ar would, with the same symbols."""
    for path in map(Path, ("main.o", "lib1.a")):
        path.write_bytes(path.read_bytes())


def speed(rounds, only):
    # The inputs, whether they are slow to link, and the cases that share them.
    groups = [
        (workloads.no_device_code, False, [Case("No device code", CACHE_ON, 1.0)]),
        (lambda: workloads.fat_objects(1), False, [
            Case("One small fat object, cache off", CACHE_OFF, 0.9),
            Case("One small fat object, relinked", CACHE_ON, 0.7)]),
        (lambda: workloads.fat_objects(500), False, [Case("500 fat objects, cache off", CACHE_OFF, 0.75)]),
        (lambda: workloads.fat_archive(2000), False, [Case("Archive of 2,000 members, cache off", CACHE_OFF, 1.0)]),
        (workloads.cpp_application, False, [
            Case("C++ application, cache off", CACHE_OFF, 1.0),
            Case("C++ application, relinked", CACHE_ON, 0.6),
            Case("C++ application, one archive written again", CACHE_ON, "", edit_cpp)]),
        (lambda: workloads.hip_files(30), True, [
            Case("HIP, 30 files, incremental, first link", CACHE_ON, 1.3, empty_cache, (INCREMENTAL,)),
            Case("HIP, 30 files, incremental, one edited", CACHE_ON, 0.2, edit_one_of(30), (INCREMENTAL,))]),
        (workloads.hip_for_four_gpus, True, [
            Case("HIP for 4 GPUs, cache off", CACHE_OFF, 0.65),
            Case("HIP for 4 GPUs, cache off, one partition", CACHE_OFF, 0.65, our_options=ONE, their_options=ONE),
            Case("HIP for 4 GPUs, host-only change", CACHE_ON, 0.05, edit_main)]),
    ]  # fmt: skip
    print("| Link | Ours, ms | LLVM's, ms | Ratio | Goal |\n|---|---|---|---|---|")
    for make, is_slow, cases in groups:
        if not (cases := [case for case in cases if only in case.name]):
            continue
        with fresh_folder():
            wrapper, *line = wrapper_line(make())
            for case in cases:
                commands = [shim(), *line, *case.our_options], [wrapper, *line, *case.their_options]
                ours, theirs = medians(
                    commands, case.variables, max(rounds // 6, 3) if is_slow else rounds, case.between
                )
                times = f"{ours * 1000:.0f} | {theirs * 1000:.0f} | {ours / theirs:.2f}"
                print(f"| {case.name} | {times} | {case.goal} |", flush=True)


def hip(rounds, _only):
    """The CMake project of the tests, on the line that CMake gives its static program."""
    with fresh_folder():
        driver, *line = workloads.particles("build")
        commands = [driver, f"-B{shim('')}", *line], [driver, *line]
        print("\n| Link | Ours, CPU ms | clang's, CPU ms | Ratio | Goal |\n|---|---|---|---|---|")
        cases = [
            Case("First link, cache off", CACHE_OFF, 1.05),
            Case("First link on a machine, with an empty cache", CACHE_ON, 1.05, empty_cache),
            Case("Relink", CACHE_ON, 0.1),
        ]
        for name, variables, goal, between, *_ in cases:
            ours, theirs = medians(commands, variables, max(rounds // 3, 3), between, cpu_seconds)
            print(f"| {name} | {ours * 1000:.0f} | {theirs * 1000:.0f} | {ours / theirs:.2f} | {goal} |", flush=True)


def size(rounds, _only):
    """The same project with a `main` that calls one of its functions, linked with and without --gc-kernels."""
    with fresh_folder():
        driver, *line = workloads.particles("build", with_sections=True)
        whole = [driver, f"-B{shim('')}", *line, "-o", "whole"]
        print("\n| Called | Kernels | Image, bytes | Ratio | First link, CPU ms | Ratio |\n|---|---|---|---|---|---|")
        declared = '#include "particles.h"\nusing Values = const std::vector<int> &;\n'
        declared += "int first_force(Values), total_distance(Values);\n"
        calls = {"transform": "first_force", "reduction": "energy", "scan": "total_distance", "sort": "in_order"}
        for algorithm, function in calls.items():
            Path("build/main.cpp").write_text(f"{declared}int main() {{ {function}({{1}}); }}")
            local["ninja"]("-C", "build", "main")
            times = medians(
                [[*whole[:-1], "slim", "-Wl,--gc-kernels"], whole], CACHE_ON, max(rounds // 6, 3), measure=first_link
            )
            slim, full = (pylinkwrap.size(name).gpus[0] for name in ("slim", "whole"))
            print(
                f"| A {algorithm} | {len(slim.kernels)} of {len(full.kernels)}"
                f" | {slim.stored_bytes:,} of {full.stored_bytes:,} | {slim.stored_bytes / full.stored_bytes:.2f}"
                f" | {times[0] * 1000:.0f} of {times[1] * 1000:.0f} | {times[0] / times[1]:.2f} |"
            )


def first_link(argv, variables):
    from_scratch(0)
    return cpu_seconds(argv, variables)


def nvcc(rounds, only):
    """The Thrust program of the tests for three architectures, under g++ with us and under nvcc's own link."""
    print("\n| Link | Ours, ms | nvcc's, ms | Ratio | Goal |\n|---|---|---|---|---|")
    for title, code, goals in (("plain", "sm", (1.0, "", 0.5)), ("`-dlto`", "lto", ("", "", ""))):
        if only not in title:
            continue
        with fresh_folder():
            toolkit = Toolkit(CUDA, Path("toolkit").absolute())
            line = [*workloads.thrust_program(toolkit.nvcc, code), "-o", "app"]
            runtime = f"-L{toolkit.libraries}", "-lcudart_static"
            ours = ["g++", f"-B{shim('')}", *line, *runtime, f"-Wl,--cuda-path={CUDA}"]
            theirs = [str(toolkit.nvcc), *gencode("sm_80", "sm_86", "sm_90"), *["-dlto"] * (code == "lto"), *line]
            cases = ("First link", forget_results), ("First link on a machine", empty_cache), ("Relink", str)
            for (name, between), goal in zip(cases, goals, strict=True):
                times = medians([ours, theirs], CACHE_ON, 1 if code == "lto" else max(rounds // 3, 3), between)
                figures = f"{times[0] * 1000:.0f} | {times[1] * 1000:.0f} | {times[0] / times[1]:.2f}"
                print(f"| {name}, {title} | {figures} | {goal} |", flush=True)
            if code == "sm":
                seconds([*theirs[:-1], "dlink.o", "-dlink"], {})
                host, whole = medians([["g++", "dlink.o", *line, *runtime], theirs], {}, max(rounds // 3, 3))
                print(f"| The host link alone | {host * 1000:.0f} | {whole * 1000:.0f} | {host / whole:.2f} | |")


def plain(rounds, _only):
    with fresh_folder():
        linker, *line = wrapper_line(workloads.plain_archives())
        megabytes = sum(path.stat().st_size for path in Path().glob("*.a")) / 1e6
        for name, variables in (("cache on", CACHE_ON), ("cache off", CACHE_OFF)):
            ours, bare = medians([[shim("ld.lld"), *line], [linker, *line]], variables, max(rounds // 3, 3))
            print(f"\nA plain link of {megabytes:.0f} MB of archives, {name}: {ours * 1000:.0f} ms with us,", end=" ")
            print(f"{bare * 1000:.0f} ms with ld.lld alone: {ours / bare:.2f} (goal 1.15)")


def cargo(rounds, _only):
    with fresh_folder():
        Path("Cargo.toml").write_text(
            '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2024"\n[[bin]]\nname = "p"\npath = "p.rs"'
        )
        linkers = {"cc": "cc", "ours": PYLINKWRAP}
        builds = [
            ["cargo", "build", "-q", f"--target-dir={name}", f"--config=target.'cfg(all())'.linker='{path}'"]
            for name, path in linkers.items()
        ]
        plain, ours = medians(
            builds, {}, rounds, lambda number: Path("p.rs").write_text(f'fn main() {{ println!("{number}") }}')
        )
        print(f"\ncargo build after an edit: {plain * 1000:.0f} ms with cc, {ours * 1000:.0f} ms with us")


def growth(_rounds, only):
    sizes = [
        ("objects", workloads.fat_objects, 500),
        ("archive members", workloads.fat_archive, 2000),
        ("kernels", workloads.many_kernels, 5000),
    ]
    cases = [("One small fat object", workloads.fat_objects, (1,))]
    cases += [(f"{count:,} {name}", make, (count,)) for name, make, base in sizes for count in (base, 10 * base)]
    cases += [
        ("One small fat object and a 1 GB host archive", workloads.with_huge_host_archive, ()),
        ("A 500 MB image", workloads.with_huge_image, ()),
    ]
    print("\n| Link | Our CPU time, ms | Our peak resident memory, MB |\n|---|---|---|")
    for name, make, arguments in (case for case in cases if only in case[0]):
        with fresh_folder():
            command = local[sys.executable]["-IS", "-c", SELF_MEASURING][wrapper_line(make(*arguments))[1:]]
            runs = [command.with_env(**CACHE_OFF)().split() for _ in range(5)]
            cpu, memory = (statistics.median(float(run[at]) for run in runs) for at in (0, 1))
            print(f"| {name} | {cpu * 1000:.0f} | {memory:.0f} |", flush=True)


def main():
    parts = {
        "speed": speed,
        "hip": hip,
        "size": size,
        "nvcc": nvcc,
        "incremental": incremental,
        "plain": plain,
        "cargo": cargo,
        "features": features,
        "growth": growth,
        "reading": reading,
        "shrinking": shrinking,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        for variables in (os.environ, local.env):
            variables.update(PYLINKWRAP_CACHE_DIR=f"{home}/cache", XDG_DATA_HOME=home)
        for part in options.parts:
            parts[part](options.rounds, options.only)


if __name__ == "__main__":
    main()
