"""Compiles a program's sources."""

from pathlib import Path

from emulator_harness import WITH_HEADERS
from gpu_harness import AMDGPU, openmp_for
from harness import CLANG, CUDA, OFFLOAD
from nvidia_harness import gencode

from generator.component import Language
from generator.features import Producer

INCLUDE = f"-I{Path(__file__).parent}"
SECTIONS = ("-ffunction-sections", "-fdata-sections")
AMD_GPUS = ("gfx90a", "gfx942")


class Objects:
    """The object files of one set of sources. `nvidia_gpu` is the architecture on which CUDA's kernels will run.

    With `are_visible`, nvcc lets a shared library export its kernels and variables to the host code of other modules.
    """

    def __init__(self, project, sources, toolkit, nvidia_gpu, *, are_visible=False):
        self.project = project
        self.are_visible = are_visible
        self.toolkit = toolkit
        self.nvidia_gpu = nvidia_gpu
        for component in sources.components:
            project.write(f"{component.name}.h", component.header)
            for file in component.all_files():
                self._compile(file, component)
        self._compile(sources.main, sources.components[0])

    def path(self, file):
        """Return the path of a source file's object."""
        return self.project / f"{file.name}.o"

    def gpus(self, component, has_more_gpus=False):
        """Return the GPUs that a component is compiled for. The tests run it on the first."""
        if component.producer in (Producer.HIP, Producer.OPENMP_AMD):
            return AMD_GPUS[: component.settings.gpu_count]

        gpus = (self.nvidia_gpu, "sm_80" if self.nvidia_gpu == "sm_90" else "sm_90a", "sm_75")
        if has_more_gpus:
            return gpus
        return gpus[: component.settings.gpu_count]

    def _compile(self, file, component):
        if file.language is Language.HOST:
            self._compile_for_the_host(file)
        elif file.language is Language.GPU_C:
            flags = f"--target={AMDGPU}", f"-mcpu={AMD_GPUS[0]}", "-nogpulib", "-flto", "-O1"
            self.project.compile(file.name, file.text, *flags)
        elif component.producer is Producer.NVCC:
            self._compile_with_nvcc(file, component)
        else:
            self._compile_with_clang(file, component)

    def _compile_for_the_host(self, file):
        flags = [INCLUDE, "-DWITH_NVIDIA_HEADERS", "-w", *SECTIONS]
        if self.toolkit:
            flags.append(f"-I{self.toolkit.headers}")
        self.project.compile(file.name, file.text, *flags, suffix=".cc", clang="g++")

    def _compile_with_nvcc(self, file, component):
        flags = [INCLUDE, "-std=c++17"]
        gpus = self.gpus(component, file.has_more_gpus)
        flags += nvcc_gpu_flags(gpus, file.has_device_lto)
        if component.settings.has_function_sections:
            flags += [f"-Xcompiler={flag}" for flag in SECTIONS]
        if self.are_visible:
            flags += self.toolkit.exporting_flags
        mode = "-c" if file.language is Language.WHOLE_PROGRAM else "-dc"
        self.toolkit.compile(self.project, file.name, file.text, *flags, mode=mode)

    def _compile_with_clang(self, file, component):
        settings = component.settings
        suffix, flags = self._language_flags(file, component)
        flags += [INCLUDE, "-w", settings.optimisation]
        if settings.has_function_sections:
            flags += SECTIONS
        if settings.has_debug_information:
            flags.append("-g")
        if file.has_host_lto:
            flags.append("-flto")
        if file.has_device_lto:
            flags.append("-foffload-lto")

        if file.language is Language.OPENMP_C:
            self.project.compile(file.name, file.text, *flags, "-fcommon", clang=CLANG)
        else:
            self.project.compile(file.name, file.text, *flags, "-fno-rtti", suffix=suffix, clang=CLANG)

    def _language_flags(self, file, component):
        """Return the suffix of the source file, and the flags that select the offloading language and its devices."""
        if component.producer is Producer.OPENMP_CPU:
            return ".cc", list(OFFLOAD)
        if component.producer is Producer.OPENMP_AMD:
            return ".cc", list(openmp_for(AMD_GPUS[0])[0])

        flags = ["-fgpu-rdc", "--offload-arch=" + ",".join(self.gpus(component))]
        if not file.has_default_driver:
            flags.append("--offload-new-driver")
        if not component.settings.has_vendor_headers:
            flags += ["-nogpuinc", "-nogpulib"]

        if component.producer is Producer.CUDA:
            if component.settings.has_vendor_headers:
                flags.append("-DWITH_NVIDIA_HEADERS")
            # With -nogpuinc and -nogpulib, clang looks for no CUDA installation, and would assume a very old one.
            flags += ["--cuda-feature=+ptx80", "-Xclang", "-target-sdk-version=12.0"]
            return ".cu", [*flags, f"--cuda-path={CUDA}"]
        if component.settings.has_vendor_headers:
            flags += [*WITH_HEADERS, "-DWITH_AMD_HEADERS"]
        return ".hip", [*flags, "-mprintf-kind=buffered"]


def nvcc_gpu_flags(gpus, has_lto):
    """Return the flags with which nvcc compiles for those GPUs."""
    if has_lto:
        return [f"-arch={gpus[0]}", "-dlto"]
    if len(gpus) == 1:
        return [f"-arch={gpus[0]}"]  # This is the usual spelling, and it adds PTX.
    return gencode(*gpus)
