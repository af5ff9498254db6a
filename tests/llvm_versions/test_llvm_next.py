"""What changed in LLVM 23, compared with its own wrapper, and real hipcc."""

import pytest
from gpu_harness import AMDGPU, CALLEE, CALLER, FOR_INTEL, NEW_DRIVER, hip, images, recorder
from harness import CLANG, CPU, EXAMPLES, LLVM, OFFLOAD, kernel_source, need

pytestmark = pytest.mark.llvm_next
SYCL = """template <class Name, class Body> [[clang::sycl_kernel_entry_point(Name)]] void task(Body body) { body(); }
template <class Name, class... Rest> void sycl_kernel_launch(const char *, Rest...) {}
struct NAME; void submit(NAME *, int *out) { task<NAME>([=] { *out = 3; }); }"""
SYCL_RUNTIME = """int printf(const char *, ...);
void __sycl_register_lib(const unsigned char *start, unsigned long size) { while (size--) printf("%02x", *start++); }
void __sycl_unregister_lib(const void *start, unsigned long size) { printf(" %lu", size); }
int main(void) {}"""
FOR_HIPCC = """#include <hip/hip_runtime.h>
__device__ float scaled(float);
__global__ void fill(float *out) { out[threadIdx.x] = scaled(sinf(out[0])); }
int main(int count, char **) { if (count > 1) fill<<<1, 1>>>(nullptr); }"""


@pytest.fixture(autouse=True)
def _with_its_tools_on_the_path(project):
    project.env["PATH"] += f":{LLVM}"


def link_both_ways(project, *line, driver=CLANG):
    project.run(driver, *line, "-o", "theirs")
    assert "pylinkwrap" not in project.run(driver, f"-B{project.shims}", *line, "-o", "app").err
    project.run("pylinkwrap", "verify", "app", "theirs")


def kernels(project, name="app"):
    return sorted(kernel["device_name"] for image in project.inspect(name)["images"] for kernel in image["kernels"])


@pytest.mark.parametrize("names", [["One"], ["One", "Two"]])
def test_a_sycl_runtime_gets_the_same_bytes(project, names):
    objects = [project.compile(name, SYCL, f"-DNAME={name}", "-fsycl", "-O1", suffix=".cc") for name in names]
    link_both_ways(project, "-fsycl", "-nolibsycl", *objects, project.compile("runtime", SYCL_RUNTIME))
    assert project.output() == project.output("theirs") and project.output().startswith("10ff10ad")
    assert kernels(project) == kernels(project, "theirs") == [f"_ZTS3{name}" for name in names]


def test_openmp_for_intel_gives_the_same_image(project):
    link_both_ways(project, *FOR_INTEL, "-shared", project.compile("a", kernel_source("a", 1), *FOR_INTEL))
    assert images(project) == images(project, "theirs")
    assert [image["format"] for image in project.inspect("theirs")["images"]] != ["ptx"]
    assert len(kernels(project)) == 1


@pytest.mark.parametrize("arch", ["gfx90a,gfx1030", "gfx9-generic,gfx1030", "gfx90a:xnack+,gfx90a:xnack-"])
def test_hip_gives_the_same_images(project, arch):
    objects = hip(project, "a", CALLER, arch=arch), hip(project, "b", CALLEE, arch=arch)
    line = *NEW_DRIVER, f"--offload-arch={arch}", "-O2", "--hip-link", "-no-hip-rt", *objects, *recorder(project)
    link_both_ways(project, *line)
    assert sorted(images(project)) == sorted(images(project, "theirs")) and len(images(project)) == 2
    assert project.output() == project.output("theirs")


def test_an_incremental_link_has_file_scope_assembly_once(project):
    # HIP leaves such assembly out of its device code, so it comes from C.
    source = 'asm(".globl marker\\n.pushsection .rodata\\nmarker: .long 7\\n.popsection");\n'
    source += 'int twice(int value) asm("_Z5twicei"); int twice(int value) { return 2 * value; }'
    plain = project.compile("b", source, f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-O2", "-emit-llvm")
    inputs = hip(project, "a", CALLER), f"--device-input={AMDGPU}:gfx90a={plain}", *recorder(project)
    said = project.run("pylinkwrap", *inputs, "--device-lto=incremental", "--explain", "-o", "app")
    assert "assembly" in said.err
    image = project.run("pylinkwrap", "extract", "app").out.strip()
    assert project.run(LLVM / "llvm-nm", "-j", image).out.split().count("marker") == 1


@pytest.mark.parametrize("mode", ["full", "incremental"])
def test_hipcc_links_through_us(project, mode):
    need("hipcc")
    flags = "--offload-arch=gfx90a", "-fgpu-rdc", "-O2"
    objects = [
        project.compile(name, source, *flags, suffix=".hip", clang="hipcc")
        for name, source in (("a", FOR_HIPCC), ("b", "__attribute__((device)) float scaled(float x) { return 2 * x; }"))
    ]
    project.run("hipcc", *flags, *objects, "-o", "theirs")
    ours = "hipcc", f"-B{project.shims}", *flags, *objects, f"-Wl,--explain,--device-lto={mode}", "-o", "app"
    assert "gfx90a" in project.run(*ours).err and "cache hit" in project.run(*ours).err
    assert kernels(project) == kernels(project, "theirs") == ["_Z4fillPf"]
    project.run("pylinkwrap", "verify", "--arch=gfx90a", "app")
    project.run("./app")


def test_cpu_kernels_from_an_older_clang_are_refused(project):
    need("clang-21")
    inputs = project.main("a", "b"), project.kernel("a", 1), project.kernel("b", 20, clang="clang-21")
    assert "b.o is from LLVM 21, and libomptarget.so.23.1 is from LLVM 23" in project.link_error(*inputs)
    project.run(CLANG, *OFFLOAD, *inputs, "-o", "theirs")
    assert "Incompatible kernel argument version" in project.attempt("./theirs").err


def test_a_handwritten_launch_as_the_manual_describes_it(project):
    host = (EXAMPLES / "manual-link/host.c").read_text()
    changes = {
        "void *pointer = &value;": "void *pointers[2] = {&value};",
        "size = sizeof value, map_type = COPY_IN | COPY_OUT | PARAMETER": "sizes[2] = {4}, types[] = {0x23, 0x120}",
        "{3, 1, &pointer, &pointer, &size, &map_type,": "{5, 2, pointers, pointers, sizes, types,",
    }
    for old, new in changes.items():
        assert old in host
        host = host.replace(old, new)
    kernel = "namespace math { void triple(void **arguments) { **(int **)arguments[0] *= 3; } }"
    device = f"--device-input={CPU}={project.compile('kernel', kernel, suffix='.cc')}"
    project.run("pylinkwrap", project.compile("host", host), device, "--kernel=triple", "-o", "app")
    assert project.output() == "42"
