"""`linker = "pylinkwrap"` is all that cargo needs."""

import shutil

import lief
import pytest
from harness import ROOT, RUST, need

pytestmark = pytest.mark.any_llvm


CONFIG = (ROOT / "toolchains/cargo/config.toml").read_text()


def crate(project, name, manifest="", **files):
    project.write(f"{name}/Cargo.toml", f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2024"\n{manifest}')
    for file, source in files.items():
        project.write(f"{name}/{'' if file == 'build' else 'src/'}{file}.rs", source)


def cargo(project, *arguments):
    need("cargo")
    project.write(".cargo/config.toml", CONFIG)
    # Nightly shows what a linker prints; with this a stable rustc does too.
    flags = {"RUSTFLAGS": "-Dlinker-messages", "RUSTC_BOOTSTRAP": "1"}
    result = project.run(
        "cargo", arguments[0], "--quiet", "--offline", "--manifest-path=top/Cargo.toml", *arguments[1:], env=flags
    )
    assert result.err == ""
    return result.out


@pytest.mark.parametrize("profile", ["dev", "release"])
def test_ordinary_crates_are_unaffected(project, profile):
    macro = '#[proc_macro] pub fn seven(_: proc_macro::TokenStream) -> proc_macro::TokenStream { "7".parse().unwrap() }'
    crate(project, "macros", "[lib]\nproc-macro = true", lib=macro)
    crate(
        project,
        "top",
        '[lib]\ncrate-type = ["cdylib", "rlib"]\n'
        '[dependencies]\nmacros = { path = "../macros" }\n[profile.release]\nlto = true',
        build='fn main() { println!("cargo::rustc-env=BUILT=yes"); }',
        lib='#[unsafe(no_mangle)] pub extern "C" fn exported() -> i32 { macros::seven!() }\n'
        "#[test] fn works() { assert_eq!(exported(), 7) }",
        main='fn main() { println!("{} {}", top::exported(), env!("BUILT")); }',
    )
    assert cargo(project, "run", f"--profile={profile}") == "7 yes\n"
    assert "1 passed" in cargo(project, "test", "--lib", f"--profile={profile}")
    library = f"top/target/{profile.replace('dev', 'debug')}/libtop.so"
    assert project.run("nm", "-D", "--defined-only", "-j", library).out == "exported\n"


@pytest.mark.parametrize("modifier", ["+bundle", "-bundle"], ids=["inside the rlib", "beside it"])
def test_a_fat_c_library_from_a_build_script(project, modifier):
    _, a, b = project.two_kernels()
    project.archive("native/libk.a", a, b, project.kernel("unused", "nowhere()", "int nowhere(void);"))
    script = f"""fn main() {{ println!("cargo::rustc-link-search={project / "native"}");
    println!("cargo::rustc-link-lib=static:{modifier}=k"); }}"""
    crate(project, "sys", build=script, lib='unsafe extern "C" { pub safe fn a() -> i32; pub safe fn b() -> i32; }')
    crate(
        project,
        "top",
        '[dependencies]\nsys = { path = "../sys" }',
        main='fn main() { println!("{}", sys::a() + sys::b()); }',
    )
    assert cargo(project, "run") == "21\n"


def test_rustcs_response_file(project):
    need("rustc")
    project.archive("a dir/libk.a", project.kernel("a", 21))
    source = project.write("m.rs", 'unsafe extern "C" { safe fn a() -> i32; }\nfn main() { println!("{}", a()); }')
    padding = "\n".join(f"-Clink-arg=-Wl,--defsym=s{number}_{'x' * 1000}=1" for number in range(3000))
    project.run(
        "rustc",
        "--edition=2024",
        source,
        "-Clinker=pylinkwrap",
        "-L",
        "a dir",
        "-lstatic=k",
        "@" + project.write("args", padding),
        "-o",
        "app",
    )
    assert project.output() == "21"


# Without core, so that no target's standard library has to be installed.
BARE = """#![feature(no_core, lang_items, abi_gpu_kernel)] #![allow(warnings)] #![no_core]
#[lang = "pointee_sized"] trait A {} #[lang = "meta_sized"] trait B: A {} #[lang = "sized"] trait C: B {}
#[lang = "copy"] trait D {}
unsafe extern "C" { safe fn __ocml_sin_f32(); }
#[cfg(target_arch = "amdgpu")] #[unsafe(no_mangle)] pub extern "gpu-kernel" fn touch() { __ocml_sin_f32() }
#[cfg(target_arch = "nvptx64")] #[unsafe(no_mangle)] pub extern "gpu-kernel" fn touch() {}
#[unsafe(no_mangle)] pub extern "C" fn seven() -> i32 { 7 }
"""


def cross_build(project, target, *flags, config=CONFIG, env=None):
    """A library for the target, whose build script is linked for the host."""
    need(RUST)
    manifest = '[lib]\ncrate-type = ["cdylib"]\n[profile.dev]\npanic = "abort"\ndebug = false'
    crate(project, "top", manifest, lib=BARE, build="fn main() {}")
    project.write(".cargo/config.toml", config)
    shutil.rmtree(project / "top/target", ignore_errors=True)
    variables = {"RUSTC_BOOTSTRAP": "1", "RUSTFLAGS": " ".join(flags), **(env or {})}
    variables["PATH"] = f"{RUST / 'bin'}:{variables.get('PATH', project.env['PATH'])}"
    arguments = "build", "--quiet", "--offline", "--manifest-path=top/Cargo.toml", f"--target={target}"
    return project.attempt(RUST / "bin/cargo", *arguments, env=variables)


def built(project, target, name):
    return (project / "top/target" / target / "debug" / name).read_bytes()


@pytest.mark.parametrize(
    ("target", "flags", "name"),
    [
        ("nvptx64-nvidia-cuda", ["-Ctarget-cpu=sm_80"], "top.ptx"),
        (
            "amdgcn-amd-amdhsa",
            ["-Ctarget-cpu=gfx90a", "-Clto=fat", "-Cembed-bitcode=yes", "-Dlinker-messages"],
            "top.elf",
        ),
        ("wasm32-unknown-unknown", [], "top.wasm"),
        ("x86_64-pc-windows-gnu", ["-Lstart", "-Clink-arg=-Wl,--no-insert-timestamp"], "top.dll"),
    ],
)
def test_another_target_gets_the_bytes_that_rustcs_own_linker_makes(project, target, flags, name):
    for start_file in ("rsbegin", "rsend"):  # they come with MinGW's standard library
        source = project.write(f"top/start/{start_file}.c", "")
        project.run("x86_64-w64-mingw32-gcc", "-c", source, "-o", f"top/start/{start_file}.o")
    outputs = []
    for config in ("", CONFIG):
        result = cross_build(project, target, *flags, "-Cstrip=symbols", config=config)
        assert result.err == ""
        outputs.append(built(project, target, name))
    assert outputs[0] == outputs[1]


def test_a_foreign_linux_gets_its_cross_gcc(project):
    need("aarch64-linux-gnu-gcc")
    assert cross_build(project, "aarch64-unknown-linux-gnu").err == ""
    assert lief.parse(built(project, "aarch64-unknown-linux-gnu", "libtop.so")).header.machine_type.name == "AARCH64"


def test_without_a_cross_gcc_the_error_says_how_to_name_one(project):
    said = cross_build(project, "riscv64gc-unknown-linux-gnu").err
    assert "Install riscv64-linux-gnu-gcc" in said and "PYLINKWRAP_LINKER_RISCV64GC_UNKNOWN_LINUX_GNU" in said


def test_a_linker_for_one_target_leaves_build_scripts_alone(project):
    need("aarch64-linux-gnu-gcc")
    script = f'#!/bin/sh\necho "$@" >>{project / "calls"}\nexec aarch64-linux-gnu-gcc "$@"\n'
    project.write("my-gcc", script, executable=True)
    setting = f'[env]\nPYLINKWRAP_LINKER_AARCH64_UNKNOWN_LINUX_GNU = "{project / "my-gcc"}"\n'
    assert cross_build(project, "aarch64-unknown-linux-gnu", config=CONFIG + setting).err == ""
    calls = (project / "calls").read_text()
    assert "libtop.so" in calls and "build_script" not in calls


def test_kernels_are_refused_where_no_host_code_is_linked(project):
    said = cross_build(project, "wasm32-unknown-unknown", "-Clink-arg=--kernel=seven").err
    assert "rust-lld makes no ELF or COFF host program" in said
