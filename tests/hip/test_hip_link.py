"""`-fgpu-rdc --hip-link` with -B: the device link is ours, and its reference is clang's own."""

import os

import pytest
from emulator_harness import HIP_FLAGS, HIP_RUNTIME, hip_object
from gpu_harness import images, section
from harness import CLANG, UNPACKED, VERSION, need

from pylinkwrap.formats import bundle

OLD = "--no-offload-new-driver"
LINK = ("-fgpu-rdc", "--hip-link", "-no-hip-rt", "-nogpulib")
GFX90A = "--offload-arch=gfx90a"
SQUARE = "__device__ int square(int value) { return value * value; }"
PROGRAM = """
__device__ int square(int);
static __global__ void compute(int *out) { *out = square(*out); }
int main() { int *out = mapped<int>(1); *out = 7; compute<<<1, 1>>>(out); finish(); printf("%d", *out); }
"""
CLANGS = {19: "clang-19", 20: UNPACKED / "llvm-20/bin/clang", 21: UNPACKED / "llvm-21/bin/clang", 22: CLANG}


def objects(project, *flags, **options):
    return [hip_object(project, name, text, OLD, *flags, **options) for name, text in (("m", PROGRAM), ("s", SQUARE))]


def ours(project, *arguments, clang=CLANG):
    return clang, f"-B{project.shims}", *LINK, *arguments, *HIP_RUNTIME, "-o", "app"


def archs(project):
    return sorted(image["arch"] for image in project.inspect()["images"])


def device_ids(project, name="app"):
    fat_binary = (project / section(project, ".hip_fatbin", name)).read_bytes()
    return sorted(bundle.ids_in(memoryview(fat_binary))[1:])


def assert_like_clang(project, *arguments, clang=CLANG):
    project.run(clang, *LINK, *arguments, *HIP_RUNTIME, "-o", "theirs")
    said = project.run(*ours(project, *arguments, "-Wl,--explain", clang=clang)).err
    assert "image for amdgcn" in said and sorted(images(project)) == sorted(images(project, "theirs"))
    assert device_ids(project) == device_ids(project, "theirs")
    assert list(project.temp.iterdir()) == []


@pytest.mark.parametrize("version", CLANGS)
def test_each_clang(project, emulator, version):
    clang = CLANGS[version]
    need(clang)
    main, square = objects(project, clang=clang)
    project.archive("libs.a", square)
    assert_like_clang(project, GFX90A, "-O3", main, "-L.", "-ls", clang=clang)
    assert emulator.output(project) == "49"


@pytest.mark.parametrize(
    "flags",
    [
        "-O0",
        "-O1 -fuse-ld=lld",
        "-Os -g -gz",
        "-mllvm -amdgpu-load-store-vectorizer=0",
        "-Xoffload-linker --build-id=sha1",
        "--offload-arch=gfx1100 -O3",
        "--offload-arch=gfx1100 -Xarch_gfx1100 -O0",
        "--offload-arch=gfx1100 --no-offload-arch=gfx90a",
    ],
)
def test_the_drivers_options_mean_the_same(project, flags):
    assert_like_clang(project, GFX90A, *flags.split(), *objects(project, arch="gfx90a,gfx1100,gfx942"))


@pytest.mark.parametrize("flags", [("-flto", "-fuse-ld=lld"), ("-foffload-lto=thin",)])
def test_lto(project, emulator, flags):
    project.run(*ours(project, GFX90A, *flags, *objects(project, flags[0])))
    assert emulator.output(project) == "49"


def test_features_and_compression(project, emulator):
    assert_like_clang(project, "--offload-arch=gfx90a:xnack-", "--offload-compress", *objects(project))
    assert archs(project) == ["gfx90a:xnack-"] and emulator.output(project) == "49"
    assert (project / section(project, ".hip_fatbin")).read_bytes().startswith(b"CCOB")


@pytest.mark.parametrize("driver", [OLD, "--offload-new-driver"])
def test_a_triple_with_an_environment(project, emulator, driver):
    flags = driver, "--offload-targets=amdgcn-amd-amdhsa-llvm"
    assert project.run(*ours(project, GFX90A, *flags, "-w", *objects(project, *flags))).err == ""
    assert device_ids(project) == ["hipv4-amdgcn-amd-amdhsa--gfx90a"]
    assert emulator.output(project) == "49"
    assert project.verdict("--arch=gfx90a", "app") == "ok"


def test_sources_on_the_line_and_a_response_file(project, emulator):
    _, square = objects(project)
    project.write("line.rsp", f"{GFX90A} -O2 m.hip {square} -Wl,--explain")
    line = ours(project, *HIP_FLAGS[1:], "@line.rsp")
    assert "cache miss" in project.run(*line, env={"PYLINKWRAP_CACHE_DIR": "cache"}).err
    assert emulator.output(project) == "49"


