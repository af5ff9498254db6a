"""`verify --arch` tells for each GPU whether the kernels have machine code, only PTX or SPIR-V, or no code."""

import json

import pytest
from emulator_harness import hip_object
from harness import CUDA
from nvidia_harness import OTHER_TOOLKITS, Toolkit, gencode

KERNEL = "__global__ void everywhere(int *p) { *p = 1; }"
PTX_80 = "-gencode=arch=compute_80,code=compute_80"
OLD = "--no-offload-new-driver"


@pytest.fixture(scope="module")
def toolkit(tmp_path_factory):
    return Toolkit(CUDA, tmp_path_factory.mktemp("toolkit"))


def gpus(project, file, archs=None):
    """Return the rows of the table by GPU, and check that the exit status follows from them."""
    status, printed, _ = project.attempt(
        "pylinkwrap", "verify", "--json", file, *([f"--arch={archs}"] if archs else [])
    )
    rows = {row["gpu"]: row for row in json.loads(printed)["files"][0]["gpus"]}
    if archs:
        assert status == any(row["status"] in ("partial", "missing") for row in rows.values()), printed
    return rows


def statuses(project, file, archs=None):
    return {gpu: row["status"] for gpu, row in gpus(project, file, archs).items()}


@pytest.mark.nvidia
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["-arch=sm_80"], {"sm_75": "missing", "sm_80": "native", "sm_86": "native", "sm_87": "JIT", "sm_120": "JIT"}),
        (gencode("sm_80"), {"sm_87": "missing", "sm_89": "native", "sm_90": "missing", "gfx942": "missing"}),
        (gencode("sm_87"), {"sm_87": "native", "sm_89": "missing"}),
        (["-gencode=arch=compute_90a,code=[sm_90a,compute_90a]"], {"sm_90": "native", "sm_100": "missing"}),
        (gencode("sm_100f"), {"sm_100": "native", "sm_101": "missing", "sm_103": "native", "sm_120": "missing"}),
        (["-gencode=arch=compute_100f,code=compute_100f"], {"sm_103": "JIT", "sm_120": "missing"}),
        (gencode("sm_100a"), {"sm_100": "native", "sm_103": "missing"}),
    ],
)
def test_nvidias_rules(project, toolkit, flags, expected):
    assert statuses(project, toolkit.compile(project, "k", KERNEL, *flags, mode="-c"), ",".join(expected)) == expected


@pytest.mark.nvidia
def test_notes_name_the_driver_that_is_needed(project, toolkit):
    compiled = toolkit.compile(project, "k", KERNEL, *gencode("sm_80"), "-Xfatbin=-compress-all", mode="-c")
    rows = gpus(project, compiled, "sm_80,sm_87")
    assert rows["sm_80"]["notes"] == ["its compression needs driver 550 (CUDA 12.4) or later"]
    assert rows["sm_87"]["notes"] == ["its code for sm_80 runs there only from CUDA 13.2 on"]


@pytest.mark.nvidia
def test_a_library_in_which_some_files_lack_a_gpu(project, toolkit):
    source = "static __global__ void only_new() {} static __attribute__((used)) void run() { only_new<<<1, 1>>>(); }"
    tuned = toolkit.compile(project, "new", source, *gencode("sm_90"), mode="-c")
    common = toolkit.compile(project, "all", KERNEL, *gencode("sm_80", "sm_90"), mode="-c")
    host_only = toolkit.compile(project, "host", "int f() { return 1; }", *gencode("sm_75"), mode="-c")
    project.run(
        "g++", "-shared", common, *[tuned] * 40, host_only, f"-L{toolkit.libraries}", "-lcudart", "-o", "libk.so"
    )

    assert statuses(project, "libk.so") == {"sm_75": "missing", "sm_80": "partial", "sm_90": "native"}
    assert project.verdict("libk.so") == "ok"
    row = gpus(project, "libk.so", "sm_80")["sm_80"]
    assert (row["kernels"], row["kernels_without_code"], row["examples"]) == (2, 1, ["only_new()"])
    report = project.attempt("pylinkwrap", "verify", "--arch=sm_80", "libk.so").out
    assert "1 without code: only_new()" in report and len(report.splitlines()) < 7


