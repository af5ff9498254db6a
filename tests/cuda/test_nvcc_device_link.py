"""The device link of nvcc's objects: architectures, archives, earlier device links and LTO."""

import os
import shutil
import struct

import pytest
from gpu_harness import images
from harness import BIN, CUDA, LINKERS
from nvidia_harness import OTHER_TOOLKITS, Toolkit, gencode, kernels_by_arch

HELPER = "__device__ int calls; __device__ int help(int x) { return x + STEP + calls++; }"
VENDOR = """__device__ int help(int); __global__ void theirs(int *p) { *p = help(1); }
int vendor() { int *p = mapped<int>(1); theirs<<<1, 1>>>(p); finish(); return *p; }"""
MAIN = """__device__ int help(int); int vendor(); __global__ void mine(int *p) { *p = help(*p); }
int main() { int *p = mapped<int>(1); *p = vendor(); mine<<<1, 1>>>(p); finish(); printf("%d", *p); }"""
ALONE = "__global__ void k(int *p) { *p = 1; } int main(int count, char **) { if (count > 9) k<<<1, 1>>>(0); }"


@pytest.fixture(scope="module")
def built(shared_project, toolkit, nvidia):
    """A right program prints 22, or 42 with the edited helper. Both helpers have one id."""
    arch = f"-arch={nvidia.arch}"
    os.rename(
        shared_project / toolkit.compile(shared_project, "helper", HELPER, arch, "-DSTEP=20"),
        shared_project / "edited.o",
    )
    for name, source in (("helper", HELPER), ("vendor", VENDOR), ("main", MAIN)):
        toolkit.compile(shared_project, name, source, arch, "-DSTEP=10")
    shared_project.run(toolkit.nvcc, arch, "-Xcompiler=-fPIC", "-dlink", "vendor.o", "helper.o", "-o", "vlink.o")
    shared_project.run(toolkit.nvcc, arch, "-dlink", "main.o", "vendor.o", "helper.o", "-o", "all.o")
    return shared_project.folder


@pytest.fixture
def objects(project, built):
    for path in built.glob("*.o"):
        shutil.copy2(path, project.folder)


def link(project, toolkit, *arguments):
    return project.run(*toolkit.our_link(project, *arguments, "-o", "app")).err


@pytest.mark.parametrize("linker", LINKERS)
def test_every_linker_with_garbage_collection(project, toolkit, nvidia, objects, linker):
    library = project.archive("libv.a", "helper.o", "vendor.o")
    assert link(project, toolkit, "main.o", library, f"-fuse-ld={linker}", "-Wl,--gc-sections") == ""
    assert nvidia.output(project) == "22"


@pytest.mark.parametrize(
    "how", ["libv.a", "-Wl,--whole-archive libv.a -Wl,--no-whole-archive", "vendor.o helper.o vlink.o"]
)
def test_a_kernel_calls_into_code_that_has_its_own_device_link(project, toolkit, nvidia, objects, how):
    project.archive("libv.a", "vendor.o", "helper.o", "vlink.o")
    assert link(project, toolkit, "main.o", *how.split()) == ""
    assert nvidia.output(project) == "22"


PLACES = {
    "on the line": "main.o vendor.o helper.o all.o",
    "in an archive": "lib.a",
    "in a whole archive": "-Wl,--whole-archive lib.a -Wl,--no-whole-archive",
    "before its objects' archive": "all.o libobjects.a",
    "in an archive before its objects": "liblink.a main.o vendor.o helper.o",
    "merged with its objects": "merged.o",
}


@pytest.mark.parametrize("where", PLACES)
def test_a_stale_device_link_is_made_again_whatever_the_file_times(project, toolkit, nvidia, objects, where):
    def relink():
        project.archive("lib.a", "all.o", "main.o", "vendor.o", "helper.o")
        project.archive("libobjects.a", "main.o", "vendor.o", "helper.o")
        project.archive("liblink.a", "all.o")
        project.run("ld", "-r", "all.o", "main.o", "vendor.o", "helper.o", "-o", "merged.o")
        return link(project, toolkit, *PLACES[where].split(), "-Wl,--explain")

    os.utime(project / "all.o", (0, 0))
    assert "device code of" not in relink() and nvidia.output(project) == "22"
    shutil.copyfile(project / "edited.o", project / "helper.o")
    os.utime(project / "helper.o", (0, 0))
    os.utime(project / "all.o")
    assert "device code of" in relink() and nvidia.output(project) == "42"


