"""Generated inputs for the benchmark. Each function returns clang's link arguments."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from plumbum import local

OFFLOAD = ["-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu"]
HIP = [
    "--offload-new-driver",
    "-fgpu-rdc",
    "-nogpuinc",
    "-nogpulib",
    "-O3",
    "--offload-arch=gfx908,gfx90a,gfx1030,gfx1100",
]
SUPPORT = Path(__file__).resolve().parent.parent / "support"
KERNEL = "int NAME(void) { int r = 0;\n#pragma omp target map(tofrom : r)\nr = 1;\nreturn r; }\n"

clang, ar = local["clang-22"], local["llvm-ar-22"]


def compile_text(name, text, *flags):
    Path(name).write_text(text)
    clang("-fPIC", "-c", name, "-o", f"{Path(name).stem}.o", *flags)
    return f"{Path(name).stem}.o"


def main_calling(names, constant=0):
    declared = "".join(f"int {name}(void);" for name in names)
    return compile_text(
        "main.c", f"{declared}\nint main(void) {{ return {constant}{''.join(f'+{n}()' for n in names)}; }}"
    )


def clones(prefix, count, text, *flags, suffix=".c"):
    """Objects that differ only in a name. Editing bytes is far quicker than compiling each."""
    model = f"{prefix}00000"
    content = Path(compile_text(model + suffix, text.replace("NAME", model), *flags)).read_bytes()
    names = [f"{prefix}{number:05}" for number in range(count)]
    for name in names:
        Path(f"{name}.o").write_bytes(content.replace(model.encode(), name.encode()))
    return names


def archive(name, members):
    Path("members.rsp").write_text("\n".join(f"{member}.o" for member in members))
    ar("rcs", name, "@members.rsp")
    return name


def no_device_code():
    return [*OFFLOAD, main_calling([])]


def fat_objects(count):
    names = clones("k", count, KERNEL, *OFFLOAD)
    return [*OFFLOAD, main_calling(names[:1]), *(f"{name}.o" for name in names)]


def fat_archive(members):
    """A tenth of the members are fat, and a tenth of those are used."""
    fat, plain = (
        clones("k", members // 10, KERNEL, *OFFLOAD),
        clones("p", members - members // 10, "int NAME(void) { return 1; }"),
    )
    direct = clones("d", 1, KERNEL, *OFFLOAD)[0]  # without it, LLVM's wrapper would link no device code at all
    return [
        *OFFLOAD,
        main_calling(fat[::10]),
        f"{direct}.o",
        archive("libk.a", sorted(fat + plain, key=lambda name: name[1:])),
    ]


def many_kernels(count):
    names = clones("k", count // 500, "".join(KERNEL.replace("NAME", f"NAME_{n}") for n in range(500)), *OFFLOAD)
    return [*OFFLOAD, main_calling([]), *(f"{name}.o" for name in names)]


def hip_for_four_gpus():
    objects = []
    for file in range(6):
        text = f"extern __device__ float mix{(file + 1) % 6}(float);\n"
        text += f"__device__ float mix{file}(float x) {{ return x * {file}.5f + 1 / (x + 3); }}\n"
        for kernel in range(6):
            text += f"""__global__ void k{file}_{kernel}(float *p, int n) {{ float sum = 0;
            #pragma unroll
            for (int i = 0; i < 24; i++) sum += p[i * n] > sum ? mix{(file + 1) % 6}(p[i + {kernel}]) : sum / p[n - i];
            *p = sum; }}\n"""
        objects.append(compile_text(f"h{file}.hip", text, *HIP, "-include", SUPPORT / "gpu.h"))
    clang("-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "librecorder.so")
    return ["--hip-link", "-no-hip-rt", *HIP, main_calling([]), *objects, "-L.", "-lrecorder"]


HIP_FILE = """
extern __device__ float mix{following}(float);
__device__ float bias{number} = {number};
__device__ float mix{number}(float x) {{ __attribute__((shared)) float ring[64];
  ring[__builtin_amdgcn_workitem_id_x()] = x;
  return ring[3] * {constant}.5f + bias{number} / (x + 3); }}
