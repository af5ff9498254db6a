"""Builds NVIDIA programs with nvcc or clang, and runs them on the emulator or on a real GPU."""

import os
import re
import shutil
import subprocess
from functools import cached_property

from emulator.nvidia.machine import ARCH, install_gpu
from harness import CUDA, CUDA_LIBRARIES, SUPPORT, UNPACKED, cuda_libraries, need

OTHER_TOOLKITS = {"12": UNPACKED / "cuda-12", "13.5": UNPACKED / "cuda-13.5/nvidia/cu13"}
HEADER = "-include", SUPPORT / "nvidia.h"


class NvidiaGpu:
    """Runs programs on this machine's NVIDIA GPU, or on the emulator."""

    def __init__(self, folder, is_real):
        self.is_real = is_real
        if is_real:
            need(CUDA / "bin/__nvcc_device_query")
            number = subprocess.check_output([CUDA / "bin/__nvcc_device_query"], text=True).split(",")[0].strip()
            self.arch, self.variables = f"sm_{number}", {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        else:
            need(CUDA / "bin/nvdisasm")
            self.arch, self.variables = ARCH, install_gpu(folder, CUDA / "bin/nvdisasm")

    def attempt(self, project, program="./app", *arguments):
        """Run a program on the GPU, and return its result whether or not it succeeds."""
        folders = project.folder, self.variables["LD_LIBRARY_PATH"], CUDA_LIBRARIES
        command = "sh", "-c", 'ulimit -c 0; exec "$@"', "sh", program, *arguments
        return project.attempt(*command, env=self.variables | {"LD_LIBRARY_PATH": ":".join(map(str, folders))})

    def output(self, project, *command):
        """Run a program that must succeed without a message, and return what it printed."""
        result = self.attempt(project, *command)
        assert (result.status, result.err) == (0, ""), result
        return result.out.strip()


class Toolkit:
    """A CUDA installation. Wheels are laid out anew in `folder`, since nvcc's own link does not work in theirs."""

    def __init__(self, root, folder):
        need(root / "bin/nvcc")
        self.root = root
        if root.parent.name == "nvidia":
            self.nvcc = folder / "bin/nvcc"
            self.libraries = folder / "lib64"
            self.headers = root / "include"
            _lay_out(root, folder)
        else:
            self.nvcc = root / "bin/nvcc"
            self.libraries = cuda_libraries(root)
            beside_libraries = self.libraries.with_name("include")
            self.headers = beside_libraries if beside_libraries.exists() else root / "include"

    @property
    def flags(self):
        """Return the flags that every compilation needs. glibc 2.41 declares some functions otherwise than CUDA 12."""
        return ("-U_GNU_SOURCE", "-D_DEFAULT_SOURCE") if "release 12" in self._version else ()

    @property
    def exporting_flags(self):
        """Return the flags under which a shared library exports its kernels and variables, as before CUDA 13."""
        return () if "release 12" in self._version else ("-device-entity-has-hidden-visibility=false",)

    @cached_property
    def _version(self):
        return subprocess.check_output([self.nvcc, "--version"], text=True)

    def compile(self, project, name, source, *flags, mode="-dc"):
        """Compile CUDA source with nvcc, by default as relocatable device code, and return the name of the object."""
        own = "-w", "-Xcompiler=-fPIC", *self.flags, *HEADER, mode
        return project.compile_file(self.nvcc, (*own, *flags), project.write(f"{name}.cu", source), f"{name}.o")

    def compile_for_the_host(self, project, name, source):
        """Compile C++ that calls the CUDA runtime with g++, and return the name of the object."""
        project.run("g++", "-fPIC", f"-I{self.headers}", *HEADER, "-c", project.write(f"{name}.cc", source))
        return f"{name}.o"

    def own_link(self, *arguments):
        """Return the command for nvcc's own link, which is the reference."""
        return self.nvcc, "-cudart=shared", *arguments, "-Xlinker", f"-rpath={self.libraries}"

    def our_link(self, project, *arguments):
        """Return the command for a link in which g++ finds pylinkwrap through -B."""
        return "g++", f"-B{project.shims}", f"-Wl,--cuda-path={self.root}", *arguments


def _lay_out(wheels, folder):
    """Make a folder of links to NVIDIA's wheels that has the layout of an installed toolkit."""
    links = {f"bin/{path.name}": path for path in wheels.glob("bin/*") if path.name != "nvcc"}
    links |= {f"nvvm/{path.name}": path for path in wheels.glob("nvvm/*")}
    links |= {f"lib64/{path.name}": path for path in wheels.glob("lib/*")}
    links |= {"include": wheels / "include", "lib": folder / "lib64"}
    links |= {
        "lib64/libcudart.so": wheels / "lib/libcudart.so.13",
        "nvvm/lib64/libnvvm.so": wheels / "lib/libnvvm.so.4",
    }
    for name, target in links.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(target)
    shutil.copy(wheels / "bin/nvcc", folder / "bin")  # it finds the rest from where it really is


def gencode(*archs):
    """Return the options that make nvcc write machine code for these GPUs."""
    return [f"-gencode=arch={arch.replace('sm_', 'compute_')},code={arch}" for arch in dict.fromkeys(archs)]


def clang_cuda(project, name, source, arch, *flags):
    """Compile CUDA source with clang and NVIDIA's own headers, and return the name of the object."""
    own = "--offload-new-driver", "-fgpu-rdc", f"--offload-arch={arch}", f"--cuda-path={CUDA}", "-w", "-O2", *HEADER
    return project.compile(name, source, *own, *flags, suffix=".cu")


def kernels_by_arch(project, name):
    """Map each GPU in a file to the names of its kernels, as cuobjdump lists them."""
    kernels, listing = {}, project.attempt(CUDA / "bin/cuobjdump", "-symbols", name).out
    for part in listing.split("Fatbin ")[1:]:
        if part.startswith("elf"):
            kernels.setdefault(re.search(r"arch = (\w+)", part)[1], set()).update(re.findall(r"ENTRY\s+(\S+)", part))
    return kernels
