"""Builds and runs programs whose libraries share device code. The same source serves every device."""

from emulator_harness import HIP_FLAGS, HIP_RUNTIME
from harness import CUDA, OFFLOAD, ROCM, SUPPORT, need
from nvidia_harness import HEADER

EXPORT = "--export-device-code"
HIP = "-fgpu-rdc", "--offload-arch=gfx90a"
FLAGS = {"cpu": OFFLOAD, "hip": (*HIP_FLAGS, *HIP), "hip's default driver": (*HIP_FLAGS[1:], *HIP)}
DECLARATIONS = """DEVICE(extern __device__ int counter; __device__ int bump(int), twice(), thrice(), pure(int);)
extern "C" { int in_base(), in_left(), in_right(), in_pure(), in_plugin(); }
"""
BASE = """DEVICE(__device__ int counter = 1; __device__ int bump(int by) { return counter += by; })
KERNEL(in_base, bump(1))"""
LEFT = "DEVICE(__device__ int twice() { return bump(counter); }) KERNEL(in_left, bump(10))"
RIGHT = "DEVICE(__device__ int thrice() { return bump(2 * counter); }) KERNEL(in_right, bump(100))"
PURE = """DEVICE(static __device__ const int table[] = {5, 7, 9}; __device__ int pure(int at) { return table[at]; })
KERNEL(in_pure, pure(0))"""
LOADER = """import ctypes, _ctypes, sys
loaded = {}
for step in sys.argv[1:]:
    name, _, function = step.partition(":")
    if name not in loaded:
        loaded[name] = ctypes.CDLL(f"./lib{name}.so")
    if function == "close":
        # HIP's event thread takes the loader's lock on its first callback, and would deadlock with dlclose.
        if hasattr(library := loaded[name], "hipLaunchHostFunc"):
            library.hipLaunchHostFunc(None, library.getpid, None), library.hipDeviceSynchronize()
        _ctypes.dlclose(loaded.pop(name)._handle)
    else:
        print(getattr(loaded[name], function)(), end=" ", flush=True)
"""


def printing(*expressions):
    """Return the source of a `main` that prints the value of each expression."""
    return "int main() {" + "".join(f'printf("%d ", {expression});' for expression in expressions) + "}"


class Modules:
    """Builds programs and shared libraries for one device. `gpu` is the fixture that runs that device's programs.

    For the device "nvcc", `toolkit` is the CUDA installation.
    """

    def __init__(self, project, gpu, device, toolkit=None):
        self.project, self._gpu, self._device, self._toolkit = project, gpu, device, toolkit
        self._runtime = ("-lstdc++",) if device == "cpu" else HIP_RUNTIME
        self._flags, self._suffix = FLAGS.get(device), ".cc" if device == "cpu" else ".hip"
        if device == "cuda":
            own = "--offload-new-driver", "-fgpu-rdc", f"--offload-arch={gpu.arch}", f"--cuda-path={CUDA}", "-w"
            self._flags, self._suffix = (*own, *HEADER), ".cu"
            self._runtime = f"--cuda-path={CUDA}", "-lstdc++"
        if device == "nvcc":
            self._runtime = f"--cuda-path={toolkit.root}", "-lstdc++", f"-L{toolkit.libraries}", "-lcudart"
        elif device != "cuda":
            need(ROCM)

    def compile(self, name, source, *flags):
        """Compile source for the device, and return the name of the object."""
        if self._device == "nvcc":
            own = "-include", SUPPORT / "portable.h", *self._toolkit.exporting_flags
            has_gpus = any(str(flag).startswith(("-gencode", "-arch")) for flag in flags)
            own += () if has_gpus else (f"-arch={self._gpu.arch}",)
            return self._toolkit.compile(self.project, name, DECLARATIONS + source, *own, *flags)
        flags = *self._flags, "-include", SUPPORT / "portable.h", "-O1", *flags
        return self.project.compile(name, DECLARATIONS + source, *flags, suffix=self._suffix)

    def line(self, *arguments):
        """Return the command that links these arguments with the device's runtime."""
        return "pylinkwrap", "-Wl,--as-needed", *arguments, "-L.", "-Wl,-rpath,$ORIGIN", *self._runtime

    def link(self, *arguments):
        """Run a link that must succeed silently."""
        assert self.project.run(*self.line(*arguments)).err == ""

    def library(self, name, source, *arguments, export=True, flags=()):
        """Build `libNAME.so` from the source. By default it exports its device code."""
        self.link("-shared", self.compile(name, source, *flags), *arguments, *[EXPORT] * export, "-o", f"lib{name}.so")

    def program(self, source, *arguments):
        """Build the program `app` from the source."""
        self.link(self.compile("main", source), *arguments, "-o", "app")

    def attempt(self, *command):
        """Run a command, by default `./app`, and return its result whether or not it succeeds."""
        if self._device == "cpu":
            return self.project.attempt(*command or ["./app"])
        return self._gpu.attempt(self.project, *command)

    def output(self, *command):
        """Run a command that must succeed without a message, and return what it printed."""
        result = self.attempt(*command)
        assert (result.status, result.err) == (0, ""), result
        return result.out.strip()

    def python(self, *steps):
        """Return a command that loads libraries with dlopen. Each step is `LIBRARY:FUNCTION` or `LIBRARY:close`."""
        return "python", self.project.write("loader.py", LOADER), *steps

    def diamond(self):
        """Build libbase.so, and libleft.so and libright.so, whose device code calls libbase's."""
        self.library("base", BASE)
        self.library("left", LEFT, "-lbase")
        self.library("right", RIGHT, "-lbase")
