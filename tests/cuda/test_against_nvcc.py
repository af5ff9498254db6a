"""Programs that we link behave like those that nvcc links, with each runtime and each way of loading modules.

These tests are written for a real GPU. The emulator cannot run NVIDIA's static runtime, launches from a kernel or the
driver's compiler. For those cases it shows only that both programs link, and that they fail in the same way.
"""

import pytest
from nvidia_harness import gencode

HELPER = """
__device__ int scale = 21;
__device__ int scaled(int value) { return value * scale; }
__global__ void dead(int *out) { *out = 9; }
void never() { dead<<<1, 1>>>(0); }
"""
LAUNCH = """
extern "C" void launch() {
  int *out = mapped<int>(1);
  *out = 2;
  kernel<<<1, THREADS>>>(out);
  finish();
  printf("%d ", *out);
}
"""
KERNEL = "__device__ int scaled(int); __global__ void kernel(int *out) { *out = scaled(*out); }"
PARENT_AND_CHILD = """
__device__ int scaled(int);
__managed__ int offset = 100;
__global__ void child(int *out) { *out = scaled(*out) + offset; }
__global__ void kernel(int *out) { child<<<1, 1>>>(out); }
"""
FOR_HOPPER = """
__global__ void kernel(int *out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  asm volatile("wgmma.fence.sync.aligned;");
  *out = 90;
#else
  *out = 1;
#endif
}
"""
MAIN = "int main() { launch(); }"
LOADER = """
#include <dlfcn.h>
int main(int count, char **words) {
  for (int round = 0; round < 3; round++) {
    void *library = dlopen(words[1], RTLD_NOW);
    ((void (*)(void))dlsym(library, "launch"))();
    dlclose(library);
  }
}
"""


class Comparison:
    """Links the same objects with nvcc and with pylinkwrap, for one of the two runtimes, and runs both results."""

    def __init__(self, project, toolkit, gpu, runtime):
        self.project = project
        self.toolkit = toolkit
        self.gpu = gpu
        self.runtime = runtime

    def compile(self, name, source, *flags, mode="-dc", threads=1):
        """Compile a file, by default for the GPU under test, and return the name of the object."""
        flags = flags or [f"-arch={self.gpu.arch}"]
        return self.toolkit.compile(self.project, name, source, *flags, f"-DTHREADS={threads}", mode=mode)

    def link(self, inputs, options=(), nvcc_flags=()):
        """Make `theirs` with nvcc, and `ours` with pylinkwrap."""
        nvcc_flags = nvcc_flags or [f"-arch={self.gpu.arch}"]
        self.project.run(self.toolkit.nvcc, f"-cudart={self.runtime}", *nvcc_flags, *inputs, "-o", "theirs")
        runtime = f"-L{self.toolkit.libraries}", "-lcudart" if self.runtime == "shared" else "-lcudart_static"
        self.project.run(*self.toolkit.our_link(self.project, *inputs, *options, *runtime, "-o", "ours"))

    def check(self, expected, *, loader=(), needs_hardware=False):
        """Check that both results behave alike, and that they print `expected` if the GPU under test can run them."""
        can_run = self.gpu.is_real or (self.runtime == "shared" and not needs_hardware)
        for loading in ("LAZY", "EAGER"):
            self.project.env["CUDA_MODULE_LOADING"] = loading
            ours = self.gpu.attempt(self.project, *loader, "./ours")
            theirs = self.gpu.attempt(self.project, *loader, "./theirs")
            assert (ours.status, ours.out) == (theirs.status, theirs.out), loading
            if can_run:
                assert (ours.status, ours.out.strip()) == (0, expected), ours


@pytest.fixture(params=["shared", "static"])
def both(request, project, toolkit, nvidia):
    return Comparison(project, toolkit, nvidia, request.param)


@pytest.mark.parametrize(
    "options", ["", "--gc-kernels", "--gc-kernels,--compress,--gc-sections", "--compress=lz4", "--compress=zstd"]
)
def test_options_of_the_link(both, options):
    objects = both.compile("main", KERNEL + LAUNCH + MAIN), both.compile("helper", HELPER)
    both.link(objects, [f"-Wl,{options}"] if options else [])
    both.check("42")


@pytest.mark.parametrize("options", ["", "-Wl,--gc-kernels", "-Wl,--offload-arch={arch}"])
def test_a_kernel_launches_a_kernel(both, options):
    objects = both.compile("main", PARENT_AND_CHILD + LAUNCH + MAIN), both.compile("helper", HELPER)
    both.link(objects, options.format(arch=both.gpu.arch).split())
    both.check("142", needs_hardware=True)


