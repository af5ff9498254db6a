//! Calls LLVM's OpenMP offloading runtime, libomptarget.

use core::ffi::c_void;
use core::ptr::null;
use std::sync::LazyLock;

use super::error::{Error, Result};
use super::runtime::{Address, Launch, Runtime};

/// Up to libomptarget 22, a later version of the request would put a pointer of the runtime's before the argument.
/// From 23 on that pointer comes last, in a place that we have to leave for it.
const OLD_REQUEST: u32 = 2;
const NEW_REQUEST: u32 = 5;
const WITH_EXACTLY_THIS_GRID: u64 = 64;
const PASSED_BY_VALUE: i64 = 0x120;

#[repr(C)]
struct Request {
    version: u32,
    count: u32,
    bases: *mut Address,
    values: *mut Address,
    sizes: *const i64,
    map_types: *const i64,
    names_and_mappers: [*const c_void; 2],
    trip_count_and_flags: [u64; 2],
    blocks: [u32; 3],
    threads: [u32; 3],
    dynamic_memory: u32,
}

/// The runtime's functions. pylinkwrap writes their addresses in this order.
#[repr(C)]
pub struct Functions {
    count_devices: extern "C" fn() -> i32,
    default_device: extern "C" fn() -> i32,
    initial_device: extern "C" fn() -> i32,
    allocate: extern "C" fn(size: usize, device: i32) -> Address,
    free: unsafe extern "C" fn(address: Address, device: i32),
    copy: unsafe extern "C" fn(
        to: *mut c_void,
        from: *const c_void,
        size: usize,
        to_offset: usize,
        from_offset: usize,
        to_device: i32,
        from_device: i32,
    ) -> i32,
    mapped: unsafe extern "C" fn(handle: *const c_void, device: i32) -> Address,
    launch: unsafe extern "C" fn(
        location: *const c_void,
        device: i64,
        blocks: u32,
        threads: u32,
        handle: *const c_void,
        request: &mut Request,
    ) -> i32,
}

/// Returns the version of the launch request that the loaded libomptarget needs.
///
/// No call tells the library's version, so we read it from a file name such as `libomptarget.so.22.1`.
fn request_version() -> Result<u32> {
    static VERSION: LazyLock<Result<u32>> = LazyLock::new(|| {
        let path = library_path().unwrap_or_default();
        match path.rsplit_once(".so.").and_then(|(_, version)| version.split('.').next()?.parse::<u32>().ok()) {
            None | Some(21 | 22) => Ok(OLD_REQUEST),
            Some(23) => Ok(NEW_REQUEST),
            Some(_) => Err(Error::UnknownConvention(path)),
        }
    });
    VERSION.clone()
}

#[cfg(unix)]
fn library_path() -> Option<String> {
    unsafe extern "C" {
        fn dlsym(library: *const c_void, name: *const core::ffi::c_char) -> *const c_void;
    }
    file_at(unsafe { dlsym(null(), c"__tgt_target_kernel".as_ptr()) })
}

/// Returns the path of the loaded library that holds the address.
#[cfg(unix)]
fn file_at(address: *const c_void) -> Option<String> {
    use core::ffi::{CStr, c_char};

    unsafe extern "C" {
        fn dladdr(address: *const c_void, found: &mut [*const c_char; 4]) -> i32;
    }
    let mut found = [null(); 4];
    let is_found = unsafe { dladdr(address, &mut found) } != 0;
    is_found.then(|| unsafe { CStr::from_ptr(found[0]) }.to_string_lossy().into())
}

#[cfg(not(unix))]
fn library_path() -> Option<String> {
    None
}

#[cfg(not(unix))]
fn file_at(_address: *const c_void) -> Option<String> {
    None
}

fn check(call: &'static str, has_worked: bool) -> Result<()> {
    if has_worked { Ok(()) } else { Err(Error::Runtime { call, message: "LIBOMPTARGET_INFO=-1 shows why".into() }) }
}

impl Runtime for Functions {
    fn count_devices(&self) -> Result<usize> {
        request_version()?;
        match (self.count_devices)() {
            ..=0 => Err(Error::NoDevice("libomptarget finds none that the kernels were built for".into())),
            count => Ok(count as usize),
        }
    }

    fn default_device(&self) -> Result<i32> {
        Ok((self.default_device)())
    }

    fn allocate(&self, device: i32, size: usize) -> Result<Address> {
        let address = (self.allocate)(size, device);
        check("omp_target_alloc", address != 0).map(|()| address)
    }

    unsafe fn free(&self, device: i32, address: Address) {
        unsafe { (self.free)(address, device) }
    }

    unsafe fn write(&self, device: i32, to: Address, from: *const c_void, size: usize) -> Result<()> {
        let status = unsafe { (self.copy)(to as _, from, size, 0, 0, device, (self.initial_device)()) };
        check("omp_target_memcpy", status == 0)
    }

    unsafe fn read(&self, device: i32, to: *mut c_void, from: Address, size: usize) -> Result<()> {
        let status = unsafe { (self.copy)(to, from as _, size, 0, 0, (self.initial_device)(), device) };
        check("omp_target_memcpy", status == 0)
    }

    unsafe fn address_of(&self, device: i32, handle: *const c_void) -> Result<Address> {
        let address = unsafe { (self.mapped)(handle, device) };
        check("omp_get_mapped_ptr", address != 0).map(|()| address)
    }

    unsafe fn launch(&self, device: i32, handle: *const c_void, launch: Launch) -> Result<()> {
        let (grid, version, mut arguments) = (launch.grid, request_version()?, [launch.argument, 0]);
        let (values, is_new) = (arguments.as_mut_ptr(), version == NEW_REQUEST);
        let (sizes, map_types) = ([8, if is_new { 0 } else { 8 }], [PASSED_BY_VALUE; 2]);
        // A CPU kernel allocates its own tiles, and libomptarget 23 refuses to be asked for any.
        let is_cpu = is_new && launch.tile_bytes > 0 && file_at(launch.control as _).is_some();
        let mut request = Request {
            version,
            count: 2,
            bases: values,
            values,
            sizes: sizes.as_ptr(),
            map_types: map_types.as_ptr(),
            names_and_mappers: [null(); 2],
            trip_count_and_flags: [0, if is_new { WITH_EXACTLY_THIS_GRID } else { 0 }],
            blocks: grid.blocks,
            threads: grid.threads,
            dynamic_memory: if is_cpu { 0 } else { launch.tile_bytes as u32 },
        };
        let status =
            unsafe { (self.launch)(null(), device.into(), grid.blocks[0], grid.threads[0], handle, &mut request) };
        check("__tgt_target_kernel", status == 0)
    }
}
