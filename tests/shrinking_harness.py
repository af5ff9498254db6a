"""Sources and questions that the tests of pruning and compression share."""

import re

from emulator_harness import hip_object
from harness import CUDA

OLD = "--no-offload-new-driver"
AMD_GPUS = "gfx90a,gfx1030,gfx1100"
MAIN = 'int printf(const char *, ...), a(void), b(void), c(void); int main() { printf("%d", a() + b() + c()); }'
VALUES = {"a": 1, "b": 20, "c": 300}  # so the program prints 321


def source_of(name):
    """Return a source whose function `name` gets its value from a kernel. A table makes each image 16 KiB larger."""
    return f"""
    __device__ int {name}_table[4096] = {{{VALUES[name]}}};
    __global__ void {name}_kernel(int *out) {{ *out = {name}_table[0]; }}
    extern "C" int {name}() {{ int *out = mapped<int>(1); {name}_kernel<<<1, 1>>>(out); finish(); return *out; }}
    """


def hip_objects(project, *flags, arch=AMD_GPUS):
    """Compile a.o, b.o and c.o with a linked bundle each, and return their names."""
    return [hip_object(project, name, source_of(name), OLD, *flags, arch=arch, rdc=False) for name in VALUES]


def nvcc_objects(project, toolkit, *flags, mode="-c"):
    """Compile a.o, b.o and c.o with nvcc, and return their names."""
    return [toolkit.compile(project, name, source_of(name), *flags, mode=mode) for name in VALUES]


def images_in(project, name):
    """Return the GPU and the form of each linked image in a file, such as "sm_80 elf", in alphabetical order."""
    return sorted(f"{image['arch']} {image['format']}" for image in project.inspect(name)["images"])


def listed_by_cuobjdump(project, name):
    """Return the images that cuobjdump finds in a file, such as "sm_80.cubin", in alphabetical order."""
    listing = project.attempt(CUDA / "bin/cuobjdump", "--all-fatbin", "-lelf", "-lptx", name).out
    return sorted(re.findall(r"sm_\w+\.(?:cubin|ptx)", listing))


def size_of(project, name):
    """Return the size of a file in bytes."""
    return (project / name).stat().st_size
