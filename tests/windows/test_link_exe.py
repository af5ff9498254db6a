"""link.exe style, linked by lld-link and run under Wine against the recording runtime."""

import os

import pytest
from gpu_harness import NEW_DRIVER
from harness import CLANG, CPU, CUDA, LLVM, need
from windows_harness import MSVC, assert_registered, compile_for_windows, events, image_kernels, kernel, main_calling

pytestmark = pytest.mark.any_llvm


BASE = ("start.obj", "recorder.lib")


def library(project, name, *members, flags=()):
    (project / name).parent.mkdir(exist_ok=True)
    project.run(LLVM / "llvm-lib", f"/out:{name}", *flags, *members)
    return name


def usual_inputs(project, *flags):
    """main calls a and b. The library has b, and a member that must stay out."""
    unused = kernel(project, "unused", *flags, body="nowhere()", declarations="int nowhere(void);")
    library(project, "libs/k.lib", unused, kernel(project, "b", *flags))
    return main_calling(project, "a", "b", flags=flags), kernel(project, "a", *flags), *BASE


@pytest.mark.parametrize(
    ("arguments", "env"),
    [
        ("/OUT:app.exe libs/k.lib", {}),
        ("-Out:app.exe /LibPath:libs k.lib /OPT:REF /debug", {}),
        ("/out:app.exe /libpath:libs /DEFAULTLIB:k", {}),
        ("/out:app.exe k.lib", {"LIB": "nowhere;libs"}),
        ("k.lib", {"LINK": '/nologo "/libpath:libs"', "_LINK_": "/out:app.exe"}),
        ("/out:app.exe {folder}/libs/k.lib", {}),
        ("/out:app.exe /start-lib unused.obj b.obj /end-lib", {}),
    ],
)
def test_spellings(windows, arguments, env):
    assert (
        windows.run(
            "pylinkwrap-link", *usual_inputs(windows), *arguments.format(folder=windows.folder).split(), env=env
        ).err
        == ""
    )
    assert_registered(windows, "a", "b")
    windows.run("pylinkwrap", "verify", "app.exe")


@pytest.mark.parametrize(
    "start", [("pylinkwrap", "/nologo"), ("pylinkwrap", "-flavor", "link"), ("pylinkwrap", "--link-style=link")]
)
def test_the_style_is_recognised_and_the_first_object_names_the_output(windows, start):
    windows.run(*start, *usual_inputs(windows), "libs/k.lib")
    assert_registered(windows, "a", "b", program="main.exe")


@pytest.mark.parametrize("offload", [(), ("-fopenmp", f"-fopenmp-targets={CPU}")])
def test_through_the_clang_shim(windows, offload):
    inputs = usual_inputs(windows)
    library(windows, "libs/libomp.lib", compile_for_windows(windows, "omp", "int omp;"))  # -fopenmp asks for it
    windows.run(
        CLANG,
        f"--target={MSVC}",
        f"-B{windows.shims}",
        "-fuse-ld=lld",
        "-nostdlib",
        *offload,
        *inputs,
        "-Llibs",
        "-lk",
        "-o",
        "app.exe",
    )
    assert_registered(windows, "a", "b")


def test_through_the_clang_cl_shim(windows):
    inputs = usual_inputs(windows)
    windows.run(
        LLVM / "clang-cl",
        f"/clang:-B{windows.shims}",
        "-fuse-ld=lld",
        "/Feapp.exe",
        *inputs,
        "/link",
        "/libpath:libs",
        "k.lib",
        "/nodefaultlib",
    )
    assert_registered(windows, "a", "b")


def test_default_libraries_from_directives(windows):
    inputs = usual_inputs(windows)
    asks = compile_for_windows(windows, "asks", '#pragma comment(lib, "k")\n')
    windows.run("pylinkwrap-link", *inputs, asks, "/libpath:libs", "/out:app.exe")
    assert_registered(windows, "a", "b")
    for option in ("/nodefaultlib", "/NODEFAULTLIB:k.lib"):
        windows.run(
            "pylinkwrap-link", main_calling(windows, "a"), *inputs[1:], asks, "/libpath:libs", "/out:app.exe", option
        )
        assert_registered(windows, "a")


@pytest.mark.parametrize("options", ["/wholearchive x.lib", "/WHOLEARCHIVE:x.lib", "x.lib /include:x"])
def test_members_that_nothing_calls(windows, options):
    library(windows, "x.lib", kernel(windows, "x"))
    windows.run("pylinkwrap-link", main_calling(windows), *BASE, *options.split(), "/out:app.exe")
    assert_registered(windows, "x")


def test_thin_libraries_and_members_that_share_a_name(windows):
    inputs = usual_inputs(windows)
    windows.run(
        "pylinkwrap-link",
        *inputs,
        library(windows, "libs/thin.lib", "unused.obj", "b.obj", flags=["/llvmlibthin"]),
        "/out:app.exe",
    )
    assert_registered(windows, "a", "b")
    for name in ("unused", "b"):
        (windows / name).mkdir()
        os.rename(windows / f"{name}.obj", windows / name / "k.obj")
    windows.run("pylinkwrap-link", *inputs, library(windows, "twins.lib", "unused/k.obj", "b/k.obj"), "/out:app.exe")
    assert_registered(windows, "a", "b")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_response_files(windows, encoding):
    inputs = usual_inputs(windows)
    os.rename(windows / "libs/k.lib", windows / "é\\my k.lib")  # on Linux the backslash is part of the name
    text = "\r\n".join([*inputs, '"é\\my k.lib"', '/OUT:"app.exe"', "--missing-kernels=error"])
    windows.run("pylinkwrap", "@" + windows.write("link.rsp", text.encode(encoding)))
    assert_registered(windows, "a", "b")