def test_sources_on_the_line_with_host_lto(project, emulator):
    objects(project)
    project.run(*ours(project, *HIP_FLAGS[1:], GFX90A, "-O2", "-flto", "-fuse-ld=lld", "m.hip", "s.hip", "-MJ", "db"))
    assert emulator.output(project) == "49" and (project / "db").exists()


def test_a_bundle_of_device_code_alone(project, emulator):
    square = hip_object(project, "only", SQUARE, OLD, "--offload-device-only", "--gpu-bundle-output")
    project.run(*ours(project, GFX90A, objects(project)[0], square))
    assert emulator.output(project) == "49"


def test_options_in_a_configuration_file_and_the_linkers_own_e(project):
    project.write("hip.cfg", f"{' '.join(LINK)} {GFX90A}")
    line = "--config=./hip.cfg", *objects(project, arch="gfx90a,gfx942"), "-Xlinker", "-E", "-Wl,--explain"
    said = project.run(CLANG, f"-B{project.shims}", *line, *HIP_RUNTIME, "-o", "app").err
    assert "image for amdgcn" in said and archs(project) == ["gfx90a"]


def test_our_own_options_go_before_the_drivers(project):
    inputs = objects(project, arch="gfx90a,gfx942")
    project.run(CLANG, *LINK, GFX90A, "-O0", *inputs, *HIP_RUNTIME, "-o", "theirs")
    project.run(
        *ours(project, "--offload-arch=gfx90a,gfx942", "-O3", "-Wl,--opt-level=O0,--device-arch=gfx90a", *inputs)
    )
    assert images(project) == images(project, "theirs")


def test_the_journal_of_a_link_that_never_ended_is_removed_in_time(project):
    abandoned, recent = (project / project.write(f"tmp/pylinkwrap-link-1-{number}", "") for number in (1, 2))
    os.utime(abandoned, (0, 0))
    project.run(*ours(project, GFX90A, *objects(project)))
    assert list(project.temp.iterdir()) == [recent]


def test_without_a_gpu_on_the_line_the_objects_decide(project, emulator):
    project.run(*ours(project, *objects(project)))
    assert archs(project) == ["gfx90a"] and emulator.output(project) == "49"


@pytest.mark.parametrize("rdc", ["-fgpu-rdc", "-fno-gpu-rdc"])
def test_compiling_stays_as_it_is(project, rdc):
    compiled = []
    for more in ((), (f"-B{project.shims}",)):
        source = "__global__ void k(int *out) { *out = 1; }"
        compiled.append((project / hip_object(project, "k", source, OLD, *more, rdc, "-cuid=k")).read_bytes())
    assert compiled[0] == compiled[1]


def test_a_member_that_the_host_leaves_replaces_a_weak_function(project, emulator):
    main = hip_object(project, "m", PROGRAM + "__attribute__((weak)) __device__ int square(int) { return 0; }", OLD)
    project.run(*ours(project, GFX90A, main, project.archive("libs.a", hip_object(project, "s", SQUARE, OLD))))
    assert emulator.output(project) == "49"


def test_device_code_from_the_archive_beside_a_shared_library(project, emulator):
    main, square = objects(project)
    project.archive("libs.a", square)
    project.run("gcc", "-shared", project.compile("empty", "int nothing;"), "-o", "libs.so")
    project.run(*ours(project, GFX90A, main, "-L.", "-ls"))
    assert emulator.output(project) == "49"


@pytest.mark.parametrize("flags", [("--ld-path=/usr/bin/ld.gold",), ("-save-temps",)])
def test_a_line_that_goes_round_us_still_links(project, emulator, flags):
    project.run(*ours(project, GFX90A, *flags, *objects(project)))
    assert emulator.output(project) == "49"


def test_there_an_option_of_ours_is_an_error(project):
    line = ours(project, GFX90A, "-save-temps", "-Wl,--device-lto=incremental", *objects(project))
    assert "--device-lto=incremental cannot work here" in project.fails(*line)
    line = ours(project, GFX90A, "-r", "-Wl,--device-lto=incremental", "m.o", "s.o")
    assert "cannot work here" in project.fails(*(word for word in line if word not in HIP_RUNTIME))


