"""Links reach pylinkwrap under the compilers of Spack and Nix. Scripts stand in for those, and act as theirs do."""

import json
import os
import shlex
import shutil
from pathlib import Path

import pytest
from harness import CLANG, CLANGXX, CUDA, LINKERS, LLVM, OFFLOAD, UNPACKED, need

RUNTIME = f"-L{LLVM.parent}/lib", "-lomptarget", "-lomp"


def script(project, name, text):
    project.write(name, f"#!/bin/sh\n{text}\n")
    (project / name).chmod(0o755)
    return str(project / name)


def gcc_with_fixed_linker(project):
    """Return a gcc whose collect2 always runs the system's linkers, as one that was configured --with-ld does."""
    collect2 = project.run("gcc", "-print-prog-name=collect2").out.strip()
    script(project, "libexec/collect2", f'COMPILER_PATH=/usr/bin PATH=/usr/bin:{LLVM} exec {collect2} "$@"')
    return script(
        project, "site-cc", f'COMPILER_PATH=${{COMPILER_PATH:+$COMPILER_PATH:}}{project.folder}/libexec exec gcc "$@"'
    )


def moved_gcc(project):
    """Return a copy of gcc in another prefix, with the linkers in its own folder, as conda installs it."""
    collect2 = Path(project.run("gcc", "-print-prog-name=collect2").out.strip())
    libgcc = Path(project.run("gcc", "-print-libgcc-file-name").out.strip())
    for folder in {collect2.parent, libgcc.parent}:
        copy = project / "moved" / folder.relative_to("/usr")
        copy.mkdir(parents=True)
        for file in folder.iterdir():
            (copy / file.name).symlink_to(file)
    for name in "ld", *(f"ld.{linker}" for linker in LINKERS):
        linker = shutil.which(name, path=f"/usr/bin:{LLVM}")
        (project / "moved" / collect2.parent.relative_to("/usr") / name).symlink_to(linker)
    (project / "moved/bin").mkdir()
    return shutil.copy(shutil.which("gcc"), project / "moved/bin")


def compiler_with_own_linker(project, compiler):
    """Return a compiler script that puts its own -B first. Its ld adds a library folder and an rpath."""
    store = project / "store"
    script(project, "bintools/ld", f'exec /usr/bin/ld "$@" -L{store} -rpath {store}')
    return script(project, "site-cc", f'exec {compiler} -B{project.folder}/bintools/ "$@"')


def with_archive_in_the_store(project):
    main, a, b = project.two_kernels()
    project.archive("store/libdep.a", b)
    return main, a, "-ldep", *RUNTIME, "-o", "app"


@pytest.mark.parametrize("linker", LINKERS)
def test_a_gcc_that_takes_no_ld_from_us(project, linker):
    main, a, b = project.two_kernels()
    line = f"-fuse-ld={linker}", main, a, project.archive("libb.a", b), *RUNTIME, "-o", "app"
    compiler = gcc_with_fixed_linker(project)
    for command in (compiler, f"-B{project.shims}"), ("pylinkwrap", "run", "sh", "-c", '"$@"', "sh", compiler):
        assert project.run(*command, *line).err == "" and project.output() == "21"
        (project / "app").unlink()


@pytest.mark.parametrize("linker", LINKERS)
def test_a_gcc_that_was_moved_searches_its_own_folder_first(project, linker):
    gcc = moved_gcc(project)
    project.write("line", " ".join([f"-fuse-ld={linker}", *project.two_kernels(), "-o", "app"]))
    assert project.run("pylinkwrap", "run", "env", gcc, "@line").err == "" and project.output() == "21"

    asking = gcc, f"-fuse-ld={linker}", "-Wl,--version"
    assert project.run("pylinkwrap", "run", "env", *asking).out == project.run(*asking).out


def test_an_ordinary_gcc_under_run_starts_the_linker_by_its_usual_name(project):
    said = project.run("pylinkwrap", "run", "env", "gcc", "-fuse-ld=gold", "-Wl,--version").err
    assert "/ld.gold " in said and "collect-ld" not in said


def test_an_ordinary_gcc_still_runs_our_ld_when_its_collect2_is_known(project):
    line = "gcc", f"-B{project.shims}", *project.two_kernels(), "-Wl,--wrapper-verbose", "-o", "app"
    for _ in range(2):
        assert "collect2" not in project.run(*line).err and project.output() == "21"


@pytest.mark.parametrize(("compiler", "way"), [("gcc", "-B"), ("gcc", "run"), (CLANG, "run"), ("flang-22", "run")])
def test_a_compiler_script_with_its_own_linker(project, compiler, way):
    site_cc = compiler_with_own_linker(project, compiler)
    command = (site_cc, f"-B{project.shims}") if way == "-B" else ("pylinkwrap", "run", "env", site_cc)
    assert project.run(*command, *with_archive_in_the_store(project)).err == ""
    assert project.output() == "21"
    assert str(project / "store") in project.run("readelf", "-d", "app").out


def test_a_clang_script_with_offloading_flags(project):
    site_cc = compiler_with_own_linker(project, CLANG)
    assert project.run(site_cc, f"-B{project.shims}", *OFFLOAD, *with_archive_in_the_store(project)).err == ""
    assert project.output() == "21"


