"""Rust's `%` on floats gives on a GPU what it gives on the host."""

import pytest
from rust_harness import PROGRAM, Package

pytestmark = pytest.mark.shares_cargo_target

HELPER = "#![no_std] #[inline(never)] pub fn wrap(x: f64, y: f64) -> f64 { x % y }"
KERNELS = """#![no_std]
#![feature(core_float_math, portable_simd)]
use pylinkwrap_launch::*;
pub fn remainders([x, y]: [f64; 2]) -> [f64; 5] {
    let lanes = core::simd::f32x2::from([x as f32, y as f32]) % core::simd::f32x2::from([0.1, -3.0]);
    let euclidean = core::f64::math::rem_euclid(x, y);
    [helper::wrap(x, y), (x as f32 % y as f32).into(), euclidean, lanes[0].into(), lanes[1].into()]
}
kernel! { pub fn each(thread: Thread, pairs: &[[f64; 2]], out: &mut [[f64; 5]]) {
    out[thread.index()] = remainders(pairs[thread.index()]);
} }
"""
MAIN = """use pylinkwrap_launch::*;
fn main() -> Result<()> {
    let pairs = [
        [7.5, 0.1], [1e10, -0.1], [-6.0, 3.0], [-0.0, 1.0], [-1.0, 8.0], [1e30, 7.0], [3e-38, 7e-44], [1e-305, 3e-320],
        [1.0, 0.0], [f64::INFINITY, 2.0], [2.0, f64::INFINITY], [1.0, f64::NAN],
    ];
    let device = device!()?;
    let mut out = device.buffer(&[[0.0; 5]; 12])?;
    unsafe { launch!(device, demo::each, Grid::new(1, 12), &device.buffer(&pairs)?, &mut out)? };
    Ok(print!("{:?}\\n{:?}", pairs.map(demo::remainders), out.read()?))
}"""


@pytest.fixture
def package(project, tmp_path_factory):
    package = Package(project, tmp_path_factory)
    project.write("helper/Cargo.toml", '[package]\nname = "helper"\nversion = "0.1.0"\nedition = "2024"')
    project.write("helper/src/lib.rs", HELPER)
    package.replace("Cargo.toml", "[dependencies]", '[dependencies]\nhelper = { path = "../../../helper" }')
    project.write("docs/examples/cargo-gpu/src/lib.rs", KERNELS)
    project.write("docs/examples/cargo-gpu/src/main.rs", MAIN)
    return package


def test_on_nvidias_gpu(package, project, nvidia):
    package.build(nvidia.arch)
    on_the_host, on_the_gpu = nvidia.output(project, PROGRAM).splitlines()
    assert on_the_gpu == on_the_host


def test_on_amds_gpu(package, emulator):
    on_the_host, on_the_gpu = package.run("gfx90a", emulator).out.splitlines()
    assert on_the_gpu == on_the_host
