"""AMDGPU images and their descriptors. No GPU runs them: LLVM's wrapper and AMD's comgr judge them."""

import pytest
from gpu_harness import AMDGPU, CALLEE, CALLER, NEW_DRIVER, OLD_CODE_OBJECTS, comgr, hip, images, section
from harness import CLANG, CPU, LLVM, OFFLOAD, VERSION, kernel_source

pytestmark = pytest.mark.any_llvm


OPENCL = "kernel void wanted(global int *out) { *out = 1; }\nkernel void other(global int *out) { *out = 2; }"


def plain_device_object(project, source=OPENCL, *flags, arch="gfx90a"):
    return project.compile(
        "dev", source, f"--target={AMDGPU}", f"-mcpu={arch}", "-nogpulib", "-O2", OLD_CODE_OBJECTS, *flags, suffix=".cl"
    )


def link_plain(file, *arguments, arch=":gfx90a"):
    return "pylinkwrap", "--linker-path=ld", "-shared", "-o", "app", f"--device-input={AMDGPU}{arch}={file}", *arguments


def archs(project):
    return [image["arch"] for image in project.inspect()["images"]]


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "-O0 -g",
        "-O3",
        "-Os -Xoffload-linker --gc-sections",
        "-O2 -foffload-lto=thin",
        "-O2 -Wl,--device-compiler=-mcumode",
    ],
)
def test_images_equal_those_of_llvms_wrapper(project, flags):
    arch = "gfx90a:xnack+,gfx1100"
    compile_flags = [flag for flag in flags.split() if flag in ("-g", "-foffload-lto=thin")]
    objects = hip(project, "a", CALLER, *compile_flags, arch=arch), hip(project, "b", CALLEE, *compile_flags, arch=arch)
    line = ("--hip-link", "-no-hip-rt", *NEW_DRIVER[:4], f"--offload-arch={arch}", *flags.split(), *objects, "-shared")
    project.run(CLANG, *line, "-o", "theirs")
    project.run(CLANG, f"-B{project.shims}", *line, "-o", "app")
    assert len(images(project)) == 2
    assert sorted(images(project)) == sorted(images(project, "theirs"))


def test_the_bundle_equals_the_bundlers_and_comgr_reads_it(project):
    objects = [
        hip(project, name, source, OLD_CODE_OBJECTS, arch="gfx90a,gfx1030")
        for name, source in (("a", CALLER), ("b", CALLEE))
    ]
    project.run("pylinkwrap", "-shared", *objects, "-o", "app")
    bundle = section(project, ".hip_fatbin")
    for arch in ("gfx90a", "gfx1030"):
        symbols = ("first", "first.kd", "_Z6secondPi", "_Z6secondPi.kd", "plain")
        assert comgr(project, bundle, "--isa", f"{AMDGPU}--{arch}", *symbols) == f"{AMDGPU}--{arch}"
    inputs = [f"-input={path}" for path in project.run("pylinkwrap", "extract", "app").out.split()]
    targets = f"-targets=host-x86_64-unknown-linux-gnu,hipv4-{AMDGPU}--gfx1030,hipv4-{AMDGPU}--gfx90a"
    project.run(
        LLVM / "clang-offload-bundler",
        "-type=o",
        "-bundle-align=4096",
        targets,
        "-input=/dev/null",
        *inputs,
        "-output=theirs",
    )
    assert (project / bundle).read_bytes() == (project / "theirs").read_bytes()


@pytest.mark.parametrize("form", [(), ("-emit-llvm",)], ids=["elf", "bitcode"])
@pytest.mark.parametrize(
    "script",
    [
        "{ global: wanted; local: *; };",
        "V1 { global: wanted; wanted.kd; local: *; };",
        "{ global: wanted; local: w*; o*; };",
    ],
)
def test_descriptors_stay_exported_under_a_version_script(project, form, script):
    options = (f"--device-linker=--version-script={project.write('v.map', script)}", "--device-linker=--gc-sections")
    project.run(*link_plain(plain_device_object(project, OPENCL, *form), "--kernel=wanted", *options))
    image = project.run("pylinkwrap", "extract", "app").out.strip()
    assert comgr(project, image, "wanted", "wanted.kd") == f"{AMDGPU}--gfx90a"
    assert "wanted.kd" in project.run(LLVM / "llvm-nm", "-D", image).out


def test_a_hidden_descriptor_is_an_error(project):
    script = project.write("v.map", "{ local: wanted.kd; };")
    message = project.fails(*link_plain(plain_device_object(project), f"--device-linker=--version-script={script}"))
    assert "kernel wanted has no exported descriptor wanted.kd" in message


