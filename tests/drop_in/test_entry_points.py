"""Every way of calling us gives a running program that is registered once."""

import os
import re
import shlex
from pathlib import Path

import pytest
from gpu_harness import hip
from harness import BIN, CLANG, CPU, EXAMPLES, LINKERS, LLVM, OFFLOAD, ROOT, VERSION, kernel_source, need, sum_source

pytestmark = pytest.mark.any_llvm


def assert_runs_registered_once(project, expected="21"):
    assert project.output() == expected
    assert len(re.findall(rb"\x10\xff\x10\xad[\x01\x02]\0\0\0", (project / "app").read_bytes())) == 1


@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("driver", [(CLANG, *OFFLOAD), (CLANG,), ("gcc",)], ids=["offload", "clang", "gcc"])
def test_shims_serve_every_driver_and_linker(project, driver, linker):
    main, a, b = project.two_kernels()
    command = (*driver, f"-B{project.shims}", f"-fuse-ld={linker}", main, a, project.archive("libb.a", b))
    assert project.run(*command, "-o", "app").err == ""
    assert_runs_registered_once(project)
    banner = project.run(*command, "-Wl,--version").out
    assert {"bfd": "GNU ld", "gold": "GNU gold", "lld": f"LLD {VERSION}", "mold": "mold"}[linker] in banner


def test_versioned_linker_names_have_shims(project):
    project.run(CLANG, f"-B{project.shims}", f"-fuse-ld=lld-{VERSION}", *project.two_kernels(), "-o", "app")
    assert_runs_registered_once(project)


def test_shim_folder_is_stable_and_outlives_the_cache(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    project.link(*project.two_kernels())
    project.run("pylinkwrap", "cache", "clear")
    project.link("main.o", "a.o", "b.o")
    assert project.run("pylinkwrap", "shims").out.strip() == project.shims


def test_shims_first_on_path_do_not_loop(project):
    project.link(*project.two_kernels(), env={"PATH": f"{project.shims}:{project.env['PATH']}"})
    assert_runs_registered_once(project)


def test_a_later_prefix_folder_still_supplies_the_linker(project):
    project.write("mine/ld", '#!/bin/sh\ntouch used\nexec /usr/bin/ld "$@"\n', executable=True)
    for driver in ("gcc", CLANG):
        project.run(driver, f"-B{project.shims}", "-Bmine", *project.two_kernels(), "-o", "app")
        (project / "used").unlink()
        assert_runs_registered_once(project)


@pytest.mark.parametrize("flags", [(), OFFLOAD], ids=["alone", "behind LLVM's wrapper"])
@pytest.mark.parametrize("in_archive", [False, True])
def test_as_the_linker(project, flags, in_archive):
    main, a, b = project.two_kernels()
    inputs = (project.archive("libk.a", a, b),) if in_archive else (a, b)
    project.run(CLANG, *flags, "--ld-path=ld.pylinkwrap", "-Wl,--gc-sections", main, *inputs, "-o", "app")
    assert_runs_registered_once(project)


def test_an_incomplete_registration_by_llvm_is_replaced(project):
    main, a, b = project.two_kernels()
    project.write("libk.so", f"GROUP({project.archive('libb.a', b)})")  # LLVM's wrapper does not read scripts
    project.run(CLANG, *OFFLOAD, "--ld-path=ld.pylinkwrap", main, a, "-L.", "-lk", "-o", "app")
    assert_runs_registered_once(project)


@pytest.mark.parametrize(
    "extra",
    [
        (),
        ("--linker-path=gcc", "-Wl,--gc-sections"),
        ("--linker-path", CLANG, "-fuse-ld=lld", "-Xlinker", "--missing-kernels=error"),
        (f"--linker-path=clang-{VERSION}", *OFFLOAD),
        ("--link-style=cc", "-Wl,-z,now,--wrapper-jobs=1,-z,relro"),
    ],
)
def test_by_hand_in_cc_style(project, extra):
    main, a, b = project.two_kernels()
    project.archive("libs/libb.a", b)
    result = project.run("pylinkwrap", main, a, "-lb", "-o", "app", *extra, env={"LIBRARY_PATH": str(project / "libs")})
    assert result.err == ""
    assert_runs_registered_once(project)


@pytest.mark.parametrize(
    ("extra", "env"), [((), {}), ((f"--linker-path={LLVM}/ld.lld", "--"), {}), ((), {"PYLINKWRAP_LINKER": "ld.gold"})]
)
def test_by_hand_in_ld_style(project, extra, env):
    project.run("pylinkwrap", *extra, *project.raw_line(*project.two_kernels(), "-o", "app"), env=env)
    assert_runs_registered_once(project)
    assert (b"gold" in (project / "app").read_bytes()) == bool(env)


@pytest.mark.parametrize("linker", LINKERS)
def test_a_runtime_that_is_named_without_its_folder(project, linker):
    main, a, b = project.two_kernels()
    inputs = main, project.archive("libk.a", a, b), "-lomptarget"
    project.run("gcc", f"-B{project.shims}", f"-fuse-ld={linker}", *inputs, "-o", "app")
    assert_runs_registered_once(project)


def test_arguments_reach_the_linker_token_for_token(project):
    project.write("spy", '#!/bin/sh\nprintf "%s\\n" "$@" >seen\n', executable=True)
    project.write("more.rsp", "-z now")
    words = ["-L", "x y", "-lnone", "-soname", "--explain", "@more.rsp", "", "--output=out", "-rpath=$ORIGIN"]
    project.run("pylinkwrap", "--linker-path=./spy", *words[:4], *words[4:], "--wrapper-jobs=2")
    assert (project / "seen").read_text().split("\n")[:-1] == words


def test_a_plain_link_gives_the_plain_linkers_bytes(project):
    project.compile("plain", "int main(void) { return 0; }")
    for linker in LINKERS:
        project.run(CLANG, f"-fuse-ld={linker}", "plain.o", "-o", "theirs")
        project.run(CLANG, f"-fuse-ld={linker}", f"-B{project.shims}", "plain.o", "-o", "ours")
        assert (project / "ours").read_bytes() == (project / "theirs").read_bytes()


def test_help_is_ours_only_when_alone(project):
    assert "--gc-kernels" in project.run("pylinkwrap", "--help").out
    assert "GNU ld" in project.run("ld.pylinkwrap", "--version").out
    assert "--whole-archive" in project.run("ld.pylinkwrap", "--help").out
    assert "--whole-archive" in project.run("pylinkwrap", "--linker-path=ld", "--help").out


@pytest.mark.parametrize("flags", [("--dry-run",), ("--save-temps", "--wrapper-verbose")])
def test_printed_commands_can_be_pasted(project, flags):
    main, a, b = project.two_kernels()
    os.rename(project / b, project / "b '$x'.o")
    printed = project.run(*project.clang(main, a, "b '$x'.o", "-o", "app", *(f"-Wl,{each}" for each in flags))).err
    assert (project / "app").exists() == (project / "app.temps").exists() == ("--dry-run" not in flags)
    (project / "app").unlink(missing_ok=True)
    assert any(shlex.split(line)[0].endswith("ld.lld") for line in printed.splitlines())
    project.run("sh", "-ec", printed)
    assert_runs_registered_once(project)


@pytest.mark.parametrize("system", ["cmake", "meson"])
def test_build_systems_take_the_shims_as_ldflags(project, system):
    need(system, "ninja")
    project.write("k.c", kernel_source("k", 21))
    project.write("main.c", sum_source("k"))
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_library(k STATIC k.c)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app k)\n",
    )
    project.write(
        "meson.build", "project('p', 'c')\nexecutable('app', 'main.c', link_with: static_library('k', 'k.c'))\n"
    )
    project.env |= {"CC": CLANG, "CFLAGS": " ".join(OFFLOAD), "LDFLAGS": f"-B{project.shims}"}
    project.env["LD_LIBRARY_PATH"] = ""  # ninja cannot read the path of libLLVM's stand-in in a dependency file
    project.run(*{"cmake": ("cmake", "-GNinja", "-Bbuild"), "meson": ("meson", "setup", "build")}[system])
    project.run("ninja", "-Cbuild")
    assert project.output("build/app") == "21"
    assert "no work to do" in project.run("ninja", "-Cbuild").out


