"""Runs AMDGPU programs on the emulator, under AMD's real runtimes."""

from emulator.machine import install_gpu
from harness import CLANG, CLANGXX, ROCM, ROOT, SUPPORT, UNPACKED, need

DEVICE_LIBRARIES = UNPACKED / "rocm-device-libs"
HEADERS = UNPACKED / "rocm-headers" / "usr"  # a whole ROCm folder, with AMD's headers, rocPRIM and rocThrust
# Those headers are from before clang dropped these macros.
WITH_HEADERS = (f"--rocm-path={HEADERS}", "-D__AMDGCN_WAVEFRONT_SIZE=64", "-D__AMDGCN_WAVEFRONT_SIZE__=64", "-w")
ARCHS = ("gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1200")
HIP_FLAGS = ("--offload-new-driver", "-nogpuinc", "-nogpulib", "-include", SUPPORT / "hip.h")
# conda's libraries want its own libstdc++, which the linker does not look for.
HIP_RUNTIME = (f"-L{ROCM}/lib", "-lamdhip64", "-Wl,--allow-shlib-undefined")


def hip_object(project, name, source, *flags, arch="gfx90a", rdc=True, clang=CLANG):
    """Compile HIP source that can run on the emulator, and return the name of the object."""
    need(ROCM)
    own = ("-fgpu-rdc" if rdc else "-fno-gpu-rdc", f"--offload-arch={arch}", "-O2")
    return project.compile(name, source, *HIP_FLAGS, *own, *flags, suffix=".hip", clang=clang)


def link_hip(project, *arguments, output="app", env=None):
    """Link with pylinkwrap itself and AMD's HIP runtime. The link must succeed silently."""
    assert project.run("pylinkwrap", *arguments, *HIP_RUNTIME, "-o", output, env=env).err == ""
    return output


def particles_settings(source=ROOT / "tests/hip/particles"):
    """Return the arguments with which CMake configures the project in `tests/hip/particles`."""
    flags = " ".join((*WITH_HEADERS, "-Wl,--allow-shlib-undefined"))
    settings = {"HIP_COMPILER": CLANGXX, "CXX_COMPILER": CLANGXX, "HIP_COMPILER_ROCM_ROOT": HEADERS}
    settings |= {"HIP_ARCHITECTURES": "gfx90a", "HIP_FLAGS": f"{flags} -O3"}
    return "-GNinja", f"-S{source}", *(f"-DCMAKE_{name}={value}" for name, value in settings.items())


class Emulator:
    """Runs programs on an emulated AMD GPU. Each GPU is set up once, when a test first asks for it."""

    def __init__(self, new_folder):
        self._new_folder, self._installed = new_folder, {}

    def variables(self, arch="gfx90a"):
        """Return the environment variables under which a program sees the emulated GPU."""
        need(ROCM)
        if arch not in self._installed:
            self._installed[arch] = install_gpu(self._new_folder(arch), arch, ROCM)
        return self._installed[arch]

    def attempt(self, project, program="./app", *arguments, arch="gfx90a", env=None):
        """Run a program on the emulated GPU, and return its result whether or not it succeeds."""
        variables = self.variables(arch)
        libraries = {"LD_LIBRARY_PATH": f"{project.folder}:{variables['LD_LIBRARY_PATH']}"}
        command = "sh", "-c", 'ulimit -c 0; exec "$@"', "sh", program, *arguments
        return project.attempt(*command, env=variables | libraries | (env or {}))

    def output(self, project, *command, **options):
        """Run a program that must succeed without a message, and return what it printed."""
        result = self.attempt(project, *command, **options)
        assert (result.status, result.err) == (0, ""), result
        return result.out.strip()