def test_a_library_is_opened_and_closed_three_times(both):
    both.link(["-shared", both.compile("library", KERNEL + LAUNCH), both.compile("helper", HELPER)])
    both.project.run("gcc", both.project.write("loader.c", LOADER), "-ldl", "-o", "loader")
    both.check("42 42 42", loader=["./loader"])

    # nvcc's own library has unregistered its kernels by the time that this destructor runs.
    late = "struct Late { ~Late() { launch(); } } late;"
    both.link(["-shared", both.compile("library", KERNEL + LAUNCH + late), "helper.o"])
    if both.gpu.is_real or both.runtime == "shared":
        assert both.gpu.output(both.project, "./loader", "./ours") == "42 42 42 42 42 42"


@pytest.mark.parametrize("options", ["", "-Wl,--gc-kernels", "-Wl,--offload-arch=sm_75"])
@pytest.mark.parametrize(("kernel", "expected"), [(KERNEL, "42"), (PARENT_AND_CHILD, "142")], ids=["plain", "nested"])
def test_the_driver_links_the_ptx_of_an_older_gpu(both, options, kernel, expected):
    older = "-arch=sm_75"
    objects = both.compile("main", kernel + LAUNCH + MAIN, older), both.compile("helper", HELPER, older)
    both.link(objects, options.split(), [older])
    both.check(expected, needs_hardware=True)


@pytest.mark.parametrize("flag", ["-lineinfo", "-dlto", "-G"])
def test_a_stripped_program(both, flag):
    flags = f"-arch={both.gpu.arch}", flag
    objects = both.compile("main", KERNEL + LAUNCH + MAIN, *flags), both.compile("helper", HELPER, *flags)
    both.link(objects, ["-s"], flags)
    both.check("42")


def test_code_for_hopper_alone(both):
    """On another GPU, these programs run the portable PTX, or the cubin for sm_80."""
    expected = "90" if both.gpu.arch == "sm_90" else "1"
    needs_a_compiler = not both.gpu.is_real
    main = both.compile("main", FOR_HOPPER + LAUNCH + MAIN, "-arch=sm_90a", threads=128)
    if int(both.gpu.arch.removeprefix("sm_")) >= 90 or needs_a_compiler:
        both.link([main], ["-Wl,--offload-arch=sm_90"], ["-arch=sm_90a"])
        both.check(expected, needs_hardware=True)
        both.link([main, both.compile("helper", HELPER, "-arch=sm_90")], [], ["-arch=sm_90a"])
        both.check(expected, needs_hardware=True)

    flags = "-gencode=arch=compute_75,code=compute_75", *gencode("sm_80", "sm_90a", "sm_100")
    whole = both.compile("main", FOR_HOPPER + LAUNCH + MAIN, *flags, mode="-c", threads=128 if both.gpu.is_real else 1)
    both.link([whole], [f"-Wl,--offload-arch={both.gpu.arch}"])
    both.check(expected)


@pytest.mark.parametrize("mode", ["-c", "-dc"])
@pytest.mark.parametrize("options", ["", "--compress=lz4", "--offload-arch={arch} --compress=zstd"])
def test_a_finished_program_is_shrunk(both, options, mode):
    flags = *gencode("sm_75", both.gpu.arch, "sm_90"), "-Xfatbin=-compress=false"
    both.link([both.compile("main", HELPER + KERNEL + LAUNCH + MAIN, *flags, mode=mode)], [], flags)
    both.project.run("pylinkwrap", "shrink", "theirs", *options.format(arch=both.gpu.arch).split(), "-o", "ours")
    assert (both.project / "ours").stat().st_size <= (both.project / "theirs").stat().st_size
    both.check("42")


def test_the_fat_binaries_of_ordinary_objects_are_compressed(both):
    flags = *gencode("sm_75", both.gpu.arch), "-Xfatbin=-compress=false"
    both.link([both.compile("main", HELPER + KERNEL + LAUNCH + MAIN, *flags, mode="-c")], ["-Wl,--compress"])
    both.check("42")


def test_libraries_that_share_device_code_match_the_static_link(project, toolkit, nvidia):
    both = Comparison(project, toolkit, nvidia, "shared")
    main, helper = both.compile("main", KERNEL + LAUNCH + MAIN), both.compile("helper", HELPER)
    both.link([main, helper])
    project.run(*toolkit.our_link(project, "-shared", helper, "-Wl,--export-device-code", "-o", "libhelper.so"))
    project.run(*toolkit.our_link(project, main, "-L.", "-lhelper", "-o", "ours"))
    both.check("42")
