//! The HIP and CUDA runtimes, which differ only in the prefix of their functions.

use core::ffi::{CStr, c_char, c_void};
use core::ptr::null_mut;

use super::runtime::{Error, Result, Runtime};
use crate::Grid;

const TO_DEVICE: i32 = 1;
const TO_HOST: i32 = 2;

#[repr(C)]
struct Sizes([u32; 3]);

macro_rules! runtime {
    ($name:ident, $prefix:literal) => {
        pub struct $name;

        const _: () = {
            unsafe extern "C" {
                #[link_name = concat!($prefix, "GetErrorString")]
                fn error_string(status: i32) -> *const c_char;
                #[link_name = concat!($prefix, "GetDeviceCount")]
                fn count_devices(count: *mut i32) -> i32;
                #[link_name = concat!($prefix, "Malloc")]
                fn allocate(address: *mut *mut c_void, size: usize) -> i32;
                #[link_name = concat!($prefix, "Free")]
                fn free(address: *mut c_void) -> i32;
                #[link_name = concat!($prefix, "Memcpy")]
                fn copy(to: *mut c_void, from: *const c_void, size: usize, direction: i32) -> i32;
                #[link_name = concat!($prefix, "GetSymbolAddress")]
                fn symbol_address(address: *mut *mut c_void, handle: *const c_void) -> i32;
                #[link_name = concat!($prefix, "LaunchKernel")]
                fn launch(
                    handle: *const c_void,
                    blocks: Sizes,
                    threads: Sizes,
                    arguments: *mut *mut u64,
                    shared_memory: usize,
                    stream: *mut c_void,
                ) -> i32;
                #[link_name = concat!($prefix, "DeviceSynchronize")]
                fn wait() -> i32;
            }

            #[inline]
            fn message(status: i32) -> String {
                unsafe { CStr::from_ptr(error_string(status)) }.to_string_lossy().into()
            }

            #[inline]
            fn check(call: &'static str, status: i32) -> Result<()> {
                if status == 0 { Ok(()) } else { Err(Error::Runtime { call, message: message(status) }) }
            }

            impl Runtime for $name {
                #[inline]
                fn open(&self) -> Result<()> {
                    let mut count = 0;
                    let status = unsafe { count_devices(&mut count) };
                    if status == 0 && count > 0 { Ok(()) } else { Err(Error::NoDevice(message(status))) }
                }

                #[inline]
                fn allocate(&self, size: usize) -> Result<*mut c_void> {
                    let mut address = null_mut();
                    check(concat!($prefix, "Malloc"), unsafe { allocate(&mut address, size) }).map(|()| address)
                }

                #[inline]
                unsafe fn free(&self, address: *mut c_void) {
                    unsafe { free(address) };
                }

                #[inline]
                unsafe fn copy(
                    &self,
                    to: *mut c_void,
                    from: *const c_void,
                    size: usize,
                    is_to_device: bool,
                ) -> Result<()> {
                    let direction = if is_to_device { TO_DEVICE } else { TO_HOST };
                    check(concat!($prefix, "Memcpy"), unsafe { copy(to, from, size, direction) })
                }

                #[inline]
                unsafe fn address_of(&self, handle: *const c_void) -> Result<*mut c_void> {
                    let mut address = null_mut();
                    let status = unsafe { symbol_address(&mut address, handle) };
                    check(concat!($prefix, "GetSymbolAddress"), status).map(|()| address)
                }

                #[inline]
                unsafe fn launch(&self, handle: *const c_void, grid: Grid, words: &mut [u64]) -> Result<()> {
                    let mut arguments: Vec<*mut u64> = words.iter_mut().map(core::ptr::from_mut).collect();
                    let (blocks, threads) = (Sizes(grid.blocks), Sizes(grid.threads));
                    let status = unsafe { launch(handle, blocks, threads, arguments.as_mut_ptr(), 0, null_mut()) };
                    check(concat!($prefix, "LaunchKernel"), status)?;
                    check(concat!($prefix, "DeviceSynchronize"), unsafe { wait() })
                }
            }
        };
    };
}

runtime!(Hip, "hip");
runtime!(Cuda, "cuda");