def test_a_long_line_goes_on_in_a_response_file(windows):
    padding = [f"/alternatename:a\\{number}_{'x' * 400}=main" for number in range(6000)]
    text = "\n".join([*usual_inputs(windows), "libs/k.lib", "/out:app.exe", *padding, "--wrapper-jobs=1"])
    windows.run("pylinkwrap-link", "@" + windows.write("link.rsp", text))
    assert_registered(windows, "a", "b")


@pytest.mark.parametrize("lto", ["-flto=full", "-flto=thin"])
def test_host_bitcode(windows, lto):
    windows.run("pylinkwrap-link", *usual_inputs(windows, "-O2", lto), "libs/k.lib", "/out:app.exe", "/opt:ref")
    assert_registered(windows, "a", "b")


def test_bigobj(windows):
    filler = "".join(f'.section .data${number},\\"dw\\"\\n.byte 0\\n' for number in range(66000))
    big = kernel(windows, "a", prefix=f'__asm__("{filler}.text");')
    assert (windows / big).read_bytes().startswith(b"\0\0\xff\xff")
    windows.run("pylinkwrap-link", main_calling(windows, "a"), big, *BASE, "/out:app.exe")
    assert_registered(windows, "a")


def test_a_template_kernel_in_two_objects(windows):
    template = "template <int N> __global__ void t() {}\n"
    flags = (*NEW_DRIVER, "--offload-arch=gfx90a", "-O2", "-fno-stack-protector")
    objects = [
        compile_for_windows(windows, name, f"{template}auto {name} = t<0>;", *flags, suffix=".hip") for name in "ab"
    ]
    assert windows.run("pylinkwrap-link", main_calling(windows), *objects, *BASE, "/out:app.exe").err == ""
    assert "hip function _Z1tILi0EEvv _Z1tILi0EEvv -1 1" in events(windows)


def test_a_program_and_its_dll_each_register_their_own_table(windows):
    windows.run("pylinkwrap-link", "/DLL", kernel(windows, "b"), "dllstart.obj", "recorder.lib", "/export:b")
    windows.run(
        "pylinkwrap-link", main_calling(windows, "a", "b"), kernel(windows, "a"), *BASE, "b.lib", "/out:app.exe"
    )
    assert events(windows)[:5] == ["register 1", "b", "register 1", "a", "constructor"]


def test_checks_and_name_binding(windows):
    device = windows.compile("dev", "namespace n { void named(void *) {} }", suffix=".cpp")
    line = (
        "pylinkwrap-link",
        main_calling(windows, "a"),
        kernel(windows, "a"),
        *BASE,
        "/out:app.exe",
        f"--device-input={CPU}={device}",
    )
    windows.run(*line, "--kernel=named")
    assert sorted(events(windows)[1:3]) == ["_ZN1n5namedEPv", "a"]
    assert "kernel absent has a host entry" in windows.fails(*line, "--kernel=absent")
    assert not (windows / "app.exe").exists()


@pytest.mark.parametrize("kind", ["hip", "cu"])
def test_hip_and_cuda(windows, kind):
    source = '__device__ int variable;\nextern "C" __global__ void k() { variable = 1; }'
    flags = ("--offload-arch=gfx90a",) if kind == "hip" else ("--offload-arch=sm_80", f"--cuda-path={CUDA}", "-w")
    gpu = compile_for_windows(
        windows, "k", source, *NEW_DRIVER, *flags, "-O2", "-fno-stack-protector", suffix=f".{kind}"
    )
    windows.run("pylinkwrap-link", main_calling(windows), gpu, *BASE, "/out:app.exe", f"--cuda-path={CUDA}")
    assert [line.split()[1] for line in events(windows)[:3]] == ["binary", "function", "variable"]
    assert windows.inspect("app.exe")["images"][0]["kernels"][0]["host_name"] == "k"


def test_as_rustcs_linker(windows):
    need("rustc")
    source = """#![feature(no_core, lang_items)] #![allow(internal_features)] #![no_core] #![no_main]
    #[lang = "pointee_sized"] trait PointeeSized {}
    #[lang = "meta_sized"] trait MetaSized: PointeeSized {}
    #[lang = "sized"] trait Sized: MetaSized {}
    #[lang = "copy"] trait Copy {}
    unsafe extern "C" { safe fn b() -> i32; }
    #[unsafe(no_mangle)] extern "C" fn main() -> i32 { b() }"""
    usual_inputs(windows)
    options = [f"-Clink-arg={each}" for each in (*BASE, "/subsystem:console")]
    line = ("rustc", "--edition=2024", f"--target={MSVC}", "-Cpanic=abort", "-Clinker=pylinkwrap", "-Llibs", "-lk")
    windows.run(*line, *options, windows.write("app.rs", source), env={"RUSTC_BOOTSTRAP": "1"})
    assert events(windows) == ["register 1", "b", "unregister 1"]


def test_arm64_is_linked_and_inspected(windows):
    target = "aarch64-pc-windows-msvc"
    windows.write("r.def", "EXPORTS\n__tgt_register_lib\n__tgt_unregister_lib\n__tgt_target_kernel\natexit")
    windows.run(LLVM / "llvm-dlltool", "-m", "arm64", "-d", "r.def", "-D", "r.dll", "-l", "r.lib")
    windows.run("pylinkwrap-link", "/dll", "/noentry", "/machine:arm64", kernel(windows, "a", target=target), "r.lib")
    assert "IMAGE_FILE_MACHINE_ARM64" in windows.run(LLVM / "llvm-readobj", "-h", "a.dll").out
    assert image_kernels(windows, "a.dll") == ["a"]
    windows.run("pylinkwrap", "verify", "a.dll")
