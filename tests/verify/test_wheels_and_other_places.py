"""`verify`, `size` and `inspect` read wheels, and notice device code outside the usual sections."""

import json
import os
import pty
import subprocess
import zipfile

import msgpack
import pytest
from emulator_harness import HIP_RUNTIME, hip_object
from harness import CLANGXX, LLVM, ROCM
from wheel.wheelfile import WheelFile

WHEEL = "kernels-1.0-py3-none-linux_x86_64.whl"
OLD = "--no-offload-new-driver"


def library(project, name, arch):
    compiled = hip_object(project, name, f"__global__ void {name}() {{}}", OLD, arch=arch, rdc=False)
    project.run(CLANGXX, "-shared", compiled, *HIP_RUNTIME, f"-Wl,-rpath,{ROCM}/lib", "-o", f"lib{name}.so")
    return (project / f"lib{name}.so").read_bytes()


def write_wheel(project, files):
    with WheelFile(project / WHEEL, "w") as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def test_a_wheel(project):
    files = {"pkg/a.so": library(project, "a", "gfx90a,gfx942"), "pkg.libs/b.so.1": library(project, "b", "gfx90a")}
    write_wheel(project, {"pkg/__init__.py": "MZ = 1", **files, "../../outside.so": files["pkg/a.so"]})

    assert project.verdict("--arch=gfx90a", WHEEL) == "ok"
    status, report, _ = project.attempt("pylinkwrap", "verify", "--arch=gfx942", WHEEL)
    assert status == 1 and f"{WHEEL}/pkg.libs/b.so.1 has no image that runs on gfx942" in report
    assert "1 without code in b.so.1: b()" in report

    described = json.loads(project.run("pylinkwrap", "inspect", "--json", WHEEL).out)["files"]
    assert [file["path"] for file in described] == [f"{WHEEL}/{name}" for name in (*files, "outside.so")]
    sizes = json.loads(project.run("pylinkwrap", "size", "--json", WHEEL).out)
    assert {gpu["gpu"]: gpu["images"] for gpu in sizes["gpus"]} == {"gfx90a": 3, "gfx942": 2}
    assert not list(project.temp.iterdir()) and not (project / "outside.so").exists()


def test_a_wheel_without_device_code(project):
    write_wheel(project, {"pkg/__init__.py": ""})
    assert project.verdict(WHEEL) == "no device code"
    assert "no device code" in project.run("pylinkwrap", "size", WHEEL).out


@pytest.mark.parametrize("damage", ["cut short", "edited"])
def test_a_damaged_wheel(project, damage):
    write_wheel(project, {"pkg/a.so": library(project, "a", "gfx90a")})
    if damage == "cut short":
        project.write(WHEEL, (project / WHEEL).read_bytes()[:999])
    else:
        with zipfile.ZipFile(project / WHEEL, "a") as wheel:
            wheel.writestr("pkg/unlisted.so", b"\x7fELF")
    assert f"{WHEEL}: it is not a valid wheel" in project.fails("pylinkwrap", "size", WHEEL)
    assert project.verdict(WHEEL) == "failed"


def test_a_renamed_wheel_with_odd_files(project):
    content = library(project, "a", "gfx90a")
    project.run("objcopy", "--only-keep-debug", "liba.so", "a.debug")
    project.run(LLVM / "llvm-objcopy", "--strip-sections", "/bin/true", "packed")
    files = {"kernels-1.0.data/platlib/pkg/a.so": content, "pkg/a.debug": (project / "a.debug").read_bytes()}
    write_wheel(project, files | {"pkg/packed": (project / "packed").read_bytes()})
    name = (project / WHEEL).rename(project / "kernels (1).whl").name

    assert project.verdict("--arch=gfx90a", name) == "ok, but not fully checked"
    for command in ("verify", "size", "inspect"):
        assert "it has no section table" in project.run("pylinkwrap", command, name).out
    assert f"{name}/pkg/a.so" in project.run("pylinkwrap", "inspect", name).out
    assert "its name ends in .whl" in project.fails("pylinkwrap", "size", (project / name).rename(project / "k.zip"))


def test_a_library_whose_code_is_in_kpack_files(project):
    content = library(project, "a", "gfx90a")
    project.run("objcopy", "--dump-section=.hip_fatbin=bundle", "liba.so", "copy")
    bundle = (project / "bundle").read_bytes()
    project.write("liba.so", content.replace(bundle, bytes(len(bundle))).replace(b"FPIH\1\0\0\0", b"HIPK\1\0\0\0"))
    project.write("reference", msgpack.packb({"kernel_name": "liba.so", "kpack_search_paths": ["../.kpack/a.kpack"]}))
    project.run("objcopy", "--add-section=.rocm_kpack_ref=reference", "liba.so")

    for command in ("verify", "--arch=gfx90a"), ("size",), ("inspect",):
        assert "kpack files (../.kpack/a.kpack)" in project.run("pylinkwrap", *command, "liba.so").out
    assert "gfx90a  not checked" in project.attempt("pylinkwrap", "verify", "--arch=gfx90a", "liba.so").out
    assert project.verdict("--strict", "liba.so").startswith("failed")


@pytest.mark.parametrize("flags", [(), ("--offload-compress",)])
def test_fat_binaries_in_data(project, flags):
    bundle = hip_object(project, "a", "__global__ void hidden() {}", OLD, "--offload-device-only", *flags, rdc=False)
    source = f'.section .ldata,"a"\n.ascii "CCOB__CL"\n.incbin "{bundle}"\n.byte 1\n.incbin "{bundle}"\n'
    project.run(CLANGXX, "-shared", "-Wl,-z,noexecstack", project.write("data.s", source), "-o", "libd.so")

    report = project.run("pylinkwrap", "size", "libd.so").out
    assert "2 fat binaries" in report and ".ldata" in report and "hidden()" in report
    assert "as data, in .ldata" in project.run("pylinkwrap", "inspect", "libd.so").out
    assert "not checked: 2 fat binaries: they lie in .ldata" in project.run("pylinkwrap", "verify", "libd.so").out


def test_a_terminal_shows_progress(project):
    library(project, "a", "gfx90a")
    without_delay = "from pylinkwrap.commands import progress; progress._QUIET_SECONDS = 0\n"
    program = without_delay + "import sys, pylinkwrap.main; sys.argv[0] = 'pylinkwrap'; pylinkwrap.main.main()"
    reader, terminal = pty.openpty()
    environment = project.env | {"TERM": "xterm"}
    command = "python", "-c", program, "verify", "liba.so"
    printed = subprocess.run(
        command, cwd=project.folder, env=environment, stdout=subprocess.PIPE, stderr=terminal
    ).stdout
    os.close(terminal)
    assert printed.startswith(b"liba.so: ok\n") and b"reading liba.so" in os.read(reader, 9999)
    os.close(reader)
