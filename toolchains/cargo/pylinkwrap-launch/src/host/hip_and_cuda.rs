//! Calls the HIP and CUDA runtimes, which differ only in the prefix of their functions.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::null_mut;

use super::error::{Error, Result};
use super::runtime::{Address, Launch, Runtime};

const TO_DEVICE: i32 = 1;
const TO_HOST: i32 = 2;

#[repr(C)]
struct Sizes([u32; 3]);

/// The runtime's functions. pylinkwrap writes their addresses in this order.
#[repr(C)]
pub struct Functions<const IS_HIP: bool> {
    error_string: extern "C" fn(status: i32) -> *const c_char,
    count_devices: extern "C" fn(count: &mut i32) -> i32,
    get_device: extern "C" fn(device: &mut i32) -> i32,
    set_device: extern "C" fn(device: i32) -> i32,
    allocate: extern "C" fn(address: &mut Address, size: usize) -> i32,
    free: unsafe extern "C" fn(address: Address) -> i32,
    copy: unsafe extern "C" fn(to: *mut c_void, from: *const c_void, size: usize, direction: i32) -> i32,
    symbol_address: unsafe extern "C" fn(address: &mut Address, handle: *const c_void) -> i32,
    launch: unsafe extern "C" fn(
        handle: *const c_void,
        blocks: Sizes,
        threads: Sizes,
        arguments: *mut *mut Address,
        shared_memory: usize,
        stream: *mut c_void,
    ) -> i32,
    wait: extern "C" fn() -> i32,
}

macro_rules! named {
    ($call:literal) => {
        if IS_HIP { concat!("hip", $call) } else { concat!("cuda", $call) }
    };
}

impl<const IS_HIP: bool> Functions<IS_HIP> {
    fn message(&self, status: i32) -> String {
        unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy().into()
    }

    fn check(&self, call: &'static str, status: i32) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(Error::Runtime { call, message: self.message(status) }) }
    }

    /// Runs the action with that device current, and then restores the thread's device, which other code may rely on.
    fn on(&self, device: i32, call: &'static str, action: impl FnOnce() -> i32) -> Result<()> {
        let before = self.default_device()?;
        if before == device {
            return self.check(call, action());
        }
        self.check(named!("SetDevice"), (self.set_device)(device))?;
        let status = action();
        (self.set_device)(before);
        self.check(call, status)
    }
}

impl<const IS_HIP: bool> Runtime for Functions<IS_HIP> {
    fn count_devices(&self) -> Result<usize> {
        let mut count = 0;
        let status = (self.count_devices)(&mut count);
        if status == 0 && count > 0 { Ok(count as usize) } else { Err(Error::NoDevice(self.message(status))) }
    }

    fn default_device(&self) -> Result<i32> {
        let mut device = 0;
        self.check(named!("GetDevice"), (self.get_device)(&mut device)).map(|()| device)
    }

    fn allocate(&self, device: i32, size: usize) -> Result<Address> {
        let mut address = 0;
        self.on(device, named!("Malloc"), || (self.allocate)(&mut address, size)).map(|()| address)
    }

    unsafe fn free(&self, device: i32, address: Address) {
        self.on(device, named!("Free"), || unsafe { (self.free)(address) }).ok();
    }

    unsafe fn write(&self, device: i32, to: Address, from: *const c_void, size: usize) -> Result<()> {
        self.on(device, named!("Memcpy"), || unsafe { (self.copy)(to as _, from, size, TO_DEVICE) })
    }

    unsafe fn read(&self, device: i32, to: *mut c_void, from: Address, size: usize) -> Result<()> {
        self.on(device, named!("Memcpy"), || unsafe { (self.copy)(to, from as _, size, TO_HOST) })
    }

    unsafe fn address_of(&self, device: i32, handle: *const c_void) -> Result<Address> {
        let mut address = 0;
        let find = || unsafe { (self.symbol_address)(&mut address, handle) };
        self.on(device, named!("GetSymbolAddress"), find).map(|()| address)
    }

    unsafe fn launch(&self, device: i32, handle: *const c_void, mut launch: Launch) -> Result<()> {
        let (blocks, threads) = (Sizes(launch.grid.blocks), Sizes(launch.grid.threads));
        let mut unused = 0;
        let mut arguments = [&raw mut launch.argument, &raw mut unused];
        let start =
            || unsafe { (self.launch)(handle, blocks, threads, arguments.as_mut_ptr(), launch.tile_bytes, null_mut()) };
        self.on(device, named!("LaunchKernel"), start)?;
        self.on(device, named!("DeviceSynchronize"), || (self.wait)())
    }
}
