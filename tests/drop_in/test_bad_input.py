"""Odd names stay text, and damaged or endless input gets one clear error."""

import os
import random
import struct

import pytest
import zstandard
from harness import CPU, LINKERS

pytestmark = pytest.mark.any_llvm


ODD_NAMES = ["a b", 'it\'s "x"', "back\\slash", "new\nline", "$(touch trapped);`x`", os.fsdecode(b"\xff\xfe"), "é,&"]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_odd_paths(project, name):
    main, a, b = project.two_kernels()
    (project / name).mkdir()
    os.rename(project / a, project / name / f"{name}.o")
    os.rename(project / b, project / f"{name}.o")
    library = project.archive(f"{name}/lib.a", f"{name}.o", project.kernel("broken", "f()", "int f(void);"))
    env = {"LC_ALL": "C", "TMPDIR": str(project / name), "PYLINKWRAP_CACHE_DIR": str(project / name / "cache")}
    for linker in LINKERS:
        project.link(f"-fuse-ld={linker}", main, f"{name}/{name}.o", library, output=f"{name}/app", env=env)
        assert project.output(f"{name}/app") == "21"
    printed = project.run(
        "pylinkwrap", main, f"{name}/{name}.o", f"-L{name}", "-l:lib.a", "-o", f"{name}/again", "--dry-run", env=env
    ).err
    project.run("sh", "-ec", printed)
    assert project.output(f"{name}/again") == "21" and not (project / "trapped").exists()
    project.run("pylinkwrap", "verify", f"{name}/app", library, env=env)


def test_paths_that_start_like_an_option_or_a_response_file(project):
    main, a, b = project.two_kernels()
    os.rename(project / a, project / "-a.o")
    os.rename(project / b, project / "@b.o")
    project.run("pylinkwrap", main, "./-a.o", "./@b.o", "-o", "-app")
    assert project.output("-app") == "21"
    project.run("pylinkwrap", "-r", "./-a.o", "-o", "-r.o")
    project.run("pylinkwrap", main, "./-r.o", "./@b.o", "-o", "app")
    assert project.output() == "21"


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_odd_symbols(project, name):
    device = project.compile("dev", 'void k(void *c) __asm__("PLACEHOLDER_OF_THE_NAME"); void k(void *c) {}')
    project.write(
        device, (project / device).read_bytes().replace(b"PLACEHOLDER_OF_THE_NAME", os.fsencode(name).ljust(23, b"\0"))
    )
    project.run(
        "pylinkwrap",
        "-shared",
        f"--device-input={CPU}={device}",
        f"--kernel={name}",
        f"--kernel=other={name}",
        "-o",
        "app",
        env={"LC_ALL": "C"},
    )
    assert {(each["host_name"], each["device_name"]) for each in project.inspect()["images"][0]["kernels"]} == {
        (name, name),
        ("other", name),
    }


def test_member_names_do_not_steer_where_we_write(project):
    main, a, b = project.two_kernels()
    os.rename(project / b, project / "aaaaaaaaaaaaaaaaaaaaaa.o")
    library = project / project.archive("libb.a", "aaaaaaaaaaaaaaaaaaaaaa.o")
    library.write_bytes(library.read_bytes().replace(b"aaaaaaaaaaaaaaaaaaaaaa.o", b"../../escaped_member_1.o"))
    project.run("pylinkwrap", main, a, "libb.a", "--save-temps", "-o", "app")
    project.run("pylinkwrap", "extract", "libb.a", "-o", "deep/out")
    assert project.output() == "21"
    assert [path.parent.name for path in project.folder.parent.rglob("*escaped*")] == ["out"]


def capped(*command):
    return "sh", "-c", 'ulimit -v 1000000; ulimit -t 20; exec "$@"', "sh", *command


def thin_archive_of(*names):
    table = "".join(f"{name}/\n" for name in names).ljust(200, "\n")
    offsets = [table.index(name) for name in names]
    return "!<thin>\n" + f"{'//':<48}{len(table):<10}`\n{table}" + "".join(f"/{at:<47}{0:<10}`\n" for at in offsets)


