"""Each feature through each interface, on a small input and on one that is ten times as large."""

import itertools
import os
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import workloads
from emulator_harness import HIP_FLAGS, HIP_RUNTIME
from harness import CUDA, ROCM
from nvidia_harness import Toolkit
from plumbum import local
from timing import CACHE_ON, PYLINKWRAP, cpu_seconds, fresh_folder, medians, shim

CLANG = "clang++-22"
HIP = [*map(str, HIP_FLAGS), "--no-offload-new-driver", "--offload-arch=gfx90a,gfx1100", "-O2"]
RUNTIME = (*HIP_RUNTIME, f"-Wl,-rpath,{ROCM}/lib")
HIP_LINK = ["--hip-link", "-fgpu-rdc", "--offload-arch=gfx90a,gfx1100", "-no-hip-rt"]
KERNEL = """__global__ void NAME_kernel(int *out) { *out = 1; }
extern "C" int NAME() { NAME_kernel<<<1, 1>>>(nullptr); return 0; }"""
LIBRARY_CALL = "import pylinkwrap, sys; getattr(pylinkwrap, sys.argv[1])({})"


class Link(NamedTuple):
    """The link of one workload. `reference` is the link without pylinkwrap, if that is not simply the same line."""

    driver: str
    arguments: list
    options: tuple = ()
    reference: list | None = None


def clones(count, *flags, suffix=".hip", compiler=workloads.clang):
    """Return objects with one kernel each. Their ids are changed too, so that they can be linked together."""
    Path(f"k00000{suffix}").write_text(KERNEL.replace("NAME", "k00000"))
    compiler(*flags, "-c", f"k00000{suffix}", "-o", "model.o")
    content = Path("model.o").read_bytes()
    unit_id = content.partition(b"__hip_cuid_")[2].partition(b"\0")[0]

    names = [f"k{number:05}" for number in range(count)]
    for number, name in enumerate(names):
        renamed = content.replace(b"k00000", name.encode())
        if unit_id:
            renamed = renamed.replace(unit_id, b"%0*x" % (len(unit_id), number))
        Path(f"{name}.o").write_bytes(renamed)
    return names


def objects(names):
    return [f"{name}.o" for name in names]


def ordinary_hip(count, *options):
    names = clones(count, *HIP, "-fPIC")
    return Link(CLANG, ["-fuse-ld=lld", workloads.main_calling(names[:1]), *objects(names), *RUNTIME], options)


def one_member_used(count):
    names = clones(count, *HIP, "-fPIC")
    inputs = workloads.main_calling(names[:1]), workloads.archive("libk.a", names)
    return Link(CLANG, ["-fuse-ld=lld", *inputs, *RUNTIME], ("--offload-arch=gfx90a",))


def nvcc_objects(count):
    toolkit = Toolkit(CUDA, Path("toolkit").absolute())
    flags = "-dc", "-arch=sm_80", "--no-compress", "-Xcompiler=-fPIC"
    names = clones(count, *flags, suffix=".cu", compiler=local[str(toolkit.nvcc)])
    inputs = [workloads.main_calling(names[:1]), *objects(names)]
    reference = [str(toolkit.nvcc), "-arch=sm_80", "-cudart=shared", *inputs]
    return Link("g++", [*inputs, f"-L{toolkit.libraries}", "-lcudart"], (f"--cuda-path={CUDA}",), reference)


def hip_link_with_host_objects(count):
    kernels = objects(clones(1, *HIP, "-fgpu-rdc", "-fPIC"))
    host_objects = objects(workloads.clones("h", count, "int NAME(void) { return 1; }"))
    return Link(CLANG, [*HIP_LINK, workloads.main_calling([]), *kernels, *host_objects, *RUNTIME])


def regions_in_one_file(count):
    text = "".join(workloads.KERNEL.replace("NAME", f"region{number}") for number in range(count))
    inputs = workloads.compile_text("regions.c", text, *workloads.OFFLOAD), workloads.main_calling(["region0"])
    return Link("clang-22", [*workloads.OFFLOAD, *inputs], ("--gc-kernels",))


def openmp_objects(count, *flags, options=()):
    return Link("clang-22", [*workloads.fat_objects(count), *flags], options)