def test_a_stale_device_link_keeps_its_architectures_and_its_lto_options(project, toolkit):
    source = "__global__ void k(double *p) { *p *= FACTOR; } int main() { k<<<1, 1>>>(0); }"
    compiled = toolkit.compile(project, "a", source, "-arch=sm_80", "-dlto", "-DFACTOR=1.1")
    project.run(toolkit.nvcc, "-arch=sm_86", "-dlto", "-maxrregcount=40", "-dlink", compiled, "-o", "link.o")
    assert "device code of" not in link(project, toolkit, compiled, "link.o", "-Wl,--explain")

    toolkit.compile(project, "a", source, "-arch=sm_80", "-dlto", "-DFACTOR=1.3")
    assert link(project, toolkit, compiled, "link.o") == ""
    assert list(kernels_by_arch(project, "app")) == ["sm_86"]
    (image,) = images(project)
    assert struct.pack("<d", 1.3) in image and b"-maxrregcount 40" in image


def test_a_device_link_that_cannot_be_made_again_stays_unless_it_is_stale(project, toolkit, nvidia, objects):
    project.write("cuda/bin/nvlink", "#!/bin/sh\nexit 1\n", executable=True)
    options = f"-Wl,--cuda-path={project / 'cuda'}", f"-L{toolkit.libraries}", "-lcudart", "-o", "app"
    line = "g++", f"-B{project.shims}", "main.o", "vendor.o", "all.o"
    assert project.run(*line, "helper.o", *options).err == "" and nvidia.output(project) == "22"
    assert "all.o is out of date. Run nvcc -dlink again" in project.fails(*line, "edited.o", *options)


def test_a_stale_device_link_is_noticed_in_objects_that_lose_other_gpus(project, toolkit, nvidia, objects):
    edited = toolkit.compile(project, "helper", HELPER, *gencode(nvidia.arch, "sm_120"), "-DSTEP=20")
    assert link(project, toolkit, "main.o", "vendor.o", edited, "all.o", f"-Wl,--offload-arch={nvidia.arch}") == ""
    assert nvidia.output(project) == "42"


def test_an_edit_of_host_code_links_no_device_code(project, toolkit, nvidia, objects):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    for text, expected in (("%d", "linked by"), ("[%d]", "cache hit")):
        toolkit.compile(project, "main", MAIN.replace("%d", text), f"-arch={nvidia.arch}")
        assert expected in link(project, toolkit, "main.o", "vendor.o", "helper.o", "-Wl,--explain")
    assert nvidia.output(project) == "[22]"


def test_an_unused_member_that_the_host_cannot_link_is_left(project, toolkit, nvidia, objects):
    unfit = toolkit.compile(
        project, "unfit", "void nowhere(); __global__ void u() {} void f() { nowhere(); }", f"-arch={nvidia.arch}"
    )
    assert link(project, toolkit, "main.o", project.archive("libv.a", unfit, "vendor.o", "helper.o")) == ""
    assert nvidia.output(project) == "22"


def test_it_needs_neither_gcc_nor_llvm_nor_nvcc(project, toolkit, nvidia, objects):
    (project / "bin").mkdir()
    for name in ("g++", "as", "ld"):
        (project / "bin" / name).symlink_to(shutil.which(name))
    project.write("none.toml", "format = 1")
    line = toolkit.our_link(project, "main.o", "vendor.o", "helper.o", "-o", "app")
    for options in ([], ["-Wl,--toolchain=none.toml"]):
        project.run(
            *line, *options, env={"PATH": f"{project / 'bin'}:{BIN}", "PYLINKWRAP_CACHE_DIR": str(project / "c")}
        )
        assert nvidia.output(project) == "22"


def test_lto_inlines_across_files_and_is_cached(project, toolkit, nvidia):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    only_ir = f"-gencode=arch={nvidia.arch.replace('sm', 'compute')},code={nvidia.arch.replace('sm', 'lto')}"
    main, *members = (
        toolkit.compile(project, *named, only_ir, "-DSTEP=10") for named in (("m", MAIN), ("v", VENDOR), ("h", HELPER))
    )
    for expected in ("linked by nvcc's nvlink, with LTO", "cache hit, with LTO"):
        assert expected in link(project, toolkit, main, project.archive("libv.a", *members), "-Wl,--explain")
    assert nvidia.output(project) == "22" and b".text._Z4helpi" not in images(project)[0]


