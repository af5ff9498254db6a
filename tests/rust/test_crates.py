"""pylinkwrap-build and pylinkwrap-launch, with a real `core`, through docs/examples/cargo-gpu."""

import ctypes
import re
import shutil
import struct

import pytest
from gpu_harness import AMDGPU, images
from harness import CUDA, LLVM, ROOT, RUST
from rust_harness import EXAMPLE, PROGRAM, RIGHT, Package

pytestmark = pytest.mark.shares_cargo_target


@pytest.fixture
def package(project, tmp_path_factory):
    return Package(project, tmp_path_factory)


def test_cargo_run_on_the_gpu_and_an_edit_rebuilds_only_the_kernels(package, project, emulator):
    def built():
        files = (*package.sysroots.glob("*gfx90a*/**/*.rlib"), *(project / EXAMPLE).glob("target/**/deps/*.rlib"))
        return {file: file.stat().st_mtime_ns for file in files}

    assert package.cargo("gfx90a", "run --quiet", **emulator.variables()) == (0, RIGHT + "\n", "")
    assert [image["kind"] for image in project.inspect(PROGRAM)["images"]] == ["hip"]
    assert "Compiling" not in package.cargo("gfx90a", "build").err
    before = built()
    package.replace("src/lib.rs", "fetch_add(1", "fetch_add(2")
    assert package.run("gfx90a", emulator).out.startswith("400 sums")
    assert {file.name.partition("-")[0] for file, _ in built().items() - before.items()} == {"libdemo"}


def test_the_same_source_runs_on_the_cpu_and_on_the_gpu_through_openmp(package, emulator):
    for device in ("cpu", "gfx90a"):
        assert package.run(device, emulator, "openmp") == (0, RIGHT + "\n", "")


def test_for_nvidia_the_mangled_kernels_run(package, project, nvidia):
    comparing = "kernel! { pub fn same(_: Thread, a: &[u8], b: &[u8], out: &mut [u8]) { out[0] = (a == b) as u8; } }"
    package.replace("src/lib.rs", "instances!(", f"{comparing}\ninstances!(same, ")  # which needs memcmp
    package.build(nvidia.arch)
    assert nvidia.output(project, PROGRAM) == RIGHT
    listing = project.run(CUDA / "bin/cuobjdump", "-symbols", PROGRAM).out
    kernels = project.run(LLVM / "llvm-cxxfilt", *re.findall(r"ENTRY\s+(_R\w+)", listing)).out.split()
    assert sorted(kernels) == ["demo::row_sums::<f32>", "demo::row_sums::<i64>", "demo::same", "demo::wave"]
    assert "Formatter" not in listing
    assert project.run("pylinkwrap", "verify", f"--arch={nvidia.arch}", PROGRAM).err == ""


def test_the_image_is_within_twice_the_size_of_rustcs_own(package, project):
    package.build("gfx90a")
    (sysroot,) = package.sysroots.glob("sysroot-gfx90a-*")
    source = """#![no_std] #![feature(abi_gpu_kernel, core_intrinsics)] #![allow(warnings)]
    #[panic_handler] fn stop(_: &core::panic::PanicInfo) -> ! { core::intrinsics::abort() }
    #[unsafe(no_mangle)] pub extern "gpu-kernel" fn pick(table: &mut [i32; 8], at: usize) { table[at] = 1 }"""
    rustc = RUST / "bin/rustc", project.write("k.rs", source), "-O", f"--target={AMDGPU}", "-Ctarget-cpu=gfx90a"
    project.run(*rustc, f"--sysroot={sysroot}", "--crate-type=cdylib", "-Clto", "-o", "own.elf")
    project.run(*rustc, f"--sysroot={sysroot}", "--crate-type=rlib")
    inputs = [f"--device-input={AMDGPU}={path}" for path in ("libk.rlib", *sysroot.glob("**/*.rlib"))]
    project.run("pylinkwrap", project.compile("main", "int main() {}"), *inputs, "--kernel=pick", "-o", "app")
    (image,) = images(project)
    assert len(image) <= 2 * (project / "own.elf").stat().st_size


