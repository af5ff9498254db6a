"""A library from a registry is compiled for the device as the program's workspace has it compiled for the host."""

import pytest
from rust_harness import Package

pytestmark = pytest.mark.shares_cargo_target

CONFIG = """[target.'cfg(all())']
linker = "pylinkwrap"
[source.crates-io]
replace-with = "local"
[source.local]
directory = "../registry"
"""
PROGRAM = """[dependencies]
demo = { version = "1", features = ["double"] }
pylinkwrap-launch = "*"
[patch.crates-io]
pylinkwrap-launch.path = "../toolchains/cargo/pylinkwrap-launch"
pylinkwrap-build.path = "../toolchains/cargo/pylinkwrap-build"
mended.path = "../mended \\u00e9"
[profile.dev.package.locked]
overflow-checks = false
[package.metadata]
ratio = 1.5
"""
LIBRARY = """[dependencies]
locked = "1"
mended = "1"
pylinkwrap-launch = "*"
[build-dependencies]
pylinkwrap-build = "*"
[dev-dependencies]
not-at-hand = "1"
[features]
double = []
"""
SCRIPT = """fn main() {
    if std::env::var("PROFILE").unwrap() == "debug" { println!("cargo::rustc-cfg=careful") }
    pylinkwrap_build::Kernels::new().build();
}"""
KERNEL = """#![no_std]
pylinkwrap_launch::kernel! { pub fn tell<'a>(_: pylinkwrap_launch::Thread, out: &'a mut [u8], most: u8) {
    let factor = env!("FACTOR").len() as u8;
    out.copy_from_slice(&[locked::add(most), mended::N, cfg!(feature = "double") as u8, cfg!(careful) as u8, factor]);
} }"""
MAIN = """use pylinkwrap_launch::*;
fn main() -> Result<()> {
    let device = device!()?;
    let mut out = device.buffer(&[0; 5])?;
    unsafe { launch!(device, demo::tell, Grid::new(1, 1), &mut out, 255)? };
    Ok(print!("{:?}", out.read()?))
}"""


@pytest.fixture
def package(project, tmp_path_factory):
    return Package(project, tmp_path_factory)


def crate(project, folder, name, version, source, manifest=""):
    project.write(
        f"{folder}/Cargo.toml", f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2024"\n{manifest}'
    )
    project.write(f"{folder}/src/{'main' if name == 'app' else 'lib'}.rs", source)
    project.write(f"{folder}/.cargo-checksum.json", '{"files": {}}')


def test_its_lock_file_patches_profile_and_variables(package, project):
    adding = "#![no_std] pub fn add(value: u8) -> u8 {{ value + {} }}"
    crate(project, "registry/locked", "locked", "1.0.0", adding.format(2))
    crate(project, "registry/mended", "mended", "1.0.0", "#![no_std] pub const N: u8 = 0;")
    crate(project, "mended é", "mended", "1.0.0", "#![no_std] pub const N: u8 = 7;")
    crate(project, "registry/demo", "demo", "1.0.0", KERNEL, LIBRARY)
    crate(project, "app", "app", "0.1.0", MAIN, PROGRAM)
    project.write("registry/demo/build.rs", SCRIPT)
    project.write("app/.cargo/config.toml", CONFIG)
    project.run("sh", "-c", "cd app && cargo generate-lockfile --offline")
    crate(project, "registry/locked-newer", "locked", "1.0.1", adding.format(9))
    for factor, expected in ("a", "[1, 7, 1, 1, 1]"), ("abc", "[1, 7, 1, 1, 3]"):
        command = "cd app && cargo run --quiet --offline --locked"
        assert (
            project.run("sh", "-c", command, env={"FACTOR": factor, "CARGO_TARGET_DIR": str(project / "out")}).out
            == expected
        )
    assert not (project / "registry/demo/Cargo.lock").exists()


def test_types_from_two_versions_of_a_crate_do_not_share_an_instance(package, project):
    for version in (1, 2):
        crate(project, f"op{version}", "op", f"{version}.0.0", "#![no_std] pub struct Op;")
        dependency = f'v{version} = {{ package = "op", path = "../../../op{version}" }}'
        package.replace("Cargo.toml", "[dependencies]", f"[dependencies]\n{dependency}")
    kernels = "kernel! { pub fn apply<T: 'static>(_: Thread) {} } instances!(apply::<v1::Op>, apply::<v2::Op>);"
    package.write(kernels, "unsafe { launch!(device, demo::apply::<v2::Op>, Grid::new(1, 1))? };")
    assert "different instances are named demo::apply<op::Op>" in package.cargo("cpu").err