@pytest.mark.parametrize(
    ("flags", "archs"),
    [("-arch=sm_90a", ["sm_90a"]), ("-arch=sm_100f", ["sm_100f"]), ("-arch=sm_100a -dlto", ["sm_100a"]),
     ("-gencode=arch=compute_80,code=sm_86 -gencode=arch=compute_90,code=compute_90", ["sm_86"])],
)  # fmt: skip
def test_the_architectures_are_those_that_were_asked_for(project, toolkit, flags, archs):
    assert link(project, toolkit, toolkit.compile(project, "a", ALONE, *flags.split())) == ""
    assert [image["arch"] for image in project.inspect()["images"]] == archs


def test_a_vendors_archive_chooses_no_architecture_and_verify_sees_a_lacking_kernel(project, toolkit):
    main = toolkit.compile(project, "main", MAIN + HELPER, *gencode("sm_80", "sm_90"), "-DSTEP=1")
    library = project.archive("libv.a", toolkit.compile(project, "vendor", VENDOR, *gencode("sm_75", "sm_80")))
    assert "is registered, but is missing from the image for" in link(project, toolkit, main, library)
    assert kernels_by_arch(project, "app") == {"sm_80": {"_Z4minePi", "_Z6theirsPi"}, "sm_90": {"_Z4minePi"}}
    assert "theirs(int*)" in project.attempt("pylinkwrap", "verify", "--arch=sm_90", "app").out
    assert link(project, toolkit, project.archive("libm.a", main), library) == ""
    assert list(kernels_by_arch(project, "app")) == ["sm_80"]
    project.run(*toolkit.own_link("-arch=sm_90", main, library, "-o", "theirs"))
    verdict = project.attempt("pylinkwrap", "verify", "--arch=sm_90", "theirs")
    assert verdict.status == 1 and "its object has code only for sm_75, sm_80" in verdict.out


def test_concatenated_entries_and_the_installation_that_the_line_names(project, tmp_path_factory):
    newest = Toolkit(OTHER_TOOLKITS["13.5"], tmp_path_factory.mktemp("toolkit"))
    compiled = newest.compile(project, "a", ALONE, "--concat", "-lineinfo", *gencode("sm_80", "sm_90a", "sm_120"))
    project.run("g++", f"-B{project.shims}", compiled, newest.root / "lib/libcudart.so.13", "-o", "app")
    assert kernels_by_arch(project, "app") == {arch: {"_Z1kPi"} for arch in ("sm_80", "sm_90a", "sm_120")}
    assert "a.o" in project.fails("g++", f"-B{project.shims}", compiled, f"-Wl,--cuda-path={CUDA}")


def test_an_entry_of_an_unknown_kind_is_an_error(project, toolkit, objects):
    content = bytearray((project / "helper.o").read_bytes())
    content[content.index(b"\x50\xed\x55\xba") + 16] = 77
    project.write("helper.o", bytes(content))
    said = project.fails(*toolkit.our_link(project, "main.o", "vendor.o", "helper.o"))
    assert "helper.o: its fat binary has an entry of kind 77" in said
    assert "not checked: 1 image: pylinkwrap cannot read" in project.attempt("pylinkwrap", "verify", "helper.o").out


def test_the_hosts_lto_gets_an_error_with_the_cure(project, toolkit):
    flags = "-arch=sm_80", "-Xcompiler=-flto"
    said = project.fails(*toolkit.our_link(project, "-shared", toolkit.compile(project, "a", ALONE, *flags)))
    assert "a.o: nvcc compiled it with" in said and "-Xcompiler=-fno-lto" in said
    whole = [toolkit.compile(project, name, f"__global__ void {name}() {{}}", *flags, mode="-c") for name in "bc"]
    project.run(*toolkit.our_link(project, "-shared", whole[0]))
    assert "-Xcompiler=-fno-lto" in project.fails(*toolkit.our_link(project, "-shared", *whole))