VARIED = """
#[derive(Clone, Copy, Debug)] #[repr(C)] pub struct Pair(pub i16, pub i16);
unsafe impl Plain for Pair {}
pub static TABLE: Variable<[u32; 3]> = Variable::new([1, 2, 3]);
kernel! { pub fn places(thread: Thread, out: &mut [[u32; 3]]) {
    out[thread.index()] = thread.position().map(|place| place as u32);
} }
kernel! { pub fn mixed(_: Thread, byte: i8, pair: Pair, real: f64, none: &[u8], out: &mut [f64]) {
    let whole = i32::from(byte) * i32::from(pair.0 - pair.1) + TABLE.get()[2] as i32 + none.len() as i32;
    out[0] = real + f64::from(whole);
} }
kernel! { pub fn store<T: Plain>(_: Thread, value: T, out: &mut [T]) { out[0] = value; } }
kernel! { pub fn nothing(_: Thread) {} }
instances!(store::<i32>, store::<u32>, store::<[u8; 3]>);
"""
VARIED_HOST = """
let (mut places, mut real) = (device.buffer(&[[0; 3]; 48])?, device.buffer(&[0.0])?);
let (mut signed, mut unsigned, mut bytes) = (device.buffer(&[0])?, device.buffer(&[0])?, device.buffer(&[[0; 3]])?);
let one = Grid::new(1, 1);
global!(device, demo::TABLE)?.write([0, 0, 100])?;
unsafe {
    launch!(device, demo::places, Grid { blocks: [1, 2, 2], threads: [2, 3, 2] }, &mut places)?;
    launch!(device, demo::mixed, one, -2, demo::Pair(7, 4), 0.5, &device.buffer(&[])?, &mut real)?;
    launch!(device, demo::store::<i32>, one, -1, &mut signed)?;
    launch!(device, demo::store::<u32>, one, 2, &mut unsigned)?;
    launch!(device, demo::store::<[u8; 3]>, one, [3, 4, 5], &mut bytes)?;
    launch!(device, demo::nothing, one)?;
    assert!(matches!(launch!(device, demo::nothing, Grid::new(0, 1)), Err(Error::BadGrid(_))));
}
assert_eq!(signed.write(&[1, 2]), Err(Error::WrongLength { buffer: 1, slice: 2 }));
assert!(places.read()?.into_iter().eq((0..48).map(|index| [index % 2, index / 2 % 6, index / 12])));
let table = global!(device, demo::TABLE)?.read()?;
println!("{:?}", (real.read()?, signed.read()?, unsigned.read()?, bytes.read()?, table));
"""


@pytest.mark.parametrize(("device", "runtime"), [("cpu", "openmp"), ("gfx90a", "hip"), ("gfx90a", "openmp")])
def test_grids_arguments_and_instances_with_the_same_code(package, emulator, device, runtime):
    package.write(VARIED, VARIED_HOST)
    assert package.run(device, emulator, runtime) == (0, "([94.5], [-1], [2], [[3, 4, 5]], [0, 0, 100])\n", "")


@pytest.mark.parametrize("runtime", ["cuda", "openmp"])
def test_the_same_on_nvidias_gpu(package, project, nvidia, runtime):
    package.write(VARIED, VARIED_HOST)
    package.build(nvidia.arch, PYLINKWRAP_KERNEL_RUNTIME=runtime)
    assert nvidia.output(project, PROGRAM) == "([94.5], [-1], [2], [[3, 4, 5]], [0, 0, 100])"


def test_mistakes_are_found_before_the_program_runs(package):
    assert "vega is no device" in package.cargo("vega").err
    assert "the hip runtime cannot run kernels for cpu" in package.cargo("cpu", PYLINKWRAP_KERNEL_RUNTIME="hip").err
    package.replace("src/lib.rs", "row_sums::<f32>, ", "")
    assert re.search(r"demo::row_sums::<f32> at src/main.rs:\d+ is launched, .* `instances!`", package.cargo("cpu").err)
    package.replace("src/main.rs", "3, 0.5, &mut real_sums", "3, 0.5, &mut integer_sums")
    assert "<f32 as Element>::Stored == i64" in package.cargo("cpu").err


def test_a_libomptarget_with_another_convention_is_refused(package, project):
    package.build("cpu")
    (needed,) = re.findall(r"libomptarget\.so\.\S+(?=\])", project.run("readelf", "-d", PROGRAM).out)
    project.write("libomptarget.so.24.1", (LLVM.parent / "lib" / needed).read_bytes())
    result = project.attempt(PROGRAM, env={"LD_PRELOAD": str(project / "libomptarget.so.24.1")})
    assert result.status == 1 and "UnknownConvention" in result.err and "libomptarget.so.24.1" in result.err


