"""Generated inputs for the benchmark. Each function returns clang's link arguments."""

import os
import shlex
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from emulator_harness import WITH_HEADERS, particles_settings
from gpu_harness import openmp_for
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
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return hip_line(*pool.map(lambda number: hip_file(number, count), range(count)))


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
    """tests/cuda/thrust with its sort, scan and reduction for three types. `code` is sm or lto."""
    folder = SUPPORT.parent / "cuda/thrust"
    flags = ["-O3", "-dc", *(f"-gencode=arch=compute_{sm},code={code}_{sm}" for sm in (80, 86, 90))]
    files = {name: [folder / f"{name}.cu"] for name in ("main", "scramble")}
    for element in ("int", "float", "double"):  # nvcc derives an object's id from the name of its source
        files[element] = [f"-DELEMENT={element}", shutil.copy(folder / "statistics.cu", f"{element}.cu")]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda name: local[str(nvcc)](*flags, *files[name], "-o", f"{name}.o"), files))
    return [f"{name}.o" for name in files]


def particles(checkout, *, with_small_file=False, with_sections=False, with_debug_information=False):
    """A copy of the tests' CMake project, built. Returns the line that links its static program from here."""
    source = shutil.copytree(SUPPORT.parent / "hip/particles", Path(checkout).absolute())
    if with_small_file:  # first on the line, where its weak functions win
        shutil.copy(Path(__file__).with_name("bounds.hip"), source)
        settings = (
            (source / "CMakeLists.txt").read_text().replace("main OBJECT main.cpp", "main OBJECT bounds.hip main.cpp")
        )
        (source / "CMakeLists.txt").write_text(settings)
    if with_sections:
        with open(source / "statistics.hip", "a") as statistics:
            statistics.write(Path(__file__).with_name("algorithms.hip").read_text())
        settings = (source / "CMakeLists.txt").read_text()
        (source / "CMakeLists.txt").write_text(
            settings.replace("add_compile_options(", "add_compile_options(-ffunction-sections -fdata-sections ")
        )
    debug = ["-DCMAKE_BUILD_TYPE=Debug"] if with_debug_information else []
    local["cmake"](*particles_settings(source), *debug, f"-B{source}")
    local["ninja"]("-C", source, "particles_static")
    printed = local["ninja"]("-C", source, "-t", "commands", "particles_static").splitlines()[-1]
    words = (word for word in shlex.split(printed) if word not in (":", "&&"))
    return [str(source / word) if (source / word).is_file() else word for word in words]


def small_files_with_real_headers(count=6):
    """Return clang's link of files that each include AMD's headers, and have one small kernel with an assertion."""
    flags = *WITH_HEADERS, "-O3", "-fgpu-rdc", "--offload-arch=gfx90a"
    text = Path(__file__).with_name("bounds.hip").read_text()
    headers = f"-I{SUPPORT.parent}/hip/particles"
    files = [compile_text(f"b{n}.hip", text.replace("clamp", f"clamp{n}"), headers, *flags) for n in range(count)]
    return ["clang++-22", *flags, "--hip-link", "-Wl,--allow-shlib-undefined", main_calling([]), *files]


def physics(name, number, steps, attribute=""):
    """A function with loops, tables and divisions, of about 40 instructions a step."""
    body = "".join(
        f"for (int i = 0; i < n; i++) {{ double d = p[i + {step}] - x;"
        f" x += d > {number}.5 ? d / (p[n - i] + {step}) : d * x;"
        f" if (x < {step}) p[i] = x * x + {number}; }}\n"
        for step in range(steps)
    )
    return f"__device__ {attribute} double {name}(double *p, int n, double x) {{ {body} return x; }}\n"


def compile_hip(name, text):
    return compile_text(f"{name}.hip", text, *ONE_GPU, "-include", SUPPORT / "gpu.h")


def hip_line(*objects):
    clang("-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "librecorder.so")
    return ["--hip-link", "-no-hip-rt", *ONE_GPU, main_calling([]), *objects, "-L.", "-lrecorder"]


def stage(number, constant=0):
    return compile_hip(f"stage{number}", physics(f"stage{number}", number + constant, 60))


def one_kernel(count=14):
    """As in Quicksilver, one kernel reaches all other files."""
    declared = "".join(f"__device__ double stage{number}(double *, int, double);" for number in range(1, count))
    calls = "".join(f"x = stage{number}(p, n, x);" for number in range(1, count))
    kernel = (
        f"{declared} __global__ void track(double *p, int n) {{ double x = *p; while (x < n) {{ {calls} }} *p = x; }}"
    )
    return hip_line(compile_hip("track", kernel), *map(stage, range(1, count)))


def over_a_library(count=20, functions=30):
    """Each small file's kernel calls the library's one entry, which reaches all of it."""
    never = "__attribute__((noinline))"
    library = "".join(physics(f"part{number}", number, 16, never) for number in range(functions))
    calls = "".join(f"x = part{number}(p, n, x);" for number in range(functions))
    library += f"__device__ {never} double solve(double *p, int n, double x) {{ {calls} return x; }}"
    user = "__device__ double solve(double *, int, double);"
    user += "__global__ void k{0}(double *p) {{ *p = solve(p, {0}, p[1]); }}"
    return hip_line(*(compile_hip(f"user{n}", user.format(n)) for n in range(count)), compile_hip("library", library))


def chained(number):
    """Five kernels over a counter that all libraries share."""
    text = "__device__ int count;" if number == 0 else "extern __device__ int count;"
    for kernel in range(5):
        text += physics(f"step{number}_{kernel}", number + kernel, 16, "static")
        text += f"__global__ void k{number}_{kernel}(double *p) {{ *p = step{number}_{kernel}(p, count++, p[1]); }}"
    return compile_hip(f"chain{number}", text)


OPENMP_FILE = """
#pragma omp begin declare target
double mix{following}(double);
double mix{number}(double x) {{ return x * 2.5 + {number} / (x + 3); }}
#pragma omp end declare target
"""
OPENMP_KERNEL = """
void run{number}_{kernel}(double *p, int n) {{
#pragma omp target teams distribute parallel for map(p[0 : n])
  for (int i = 1; i < n - 1; i++) p[i] = mix{following}(p[i - 1] + p[i + {kernel}]) * {constant}.25;
}}
"""


def openmp_file(number, count, kernels, constant=0):
    """Its kernels call the next file's function, so an edit reaches two files."""
    names = {"number": number, "following": (number + 1) % count, "constant": constant}
    text = OPENMP_FILE.format(**names) + "".join(OPENMP_KERNEL.format(**names, kernel=at + 1) for at in range(kernels))
    return compile_text(f"o{number}.c", text, *openmp_for("gfx90a")[0])


def openmp_files(count, kernels):
    return [
        *openmp_for("gfx90a")[1],
        main_calling([]),
        *(openmp_file(number, count, kernels) for number in range(count)),
    ]
