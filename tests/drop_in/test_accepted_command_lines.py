"""What the plain linker or LLVM's wrapper accepts, we accept."""

import os
import shlex

import pytest
from gpu_harness import CALLEE, CALLER, cuda, hip
from harness import CLANG, CUDA, LLVM, OFFLOAD, VERSION, kernel_source

from pylinkwrap import __version__

pytestmark = pytest.mark.any_llvm


KERNEL = 'extern "C" __global__ void {}(int *out) {{ *out = 1; }}'


@pytest.mark.parametrize(
    ("driver", "option"),
    [("gcc", "-J mods"), ("gcc", "--include-directory-after mods"), (CLANG, "-iwithsysroot mods"),
     (CLANG, "-Xarch_host -O2")],
)  # fmt: skip
def test_driver_options_with_a_separate_value(project, driver, option):
    main, a, b = project.two_kernels()
    (project / "mods").mkdir()
    start = ("pylinkwrap", f"--linker-path={driver}")
    for line in ((*option.split(), main, "-pie", a, b, "-o", "app"), (main, a, b, "-o", "app", *option.split())):
        project.run(*start, *line)
        assert project.output() == "21"
    project.write("a.out", "unrelated")
    project.fails(*start, *option.split(), "-o", "app", main, a)
    assert (project / "a.out").exists() and not (project / "app").exists()


def test_an_output_that_we_are_unsure_of_stays(project):
    project.write("a.out", "unrelated")
    project.fails("pylinkwrap", "--linker-path=gcc", "--no-such-option", "-J", "-o", "app", project.main("a"))
    assert (project / "a.out").exists()


@pytest.mark.parametrize(("linker", "option"), [("bfd", "-G"), ("bfd", "--package-metadata"), ("lld", "--threads,2")])
def test_linker_options_whose_value_is_optional(project, linker, option):
    main, a, b = project.two_kernels()
    words = ("-Wl,-G", "-Wl,8") if option == "-G" else (f"-Wl,{option}",)
    project.link(f"-fuse-ld={linker}", main, *words, a, b)
    assert project.output() == "21"


@pytest.mark.parametrize(
    "piped",
    ["libk.a -Wl,--version-script=<(echo '{local: *;};')", "libk.a -Wl,-T<(echo 'SECTIONS {} INSERT AFTER .bss;')",
     "-Wl,<(cat libk.a)", "libk.a -Xoffload-linker --version-script=<(echo '{global: *;};')"],
)  # fmt: skip
def test_pipes_as_inputs(project, piped):
    main, a, b = project.two_kernels()
    project.archive("libk.a", a, b)
    project.run("bash", "-c", f"{shlex.join(project.clang(main))} {piped} -o app")
    assert project.output() == "21"


def test_a_map_may_go_to_a_pipe(project):
    assert (
        "registration.o"
        in project.run(*project.clang(*project.two_kernels(), "-fuse-ld=lld", "-Wl,-Map=/dev/stdout")).out
    )


def test_dependent_libraries(project):
    project.archive("libh.a", project.compile("h", "int h(void) { return 2; }"))
    a = project.compile("a", kernel_source("a", "h()", "int h(void);") + '#pragma comment(lib, "h")\n', *OFFLOAD)
    project.link("-fuse-ld=lld", project.main("a"), a, "-L.")
    assert project.output() == "2"


@pytest.mark.parametrize("name", ["fuzzer_utils", "asan", "omptarget.extras", "m_tools"])
def test_libraries_with_unlucky_names(project, name):
    project.archive(f"lib{name}.a", project.compile("f", "int f(void) { return 7; }"))
    project.run(
        "pylinkwrap", project.main("a"), project.kernel("a", "f()", "int f(void);"), f"lib{name}.a", "-o", "app"
    )
    assert project.output() == "7"


@pytest.mark.parametrize("flags", [(), ("-foffload-lto", "-O2")])
def test_a_library_that_has_kernels_offers_its_plain_functions_only(project, flags):
    plain = project.compile("plain", "int plain(void) { return 7; }")
    both = project.kernel("b", "both()", "int both(void) { return 1; }", *flags)
    project.link("-shared", "-Wl,--gc-sections,-s", *flags, plain, both, output="libp.so")
    project.link(project.main("a"), project.kernel("a", "plain()", "int plain(void);"), "-L.", "-lp")
    assert project.output() == "7"
    a = project.kernel("a", "plain() + both()", "int plain(void), both(void);")
    assert "libp.so exports only its host copy" in project.link_error("main.o", a, "-L.", "-lp")


@pytest.mark.parametrize(
    "words",
    ["--kernels-used a", "--maxrregcount 32", "-cpu-arch X86_64", "-lto", f"--ptxas-path={CUDA}/bin", "--save-temps"],
)
def test_nvlinks_own_options(project, words):
    options = [f"--device-linker={word}" for word in words.split()]
    project.run("pylinkwrap", "-shared", cuda(project, "a", KERNEL.format("a"), "-foffload-lto"), *options, "-o", "app")
    project.run("pylinkwrap", "verify", "--arch=sm_80", "app")


def test_thinlto_for_nvptx(project):
    objects = [cuda(project, name, source, "-foffload-lto=thin") for name, source in (("a", CALLER), ("b", CALLEE))]
    project.run("pylinkwrap", "-shared", *objects, "--device-compiler=-flto=thin", "-o", "app")
    (image,) = project.inspect()["images"]
    assert {kernel["device_name"] for kernel in image["kernels"]} == {"first", "_Z6secondPi"}


