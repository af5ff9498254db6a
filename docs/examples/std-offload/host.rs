//! The host half, with the `offload` intrinsic of Rust 1.95 to 1.97.
#![feature(core_intrinsics)]
#![allow(internal_features)]

unsafe extern "C" {
    fn kernel_1(values: *mut [f64; 2]);
}

fn main() {
    let mut values = [21.0, 0.0];
    let (grid, block) = ([1, 1, 1], [1, 1, 1]);
    core::intrinsics::offload::<_, _, ()>(kernel_1, grid, block, (&raw mut values,));
    println!("{}", std::hint::black_box(values)[1]);
}