def test_kernels_in_another_package_with_a_dependency_and_the_crates_by_git_url(package, project):
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "crates"]):
        project.run("git", "-C", "toolchains", *author, *command)
    by_url = f'{{ git = "file://{project / "toolchains"}" }}'
    head = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2024"\n[dependencies]\n'
    project.write("a helper/Cargo.toml", head.format("helper"))
    project.write("a helper/src/lib.rs", "#![no_std]\n#[inline(never)] pub fn answer() -> u8 { 41 }")
    launching = f"pylinkwrap-launch = {by_url}\n"
    project.write("kernels/Cargo.toml", head.format("kernels") + launching + 'helper = { path = "../a helper" }')
    kernel = "pub fn ask(_: pylinkwrap_launch::Thread, out: &mut [u8]) { out[0] = helper::answer(); }"
    project.write("kernels/src/lib.rs", f"#![no_std]\npylinkwrap_launch::kernel! {{ {kernel} }}")
    manifest = f'kernels = {{ path = "../../../kernels" }}\n[build-dependencies]\npylinkwrap-build = {by_url}'
    project.write(f"{EXAMPLE}/Cargo.toml", head.format("demo") + launching + manifest)
    package.replace("build.rs", "new()", 'new().package("../../../kernels")')
    main = """let mut out = device.buffer(&[0])?;
    unsafe { launch!(device, kernels::ask, Grid::new(1, 1), &mut out)? }; println!("{:?}", out.read()?);"""
    package.write("", main)
    (project / EXAMPLE / "src/lib.rs").unlink()
    project.env["CARGO_HOME"] = str(project / "cargo-home")
    project.run("cargo", "fetch", f"--manifest-path={EXAMPLE}/Cargo.toml")
    assert package.cargo("cpu", "run --quiet").out == "[41]\n"
    project.write("a helper/src/lib.rs", "#![no_std]\n#[inline(never)] pub fn answer() -> u8 { 42 }")
    assert package.cargo("cpu", "run --quiet").out == "[42]\n"


@pytest.mark.parametrize("crate", ["pylinkwrap-build", "pylinkwrap-launch"])
def test_the_crates_are_clean_and_their_documentation_compiles(package, project, crate):
    manifest = f"--manifest-path=toolchains/cargo/{crate}/Cargo.toml"
    project.run("cargo", "fmt", "--check", manifest)
    project.run("cargo", "clippy", "--offline", manifest, "--", "-Dwarnings")
    assert "1 passed" in project.run("cargo", "test", "--offline", "--doc", manifest).out


@pytest.mark.parametrize("device", ["cpu", "gfx90a"])
def test_the_devices_side_of_the_crate_is_clean(package, project, device):
    source, target = "toolchains/cargo/pylinkwrap-launch/src", ()
    project.run("rustfmt", "--check", "--edition=2024", f"{source}/on_device/cpu.rs", f"{source}/on_device/gpu.rs")
    if device != "cpu":
        package.build(device)
        (sysroot,) = package.sysroots.glob(f"sysroot-{device}-*")
        target = f"--target={AMDGPU}", f"-Ctarget-cpu={device}", f"--sysroot={sysroot}"
    options = "--edition=2024", "--crate-type=rlib", "--emit=metadata", "--cfg=pylinkwrap_device", "-Cpanic=abort"
    project.run("clippy-driver", f"{source}/lib.rs", *options, *target, "-Dwarnings", "-Ainternal-features")


def test_a_cpu_kernel_takes_its_argument_as_libomptarget_23_passes_it(package, project):
    """That version needs a newer system, so its call is made by hand: a list of pointers to the arguments."""
    main = "unsafe { launch!(device, demo::set, Grid::new(1, 1), &mut device.buffer(&[0])?)? };"
    package.write("kernel! { pub fn set(_: Thread, out: &mut [u64]) { out[0] = 42 } }", main)
    package.build("cpu")
    (kernel,) = project.inspect(PROGRAM)["images"][0]["kernels"]
    image, out = ctypes.CDLL(project / project.write("image.so", images(project, PROGRAM)[0])), ctypes.c_uint64()
    block = ctypes.create_string_buffer(struct.pack("<2Q6I8x2Q", 0, 0, *[1] * 6, ctypes.addressof(out), 1))
    getattr(image, kernel["device_name"])(ctypes.pointer(ctypes.pointer(ctypes.pointer(block))))
    assert out.value == 42