@pytest.mark.nvidia
def test_the_driver_can_link_the_ptx_of_relocatable_objects(project, toolkit):
    def link(*helper_flags):
        main = "__device__ int f(); __global__ void k(int *p) { *p = f(); } int main() { k<<<1, 1>>>(0); }"
        objects = [
            toolkit.compile(project, "m", main, "-arch=sm_80"),
            toolkit.compile(project, "f", "__device__ int f() { return 1; }", *helper_flags),
        ]
        project.run(*toolkit.our_link(project, *objects, "-o", "app"))

    link("-arch=sm_80")
    assert statuses(project, "app", "sm_75,sm_80,sm_90") == {"sm_75": "missing", "sm_80": "native", "sm_90": "JIT"}
    link(*gencode("sm_80"))
    assert statuses(project, "app", "sm_90") == {"sm_90": "missing"}


@pytest.mark.nvidia
def test_relocatable_ptx_and_tile_kernels(project, tmp_path_factory):
    toolkit = Toolkit(OTHER_TOOLKITS["13.5"], tmp_path_factory.mktemp("toolkit"))
    source = KERNEL + "int main() { everywhere<<<1, 1>>>(0); }"
    project.run(
        toolkit.nvcc,
        "-arch=sm_80",
        "-dlink",
        "-reloc-ptx",
        toolkit.compile(project, "r", source, "-arch=sm_80"),
        "-o",
        "linked.o",
    )
    assert statuses(project, "linked.o", "sm_80,sm_90") == {"sm_80": "native", "sm_90": "JIT"}
    assert project.run(*toolkit.our_link(project, "r.o", "linked.o", "-o", "app")).err == ""
    assert statuses(project, "app", "sm_90") == {"sm_90": "JIT"}

    source = "__tile_global__ void a(int *p) { *p = 7; } __tile_global__ void b(int *p) { *p = 8; }"
    source += "int main() { a<<<1, 1>>>(0); b<<<1, 1>>>(0); }"
    compiled = toolkit.compile(project, "t", source, "-std=c++20", "-enable-tile", "-arch=compute_90", mode="-c")
    assert project.run(*toolkit.our_link(project, compiled, "-Wl,--offload-arch=sm_90", "-o", "app")).err == ""
    assert statuses(project, "app", "sm_80,sm_100") == {"sm_80": "missing", "sm_100": "JIT"}
    assert "2 registered kernels" in project.run("pylinkwrap", "verify", "--strict", "app").out
    (tile,) = (image for image in project.inspect()["images"] if image["format"] == "tile-ir")
    assert [kernel["demangled"] for kernel in tile["kernels"]] == ["a(int*)", "b(int*)"]
    assert "sm_90 (tile-ir)" in project.run("pylinkwrap", "size", "app").out


def test_each_gpu_is_judged_by_its_own_code(project):
    source = (
        KERNEL
        + "template <class T> __global__ void k() {}\n#ifndef __gfx942__\nvoid run() { k<int><<<1, 1>>>(); }\n#endif"
    )
    compiled = hip_object(project, "k", source, OLD, arch="gfx90a,gfx942", rdc=False)
    assert project.verdict(compiled) == "failed"
    assert statuses(project, compiled, "gfx90a") == {"gfx90a": "native"}
    assert statuses(project, compiled, "gfx942,sm_80") == {"gfx942": "partial", "sm_80": "missing"}


def test_amds_features_and_generic_processors(project):
    compiled = hip_object(
        project, "k", KERNEL, OLD, "-mcode-object-version=6", arch="gfx90a:xnack+,gfx11-generic", rdc=False
    )
    expected = {"gfx90a": "missing", "gfx90a:xnack+": "native", "gfx1101": "native", "gfx1200": "missing"}
    assert statuses(project, compiled, ",".join(expected)) == expected
    assert statuses(project, compiled) == {"gfx11-generic": "native", "gfx90a:xnack+": "native"}