def test_the_cmake_snippet(project):
    project.write(
        "CMakeLists.txt",
        f"cmake_minimum_required(VERSION 3.20)\nproject(p C)\ninclude({ROOT}/toolchains/pylinkwrap.cmake)\n"
        f"add_executable(app {EXAMPLES}/openmp/saxpy.c)\n"
        f"target_compile_options(app PRIVATE -fopenmp -fopenmp-targets={CPU})\n",
    )
    project.run("cmake", "-GNinja", "-Bbuild", env={"CC": CLANG})
    project.run("ninja", "-Cbuild")
    assert project.output("build/app") == "sum = 1000000, computed on the device"


@pytest.mark.parametrize("entry_script", ["pip's", "a shim"])
@pytest.mark.parametrize("code", ["none", "openmp", "hip"])
def test_a_link_with_a_known_toolchain_imports_nothing_heavy(project, code, entry_script):
    main, a, b = project.two_kernels()
    inputs = {
        "none": [project.compile("plain", "int x;")],
        "openmp": [main, a, project.archive("libb.a", b)],
        "hip": [hip(project, "h", "__global__ void h() {}")],
    }[code]
    script = str(BIN / "ld.pylinkwrap") if entry_script == "pip's" else f"{project.shims}/ld"
    interpreter = Path(script).read_text().partition("\n")[0].removeprefix("#!").split()
    line = project.raw_line("-shared", *inputs, "-o", "app")
    project.run(script, *line)
    log = project.run(*interpreter, "-X", "importtime", script, *line, env={"PYLINKWRAP_CACHE": "0"}).err
    # What Python and pip's script import before they come to us is not ours to avoid.
    ours = log[re.search(r"\| +pylinkwrap\n", log).start() :]
    imported = {line.rpartition("|")[2].strip() for line in ours.splitlines()}
    assert ("pylinkwrap.linking.pipeline" in imported) == (code != "none")
    heavy = {"lief", "plumbum", "pydantic", "pycxxfilt", "typing", "dataclasses", "subprocess", "tempfile", "re"}
    if code != "hip":  # without the cache, a HIP link reads its images' metadata with msgpack, which needs these
        heavy |= {"collections", "contextlib", "functools"}
    assert not imported & heavy
