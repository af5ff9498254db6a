"""`pylinkwrap run`."""

import signal

import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from harness import CLANG, CLANGXX, OFFLOAD, VERSION, kernel_source, sum_source


@pytest.mark.parametrize(
    "line",
    [
        "gcc",
        f"clang-{VERSION} -fuse-ld=lld",
        f"clang-{VERSION} --ld-path=/usr/bin/ld.gold",
        "gcc -B/usr/bin",
        f"clang-{VERSION} -fuse-ld=mold",
    ],
)
def test_one_link_line(project, line):
    assert project.run("pylinkwrap", "run", *line.split(), *project.two_kernels(), "-o", "app").err == ""
    assert project.output() == "21"


def test_a_linkers_own_line(project):
    project.run("pylinkwrap", "run", "/usr/bin/ld.gold", *project.raw_line(*project.two_kernels(), "-o", "app"))
    assert project.output() == "21" and b"gold" in (project / "app").read_bytes()


def test_a_makefile_that_calls_a_compiler_and_a_linker(project):
    project.two_kernels()
    project.write("Makefile", "app: ; $(LD) -shared b.o -o libb.so && gcc main.o a.o -L. -lb -o app\n")
    project.run("pylinkwrap", "run", "pylinkwrap", "run", "make")
    assert project.output() == "21"


def test_as_cmakes_launcher(project):
    project.write("a.c", kernel_source("a", 4) + sum_source("a"))
    text = f"project(p C)\nadd_executable(app a.c)\ntarget_compile_options(app PRIVATE {' '.join(OFFLOAD)})"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\n{text}")
    project.run(
        "cmake", "-GNinja", f"-DCMAKE_C_COMPILER=clang-{VERSION}", "-DCMAKE_C_LINKER_LAUNCHER=pylinkwrap;run", "."
    )
    project.run("ninja")
    assert project.output() == "4"


def test_the_exit_status_and_signals_are_the_commands(project):
    assert project.attempt("pylinkwrap", "run", "--", "sh", "-c", "exit 42").status == 42
    assert project.attempt("pylinkwrap", "run", "sh", "-c", "kill -PIPE $$").status == -signal.SIGPIPE
    process = project.start("pylinkwrap", "run", "sh", "-c", 'trap "exit 7" TERM; echo ready; while :; do :; done')
    assert process.stdout.readline() == b"ready\n"
    process.terminate()
    assert process.wait() == 7


def test_a_command_that_cannot_run(project):
    assert project.attempt("pylinkwrap", "run", "no-such-program")[::2] == (
        127,
        "pylinkwrap: error: cannot run no-such-program: there is no such program\n",
    )
    assert "name a command" in project.fails("pylinkwrap", "run")


def test_a_script_without_a_first_line_gets_the_environment_as_it_was(project):
    project.write("build", "env", executable=True)
    shown = project.run("env", "-u", "LC_ALL", "-u", "LC_CTYPE", "LANG=C", "pylinkwrap", "run", "./build").out
    assert "COMPILER_PATH=" in shown and "LC_CTYPE" not in shown


def test_a_linkers_path_in_a_response_file(project):
    project.write("line.rsp", "--ld-path=/usr/bin/ld.gold -o app")
    project.run("pylinkwrap", "run", CLANG, *project.two_kernels(), "@line.rsp")
    assert project.output() == "21"


LIVE_AND_DEAD = """
__global__ void live(int *out) { *out = 42; }
template <class A, class B> __global__ void kept() {}
template __global__ void kept<int, char>();
__global__ void dead() {}
int main() { live<<<1, 1>>>(0); }"""


def kernels_by_gpu(project, name="app"):
    images = project.inspect(name)["images"]
    return {image["arch"]: sorted(kernel["demangled"] for kernel in image["kernels"]) for image in images}


@pytest.mark.parametrize("driver", ["--offload-new-driver", "--no-offload-new-driver"])
def test_options_reach_the_links_that_they_concern(project, driver):
    flags = "-ffunction-sections", "-fdata-sections", driver
    hip_object(project, "k", LIVE_AND_DEAD, *flags, arch="gfx90a,gfx942")
    project.compile("plain", "int main(void) {}")
    hip_link = f"{CLANGXX} --hip-link -fgpu-rdc {driver} -no-hip-rt --offload-arch=gfx90a,gfx942"
    project.write("Makefile", f"plain: ; gcc plain.o -o plain\napp: ; {hip_link} k.o {' '.join(HIP_RUNTIME)} -o app\n")
    options = "--gc-kernels", "--keep-kernel", "*kept<int, char>*", "--offload-arch=gfx942", "--explain"

    assert project.run("pylinkwrap", "run", *options, "--wrapper-verbose", "make", "plain").err == ""
    said = project.run("pylinkwrap", "run", *options[:1], "pylinkwrap", "run", *options[1:], "make", "app").err
    assert "--gc-kernels drops 1 of 3 kernels" in said
    assert kernels_by_gpu(project) == {"gfx942": ["live(int*)", "void kept<int, char>()"]}


