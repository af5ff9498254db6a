"""`linker = "pylinkwrap"` is all that cargo needs."""

import pytest
from harness import ROOT, need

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