@pytest.mark.parametrize("compile_for_gpu", [hip, cuda])
def test_a_gpu_never_gets_the_hosts_library(project, compile_for_gpu):
    said = project.run(
        "pylinkwrap", "-shared", compile_for_gpu(project, "a", KERNEL.format("a")), "--device-linker=-lm"
    ).err
    assert "there is no device library -lm" in said and "libm.a is the host's" in said


def test_the_driver_that_we_started_is_still_the_toolchains_compiler(project):
    line = "pylinkwrap", f"--linker-path={CLANG}", *OFFLOAD, *project.two_kernels(), "--wrapper-verbose"
    said = project.run(*line, env={"PYLINKWRAP_CACHE_DIR": str(project / "cache")}).err
    (compiling,) = (command for command in said.splitlines() if "openmp.c" in command)
    assert "clang" in compiling.split()[0]


def test_a_home_that_cannot_be_written_to(project):
    line = ("pylinkwrap", f"--linker-path=clang-{VERSION}", *OFFLOAD, *project.two_kernels(), "-o", "app")
    project.run(*line, env={f"XDG_{name}_HOME": "/dev/null/none" for name in ("DATA", "CACHE", "CONFIG")})
    assert project.output() == "21"


@pytest.mark.parametrize(("entry", "path"), [("tools", "tools/ld"), (".", "ld")])
def test_a_relative_folder_on_path_gives_the_linker_that_the_driver_would_run(project, entry, path):
    project.write(path, '#!/bin/sh\ntouch ran\nexec ld.bfd "$@"\n', executable=True)
    main = project.compile("main", "int main(void) {}")
    project.run("gcc", f"-B{project.shims}", main, env={"PATH": f"{entry}{os.pathsep}{project.env['PATH']}"})
    assert (project / "ran").exists()


@pytest.mark.parametrize(
    ("option", "pattern"),
    [
        ("--device-compiler=-fsave-optimization-record", "libk.so.*.yaml"),
        ("--device-linker=--save-temps", "libk.so.amdgcn-gfx90a*.opt.bc"),
        ("--save-temps", "libk.so.temps/amdgcn-gfx90a*.opt.bc"),
        ("--device-linker=--time-trace", "libk.so.amdgcn-gfx90a*.time-trace*"),
    ],
)
def test_files_that_a_device_link_is_asked_for(project, option, pattern):
    kernel = hip(project, "a", KERNEL.format("a"))
    for folder in ("first", "again"):
        (project / folder).mkdir()
        project.run("pylinkwrap", "-shared", kernel, option, "-o", f"{folder}/libk.so")
        assert list((project / folder).glob(pattern))


def test_each_target_gets_a_map_of_its_own(project):
    kernel = hip(project, "a", KERNEL.format("a"), arch="gfx1030,gfx90a")
    project.run("pylinkwrap", "-shared", kernel, "--device-linker=-Map=device.map")
    assert {path.name for path in project.folder.glob("device.map*")} == {"device.map", "device.map.amdgcn-gfx90a"}


def test_offload_opt_with_one_dash(project):
    project.link("-fuse-ld=lld", *project.two_kernels(), "-Wl,-offload-opt=-inline-threshold=5")
    assert project.output() == "21" and not list(project.folder.glob("ffload*"))


def test_version_names_us_and_then_the_real_linker(project):
    ours, _, rest = project.run("pylinkwrap", "--version").out.partition("\n")
    assert ours == f"pylinkwrap {__version__}" and rest == project.run("cc", "--version").out
    assert project.run("ld.pylinkwrap", "--version").out.startswith("GNU ld")


def test_notes_say_what_the_defining_object_has(project):
    a = project.kernel("a", "f() + g()", "int f(void), g(void);")
    not_for_devices = project.compile("f", kernel_source("k", 1) + "int f(void) { return 1; }", *OFFLOAD)
    other_target = hip(project, "g", 'extern "C" __attribute__((host)) __device__ int g() { return 1; }')
    message = project.link_error(project.main("a"), a, not_for_devices, other_target)
    assert "f.o defines it for the host, and not in its code for x86_64" in message
    assert "g.o defines it for the host, and has no code for x86_64" in message


def test_link_exe_is_told_not_to_link_incrementally(project):
    fat = project.kernel("a", 1)
    project.write("bin/link", "#!/bin/sh\necho Microsoft\n", executable=True)
    line = ("--dry-run", "/out:app.exe", "/INCREMENTAL", fat)
    assert project.run("pylinkwrap", "--linker-path=bin/link", *line).err.split()[-1] == "/incremental:no"
    assert "/incremental:no" not in project.run("pylinkwrap", f"--linker-path={LLVM}/lld-link", *line).err


@pytest.mark.parametrize("option", ["--save-temps", "--save-temps=preopt"])
@pytest.mark.parametrize("way", ["shims", "by hand"])
def test_llds_own_save_temps(project, way, option):
    start = (CLANG, f"-B{project.shims}") if way == "shims" else ("pylinkwrap", f"--linker-path=clang-{VERSION}")
    main = project.compile("main", "int main(void) {}", "-flto")
    assert not project.run(*start, "-flto", "-fuse-ld=lld", main, f"-Wl,{option}", "-o", "app").err
    assert (project / "app.0.0.preopt.bc").exists() and not (project / "app.temps").exists()


def test_no_note_asks_for_a_system_library_to_be_linked_again(project):
    source = 'extern "C" __device__ int puts(const char *), absent(); __global__ void k() { puts(""); absent(); }'
    message = project.fails(
        "pylinkwrap", "-shared", hip(project, "k", source), f"-L/usr/lib/llvm-{VERSION}/lib", "-lomptarget"
    )
    assert "libc.so.6 has it only for the host" in message and "--export-device-code" not in message