template <int K> __global__ void k{number}(float *p, int n) {{ float sum = 0;
#pragma unroll
  for (int i = 0; i < 24; i++) sum += p[i * n] > sum ? mix{following}(p[i + K]) : mix{number}(sum / p[n - i]);
  *p = sum; }}
template __global__ void k{number}<1>(float *, int);
template __global__ void k{number}<2>(float *, int);
template __global__ void k{number}<3>(float *, int);
"""
ONE_GPU = [*HIP[:-1], "--offload-arch=gfx90a"]


def hip_file(number, count, constant=0):
    """Its kernels call its own function and the next file's, so an edit reaches two files."""
    text = HIP_FILE.format(number=number, following=(number + 1) % count, constant=constant)
    return compile_text(f"h{number}.hip", text, *ONE_GPU, "-include", SUPPORT / "gpu.h")


def hip_files(count):
    clang("-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "librecorder.so")
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda number: hip_file(number, count), range(count)))
    return ["--hip-link", "-no-hip-rt", *ONE_GPU, main_calling([]), *objects, "-L.", "-lrecorder"]


CPP_FILE = """
#include <map>
#include <regex>
#pragma omp begin declare target
extern "C" void LLVMGetVersion(unsigned *, unsigned *, unsigned *);
#pragma omp end declare target
extern "C" int NAME(void) {
  std::map<std::string, std::regex> rules = {{"word", std::regex("(\\\\w+)-NAME")}};
  unsigned major = std::regex_replace(std::string("a-NAME"), rules["word"], "$1").size();
#pragma omp target map(tofrom : major)
  LLVMGetVersion(&major, 0, 0);
  return major;
}
"""


def cpp_application():
    """24 objects of thousands of sections. Their kernels call libLLVM, which has 60,000 symbols."""
    first, *names = clones("part", 25, CPP_FILE, *OFFLOAD, "-g", suffix=".cc")
    archives = [archive(f"lib{number}.a", names[number::3]) for number in range(3)]
    libraries = ["-L/usr/lib/llvm-22/lib", "-lLLVM-22", "-lstdc++"]
    return [*OFFLOAD, main_calling([first, *names]), f"{first}.o", *archives, *libraries]


def plain_archives():
    """Some 570 MB of C++ with debug information, all of it linked, and no device code."""
    names = clones("part", 200, CPP_FILE, "-g", suffix=".cc")
    archives = [archive(f"lib{number}.a", names[number::4]) for number in range(4)]
    for name in names:
        os.unlink(f"{name}.o")
    return [main_calling(names), *archives, "-L/usr/lib/llvm-22/lib", "-lLLVM-22", "-lstdc++"]


def with_huge_host_archive():
    names = clones("big", 2000, "const char NAME[500000] = {1};")
    library = archive("libbig.a", names)
    for name in names:
        os.unlink(f"{name}.o")
    return [*fat_objects(1), library]


def with_huge_image():
    blob = compile_text(
        "blob.s", '.section .rodata\n.globl blob\nblob: .fill 500000000, 1, 1\n.section .note.GNU-stack,""\n'
    )
    return [*fat_objects(1), f"-Wl,--device-input=x86_64-pc-linux-gnu={blob}"]


def thrust_program(nvcc, code):
    """tests/gpu/thrust with its sort, scan and reduction for three types. `code` is sm or lto."""
    folder = SUPPORT.parent / "gpu/thrust"
    flags = ["-O3", "-dc", *(f"-gencode=arch=compute_{sm},code={code}_{sm}" for sm in (80, 86, 90))]
    files = {name: [folder / f"{name}.cu"] for name in ("main", "scramble")}
    for element in ("int", "float", "double"):  # nvcc derives an object's id from the name of its source
        files[element] = [f"-DELEMENT={element}", shutil.copy(folder / "statistics.cu", f"{element}.cu")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda name: local[str(nvcc)](*flags, *files[name], "-o", f"{name}.o"), files))
    return [f"{name}.o" for name in files]