def test_a_kernel_that_a_library_exports_stays_for_the_program(project, toolkit, nvidia):
    source = '__attribute__((visibility("default"))) __global__ void lent(int *p) { *p = 7; }'
    source += "__global__ void own() {} void go() { own<<<1, 1>>>(); }"
    project.run(
        *toolkit.our_link(
            project, "-shared", toolkit.compile(project, "k", source, f"-arch={nvidia.arch}"), "-o", "libk.so"
        )
    )
    main = """void lent(int *); int main() { int *p = mapped<int>(1); void *arguments[] = {&p};
    check(cudaLaunchKernel((void *)lent, 1, 1, arguments, 0, 0)); finish(); printf("%d", *p); }"""
    link(
        project,
        toolkit,
        toolkit.compile_for_the_host(project, "main", main),
        "-L.",
        "-lk",
        f"-L{toolkit.libraries}",
        "-lcudart",
    )
    assert nvidia.output(project) == "7"


def test_makes_jobserver_limits_the_architectures(project, toolkit):
    """This nvlink fails if another is running."""
    script = f'#!/bin/sh\nmkdir busy || exit 1\nsleep 0.2\nrmdir busy\nexec {CUDA}/bin/nvlink "$@"\n'
    project.write("cuda/bin/nvlink", script, executable=True)
    compiled = toolkit.compile(project, "a", ALONE, *gencode("sm_80", "sm_86", "sm_90"))
    os.mkfifo(project / "no-tokens")
    line = "g++", f"-B{project.shims}", compiled, f"-Wl,--cuda-path={project / 'cuda'},--wrapper-jobs=3"
    project.run(*line, env={"MFLAGS": f"-j2 --jobserver-auth=fifo:{project / 'no-tokens'}", "PYLINKWRAP_CACHE": "0"})
    project.fails(*line, env={"PYLINKWRAP_CACHE": "0"})


def test_objects_that_were_merged_keep_all_their_kernels(project, toolkit, nvidia, objects):
    project.run("ld", "-r", "main.o", "vendor.o", "helper.o", "-o", "merged.o")
    assert link(project, toolkit, "merged.o") == "" and nvidia.output(project) == "22"


@pytest.mark.parametrize("stripping", [(), ("--strip-debug",)], ids=["whole", "stripped"])
def test_host_code_that_was_merged_into_one_of_nvccs_objects_keeps_its_kernel(project, toolkit, nvidia, stripping):
    kernel = toolkit.compile(project, "k", "__global__ void lent(int *p) { *p = 7; }", f"-arch={nvidia.arch}")
    main = """void lent(int *); int main() { int *p = mapped<int>(1); void *arguments[] = {&p};
    check(cudaLaunchKernel((void *)lent, 1, 1, arguments, 0, 0)); finish(); printf("%d", *p); }"""
    project.run("ld", "-r", *stripping, kernel, toolkit.compile_for_the_host(project, "main", main), "-o", "merged.o")
    assert link(project, toolkit, "merged.o") == "" and nvidia.output(project) == "7"


def test_objects_from_nvccs_partial_link(project, toolkit, nvidia, objects):
    arch = f"-arch={nvidia.arch}"
    project.run(toolkit.nvcc, arch, "-r", "vendor.o", "helper.o", "-o", "both.o")
    project.run(toolkit.nvcc, arch, "-r", "both.o", "main.o", "-o", "nested.o")
    project.run("ld", "-r", "both.o", "main.o", "-o", "mixed.o")
    for inputs in (["main.o", project.archive("libboth.a", "both.o")], ["nested.o"], ["mixed.o"]):
        assert link(project, toolkit, *inputs) == "" and nvidia.output(project) == "22"


SPECIFIC = """
#ifdef __CUDA_ARCH_SPECIFIC__
__device__ char which[] = "specific code";
#else
__device__ char which[] = "portable code";
#endif
__device__ int help(int x) { return which[x]; }"""


@pytest.mark.parametrize("version", ["13.0", "13.5"])
def test_specific_code_is_neither_replaced_nor_labelled_as_portable(project, toolkit, tmp_path_factory, version):
    def code_by_arch(*arguments):
        assert link(project, toolkit, *arguments) == ""
        archs = [image["arch"] for image in project.inspect()["images"]]
        codes = ["specific" if b"specific code" in image else "portable" for image in images(project)]
        return dict(zip(archs, codes, strict=True))

    if version in OTHER_TOOLKITS:
        toolkit = Toolkit(OTHER_TOOLKITS[version], tmp_path_factory.mktemp("toolkit"))
    caller = toolkit.compile(project, "caller", VENDOR + "int main() {}", *gencode("sm_90", "sm_100"))
    with_fallback = "-gencode=arch=compute_90,code=compute_90"
    callee = toolkit.compile(project, "callee", SPECIFIC, *gencode("sm_90a", "sm_100a"), with_fallback)

    assert code_by_arch(caller, callee) == {"sm_90a": "specific", "sm_100": "portable", "sm_100a": "specific"}
    library = project.archive("libcallee.a", callee)
    assert code_by_arch(caller, library, "-Wl,--offload-arch=sm_90") == {"sm_90a": "specific"}