@pytest.mark.parametrize("linker", LINKERS)
def test_each_linker_behind_a_script_names_the_archive(project, linker):
    ld = script(project, "bintools/ld", f'PATH=$PATH:{LLVM} exec ld.{linker} "$@" "-L{project.folder}/my store"')
    main, a, b = project.two_kernels()
    project.archive("my store/libdep.a", b)
    project.run("gcc", f"-B{project.shims}", main, a, "-ldep", *RUNTIME, "-o", "app", env={"PYLINKWRAP_LINKER": ld})
    assert project.output() == "21"


def test_doctor_tells_whether_a_compilers_links_reach_us(project):
    def answers(compiler):
        result = project.attempt("pylinkwrap", "doctor", "--json", "--cc", compiler)
        report = json.loads(result.out)
        assert report["ok"] == (result.status == 0)
        return [check["detail"] if not check["ok"] else "ok" for check in report["checks"]]

    assert answers("gcc -O2") == answers(gcc_with_fixed_linker(project)) == ["ok", "ok"]
    with_b, under_run = answers(compiler_with_own_linker(project, CLANG))
    assert "bypass" in with_b and "`pylinkwrap run`" in with_b and under_run == "ok"
    assert "cannot build a small program" in answers("no-such-compiler")[0]
    assert answers("flang-22") == answers(f"{CLANGXX} -Werror") == ["ok", "ok"]


def test_doctor_tells_how_to_give_the_shims_to_nvcc(project, toolkit):
    compiler = shlex.join(map(str, [toolkit.nvcc, *toolkit.flags, f"-L{CUDA}/lib"]))
    with_b, under_run = json.loads(project.run("pylinkwrap", "doctor", "--json", "--cc", compiler).out)["checks"]
    assert "-Xcompiler -B" in with_b["detail"] and under_run["ok"]


@pytest.mark.parametrize("home", ["my home", "my:home"])
def test_run_with_a_home_whose_path_cannot_go_into_a_variable(project, home):
    variables = {"XDG_DATA_HOME": str(project / home)}
    line = with_archive_in_the_store(project)
    for compiler in "gcc", CLANG:
        site_cc = compiler_with_own_linker(project, compiler)
        assert project.run("pylinkwrap", "run", "env", site_cc, *line, env=variables).err == ""
        assert project.output() == "21"

    (project / home / "tmp").mkdir()
    variables["TMPDIR"] = str(project / home / "tmp")
    assert "set XDG_DATA_HOME" in project.attempt("pylinkwrap", "run", "true", env=variables).err


def test_run_without_a_writable_home(project):
    project.write("file", "")
    variables = dict.fromkeys(("HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"), str(project / "file/home"))
    project.run("pylinkwrap", "run", "gcc", *project.two_kernels(), "-o", "app", env=variables)
    assert project.output() == "21"


@pytest.fixture(scope="module")
def zig_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("zig")


@pytest.fixture
def with_zig(project, zig_cache):
    need(UNPACKED / "zig/ziglang/zig")
    project.env["PATH"] += f"{os.pathsep}{UNPACKED}/zig/ziglang"
    project.env |= dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(zig_cache))
    return project


@pytest.mark.parametrize("way", ["real linker", "run", "run make"])
def test_zig_cc(with_zig, way):
    project = with_zig
    main, a, b = project.two_kernels()
    library = project.archive("my libraries/libb.a", b, project.kernel("unused", "absent()", "int absent(void);"))
    commands = {
        "real linker": ("pylinkwrap", "--linker-path=" + script(project, "zig-cc", 'exec zig cc "$@"')),
        "run": ("pylinkwrap", "run", "zig", "cc"),
        "run make": ("pylinkwrap", "run", "sh", "-c", 'zig version >&2 && zig cc "$@"', "sh"),
    }
    said = project.run(*commands[way], main, a, library, "-Wl,--gc-kernels,--explain", "-o", "my app").err
    assert "--gc-kernels drops 0 of 2" in said and project.output("my app") == "21"


def test_zig_cc_still_compiles_and_reports_its_errors(with_zig):
    project = with_zig
    source = project.write("plain.c", 'int puts(const char *); int main(void) { puts("plain"); }')
    project.run("pylinkwrap", "run", "zig", "cc", "-c", source)
    for file in "plain.o", source:
        assert project.run("pylinkwrap", "run", "zig", "cc", file, "-o", "app").err == ""
        assert project.output() == "plain"
    assert "absent" in project.fails("pylinkwrap", "run", "zig", "cc", "plain.o", "-labsent")
    assert "bypass" in project.attempt("pylinkwrap", "doctor", "--cc", "zig cc").out


def test_zig_cc_links_with_a_linker_option_that_looks_like_its_own(with_zig):
    with_zig.run("pylinkwrap", "run", "zig", "cc", *with_zig.two_kernels(), "-Xlinker", "-E", "-o", "app")
    assert with_zig.output() == "21"


def test_zig_cc_prints_its_lld_command_when_asked(with_zig):
    line = "zig", "cc", "-v", with_zig.compile("plain", "int main(void) { return 0; }"), "-o", "app"
    assert with_zig.run("pylinkwrap", "run", *line).err.splitlines()[-1] == with_zig.run(*line).err.splitlines()[-1]
