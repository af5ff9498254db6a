"""Incremental links against LLVM's full link, in CPU time, and what their kernels need against a full link's."""

import gc
import itertools
import json
import os
import shlex
import statistics
import time
from pathlib import Path

import workloads
from plumbum import local
from timing import CACHE_ON, PYLINKWRAP, cpu_seconds, forget_results, fresh_folder, medians, seconds, shim, wrapper_line

from pylinkwrap.incremental.calls import Calls, Separation
from pylinkwrap.incremental.parts import divide
from pylinkwrap.incremental.program import BitcodeFile, WholeProgram
from pylinkwrap.ir.graph_reader import read_graph
from pylinkwrap.ir.module import Module

EDITS = itertools.count(1)
RESOURCES = ("vgprs", "sgprs", "scratch_bytes")


class Table:
    def __init__(self, rounds):
        self._rounds, self.resources = max(rounds // 10, 1), []
        print("\n| Link | Ours, CPU ms | LLVM's, CPU ms | Ratio | Goal |\n|---|---|---|---|---|")

    def row(self, name, goal, ours, theirs, between, mode="incremental"):
        variables = {**CACHE_ON, "PYLINKWRAP_DEVICE_LTO": mode}
        own, reference = medians([ours, theirs], variables, self._rounds, between, cpu_seconds)
        print(f"| {name} | {own * 1000:.0f} | {reference * 1000:.0f} | {own / reference:.2f} | {goal} |", flush=True)

    def compare(self, name, command):
        """The largest of each resource over the kernels, and how many kernels need more than after a full link."""
        kernels = {}
        for mode in ("full", "incremental", "off"):
            seconds([*command, "-o", "compared"], {"PYLINKWRAP_DEVICE_LTO": mode})
            (image,) = json.loads(local[PYLINKWRAP]("inspect", "--json", "compared"))["files"][0]["images"]
            kernels[mode] = {each["host_name"]: [each[field] for field in RESOURCES] for each in image["kernels"]}
        for mode, own in kernels.items():
            most = " | ".join(map(str, map(max, zip(*own.values(), strict=True))))
            more = sum(any(a > b for a, b in zip(own[key], kernels["full"][key], strict=True)) for key in own)
            self.resources.append(f"| {name}, `{mode}` | {most} | {more} of {len(own)} |")


def from_scratch(_number):
    """As on a machine that has linked other programs."""
    forget_results(0)
    local["rm"]("-rf", Path(os.environ["PYLINKWRAP_CACHE_DIR"], "scans"))


def both(arguments):
    wrapper, *line = wrapper_line(arguments)
    return [shim(), *line], [wrapper, *line]


def real_headers(table):
    def commands(checkout):
        driver, *line = workloads.particles(checkout, with_small_file=True)
        return [driver, f"-B{shim('')}", *line], [driver, *line]

    def edit(file, text, target):
        source = Path("one", file)
        source.write_text(source.read_text().replace(text, f"{text} + {next(EDITS)}", 1))
        local["ninja"]("-C", "one", target)

    def as_the_first_checkout_left_it(_number):
        local["rm"]("-rf", cache)
        local["cp"]("-a", "shared-cache", cache)

    first, second, cache = commands("one"), commands("another"), os.environ["PYLINKWRAP_CACHE_DIR"]
    table.row("rocThrust, first link", "", *first, from_scratch)
    local["cp"]("-a", cache, "shared-cache")
    table.row("rocThrust, first link in a second checkout", 0.3, *second, as_the_first_checkout_left_it)
    table.row("rocThrust, a small file is edited", 0.15, *first, lambda _: edit("bounds.hip", "limit - 1", "main"))
    inlined = "forces.hip", "position / 8", "libforces_static.a"
    table.row("rocThrust, a function that all kernels inline is edited", "", *first, lambda _: edit(*inlined))
    table.compare("rocThrust", first[0])


def host_edit(table):
    driver, *line = workloads.particles("debug", with_debug_information=True)

    def edit(_number):
        with open("debug/statistics.hip", "a") as source:
            source.write(f"int host_function{next(EDITS)}() {{ return 0; }}\n")
        local["ninja"]("-C", "debug", "libsolver_static.a")

    commands = [driver, f"-B{shim('')}", *line], [driver, *line]
    table.row("rocThrust with `-g`, default mode, host code is edited", 0.15, *commands, edit, "full")


def small_project(table):
    driver, *line = workloads.small_files_with_real_headers()
    commands = [driver, f"-B{shim('')}", *line], [driver, *line]
    table.row("Six small files with real headers, first link", 1.3, *commands, from_scratch)


def one_kernel(table):
    commands = both(workloads.one_kernel())
    for mode, goal in (("incremental", 0.2), ("off", 0.2)):
        name = f"One kernel over 14 files, one edited, `{mode}`"
        table.row(name, goal, *commands, lambda _: workloads.stage(7, next(EDITS)), mode)
    table.compare("One kernel", commands[0])


def library(table):
    commands = both(workloads.over_a_library())
    table.row("20 small files over a large library, first link", 2, *commands, from_scratch)
    table.compare("The library", commands[0])


def openmp(table):
    for kernels, title in (1, "OpenMP, 30 tiny files"), (4, "OpenMP, 30 files"):
        commands = both(workloads.openmp_files(30, kernels))

        def edit(_number, kernels=kernels):
            workloads.openmp_file(7, 30, kernels, next(EDITS))

        table.row(f"{title}, first link", "", *commands, from_scratch)
        table.row(f"{title}, one edited", 0.3, *commands, edit)
    table.compare("OpenMP", commands[0])


def libraries(table):
    """LLVM cannot share device code, so its time is that of the static link of the same objects."""
    objects = [workloads.chained(number) for number in range(10)]
    line = workloads.hip_line()
    wrapper, *static = wrapper_line([*line, *objects])
    script = []
    for number, own in enumerate(objects):
        earlier = [f"-lchain{number - 1}"] * bool(number)
        arguments = wrapper_line([*line[: line.index("main.o")], "-shared", own, *line[-2:], *earlier])[1:]
        script.append(shlex.join([shim(), "--export-device-code", *arguments, "-o", f"libchain{number}.so"]))
    chain = ["/bin/sh", "-ec", "\n".join(script)]
    for mode in ("full", "incremental"):
        table.row(f"A chain of ten libraries, all links, `{mode}`", "", chain, [wrapper, *static], from_scratch, mode)


def dividing(_table):
    """Each file has 50 inline functions that all share, and calls the next file, so that they also form one chain."""
    shared = "".join(
        f"inline __device__ __attribute__((noinline)) int shared{n}(int v) {{ return v * v + {n}; }}" for n in range(50)
    )
    own = "__device__ int NEXT(int); __device__ int THIS(int v) { return v ? NEXT(v - 1) + 1 : 0; }"
    kernel = f"__global__ void kTHIS(int *p) {{ *p = THIS(*p) {''.join(f'+ shared{n}(p[{n}])' for n in range(50))}; }}"
    flags = *workloads.ONE_GPU, "-include", workloads.SUPPORT / "gpu.h", "--offload-device-only", "-S", "-emit-llvm"
    text = Path(workloads.compile_text("model.hip", shared + own + kernel, *flags)).read_text()

    def taken(count):
        texts = (text.replace("THIS", f"{n:04}").replace("NEXT", f"{min(n + 1, count - 1):04}") for n in range(count))
        graphs = (read_graph(Module(each.encode())) for each in texts)
        files = [BitcodeFile(graph, str(n), (0, f"{n:04}", "")) for n, graph in enumerate(graphs)]
        times = []
        for _ in range(3):
            start, program = time.process_time(), WholeProgram(files)
            assert len(divide(program, Calls(program, Separation.LARGE), [file.label for file in files])) > count / 10
            times.append(time.process_time() - start)
        return statistics.median(times)

    gc.disable()  # as in a link
    few, many = taken(300), taken(3000)
    gc.enable()
    print(f"| Dividing 3,000 files, and 300 | {many * 1000:.0f} | {few * 1000:.0f} | {many / few:.1f} | 12 |")


def incremental(rounds, only):
    table = Table(rounds)
    for part in (real_headers, host_edit, small_project, one_kernel, library, openmp, libraries, dividing):
        if only in part.__name__:
            with fresh_folder():
                part(table)
    print("\n| Program and mode | VGPRs | SGPRs | Scratch | Kernels that need more |\n|---|---|---|---|---|")
    print("\n".join(table.resources))
