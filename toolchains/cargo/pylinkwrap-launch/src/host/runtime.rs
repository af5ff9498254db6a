//! Defines the interface that HIP, CUDA and libomptarget each implement.

use core::ffi::c_void;

use super::error::Result;
use crate::grid::Grid;

/// A place in a device's memory.
pub type Address = usize;

/// The calls that we make to a runtime. Devices are counted from 0, and every call waits until it is done.
pub trait Runtime: Sync {
    /// Returns the number of devices, or an error if there is none.
    fn count_devices(&self) -> Result<usize>;
    fn default_device(&self) -> Result<i32>;
    fn allocate(&self, device: i32, size: usize) -> Result<Address>;
    unsafe fn free(&self, device: i32, address: Address);
    unsafe fn write(&self, device: i32, to: Address, from: *const c_void, size: usize) -> Result<()>;
    unsafe fn read(&self, device: i32, to: *mut c_void, from: Address, size: usize) -> Result<()>;
    unsafe fn address_of(&self, device: i32, handle: *const c_void) -> Result<Address>;
    unsafe fn launch(&self, device: i32, handle: *const c_void, launch: Launch) -> Result<()>;
}

pub struct Launch {
    pub grid: Grid,
    pub tile_bytes: usize,
    pub argument: Address,
    /// The address of the `Control` static in the device's image.
    pub control: Address,
}