def test_a_kernel_merged_into_an_alias_is_an_error(project):
    module = f"""target triple = "{AMDGPU}"
    define amdgpu_kernel void @kept() {{ ret void }}
    @merged = alias void (), ptr @kept"""
    project.run(
        CLANG, f"--target={AMDGPU}", "-mcpu=gfx90a", "-nogpulib", "-c", project.write("m.ll", module), "-o", "m.o"
    )
    message = project.fails(*link_plain("m.o", "--kernel=merged"))
    assert "merged has no descriptor merged.kd" in message and "-Zmerge-functions=disabled" in message


def test_a_function_is_no_kernel(project):
    device = plain_device_object(project, OPENCL + "\nint helper(int x) { return x; }", "-fvisibility=default")
    assert "is not a kernel" in project.fails(*link_plain(device, "--kernel=helper"))


def test_code_for_another_processor_is_an_error(project):
    assert "the image is code for gfx908" in project.fails(*link_plain(plain_device_object(project, arch="gfx908")))


@pytest.mark.parametrize("form", [(), ("-emit-llvm",)], ids=["elf", "bitcode"])
def test_plain_code_tells_its_own_processor(project, form):
    project.run(*link_plain(plain_device_object(project, OPENCL, *form, arch="gfx1030"), arch=""))
    assert archs(project) == ["gfx1030"]


def test_general_code_serves_specific_targets_in_any_order(project):
    general, specific = hip(project, "b", CALLEE), hip(project, "a", CALLER, arch="gfx90a:xnack+,gfx90a:xnack-")
    for objects in ((general, specific), (specific, general)):
        assert project.run("pylinkwrap", "-shared", *objects, "-o", "app").err == ""
        assert archs(project) == ["gfx90a:xnack+", "gfx90a:xnack-"]
        project.run("pylinkwrap", "verify", "--arch=gfx90a", "app")


def test_specific_code_does_not_serve_another_target(project):
    objects = hip(project, "a", CALLER, arch="gfx90a:xnack-"), hip(project, "b", CALLEE, arch="gfx90a:xnack+")
    assert f"device link for {AMDGPU} gfx90a:xnack- failed" in project.fails("pylinkwrap", "-shared", *objects)


def test_a_kernel_missing_from_some_images_is_a_warning(project):
    objects = hip(project, "a", "__global__ void a() {}", arch="gfx90a,gfx1030"), hip(project, "b", CALLEE)
    warning = project.run("pylinkwrap", "-shared", *objects).err
    assert "warning: b.o: kernel second(int*)" in warning and "gfx1030" in warning and "gfx90a" not in warning
    project.fails("pylinkwrap", "-shared", *objects, "--missing-kernels=error")


def test_device_libraries_are_found_where_clang_looks(project):
    library = project.compile(
        "twice", "int twice(int x) { return 2 * x; }", f"--target={AMDGPU}", "-nogpulib", "-flto", "-O2", suffix=".cpp"
    )
    line = (
        "pylinkwrap",
        "-shared",
        hip(project, "a", CALLER),
        f"--device-linker={AMDGPU}=-lompdevice",
        f"--device-linker={CPU}=-lnone",
    )
    assert "-lompdevice" in (message := project.fails(*line)) and "-nogpulib" in message
    project.archive(f"llvm/lib/{AMDGPU}/libompdevice.a", library)
    profile = project.write("own.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.dirs = ['llvm/bin']")
    project.run(*line, f"--toolchain={profile}", "-o", "app")
    assert archs(project) == ["gfx90a"]


def test_llvm_objdump_lists_our_openmp_images(project):
    flags = (
        "-fopenmp",
        f"-fopenmp-targets={CPU},{AMDGPU}",
        f"-Xopenmp-target={AMDGPU}",
        "-march=gfx90a",
        "-nogpulib",
        "-O2",
    )
    source = "#pragma omp declare target\nint shared = 1;\n#pragma omp end declare target"
    project.link(
        "-shared",
        project.compile("both", source, *flags),
        project.compile("k", kernel_source("k", 1), *OFFLOAD),
        "-Wl,--missing-kernels=ignore",
    )
    listing = project.run(LLVM / "llvm-objdump", "--offloading", "app").out.split()
    assert [listing[at + 1] for at, word in enumerate(listing) if word == "triple"] == [AMDGPU, CPU]
    assert "gfx90a" in listing


def test_an_inline_constant_stays_for_the_host_to_ask_for(project):
    source = """inline __device__ const int table[3] = {1, 2, 3};
    const void *address() { return table; }
    __global__ void k(int *out) { *out = table[*out]; }"""
    project.run("pylinkwrap", "-shared", hip(project, "a", source), "-o", "app")
    assert " table" in project.run(LLVM / "llvm-nm", "-D", project.write("image", images(project)[0])).out
