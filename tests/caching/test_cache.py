"""A relink reuses device work, and the cache can only ever cost time."""

import json
import os
import shutil

import pytest
from gpu_harness import CALLEE, CALLER, cuda, hip
from harness import CPU, LLVM, VERSION

pytestmark = pytest.mark.any_llvm


@pytest.fixture
def project(project):
    project.env["PYLINKWRAP_CACHE_DIR"] = str(project / "cache")
    return project


def stats(project):
    return json.loads(project.run("pylinkwrap", "cache", "stats", "--json").out)


def counters(project):
    return stats(project)["hits"], stats(project)["misses"]


def test_a_host_only_change_reuses_every_image(project):
    gpu = (
        hip(project, "a", CALLER + CALLEE, arch="gfx90a,gfx1030"),
        cuda(project, "b", "__global__ void b() {}", "-foffload-lto"),
    )
    project.run("pylinkwrap", "-shared", *gpu, "-o", "miss")
    assert counters(project) == (0, 6)  # two AMDGPU links; LTO, ptxas, nvlink and fatbinary
    project.run("pylinkwrap", "-shared", *gpu, "-o", "hit")
    project.run("pylinkwrap", "-shared", *gpu, project.compile("host", "int changed;"))
    assert counters(project) == (12, 6)
    assert (project / "hit").read_bytes() == (project / "miss").read_bytes()
    assert (project / "cache").stat().st_mode & 0o077 == 0


def test_what_can_change_the_image_changes_the_key(project):
    def link_and_run(*extra):
        project.link("main.o", "a.o", "-Wl,--device-linker=-Lsub,--device-linker=-lextra", "-L.", "-lhost", *extra)
        return project.output(), counters(project)[1]

    def library(name, function, value):
        (project / name).unlink(missing_ok=True)
        project.archive(name, project.compile("member", f"int {function}(void) {{ return {value}; }}"))

    project.main("a")
    project.kernel("a", "f() + g()", "int f(void); __attribute__((weak)) int g(void);")
    library("libhost.a", "f", 1)
    project.write("sub/libextra.so", "EXTERN(g) INPUT(libreal.a)")
    library("sub/libreal.a", "g", 10)
    assert link_and_run() == link_and_run() == ("11", 1)
    library("libhost.a", "f", 2)  # the image calls the program's copy
    assert link_and_run() == ("12", 1)
    library("sub/libreal.a", "g", 20)
    assert link_and_run() == ("22", 2)
    assert link_and_run("-Wl,--device-compiler=-O1") == ("22", 3)
    script = f"-Wl,--device-linker=--version-script={project.write('v.map', '{ global: *; };')}"
    assert link_and_run(script) == link_and_run(script) == ("22", 4)
    project.write("v.map", "{ global: *; local: g; };")
    assert link_and_run(script) == ("22", 5)


def test_editing_a_library_that_no_kernel_uses_keeps_the_image(project):
    inputs = project.two_kernels()
    for value in (1, 2):
        member = project.compile("member", f"int edited = {value};")
        project.run("gcc", "-shared", member, "-o", "libshared.so")
        project.link(*inputs, project.archive("libstatic.a", member), "-L.", "-lshared")
    assert counters(project) == (1, 1)


def test_a_replaced_tool_changes_the_key(project):
    line = (
        "pylinkwrap",
        *project.two_kernels(),
        "--toolchain=" + project.write("p.toml", f"format = 1\nextends = 'llvm-{VERSION}'\ntools.lld = 'lld'"),
    )
    for flag in ("-O1", "-O1", "-O2"):
        project.write("lld", f'#!/bin/sh\nexec {LLVM}/ld.lld {flag} "$@"\n', executable=True)
        project.run(*line)
    assert counters(project) == (1, 2)


def test_another_checkout_hits_and_gets_the_same_warnings(project):
    device, host = project.compile("dev", "void k(void *c) {}"), project.compile("h", "int h;")
    command = f"pylinkwrap -shared $PWD/libh.a --device-input={CPU}=$PWD/dev.o --kernel=k --device-linker=-zunheard-of"
    said = []
    for folder in ("one", "two"):
        project.archive(f"{folder}/libh.a", host)
        shutil.copy(project / device, project / folder)
        said.append(project.run("sh", "-c", f"cd {folder} && {command}").err)
    assert "warning" in said[0] and said[0] == said[1]
    assert counters(project) == (1, 1)


@pytest.mark.parametrize("damage", ["flip", "cut", "empty", "folder"])
def test_damaged_entries_are_misses(project, damage):
    inputs = project.two_kernels()
    project.link(*inputs, output="first")
    for path in [each for each in (project / "cache").glob("*/*") if each.parent.name != "counters"]:
        data = path.read_bytes()
        path.unlink()
        if damage == "folder":
            path.mkdir()
        else:
            path.write_bytes(
                {"flip": data[:-9] + bytes([data[-9] ^ 1]) + data[-8:], "cut": data[:-1], "empty": b""}[damage]
            )
    project.link(*inputs)
    assert (project / "app").read_bytes() == (project / "first").read_bytes()
    assert counters(project) == (0, 2)