def test_a_relocatable_object_is_finished_as_without_us(project, emulator):
    project.run(CLANG, f"-B{project.shims}", *LINK, GFX90A, "-r", *objects(project), "-o", "part.o")
    project.run("g++", "part.o", *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == "49"


def test_by_hand_in_front_of_clang(project, emulator):
    line = f"--linker-path=clang-{VERSION}", *LINK, GFX90A, *objects(project), *HIP_RUNTIME, "--explain", "-o", "app"
    assert project.run("pylinkwrap", *line).err.count("image for amdgcn") == 1 and emulator.output(project) == "49"


@pytest.mark.parametrize("driver", [CLANG, "gcc"])
def test_a_library_for_more_gpus_adds_none(project, emulator, driver):
    main = hip_object(project, "m", SQUARE + "void go(); int main() { go(); }", OLD)
    solver = hip_object(project, "solver", PROGRAM.replace("int main", "void go"), OLD, arch="gfx90a,gfx942")
    project.run(driver, f"-B{project.shims}", main, project.archive("libs.a", solver), *HIP_RUNTIME, "-o", "app")
    assert archs(project) == ["gfx90a"] and emulator.output(project) == "49"


@pytest.mark.parametrize(("named", "wanted"), [((), ["gfx90a", "gfx942"]), (("--offload-arch=gfx942",), ["gfx942"])])
@pytest.mark.parametrize("way", ["shim", "by hand"])
def test_the_drivers_gpus_or_else_those_of_the_archives(project, named, wanted, way):
    library = project.archive("liball.a", *objects(project, arch="gfx90a,gfx942"))
    start = (CLANG, f"-B{project.shims}") if way == "shim" else ("pylinkwrap", f"--linker-path=clang-{VERSION}")
    project.run(*start, *named, library, *HIP_RUNTIME, "-o", "app")
    assert archs(project) == wanted


@pytest.mark.parametrize("rdc", [True, False])
def test_a_host_only_object_with_its_code_object(project, emulator, rdc):
    host = hip_object(project, "host", SQUARE + PROGRAM, OLD, "--offload-host-only", "-cuid=k", rdc=rdc)
    only = "--offload-device-only", "--no-gpu-bundle-output", "-cuid=k"
    device = hip_object(project, "device", SQUARE + PROGRAM, OLD, *only, rdc=rdc)
    line = "pylinkwrap", host, *HIP_RUNTIME, "-o", "app"
    assert "host.o was compiled for the host only" in project.fails(*line)
    project.run(*line, f"--device-input=amdgcn-amd-amdhsa:gfx90a={device}")
    assert emulator.output(project) == "49"


def test_dead_ends_name_their_cure(project, emulator):
    coverage = "-fprofile-instr-generate", "-fcoverage-mapping"
    assert "Put -Xarch_host before" in project.fails(*ours(project, GFX90A, *coverage, *objects(project, *coverage)))
    cured = [word for flag in coverage for word in ("-Xarch_host", flag)]
    project.run(*ours(project, GFX90A, *coverage, *objects(project, *cured)))
    assert emulator.output(project) == "49"

    main, square = objects(project, "-cuid=same")
    assert "-fuse-cuid=random" in project.fails(*ours(project, GFX90A, main, square))

    library = project.archive("libm.a", *objects(project, "-flto"))
    assert "libm.a(m.o) is a bundle" in project.fails(*ours(project, GFX90A, "-flto", "-fuse-ld=lld", library))

    abstract = "struct Shape { __device__ virtual int area() = 0; __device__ virtual void key(); };"
    use = "struct Dot : Shape { __device__ int area() { return 0; } }; __global__ void k(int *p) { *p = Dot().area(); }"
    shape = hip_object(project, "shape", abstract + "__device__ void Shape::key() {}" + use, OLD, "-O0")
    assert "__cxa_pure_virtual() {" in project.fails(*ours(project, GFX90A, *objects(project), shape))


@pytest.mark.parametrize(
    ("inputs", "level"),
    [
        ("-l1 f2.o", 2),  # objects come before archives
        ("lib1.a f2.o -fuse-ld=lld", 2),
        ("-l1 f2.hip", 2),
        ("f2.hip f1.o", 2),
        ("lib1.a -l2", 2),  # searched archives come before the others
        ("-l3 -l1 -l2", 3),  # a member that the host does not extract
        ("-l312", 3),
    ],
)
def test_a_weak_variable_has_clangs_value(project, emulator, inputs, level):
    for number in (1, 2, 3):
        source = f"""
        __attribute__((weak)) __device__ int level = {number};
        __global__ void k{number}(int *out) {{ *out = level; }}
        int f{number}() {{ int *out = mapped<int>(1); k{number}<<<1, 1>>>(out); finish(); return *out; }}
        """
        project.archive(f"lib{number}.a", hip_object(project, f"f{number}", source, OLD))
    project.archive("lib312.a", "f3.o", "f1.o", "f2.o")
    main = hip_object(project, "m", 'int f1(), f2(); int main() { printf("%d %d", f1(), f2()); }', OLD)
    arguments = *HIP_FLAGS[1:], GFX90A, "-O2", main, "-L.", *inputs.split()

    project.run(CLANG, *LINK, "-flto-partitions=1", *arguments, *HIP_RUNTIME, "-o", "app")
    assert emulator.output(project) == f"{level} {level}"
    project.run(*ours(project, *arguments))
    assert emulator.output(project) == f"{level} {level}"
