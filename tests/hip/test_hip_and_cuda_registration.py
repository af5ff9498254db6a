"""HIP and CUDA links. A recording runtime takes what the emulator cannot: CUDA, surfaces and textures."""

import pytest
from gpu_harness import CALLEE, CALLER, cuda, hip, images, recorder, section
from harness import CLANG, CUDA, LLVM_19_LIB, SUPPORT, VERSION, need

pytestmark = pytest.mark.any_llvm


HIP_ONLY = """
__managed__ int managed = 5;
surface<void, 2> a_surface;
texture<float, 3, 1> a_texture;
__global__ void uses(int *out) { *out = managed; }
"""


def both_wrappers(project, version, *arguments):
    """What the runtime is told by LLVM's registration and by ours."""
    line = ["--host-triple=x86_64-pc-linux-gnu", "--linker-path=/usr/bin/ld", f"--cuda-path={CUDA}"]
    line += project.raw_line(*arguments, *recorder(project), "-o", "app")
    project.run(f"/usr/lib/llvm-{version}/bin/clang-linker-wrapper", *line, env={"PATH": f"{CUDA}/bin:/usr/bin"})
    theirs = project.output()
    assert project.run(f"{project.shims}/clang-linker-wrapper", *line).err == ""
    return theirs, project.output()


@pytest.mark.parametrize("version", [VERSION, 19])
def test_hip_makes_llvms_calls(project, version):
    more = "\n".join(line for line in HIP_ONLY.splitlines() if version > 19 or "managed" not in line)
    objects = [
        hip(project, name, source, clang=f"clang-{version}") for name, source in (("a", CALLER), ("b", CALLEE + more))
    ]
    theirs, ours = both_wrappers(project, version, *objects)
    assert ours == theirs
    assert {"function", "variable", "surface", "texture", *["managed"] * (version > 19)} <= set(ours.split())


@pytest.mark.parametrize("flags", [(), ("-foffload-lto",)], ids=["cubin", "bitcode"])
def test_cuda_makes_llvms_calls_and_cuobjdump_lists_the_kernels(project, flags):
    objects = [
        cuda(project, name, source, *flags, arch="sm_80,sm_90") for name, source in (("a", CALLER), ("b", CALLEE))
    ]
    theirs, ours = both_wrappers(project, VERSION, *objects)
    assert ours == theirs and "cuda variable constant constant 0 8 1 0" in ours and "cuda end 1" in ours
    listing = project.run(CUDA / "bin/cuobjdump", "-symbols", "app").out
    assert listing.count("ENTRY ") == 4 and "arch = sm_80" in listing and "arch = sm_90" in listing


def test_cuda_from_llvm_19(project):
    """LLVM 19's wrapper cannot drive CUDA 13's fatbinary, so the calls are spelled out."""
    objects = [
        cuda(project, name, source, "-foffload-lto", clang="clang-19")
        for name, source in (("a", CALLER), ("b", CALLEE))
    ]
    project.run("pylinkwrap", f"--cuda-path={CUDA}", *objects, *recorder(project), "-o", "app")
    assert project.output().splitlines() == [
        "cuda binary 466243b1 1 ba55ed50 1",
        "cuda function first first -1 1",
        "cuda variable plain plain 0 4 0 0",
        "cuda variable constant constant 0 8 1 0",
        "cuda function _Z6secondPi _Z6secondPi -1 1",
        "cuda end 1",
        "cuda unregister 1",
    ]


def test_cubins_ptx_and_bitcode_in_one_image_with_an_archive(project):
    source = "extern __device__ int from_ptx(int);\n__device__ int twice(int x) { return from_ptx(x); }"
    library = project.archive(
        "libk.a", cuda(project, "b", source, "-foffload-lto"), cuda(project, "c", CALLEE.replace("twice", "unused"))
    )
    ptx = cuda(project, "p", "__device__ int from_ptx(int x) { return x; }", "--offload-device-only", "-S")
    line = (
        "pylinkwrap",
        "-shared",
        cuda(project, "a", CALLER),
        library,
        f"--device-input=nvptx64-nvidia-cuda={ptx}",
        f"--cuda-path={CUDA}",
    )
    for output in ("app", "again"):
        project.run(*line, "-o", output, env={"PYLINKWRAP_CACHE": "0"})
    assert [kernel["device_name"] for kernel in project.inspect()["images"][0]["kernels"]] == ["first"]
    assert (project / "app").read_bytes() == (project / "again").read_bytes()
    project.run(*line, "--device-compiler=-fno-strict-aliasing", "-o", "through-clang")
    assert len(images(project, "through-clang")) == 1


VARIETY = """
static __device__ int file_local = 1;
__device__ int never_used;
inline __device__ int in_header = 2;
template <class T> __device__ T of_type = 3;
constexpr int host_constant = 4;
namespace { __global__ void anonymous(int *out) { *out = file_local + in_header + of_type<char> + host_constant; } }
static __global__ void only_here() {}
template <int N> __global__ void instance() {}
void keep(void **all) {
  all[0] = (void *)anonymous, all[1] = (void *)only_here, all[2] = (void *)instance<1>;
  all[3] = &in_header, all[4] = &of_type<char>;
}
"""


