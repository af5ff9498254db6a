"""Rust kernels for AMDGPU, launched through libomptarget on the emulator."""

import pytest
from gpu_harness import AMDGPU
from harness import EXAMPLES, need

UNSTABLE = {"RUSTC_BOOTSTRAP": "1"}
KERNELS = (EXAMPLES / "gpu-kernel/kernels.rs").read_text() + """
pub unsafe extern "gpu-kernel" fn kernel_1(_context: *mut u8, out: *mut i32) { unsafe { *out = 21 } }
#[unsafe(no_mangle)] pub fn keep_more() -> unsafe extern "gpu-kernel" fn(*mut u8, *mut i32) { kernel_1 }
pub unsafe extern "gpu-kernel" fn copy<T: language::Copy>(_context: *mut u8, from: *mut T, to: *mut T) {
    unsafe { *to = *from }
}
type Copier<T> = unsafe extern "gpu-kernel" fn(*mut u8, *mut T, *mut T);
#[unsafe(no_mangle)] pub fn keep_copiers() -> (Copier<i32>, Copier<i64>) { (copy, copy) }
"""  # fmt: skip
HOST = """#![feature(core_intrinsics)]
#![allow(internal_features)]
use {core::intrinsics::offload, std::hint::black_box};
unsafe extern "C" {
    fn kernel_1(out: *mut i32);
    fn copy_narrow(from: *mut [i32; 2], to: *mut [i32; 2]);
    fn copy_wide(from: *mut [i32; 2], to: *mut [i32; 2]);
}
fn main() {
    let (mut answer, mut from, mut narrow, mut wide) = (0, [1, 2], [0, 0], [0, 0]);
    offload::<_, _, ()>(kernel_1, [1, 1, 1], [1, 1, 1], (&raw mut answer,));
    offload::<_, _, ()>(copy_narrow, [1, 1, 1], [1, 1, 1], (&raw mut from, &raw mut narrow));
    offload::<_, _, ()>(copy_wide, [1, 1, 1], [1, 1, 1], (&raw mut from, &raw mut wide));
    println!("{:?}", black_box((answer, narrow, wide)));
}
"""


@pytest.mark.parametrize("arch", ["gfx90a", "gfx1100"])
def test_std_offload_launches_mangled_kernels_and_generic_instances(project, emulator, arch):
    need("rustc")
    device = f"--target={AMDGPU}", f"-Ctarget-cpu={arch}", "--crate-type=lib", "-Zmerge-functions=disabled"
    project.run("rustc", "--edition=2024", "-O", *device, project.write("kernels.rs", KERNELS), env=UNSTABLE)
    ours = [
        f"--device-input={AMDGPU}:{arch}=libkernels.rlib",
        "--kernel=copy_narrow=kernels::copy::<i32>",
        "--kernel=copy_wide=kernels::copy::<i64>",
    ]
    host = "-Clto=fat", "-Cpanic=abort", "-Zunstable-options", "-Zoffload=Test", project.write("app.rs", HOST)
    linker = "-Clinker=pylinkwrap", *(f"-Clink-arg={option}" for option in ours)
    project.run("rustc", "--edition=2024", "-O", *host, *linker, env=UNSTABLE)
    bound = {kernel["host_name"]: kernel["device_name"] for kernel in project.inspect()["images"][0]["kernels"]}
    assert bound["kernel_1"].startswith("_R")
    assert emulator.output(project, arch=arch) == "(21, [1, 0], [1, 2])"