def test_a_relative_path_in_an_option_holds_in_other_folders(project):
    project.write("mine.toml", f"format = 1\nextends = 'llvm-{VERSION}'")
    objects = " ".join(f"../{name}" for name in project.two_kernels())
    said = project.run("pylinkwrap", "run", "--toolchain=mine.toml", "--explain", "sh", "-c", f"cd tmp; gcc {objects}")
    assert "toolchain mine" in said.err


def test_an_option_that_cannot_work_in_one_link_is_a_warning(project, toolkit):
    compiled = toolkit.compile(project, "k", "__global__ void kernel() {} int main() {}")
    project.run(toolkit.nvcc, "-dlink", compiled, "-o", "dlink.o")
    command = toolkit.our_link(project, compiled, "dlink.o", "-o", "app")
    assert (
        "warning: --device-lto=off cannot work for app"
        in project.run("pylinkwrap", "run", "--device-lto=off", *command).err
    )


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--gc-kernel", "Did you mean --gc-kernels?"),
        ("-j8", "is not an option of pylinkwrap"),
        ("--device-lto=thin", "must be one of"),
        ("--dry-run", "concerns one particular link"),
    ],
)
def test_a_wrong_option_stops_before_the_build(project, option, message):
    assert message in project.fails("pylinkwrap", "run", option, "touch", "built")
    assert not (project / "built").exists()


def test_a_reproduce_archive_has_the_options_of_the_build(project):
    command = "gcc", *project.two_kernels(), "-Wl,--wrapper-reproduce=link.tar"
    project.run("pylinkwrap", "run", "--explain", *command)
    project.run("tar", "-xf", "link.tar")
    assert "summary of" in project.run("link/replay.sh").err


def test_cmake_takes_options_from_a_cache_variable(project):
    hip_object(project, "k", LIVE_AND_DEAD, "-ffunction-sections", "-fdata-sections", arch="gfx90a,gfx942,gfx1030")
    project.write("empty.c", "")
    text = f"project(p C)\nadd_executable(app empty.c k.o)\ntarget_link_libraries(app {' '.join(HIP_RUNTIME)})"
    project.write("CMakeLists.txt", f"cmake_minimum_required(VERSION 3.21)\n{text}")
    configure = "cmake", "-GNinja", f"-DCMAKE_PROJECT_INCLUDE={project.run('pylinkwrap', 'cmake').out.strip()}", "."

    kept = ["live(int*)", "void kept<int, char>()"]
    for options, gpus in (
        ("--gc-kernels '--keep-kernel=*kept<int, char>*';--offload-arch=gfx90a,gfx942", ("gfx90a", "gfx942")),
        ("--gc-kernels;--keep-kernel=*kept<int, char>*;--offload-arch gfx942", ("gfx942",)),
    ):
        project.run(*configure, f"-DPYLINKWRAP_OPTIONS={options}")
        project.run("ninja")
        assert kernels_by_gpu(project) == dict.fromkeys(gpus, kept)
    assert "has a $" in project.fails(*configure, "-DPYLINKWRAP_OPTIONS=--keep-kernel=*$_0*")
    assert "Did you mean --compress?" in " ".join(project.fails(*configure, "-DPYLINKWRAP_OPTIONS=--compres").split())


def test_cargo_links_through_us(project):
    project.write("Cargo.toml", '[package]\nname = "p"\nversion = "0.1.0"\nedition = "2024"')
    project.write("src/main.rs", "fn main() {}")
    project.run("pylinkwrap", "run", "--wrapper-verbose", "cargo", "rustc", "-q", "--", "-Clink-arg=--explain")
    assert project.attempt("cargo", "rustc", "-q", "--", "-Clink-arg=--explain").status != 0


@pytest.mark.parametrize("option", ["--device-lto=thin", "--offload-arch=80", "--toolchain=nowhere"])
def test_a_wrong_value_stops_the_build_before_it_starts(project, option):
    status, printed, message = project.attempt("pylinkwrap", "run", option, "echo", "started")
    assert status in (1, 2) and not printed and option.partition("=")[2] in message


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("--gc-kernels", "make"), "pylinkwrap run [OPTIONS] make"),
        (("version",), "`pylinkwrap --version`"),
        (("size", "--jsn", "app"), "Did you mean --json?"),
    ],
)
def test_a_mistaken_command_line_gets_advice(project, arguments, advice):
    assert advice in project.fails("pylinkwrap", *arguments)


@pytest.mark.parametrize("option", ["--gc-kernels", "--device-lto=incremental"])
def test_an_option_for_relocatable_code_warns_if_there_is_none(project, option):
    compiled = hip_object(project, "k", LIVE_AND_DEAD, "--no-offload-new-driver", rdc=False)
    said = project.run("pylinkwrap", "run", option, "g++", compiled, *HIP_RUNTIME, "-o", "app").err
    assert f"warning: {option} cannot work for app" in said and "-fgpu-rdc" in said