@pytest.mark.parametrize("clang", [CLANG, "clang-19"])
@pytest.mark.parametrize(("build", "flags"), [(hip, "-O0"), (hip, "-O2"), (cuda, "-O0 -g"), (cuda, "-foffload-lto")])
def test_every_kind_of_linkage_links_in_silence(project, build, flags, clang):
    if (build, clang) == (cuda, "clang-19"):
        flags += " -foffload-lto"  # clang 19 does not take CUDA 13's ptxas for one
    objects = [
        build(project, name, VARIETY.replace("keep", name).replace("never", name), *flags.split(), clang=clang)
        for name in "ab"
    ]
    assert project.run("pylinkwrap", "-shared", *objects, "-o", "app").err == ""


def test_nvidias_tools_in_an_odd_temporary_folder(project):
    folder = project / "a, b=é"
    folder.mkdir()
    objects = cuda(project, "a", CALLER), cuda(project, "b", CALLEE, "-foffload-lto")
    project.run("pylinkwrap", "-shared", *objects, "-o", "app", env={"TMPDIR": str(folder), "PYLINKWRAP_CACHE": "0"})
    assert len(images(project)) == 1


def test_nvlink_errors_name_the_object(project):
    message = project.fails(
        "pylinkwrap",
        "-shared",
        "-Wl,--whole-archive",
        project.archive("libk.a", cuda(project, "a", CALLER)),
        "-Wl,--no-whole-archive",
    )
    assert "sm_80 failed" in message and "twice(int) is used by the device code of libk.a(a.o)" in message


def test_nvidias_tools_are_found_in_their_wheels(project):
    objects = cuda(project, "b", CALLEE)
    printed = project.run(
        "pylinkwrap",
        "-shared",
        objects,
        "--wrapper-verbose",
        env={"PATH": project.env["PATH"].split(":")[0] + ":/usr/bin"},
    ).err
    assert f"{CUDA}/bin/nvlink" in printed or "/usr/bin/nvlink" in printed


def test_a_missing_tool_names_its_package(project):
    profile = project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.bundler = 'absent'")
    message = project.fails("pylinkwrap", "-shared", hip(project, "b", CALLEE), "--compress", f"--toolchain={profile}")
    assert "clang-offload-bundler was not found" in message and f"clang-tools-{VERSION}" in message


@pytest.mark.parametrize(("build", "name", "magic"), [(hip, ".hip_fatbin", b"CCOB"), (cuda, ".nv_fatbin", b"\x50\xed")])
def test_compression(project, build, name, magic):
    line = ("pylinkwrap", "-shared", build(project, "b", CALLEE), f"--cuda-path={CUDA}")
    project.run(*line, "-o", "plain")
    project.run(*line, "--compress", "--compression-level=5", "-o", "app")
    packed = (project / section(project, name)).read_bytes()
    assert packed.startswith(magic) and len(packed) < len(images(project, "plain")[0])
    assert images(project) == images(project, "plain")


def test_relocatable_cuda_links(project):
    for name in ("a", "b"):
        project.run(
            "pylinkwrap", "-r", cuda(project, name, f'extern "C" __global__ void {name}() {{}}'), "-o", f"r{name}.o"
        )
    main = project.compile("main", "int main(void) {}")
    project.run(CLANG, "-fuse-ld=lld", "-Wl,--gc-sections", main, "ra.o", "rb.o", *recorder(project), "-o", "app")
    calls = [line.split()[1:3] for line in project.output().splitlines() if " binary" in line or " function" in line]
    assert [call[1] if call[0] == "function" else "binary" for call in calls] == ["binary", "a", "binary", "b"]


def test_hip_without_rdc_calls_us_while_compiling(project):
    flags = (
        "--offload-new-driver",
        "-nogpuinc",
        "-nogpulib",
        "-include",
        SUPPORT / "gpu.h",
        "--offload-arch=gfx90a,gfx1100",
        "-O2",
        "-cuid=1",
    )
    project.compile("theirs", CALLEE + "int main() {}", *flags, suffix=".hip")
    project.run(CLANG, f"-B{project.shims}", *flags, "-fPIC", "-c", "theirs.hip", "-o", "ours.o")
    assert sorted(images(project, "ours.o")) == sorted(images(project, "theirs.o"))
    project.run("pylinkwrap", "-shared", "ours.o", "-o", "app")
    assert len(images(project)) == 2  # registered once


def test_an_openmp_reduction_for_two_vendors_with_llvm_19s_device_runtime(project):
    need(LLVM_19_LIB, CUDA)
    source = """int main(void) { int sum = 0;
    #pragma omp target teams distribute parallel for reduction(+ : sum)
    for (int i = 0; i < 100; i++) sum += i;
    return sum != 4950; }"""
    flags = (
        "-fopenmp",
        "--offload-arch=gfx90a,sm_80",
        "-nogpulib",
        "-nogpuinc",
        "-foffload-lto",
        "-O2",
        f"--cuda-path={CUDA}",
        "-w",
    )
    compiled = project.compile("sum", source, *flags, clang="clang-19")
    result = project.run(
        "clang-19", f"-B{project.shims}", *flags, compiled, f"-L{LLVM_19_LIB}", "-lomptarget.devicertl", "-o", "app"
    )
    assert "pylinkwrap" not in result.err
    found = {
        image["arch"]: [kernel["demangled"] for kernel in image["kernels"] if kernel["host_name"]]
        for image in project.inspect()["images"]
    }
    assert found == {"gfx90a": ["main, line 2"], "sm_80": ["main, line 2"]}
    report = project.run("pylinkwrap", "verify", "--arch=gfx90a,sm_86", "app", env={"LD_LIBRARY_PATH": LLVM_19_LIB})
    assert "2 GPUs" in report.out