@pytest.mark.parametrize(
    ("files", "argument", "message"),
    [
        ({"a.rsp": "@b.rsp", "b.rsp": "@./a.rsp"}, "@a.rsp", "includes itself (a.rsp -> b.rsp -> ./a.rsp)"),
        ({"a.ld": "INPUT(b.ld)", "b.ld": "INCLUDE a.ld"}, "a.ld", "includes itself (a.ld -> b.ld -> a.ld)"),
        ({"a.a": thin_archive_of("b.a"), "b.a": thin_archive_of("a.a")}, "a.a", "includes itself (a.a -> b.a -> a.a)"),
        ({f"{n}.rsp": f"@{n + 1}.rsp" for n in range(100)}, "@0.rsp", "limited to 64 levels"),
        ({f"{n}.rsp": f"@{n + 1}.rsp @{n + 1}.rsp" for n in range(40)}, "@0.rsp", "10000 files"),
        ({f"{n}.ld": f"INPUT({n + 1}.ld {n + 1}.ld)" for n in range(40)}, "0.ld", "10000 files"),
        ({f"{n}.a": thin_archive_of(f"{n + 1}.a") for n in range(40)}, "0.a", "16 levels"),
        (
            {f"{n}.a": thin_archive_of(*(f"{'./' * k}{n + 1}.a" for k in range(9))) for n in range(12)}
            | {"x.a": thin_archive_of("0.a", "x.a")},
            "x.a",
            "includes itself",
        ),
        ({}, "@/dev/zero", "32 MiB"),
    ],
)
def test_loops_and_limits(project, files, argument, message):
    for name, text in files.items():
        project.write(name, text)
    assert message in project.fails(*capped("ld.pylinkwrap", argument))


@pytest.mark.parametrize("form", ["object", "bitcode", "archive"])
def test_damaged_input_links_right_or_fails_with_its_name(project, form):
    """Damage to code that is still well formed is beyond any linker, so this aims at what describes it."""
    main, a, b = project.two_kernels(*["-flto"] * (form == "bitcode"))
    name = project.archive("libb.a", b) if form == "archive" else b
    good, rng = (project / name).read_bytes(), random.Random(form)
    container = max(good.find(b"\x10\xff\x10\xad"), 0)
    line = ("pylinkwrap", "--linker-path=ld.lld", *project.raw_line(main, a, name, "-o", "app"))
    for round_number in range(12):
        at = container + rng.randrange(104) if container else rng.randrange(len(good))
        damaged = (
            good[: rng.randrange(len(good))]
            if round_number < 3
            else good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :]
        )
        project.write(name, damaged)
        result = project.attempt(*line)
        assert "internal error" not in result.err
        if result.status:
            assert name in result.err or "undefined symbol: b" in result.err or form == "bitcode", result.err
        elif container:
            assert project.output() == "21"


def test_damage_in_a_member_that_is_not_taken_is_ignored(project):
    main, a, b = project.two_kernels()
    project.write("c.o", (project / project.kernel("c", 0)).read_bytes().replace(b"\x10\xff\x10\xad", b"junk"))
    project.link(main, a, project.archive("libb.a", "c.o", b))
    assert project.output() == "21"
    assert "libb.a(c.o): damaged .llvm.offloading" in project.link_error(main, a, "libb.a", "-uc")


def test_a_32_bit_host_is_refused_only_with_device_code(project):
    project.run("ld.pylinkwrap", "-m", "elf_i386", "-shared", project.compile("plain", "int x;", "-m32"))
    fat = project.compile(
        "fat", "int x;", "-m32", "-Xclang", f"-fembed-offload-object={project.write('x.bin', 'code')}"
    )
    assert "fat.o: it has device code" in project.fails("ld.pylinkwrap", "-m", "elf_i386", "-shared", fat)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("big.ld", lambda: b"a = 1; /* INPUT(x) */\n" * (60 << 15) + b"INPUT(missing.o)", "missing.o"),
        ("names.ld", lambda: b"INPUT(" + b"a.o " * (15 << 20) + b")", "limited to 200000 names"),
        ("@many.rsp", lambda: b"-s " * (10 << 20), "limited to 500000 arguments"),
        ("@commas.rsp", lambda: b"-Wl" + b",-s" * (10 << 20), "limited to 500000 arguments"),
        ("@big.rsp", lambda: b"-s " * (42 << 20), "32 MiB"),
    ],
)
def test_large_input_takes_little_memory_or_is_refused_by_name(project, name, content, message):
    project.write(name.removeprefix("@"), content())
    project.write("quick-ld", '#!/bin/sh\necho "cannot find missing.o" >&2; exit 1\n', executable=True)
    assert message in project.fails(*capped("pylinkwrap", "--linker-path=./quick-ld", name))
    (project / name.removeprefix("@")).unlink()


@pytest.mark.parametrize(("size", "message"), [(4 << 30, "the limit is 2048 MiB"), (2 << 30, "the memory limit")])
def test_a_bundle_that_expands_too_far(project, size, message):
    packed = zstandard.compress(bytes(1 << 20))
    project.write("bomb.o", struct.pack("<4sHHQQ8x", b"CCOB", 3, 1, 32 + len(packed), size) + packed)
    for command in (("inspect", "bomb.o"), ("bomb.o", "-o", "app")):
        said = project.fails(*capped("pylinkwrap", *command))
        assert "bomb.o: its compressed device code expands to" in said and message in said


def test_a_path_prints_as_its_bytes_in_an_ascii_locale(project):
    main = project.compile("café", "int main(void) {}")
    assert main in project.run("pylinkwrap", "--dry-run", main, env={"LC_ALL": "C", "PYTHONUTF8": "0"}).err
