"""The device's build of a dependency has the features that the host's build has, whoever enables them."""

import pytest
from rust_harness import EXAMPLE, Package

UNITS = """#![no_std]
#[cfg(any(feature = "std", feature = "files"))] extern crate std;
#[cfg(not(feature = "chosen"))] compile_error!("the program has to enable `chosen`");
pub fn features() -> [u8; 4] {
    #[cfg(feature = "scaled")] let scale = scale::SCALE;
    #[cfg(not(feature = "scaled"))] let scale = 0;
    [cfg!(feature = "usual") as u8, cfg!(feature = "metric") as u8, scale, macros::number!()]
}"""
UNITS_MANIFEST = """[dependencies]
scale = { path = "../scale", optional = true }
macros.path = "../macros"
[features]
default = ["std", "usual"]
std = []
usual = []
chosen = []
metric = []
files = []
scaled = ["dep:scale"]
"""
SCALE = '#![no_std]\npub const SCALE: u8 = if cfg!(all(feature = "large", feature = "alloc")) { 100 } else { 10 };'
MACROS = """use proc_macro::TokenStream;
#[proc_macro] pub fn number(_: TokenStream) -> TokenStream {
    (1 + cfg!(feature = "two") as u8).to_string().parse().unwrap()
}"""
KERNELS = """#![no_std]
use pylinkwrap_launch::*;
kernel! { pub fn tell(_: Thread, out: &mut [[u8; 4]]) { out[0] = units::features() } }
"""
APP_MANIFEST = """[dependencies]
pylinkwrap-launch.path = "../toolchains/cargo/pylinkwrap-launch"
demo.path = "../docs/examples/cargo-gpu"
units = { path = "../units", features = ["chosen"] }
scale = { path = "../scale", features = ["large", "alloc"] }
macros.path = "../macros"
[profile.dev]
lto = true # The rlibs are then not on the linker's command line.
[profile.dev.package."*"]
debug = false
"""
MAIN = """use pylinkwrap_launch::*;
fn main() -> Result<()> {
    let device = device!()?;
    let mut out = device.buffer(&[[0; 4]])?;
    unsafe { launch!(device, demo::tell, Grid::new(1, 1), &mut out)? };
    assert_eq!(out.read()?[0], units::features());
    Ok(print!("{:?}", units::features()))
}"""
CONFIG = """[target.'cfg(all())']
linker = "pylinkwrap"
[alias]
scaled = "run -qF units/scaled"
"""


@pytest.fixture
def cargo(project, tmp_path_factory):
    def crate(name, file, source, manifest):
        project.write(
            f"{name}/Cargo.toml", f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2024"\n{manifest}'
        )
        project.write(f"{name}/src/{file}", source)

    def run(command, **variables):
        return project.attempt("sh", "-c", f"cd app && cargo --offline {command}", env=variables)

    package = Package(project, tmp_path_factory)
    dependency = 'units = { path = "../../../units", default-features = false }'
    package.replace("Cargo.toml", "[dependencies]", f"[dependencies]\n{dependency}")
    project.write(f"{EXAMPLE}/src/lib.rs", KERNELS)
    crate("units", "lib.rs", UNITS, UNITS_MANIFEST)
    crate("scale", "lib.rs", SCALE, "[features]\nlarge = []\nalloc = []")
    crate("macros", "lib.rs", MACROS, "[lib]\nproc-macro = true\n[features]\ntwo = []")
    crate("app", "main.rs", MAIN, APP_MANIFEST)
    project.write("app/.cargo/config.toml", CONFIG)
    return run


def test_features_that_change_between_builds(cargo):
    assert cargo("run --quiet --features units/metric") == (0, "[1, 1, 0, 1]", "")
    assert cargo("scaled --features=macros/two operand --features units/metric") == (0, "[1, 0, 100, 2]", "")

    said = cargo("build --features units/files").err
    assert "units/files" in said and "PYLINKWRAP_HOST_ONLY_FEATURES" in said
    result = cargo("run --quiet --features units/files", PYLINKWRAP_HOST_ONLY_FEATURES="units/files")
    assert result == (0, "[1, 0, 0, 1]", "")


def test_cargo_test_builds_the_kernels_with_its_own_profile(cargo):
    result = cargo("test --quiet")
    assert result.status == 0 and "test result: ok" in result.out