# For each workload: its title, the size of its small input, and what makes its link for a size.
LINKS: list[tuple[str, int, Callable[[int], Link]]] = [
    ("HIP objects without relocatable code", 300, ordinary_hip),
    ("The same with `--offload-arch`", 300, lambda count: ordinary_hip(count, "--offload-arch=gfx90a")),
    ("The same with `--compress`", 300, lambda count: ordinary_hip(count, "--compress")),
    ("`--offload-arch`, archive members, one used", 300, one_member_used),
    ("nvcc's objects", 60, nvcc_objects),
    ("`--hip-link`, host objects", 100, hip_link_with_host_objects),
    ("`--gc-kernels`, OpenMP regions in one file", 300, regions_in_one_file),
    ("OpenMP objects", 100, openmp_objects),
    ("The same with `--export-device-code`", 100,
     lambda count: openmp_objects(count, "-shared", options=("--export-device-code",))),
]  # fmt: skip
# The command line of each command, and the arguments of the library's function if there is one.
COMMANDS = {
    "inspect": (["--json", "app"], "'app'"),
    "size": (["app"], "'app'"),
    "verify": (["app"], "'app'"),
    "shrink": (["app", "-o", "small"], "'app', 'small'"),
    "extract": (["app", "-o", "images"], None),
}


def interfaces(link):
    """Return the commands for a link without pylinkwrap, through the shims, under `run`, by hand and from Python."""
    Path("link.rsp").write_text("\n".join([*map(str, link.arguments), "-o", "app"]))
    by_hand = [f"--linker-path={link.driver}", *link.options, "@link.rsp"]
    return [
        [*link.reference, "-o", "app"] if link.reference else [link.driver, "@link.rsp"],
        [link.driver, f"-B{shim('')}", "@link.rsp", *(f"-Wl,{option}" for option in link.options)],
        [PYLINKWRAP, "run", *link.options, link.driver, "@link.rsp"],
        [PYLINKWRAP, *by_hand],
        [sys.executable, "-c", LIBRARY_CALL.format("sys.argv[2:]"), "link", *by_hand],
    ]


def links(rounds, only):
    print("\n| Relink, CPU ms | Inputs | Reference | Shims | `run` | By hand | Library | Shims over reference |")
    print("|---|---|---|---|---|---|---|---|")
    for (title, small, make), factor in itertools.product(LINKS, (1, 10)):
        if only in title:
            with fresh_folder():
                times = medians(interfaces(make(small * factor)), CACHE_ON, max(rounds // 10, 1), measure=cpu_seconds)
            figures = " | ".join(f"{time * 1000:.0f}" for time in times)
            print(
                f"| {title * (factor == 1)} | {small * factor:,} | {figures} | {times[1] / times[0]:.2f} |", flush=True
            )


def first_link_of_many_objects(rounds, only):
    """Time a link in which every object is new, so that the kernels of each have to be checked."""
    if only not in "first link of many objects":
        return

    def touch_objects(_number):
        for path in Path().glob("*.o"):
            path.touch()

    with fresh_folder():
        reference, with_shims, *_ = interfaces(ordinary_hip(3000))
        ours, theirs = medians([with_shims, reference], CACHE_ON, max(rounds // 10, 1), touch_objects, cpu_seconds)
    print(f"\nFirst link of 3,000 HIP objects, CPU ms: {ours * 1000:.0f} over {theirs * 1000:.0f}: {ours / theirs:.1f}")


def commands(rounds, only):
    print("\n| Command, CPU ms | Images | Command line | Library |\n|---|---|---|---|")
    for count in 250, 2500:
        with fresh_folder():
            cpu_seconds(interfaces(ordinary_hip(count))[0], {})
            for name, (arguments, call) in COMMANDS.items():
                if only in name:
                    ways = [["sh", "-c", f'exec "$@" >{os.devnull}', "sh", PYLINKWRAP, name, *arguments]]
                    ways += [[sys.executable, "-c", LIBRARY_CALL.format(call), name]] if call else []
                    times = medians(ways, CACHE_ON, max(rounds // 10, 1), measure=cpu_seconds)
                    figures = " | ".join(f"{time * 1000:.0f}" for time in times)
                    print(f"| `{name}` | {2 * count:,} | {figures} |", flush=True)


def run_after_shims(rounds, only):
    """Time the first link under `run`, on a machine that has linked the same program with -B."""
    if only not in "first link under run":
        return
    with fresh_folder():
        driver, *line = workloads.particles("build")
        relinks = []
        first_runs = []
        for _ in range(max(rounds // 10, 1)):
            local[PYLINKWRAP]("cache", "clear")
            cpu_seconds([driver, f"-B{shim('')}", *line], CACHE_ON)
            relinks.append(cpu_seconds([driver, f"-B{shim('')}", *line], CACHE_ON))
            first_runs.append(cpu_seconds([PYLINKWRAP, "run", driver, *line], CACHE_ON))
        relink, first_run = (1000 * statistics.median(times) for times in (relinks, first_runs))
        print(
            f"\nrocThrust, CPU ms: {relink:.0f} to relink with -B, and {first_run:.0f} for the first link under `run`"
        )


def features(rounds, only):
    for part in links, first_link_of_many_objects, commands, run_after_shims:
        part(rounds, only)
