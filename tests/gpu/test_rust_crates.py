"""pylinkwrap-build and pylinkwrap-launch, with a real `core`, through docs/examples/cargo-gpu."""

import fcntl
import os
import re

import pytest
from emulator_harness import DEVICE_LIBRARIES, ROCM
from gpu_harness import AMDGPU, CUDA, images
from harness import LLVM, ROOT, RUST, need

EXAMPLE = "docs/examples/cargo-gpu"
PROGRAM = f"./{EXAMPLE}/target/debug/demo"
RIGHT = "200 sums and 128 sines are right"


class Package:
    def __init__(self, project, sysroots):
        need(RUST, ROCM, DEVICE_LIBRARIES)
        self.project, self.sysroots = project, sysroots
        project.copy(EXAMPLE, "toolchains/cargo")
        project.env |= {
            "PATH": f"{RUST / 'bin'}:{project.env['PATH']}",
            "ROCM_PATH": f"{ROCM}:{DEVICE_LIBRARIES}",
            "PYLINKWRAP_RUST_SYSROOTS": str(sysroots),
            "RUSTFLAGS": "-Dlinker-messages",
            "RUSTC_BOOTSTRAP": "1",
        }

    def replace(self, file, old, new):
        path = self.project / EXAMPLE / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))

    def write(self, kernels, main):
        imports = "use pylinkwrap_launch::*;\n"
        self.project.write(f"{EXAMPLE}/src/lib.rs", f"#![no_std]\n{imports}{kernels}")
        program = f"{imports}fn main() -> Result<()> {{ let device = device!()?;\n{main}\nOk(()) }}"
        self.project.write(f"{EXAMPLE}/src/main.rs", program)

    def cargo(self, devices, command="build --quiet", **variables):
        """One at a time for each GPU, so that its core is built once."""
        with open(self.sysroots / f"{devices}.lock", "w") as lock:
            finished = [folder for folder in self.sysroots.glob(f"sysroot-{devices}-*") if folder.suffix != ".draft"]
            if devices != "cpu" and not finished:
                fcntl.flock(lock, fcntl.LOCK_EX)
            script = f"cd {EXAMPLE} && cargo {command} --offline"
            return self.project.attempt("sh", "-c", script, env={"PYLINKWRAP_DEVICES": devices, **variables})

    def build(self, devices, **variables):
        result = self.cargo(devices, **variables)
        assert (result.status, result.err) == (0, "")

    def run(self, device, emulator, runtime=""):
        self.build(device, PYLINKWRAP_KERNEL_RUNTIME=runtime)
        return self.project.attempt(PROGRAM) if device == "cpu" else emulator.attempt(self.project, PROGRAM)


@pytest.fixture
def package(project, tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    sysroots = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "rust-sysroots"
    sysroots.mkdir(exist_ok=True)
    return Package(project, sysroots)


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


@pytest.mark.parametrize(("device", "message"), [("cpu", "index out of bounds: the len is 1"), ("gfx90a", "trap")])
def test_a_bounds_check_stops_the_kernel(package, emulator, device, message):
    kernel = "kernel! { pub fn fill(thread: Thread, out: &mut [u8]) { out[thread.index()] = 1; } }"
    package.write(kernel, "unsafe { launch!(device, demo::fill, Grid::new(1, 2), &mut device.buffer(&[0])?)? };")
    result = package.run(device, emulator)
    assert result.status != 0 and message in result.err


def test_mistakes_are_found_before_the_program_runs(package):
    assert "vega is no device" in package.cargo("vega").err
    assert "the hip runtime cannot run kernels for cpu" in package.cargo("cpu", PYLINKWRAP_KERNEL_RUNTIME="hip").err
    package.replace("src/lib.rs", "row_sums::<f32>, ", "")
    assert "kernel demo::row_sums::<f32> has a host entry but is missing" in package.cargo("cpu").err
    package.replace("src/main.rs", "3, 0.5, &mut real_sums", "3, 0.5, &mut integer_sums")
    assert "Argument<&mut [f32]>" in package.cargo("cpu").err


def test_a_libomptarget_with_another_convention_is_refused(package, project):
    package.build("cpu")
    (needed,) = re.findall(r"libomptarget\.so\.\S+(?=\])", project.run("readelf", "-d", PROGRAM).out)
    project.write("libomptarget.so.23.1", (LLVM.parent / "lib" / needed).read_bytes())
    result = project.attempt(PROGRAM, env={"LD_PRELOAD": str(project / "libomptarget.so.23.1")})
    assert result.status == 1 and "UnknownConvention" in result.err and "libomptarget.so.23.1" in result.err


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


def test_the_recipe_in_the_manual(package, project, emulator):
    recipe, name = (ROOT / "docs/cargo.md").read_text().split("```")[1].splitlines()[1:], ""
    files = {"Cargo.toml": '[package]\nname = "demo"\nversion = "0.1.0"\nedition = "2024"\n'}
    for line in recipe:
        name = line[:20].strip() or name
        files[name] = files.get(name, "") + line[20:].replace("CLONE", str(project.folder)) + "\n"
    for name, text in files.items():
        project.write(f"{EXAMPLE}/{name}", text)
    assert package.run("gfx90a", emulator) == (0, f"{[7] * 64}\n", "")
