//! Kernels in Rust, for AMD and NVIDIA GPUs and the CPU device.
//!
//! A `no_std` library defines them with [`kernel!`]. Its build script compiles them for the devices with
//! `pylinkwrap-build`. A program opens the [`device!`], and uses [`launch!`] and [`global!`].
#![cfg_attr(pylinkwrap_device, no_std, feature(const_type_name, linkage))]
#![cfg_attr(
    any(target_arch = "amdgpu", target_arch = "nvptx64"),
    feature(abi_gpu_kernel, abi_unadjusted, allow_internal_unstable, link_llvm_intrinsics)
)]

mod control;
mod grid;
mod kernel;
pub mod math;
mod parameters;
#[doc(hidden)]
pub mod record;
mod tile;
mod values;

pub use grid::{Grid, Thread};
pub use parameters::{Parameter, Parameters};
pub use tile::{Tile, TileLength};
pub use values::{Element, Plain, Shared, Variable};

#[cfg(pylinkwrap_device)]
#[doc(hidden)]
pub mod on_device;

#[cfg(not(pylinkwrap_device))]
mod host;
#[cfg(not(pylinkwrap_device))]
pub use host::*;