def test_the_files_that_open_the_manual(package, project, emulator):
    opening = (ROOT / "docs/cargo.md").read_text().partition("\n## ")[0]
    files = re.findall(r"(?s)`(\S+)`[^`]*\n\n```(?:toml|rust)\n(.*?)```", opening)
    assert [name for name, _ in files] == [".cargo/config.toml", "Cargo.toml", "build.rs", "src/lib.rs", "src/main.rs"]
    shutil.rmtree(project / EXAMPLE)
    for name, text in files:
        project.write(f"{EXAMPLE}/{name}", text.replace("CLONE", str(project.folder)))
    assert package.cargo("", "run --quiet") == (0, f"{[7] * 8}\n", "")
    assert package.run("gfx90a", emulator) == (0, f"{[7] * 8}\n", "")


PATHS = """
pub mod naive { use super::*; kernel! { pub fn gemm(_: Thread, out: &mut [i32]) { out[0] = 1 } } }
mod five { use super::*; kernel! { pub fn five(_: Thread, out: &mut [i32]) { out[0] = 5 } } }
pub use five::five;
pub mod other { pub static COUNT: super::Variable<u32> = super::Variable::new(1); }
pub static TOTAL: Variable<u32> = Variable::new(2);
kernel! {
    pub fn gemm_tiled(_: Thread, out: &mut [i32]) { out[0] = 2 }
    #[cfg(any())] pub fn absent(_: Thread) {}
    pub fn sized<T: Plain, const N: usize>(_: Thread, out: &mut [i32]) { out[0] = (N * size_of::<T>()) as i32 }
    fn private(_: Thread, out: &mut [i32]) { out[0] = 7 }
}
instances!(sized::<u8, 3>, self::sized::<[f32; 2], 3>);
pub fn plain(_: Thread, _: &mut [i32]) {}
#[cfg(not(pylinkwrap_device))]
pub fn run_private(device: Device, out: &mut Buffer<i32>) -> Result<()> {
    unsafe { launch!(device, crate::private, Grid::new(1, 1), out) }
}
"""
PATHS_HOST = """
use demo::{TOTAL as COUNT, gemm_tiled as gemm};
fn of<T: Plain>(device: Device, out: &mut Buffer<i32>) -> Result<()> {
    unsafe { launch!(device, demo::sized::<T, 3>, Grid::new(1, 1), out) }
}
let (mut out, one) = (device.buffer(&[0])?, Grid::new(1, 1));
macro_rules! show { ($launch:expr) => { $launch?; print!("{} ", out.read()?[0]); } }
show!(unsafe { launch!(device, gemm, one, &mut out) });
show!(unsafe { launch!(device, demo::five, one, &mut out) });
show!(of::<u8>(device, &mut out));
show!(of::<[f32; 2]>(device, &mut out));
show!(demo::run_private(device, &mut out));
let mut here = [0];
gemm(Thread { grid: one, block: [0; 3], local: [0; 3] }, &mut here);
print!("{} {}", here[0], global!(device, COUNT)?.read()?);
"""


@pytest.mark.parametrize("profile", ["dev", "release"])
def test_any_path_that_rust_resolves_leads_to_its_kernel(package, profile):
    package.write(PATHS, PATHS_HOST)
    result = package.cargo("cpu", f"run --quiet --profile={profile}", CARGO_PROFILE_RELEASE_LTO="fat")
    assert (result.out, result.status) == ("2 5 3 24 7 2 2", 0), result.err


def test_nothing_but_a_kernel_with_device_code_is_launched(package):
    def error(main):
        package.write(PATHS, main + PATHS_HOST)
        return package.cargo("cpu").err

    launching = "unsafe {{ launch!(device, {}, Grid::new(1, 1), &mut device.buffer(&[0])?)? }};"
    assert "is not a kernel" in error(launching.format("demo::plain"))
    assert "demo::sized::<T, 3> at src/main.rs" in error("of::<u16>(device, &mut device.buffer(&[0])?)?;")
    local = "kernel! { fn local(_: Thread, _out: &mut [i32]) {} }" + launching.format("local")
    assert "no build script has compiled it for a device" in error(local)