@pytest.mark.parametrize("place", ["/proc/no/such/folder", "/dev/null", "a-file"])
def test_an_unusable_cache(project, place):
    project.write("a-file", "")
    project.link(*project.two_kernels("-foffload-lto=thin", "-w"), env={"PYLINKWRAP_CACHE_DIR": place})
    assert project.output() == "21"


def test_turned_off_it_still_remembers_the_toolchain(project):
    project.link(*project.two_kernels(), env={"PYLINKWRAP_CACHE": "0"})
    assert stats(project)["entries"] == 0 and counters(project) == (0, 0) and os.listdir(project / "cache/notes")


def test_the_least_recently_used_entry_is_evicted(project):
    objects = [project.kernel(name, 1) for name in "abc"]
    project.link("-shared", objects[0])
    project.env["PYLINKWRAP_CACHE_SIZE"] = str(stats(project)["bytes"] * 5 // 2)
    for each in (objects[1], objects[0], objects[2], objects[0]):
        project.link("-shared", each)
    assert counters(project) == (2, 3) and (stats(project)["entries"], stats(project)["evictions"]) == (2, 1)


THEIRS = ("theirs", "code/mine.c", "results/run1.dat", "results/" + "a" * 40, "notes/todo.draft", "scans/deep/x.png",
          "counters/hits", "thinlto/llvmcache-1", "thinlto/" + "b" * 16 + "/notes")  # fmt: skip


def test_eviction_and_clear_remove_only_what_is_ours(project):
    def files():
        paths = (path for path in (project / "cache").rglob("*") if path.is_file())
        return {str(path.relative_to(project / "cache")): path.read_bytes() for path in paths}

    for name in THEIRS:
        os.utime(project / project.write(f"cache/{name}", name * 9000), (1, 1))
    theirs, inputs = files(), project.two_kernels("-foffload-lto=thin", "-w")
    for _ in range(2):
        project.link(*inputs, env={"PYLINKWRAP_CACHE_SIZE": "100K"})
    assert theirs.items() < files().items() and counters(project) == (1, 1)
    project.run("pylinkwrap", "cache", "clear")
    assert files() == theirs


def test_clear_leaves_nothing_in_the_default_folder(project):
    env = {"PYLINKWRAP_CACHE_DIR": "", "XDG_CACHE_HOME": str(project / "home")}
    project.link(*project.two_kernels(), env=env)
    project.run("pylinkwrap", "cache", "clear", env=env)
    assert os.listdir(project / "home/pylinkwrap") in ([], ["code"])  # the command itself stores its modules


def test_call_graphs_count_against_the_limit(project):
    functions = "".join(f"__device__ int NAME_{'long' * 30}{n}() {{ return {n}; }}" for n in range(600))
    objects = [hip(project, name, f"{functions} __global__ void NAME() {{}}".replace("NAME", name)) for name in "abcd"]
    project.run("pylinkwrap", "-shared", *objects, "--device-lto=incremental", env={"PYLINKWRAP_CACHE_SIZE": "100K"})
    assert sum(path.stat().st_size for path in (project / "cache").glob("*/*")) < (100 + 64) << 10


def test_with_no_writable_cache_a_relink_still_knows_the_toolchain(project):
    script = "import sys; sys.argv.pop(0); from pylinkwrap.main import main; main()"
    line = "python", "-X", "importtime", "-c", script, "pylinkwrap", *project.two_kernels(), "--wrapper-verbose"
    env = {"PYLINKWRAP_CACHE_DIR": "/proc/none", "XDG_CACHE_HOME": "/proc/none"}
    first, second = (project.run(*line, env=env).err for _ in range(2))
    for slow_step in ("pydantic", "openmp.c"):
        assert slow_step in first and slow_step not in second
    (spare,) = project.temp.iterdir()
    spare.chmod(0o777)  # now another user could have put anything there
    assert "pydantic" in project.run(*line, env=env).err


def test_thinlto_has_a_cache_that_is_checked(project):
    main, a, _ = project.two_kernels("-O2", "-foffload-lto=thin", "-w")
    project.link(main, a, "b.o")
    first = set((project / "cache/thinlto").glob("*/llvmcache-*"))
    project.link(main, a, project.kernel("b", 30, "", "-O2", "-foffload-lto=thin"))
    assert len(first) == 2 and len(set((project / "cache/thinlto").glob("*/llvmcache-*")) - first) == 1
    move = b"\xc7\x06" if VERSION < 23 else b"\xc7\x00"  # movl to (%rsi), or to (%rax)
    store_one, store_two = move + b"\x01\0\0\0", move + b"\x02\0\0\0"
    (victim,) = [path for path in first if store_one in path.read_bytes()]
    victim.write_bytes(victim.read_bytes().replace(store_one, store_two))
    project.link(main, a, project.kernel("b", 40, "", "-O2", "-foffload-lto=thin"))
    assert project.output() == "41"


def test_many_links_at_once(project):
    inputs = project.two_kernels()
    links = [project.start(*project.clang(*inputs, "-o", f"app{number}")) for number in range(8)]
    assert [(*each.communicate(), each.returncode) for each in links] == [(b"", b"", 0)] * 8
    assert len({(project / f"app{number}").read_bytes() for number in range(8)}) == 1
    assert project.output("app7") == "21" and stats(project)["entries"] == 1
