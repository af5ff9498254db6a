"""Compiles HIP and CUDA without the headers of their SDKs, and asks the vendors' tools about the result."""

from harness import CLANG, CUDA, LLVM, SUPPORT, UNPACKED, need

AMDGPU = "amdgcn-amd-amdhsa"
NEW_DRIVER = ("--offload-new-driver", "-fgpu-rdc", "-nogpuinc", "-nogpulib", "-include", SUPPORT / "gpu.h")
FOR_INTEL = ("-fopenmp", "-fopenmp-targets=spirv64-intel", "-nogpulib", "-O1")
# Debian 12's comgr reads code objects up to version 4.
OLD_CODE_OBJECTS = "-mcode-object-version=4"

CALLER = """
extern __device__ int twice(int);
__device__ int plain = 21;
__constant__ int constant[2] = {3, 4};
extern "C" __global__ void first(int *out) { *out = twice(plain) + constant[*out]; }
int main() {}
"""
CALLEE = """
__device__ int twice(int value) { return 2 * value; }
__global__ void second(int *out) { *out = 7; }
"""


def hip(project, name, source, *flags, arch="gfx90a", clang=CLANG):
    """Compile HIP source as relocatable device code with clang's new driver, and return the name of the object."""
    return project.compile(
        name, source, *NEW_DRIVER, f"--offload-arch={arch}", "-O2", *flags, suffix=".hip", clang=clang
    )


def cuda(project, name, source, *flags, arch="sm_80", clang=CLANG):
    """Compile CUDA source as relocatable device code with clang's new driver, and return the name of the object."""
    need(CUDA / "bin/ptxas")
    own = (f"--offload-arch={arch}", f"--cuda-path={CUDA}", "-O2", "-Wno-unknown-cuda-version")
    return project.compile(name, source, *NEW_DRIVER, *own, *flags, suffix=".cu", clang=clang)


def recorder(project):
    """Build the stand-in runtime that prints each registration call, and return the options that link it."""
    project.run("gcc", "-shared", "-fPIC", SUPPORT / "recorder.c", "-o", "librecorder.so")
    return "-L.", "-lrecorder"


def images(project, name="app"):
    """Return the bytes of each image in a file."""
    return [
        (project / path).read_bytes() for path in project.run("pylinkwrap", "extract", name, "-o", "out").out.split()
    ]


def section(project, name, file="app"):
    """Write one section of a file to `section.bin`, and return that name."""
    project.run(LLVM / "llvm-objcopy", f"--dump-section={name}=section.bin", file, "/dev/null")
    return "section.bin"


def comgr(project, file, *arguments):
    """Return the image's target as AMD's comgr reads it. Fail unless comgr finds every symbol that is named."""
    return project.run("python", SUPPORT / "comgr.py", file, *arguments).out.strip()


def openmp_for(arch):
    """Return the options to compile OpenMP for a GPU, and the options to link it with LLVM 22's device runtime."""
    triple = "nvptx64-nvidia-cuda" if arch.startswith("sm_") else AMDGPU
    need(runtime := UNPACKED / "ompdevice" / triple)
    own = (f"--cuda-path={CUDA}", "-foffload-lto") if triple != AMDGPU else ()
    compiling = "-fopenmp", f"--offload-arch={arch}", "-nogpulib", "-nogpuinc", "-O2", "-w", *own
    return compiling, (*compiling, "-Xoffload-linker", f"-L{runtime}", "-Xoffload-linker", "-lompdevice")