SETTINGS = """
#[cfg(feature = "double")] pub type Real = f64;
#[cfg(not(feature = "double"))] pub type Real = f32;
#[cfg(any(not(split), pylinkwrap_device))] pub type Count = u32;
#[cfg(all(split, not(pylinkwrap_device)))] pub type Count = i32;
kernel! { pub fn tell(_: Thread, out: &mut [Real], mut count: Count) {
    count += cfg!(extra) as Count + 2 * cfg!(feature = "more") as Count;
    out[0] = count as Real;
} }
kernel! { pub fn checked(_: Thread, value: u8, out: &mut [u8]) { debug_assert!(value != 0); out[0] = value + 1; } }
"""
SETTINGS_HOST = """let (mut real, mut byte, one) = (device.buffer(&[0.0_f64])?, device.buffer(&[0])?, Grid::new(1, 1));
unsafe { launch!(device, kernels::tell, one, &mut real, 10)? };
let fails = [0, 255].map(|value| unsafe { launch!(device, kernels::checked, one, value, &mut byte) }.is_err());
print!("{:?} {fails:?}", real.read()?);"""


def test_the_device_gets_the_hosts_features_flags_and_checks_or_the_link_fails(package, project):
    manifest = (project / EXAMPLE / "Cargo.toml").read_text().replace("../../..", str(project.folder))
    features = "[features]\ndouble = []\nmore = []\n"
    project.write("kernels/Cargo.toml", manifest.replace('"demo"', '"kernels"').partition("[build")[0] + features)
    project.write("kernels/src/lib.rs", f"#![no_std] #![allow(warnings)] use pylinkwrap_launch::*;{SETTINGS}")
    dependency = 'kernels = { path = "../../../kernels", features = ["double"] }'
    package.replace("Cargo.toml", "[dependencies]", f"[dependencies]\n{dependency}")
    package.replace("build.rs", "new()", 'new().package("../../../kernels")')
    package.write("", SETTINGS_HOST)
    assert package.cargo("cpu", "run --quiet", RUSTFLAGS="--cfg extra").out == "[11.0] [true, true]"
    assert package.cargo("cpu", "run -q --features kernels/more", RUSTFLAGS="--cfg extra").out == "[13.0] [true, true]"
    checking = {"CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS": "true"}
    assert package.cargo("cpu", "run --quiet --release", **checking).out == "[10.0] [false, true]"
    said = package.cargo("cpu", RUSTFLAGS="--cfg=split").err
    assert "kernels::tell takes `count` as i32 of size 4 and alignment 4 on the host, and as u32 of size 4" in said


BARRIERS = """
fn step(thread: Thread, data: &mut [u64]) -> u64 {
    let before = data[0];
    thread.barrier();
    if thread.index() == 0 { data[0] = 50 }
    thread.barrier();
    before + data[0]
}
kernel! { pub fn exchange(thread: Thread, data: &mut [u64], out: &mut [u64], tile: Tile<u64>) {
    let (at, mut value) = (thread.index(), step(thread, data));
    let is_chosen = at % 3 == 0;
    for round in 0..3 {
        if is_chosen { tile.set(at, value * 2 + round) } else { tile.set(at, value + 100) }
        thread.barrier();
        if is_chosen { value = tile.get((at + 67) % 128) + 1 } else { value = tile.get((at + 1) % 128) * 2 }
        thread.barrier();
    }
    out[at] = value;
} }"""
BARRIERS_HOST = """let (mut data, mut out) = (device.buffer(&[1])?, device.buffer(&[0; 128])?);
unsafe { launch!(device, demo::exchange, Grid::new(1, 128), &mut data, &mut out, TileLength(128))? };
print!("{:?}", out.read()?);"""


def test_the_optimiser_neither_copies_a_barrier_nor_keeps_a_slices_value_across_it(package, emulator):
    values = [51] * 128
    for round in range(3):
        tile = [value + 100 if at % 3 else value * 2 + round for at, value in enumerate(values)]
        values = [tile[(at + 1) % 128] * 2 if at % 3 else tile[(at + 67) % 128] + 1 for at in range(128)]
    package.write(BARRIERS, BARRIERS_HOST)
    assert package.run("gfx90a", emulator).out == str(values)


def test_the_manuals_tour_of_the_launch_api(package, project, emulator):
    tour = (ROOT / "docs/cargo.md").read_text().partition("\n## Writing kernels")[2]
    *kernels, main = re.findall(r"(?s)```rust\n(.*?)```", tour)
    package.write("\n".join(kernels), "")
    project.write(f"{EXAMPLE}/src/main.rs", main)
    assert package.run("cpu", emulator) == (0, "", "")
    status, out, err = package.run("gfx90a", emulator)
    assert (status, out, err) == (0, "", ""), err
