"""Library crates that carry their kernels, through docs/examples/cargo-workspace."""

import pytest
from rust_harness import WORKSPACE, Package

pytestmark = pytest.mark.shares_cargo_target

APP = f"./{WORKSPACE}/target/debug/app"
VALUES = [number * number % 97 for number in range(300)]
COUNTS = [sum(min(value // 20, 3) == bin for value in VALUES) for bin in range(4)]
RIGHT = f"the histogram {COUNTS} and the sum {sum(VALUES)} are right"


@pytest.fixture
def workspace(project, tmp_path_factory):
    return Package(project, tmp_path_factory, WORKSPACE)


@pytest.mark.parametrize("runtime", ["hip", "openmp"])
def test_on_amds_gpu(workspace, project, emulator, runtime):
    workspace.build("gfx90a", PYLINKWRAP_KERNEL_RUNTIME=runtime)
    assert emulator.output(project, APP) == RIGHT


def test_on_nvidias_gpu(workspace, project, nvidia):
    workspace.build(nvidia.arch)
    assert nvidia.output(project, APP) == RIGHT


def test_without_the_linker_setting_the_error_says_what_to_add(workspace):
    workspace.replace(".cargo/config.toml", 'linker = "pylinkwrap"', "")
    assert """linker = "pylinkwrap" under [target.'cfg(all())'] in .cargo/config.toml""" in workspace.cargo("cpu").err


COUNTING = """#![no_std]
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use pylinkwrap_launch::*;
pub static CALLS: AtomicU32 = AtomicU32::new(0);
#[derive(Clone, Copy)] #[repr(C)] pub struct Large(pub u8, pub [u64; 600]);
unsafe impl Plain for Large {}
kernel! { pub fn count(thread: Thread, mut step: u32, large: Large, tally: Tile<AtomicU32>) {
    step += large.0 as u32 + large.1[599] as u32;
    if thread.index_in_block() == 0 { tally[0].store(0, Relaxed) }
    thread.barrier();
    if thread.index_in_block() == 5 { return }
    tally[0].fetch_add(step, Relaxed);
    thread.barrier();
    if thread.index_in_block() == 1 { CALLS.fetch_add(tally[0].load(Relaxed), Relaxed); }
} }
#[test] fn each_device_has_its_own_statics_and_buffers() -> Result<()> {
    let (first, second) = (device!(0)?, devices!()?[1]);
    let grid = Grid { blocks: [2, 1, 2], threads: [2, 2, 2] };
    unsafe { launch!(second, count, grid, 1, Large(2, [7; 600]), TileLength(1))? };
    assert_eq!((global!(first, CALLS)?.read()?, global!(second, CALLS)?.read()?), (0, 4 * 7 * 10));
    assert_eq!(statistics::sum(first, &second.buffer(&[1_i64])?), Err(Error::WrongDevice));
    assert!(matches!(device!(99), Err(Error::NoDevice(_))));
    let too_large = unsafe { launch!(first, count, grid, 1, Large(0, [0; 600]), TileLength(usize::MAX)) };
    assert!(matches!(too_large, Err(Error::TilesTooLarge(_))));
    Ok(())
}"""
RESETTING = """#![no_std]
pylinkwrap_launch::kernel! { pub fn double(_: pylinkwrap_launch::Thread) {
    use core::sync::atomic::Ordering::Relaxed;
    counting::CALLS.store(2 * counting::CALLS.load(Relaxed), Relaxed);
} }"""
MODULE = """use pylinkwrap_launch::*;
#[unsafe(no_mangle)] extern "C" fn answer() -> i64 {
    let device = device!().unwrap();
    let large = counting::Large(0, [0; 600]);
    unsafe { launch!(device, counting::count, Grid::new(1, 2), 3, large, TileLength(1)) }.unwrap();
    unsafe { launch!(device, doubling::double, Grid::new(1, 1)) }.unwrap();
    let calls = global!(device, counting::CALLS).unwrap().read().unwrap();
    statistics::sum(device, &device.buffer(&[100, calls.into()]).unwrap()).unwrap()
}"""


def test_several_crates_with_tests_doctests_and_a_cdylib_on_the_cpu(workspace, project):
    def add(name, source, needs, more=""):
        manifest = (project / WORKSPACE / "statistics/Cargo.toml").read_text().replace('"statistics"', f'"{name}"')
        paths = "".join(f'\n{each} = {{ path = "../{each}" }}' for each in needs)
        project.write(
            f"{WORKSPACE}/{name}/Cargo.toml", manifest.replace("[dependencies]", f"[dependencies]{paths}") + more
        )
        project.write(f"{WORKSPACE}/{name}/src/lib.rs", source)
        workspace.replace("Cargo.toml", '["app"', f'["app", "{name}"')

    add("counting", COUNTING, [], '[dev-dependencies]\nstatistics = { path = "../statistics" }')
    add("doubling", RESETTING, ["counting"])
    add("module", MODULE, ["counting", "doubling", "statistics"], '[lib]\ncrate-type = ["cdylib"]')
    for name in ("counting", "doubling"):
        project.write(f"{WORKSPACE}/{name}/build.rs", (project / WORKSPACE / "statistics/build.rs").read_text())
    workspace.build("cpu")
    assert project.run(APP).out.strip() == RIGHT
    calling = f"import ctypes; print(ctypes.CDLL('{WORKSPACE}/target/debug/libmodule.so').answer())"
    assert project.run("python", "-c", calling).out == "112\n"
    tested = workspace.cargo("cpu", "test --quiet -p counting -p statistics")
    assert (tested.status, tested.out.count("1 passed")) == (0, 2), tested


API = """pub use pylinkwrap_launch;
pub use statistics;
use pylinkwrap_launch::*;
pub fn five() -> i32 {
    let device = device!().unwrap();
    let mut out = device.buffer(&[0]).unwrap();
    unsafe { launch!(device, statistics::five, Grid::new(1, 1), &mut out).unwrap() };
    out.read().unwrap()[0]
}"""


def test_a_kernel_in_a_rust_dylib_gets_advice_that_works(workspace, project):
    kernel = (
        "pylinkwrap_launch::kernel! { pub fn five(_thread: pylinkwrap_launch::Thread, out: &mut [i32]) { out[0] = 5 } }"
    )
    library = project / WORKSPACE / "statistics/src/lib.rs"
    library.write_text(library.read_text() + kernel)
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2024"\n[dependencies]\n'
    launch_crate = project / "toolchains/cargo/pylinkwrap-launch"
    dependencies = f'statistics = {{ path = "../statistics" }}\npylinkwrap-launch = {{ path = "{launch_crate}" }}\n'
    project.write(f"{WORKSPACE}/api/Cargo.toml", package.format("api") + dependencies + '[lib]\ncrate-type = ["dylib"]')
    project.write(f"{WORKSPACE}/api/src/lib.rs", API)
    project.write(f"{WORKSPACE}/app/Cargo.toml", package.format("app") + 'api = { path = "../api" }')

    in_the_program = API.replace(
        "pub use pylinkwrap_launch;\npub use statistics;", "use api::{pylinkwrap_launch, statistics};"
    )
    project.write(f"{WORKSPACE}/app/src/main.rs", in_the_program + 'fn main() { print!("{}", five()) }')
    said = workspace.cargo("cpu", "build -p app").err
    assert "part of the Rust dylib libapi.so" in said and "instances!" not in said

    project.write(f"{WORKSPACE}/app/src/main.rs", 'fn main() { print!("{}", api::five()) }')
    assert workspace.cargo("cpu", "run -p app").out == "5"