def test_objects_for_different_gpus(project, toolkit):
    caller = toolkit.compile(project, "vendor", VENDOR + "int main() {}", "-arch=sm_80")
    host_only = toolkit.compile(project, "plain", "int plain;")
    later = toolkit.compile(project, "later", HELPER, *gencode("sm_86"), "-DSTEP=1")
    assert "later.o has no code for sm_80, so the device code is linked only for sm_86" in link(
        project, toolkit, caller, host_only, later
    )
    assert list(kernels_by_arch(project, "app")) == ["sm_86"]
    other = toolkit.compile(project, "other", HELPER, *gencode("sm_75"), "-DSTEP=1")
    assert "Compile it for that too, or choose the GPUs" in project.fails(*toolkit.our_link(project, caller, other))


@pytest.mark.parametrize("flags", ["-O3", "-O2 -Xcompiler=-ffunction-sections"])
def test_an_optimised_device_link_is_current(project, toolkit, nvidia, objects, flags):
    inputs = "vendor.o", "main.o", "helper.o"
    project.run(toolkit.nvcc, f"-arch={nvidia.arch}", *flags.split(), "-dlink", *inputs, "-o", "all.o")
    project.run("ld", "-r", *inputs, "all.o", "-o", "merged.o")
    for line in ([*inputs, "all.o"], ["merged.o"]):
        assert "device code of" not in link(project, toolkit, *line, "-Wl,--explain")
        assert nvidia.output(project) == "22"


def test_lto_for_only_some_objects_prints_nothing(project, toolkit, nvidia, objects):
    helper = toolkit.compile(project, "helper", HELPER, f"-arch={nvidia.arch}", "-dlto", "-DSTEP=10")
    assert link(project, toolkit, "main.o", "vendor.o", helper) == ""
    assert nvidia.output(project) == "22"


def test_gc_kernels_drops_static_kernels_in_namespaces(project, toolkit, nvidia):
    source = """namespace outer::v1 {
    static __global__ void unused() {} void never() { unused<<<1, 1>>>(); }
    template <class T> static __global__ void generic(T *) {} void neither() { generic<int><<<1, 1>>>(0); }
    static __global__ void used(int *p) { *p = 7; }
    int run() { int *p = mapped<int>(1); used<<<1, 1>>>(p); finish(); return *p; } }
    int main() { printf("%d", outer::v1::run()); }"""
    compiled = toolkit.compile(project, "a", source, f"-arch={nvidia.arch}", "-Xcompiler=-ffunction-sections")
    assert link(project, toolkit, compiled, "-Wl,--gc-kernels") == ""
    (kernel,) = kernels_by_arch(project, "app")[nvidia.arch]
    assert kernel.endswith("4usedEPi") and nvidia.output(project) == "7"


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_the_list_of_dropped_kernels_survives_gc_sections(project, toolkit, linker):
    source = """__global__ void used() {} __global__ void unused() {}
    void never_called() { unused<<<1, 1>>>(); } int main() { used<<<1, 1>>>(); }"""
    compiled = toolkit.compile(project, "k", source, "-arch=sm_80", "-Xcompiler=-ffunction-sections")

    assert link(project, toolkit, compiled, f"-fuse-ld={linker}", "-Wl,--gc-kernels,--gc-sections") == ""
    assert kernels_by_arch(project, "app") == {"sm_80": {"_Z4usedv"}}
    assert project.verdict("app") == "ok"


def test_options_that_would_do_nothing_are_reported(project, toolkit):
    line = toolkit.our_link(project, "-shared", toolkit.compile(project, "a", ALONE, "-arch=sm_80"))
    assert "no-such-option" in project.fails(*line, "-Wl,--device-linker=--no-such-option")
    assert project.run(*line, "-Wl,--device-linker=--suppress-stack-size-warning").err == ""
    assert "only clang's bitcode can be linked in partitions" in project.run(*line, "-Wl,--device-lto=off").err
    assert "--cuda-path=nowhere is ignored" in project.run(*line, "-Wl,--cuda-path=nowhere").err
