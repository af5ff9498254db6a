//! LLVM's libomptarget.

use core::ffi::{CStr, c_char, c_void};
use core::ops::RangeInclusive;
use core::ptr::{null, null_mut};

use super::runtime::{Error, Result, Runtime};
use crate::Grid;

/// Older ones have other entries. 23 gives a CPU kernel one array instead of its arguments.
const KNOWN_VERSIONS: RangeInclusive<u32> = 21..=22;
/// From version 3 of the launch on, a kernel would get a pointer of the runtime's before its own arguments.
const LAUNCH_VERSION: u32 = 2;
const PASSED_BY_VALUE: i64 = 0x120;

pub struct OpenMp;

#[repr(C)]
struct Launch {
    version: u32,
    count: u32,
    bases: *mut u64,
    values: *mut u64,
    sizes: *const i64,
    map_types: *const i64,
    names_and_mappers: [*const c_void; 2],
    trip_count_and_flags: [u64; 2],
    blocks: [u32; 3],
    threads: [u32; 3],
    dynamic_memory: u32,
}

#[repr(C)]
struct LoadedFile {
    path: *const c_char,
    rest: [usize; 3],
}

unsafe extern "C" {
    safe fn omp_get_num_devices() -> i32;
    safe fn omp_get_default_device() -> i32;
    safe fn omp_get_initial_device() -> i32;
    safe fn omp_target_alloc(size: usize, device: i32) -> *mut c_void;
    fn omp_target_free(address: *mut c_void, device: i32);
    fn omp_target_memcpy(
        to: *mut c_void,
        from: *const c_void,
        size: usize,
        to_offset: usize,
        from_offset: usize,
        to_device: i32,
        from_device: i32,
    ) -> i32;
    fn omp_get_mapped_ptr(handle: *const c_void, device: i32) -> *mut c_void;
    fn __tgt_target_kernel(
        location: *const c_void,
        device: i64,
        blocks: u32,
        threads: u32,
        handle: *const c_void,
        launch: *mut Launch,
    ) -> i32;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *const c_void;
    fn dladdr(address: *const c_void, found: *mut LoadedFile) -> i32;
}

/// It has no call that tells its version, but its file is named `libomptarget.so.22.1`.
#[inline]
fn refuse_unknown_version() -> Result<()> {
    let mut file = LoadedFile { path: null(), rest: [0; 3] };
    if unsafe { dladdr(dlsym(null_mut(), c"__tgt_target_kernel".as_ptr()), &mut file) } == 0 {
        return Ok(());
    }
    let path = unsafe { CStr::from_ptr(file.path) }.to_string_lossy();
    let version = path.rsplit_once(".so.").and_then(|(_, version)| version.split('.').next()?.parse().ok());
    match version {
        Some(major) if !KNOWN_VERSIONS.contains(&major) => Err(Error::UnknownConvention(path.into())),
        _ => Ok(()),
    }
}

#[inline]
fn check(call: &'static str, has_worked: bool) -> Result<()> {
    if has_worked { Ok(()) } else { Err(Error::Runtime { call, message: "LIBOMPTARGET_INFO=-1 shows why".into() }) }
}

impl Runtime for OpenMp {
    #[inline]
    fn open(&self) -> Result<()> {
        refuse_unknown_version()?;
        if omp_get_default_device() >= omp_get_num_devices() {
            return Err(Error::NoDevice("libomptarget finds none that the kernels were built for".into()));
        }
        Ok(())
    }

    #[inline]
    fn allocate(&self, size: usize) -> Result<*mut c_void> {
        let address = omp_target_alloc(size, omp_get_default_device());
        check("omp_target_alloc", !address.is_null()).map(|()| address)
    }

    #[inline]
    unsafe fn free(&self, address: *mut c_void) {
        unsafe { omp_target_free(address, omp_get_default_device()) }
    }

    #[inline]
    unsafe fn copy(&self, to: *mut c_void, from: *const c_void, size: usize, is_to_device: bool) -> Result<()> {
        let (device, host) = (omp_get_default_device(), omp_get_initial_device());
        let (to_device, from_device) = if is_to_device { (device, host) } else { (host, device) };
        check("omp_target_memcpy", unsafe { omp_target_memcpy(to, from, size, 0, 0, to_device, from_device) } == 0)
    }

    #[inline]
    unsafe fn address_of(&self, handle: *const c_void) -> Result<*mut c_void> {
        let address = unsafe { omp_get_mapped_ptr(handle, omp_get_default_device()) };
        check("omp_get_mapped_ptr", !address.is_null()).map(|()| address)
    }

    #[inline]
    unsafe fn launch(&self, handle: *const c_void, grid: Grid, words: &mut [u64]) -> Result<()> {
        let (sizes, map_types, values) = (vec![8; words.len()], vec![PASSED_BY_VALUE; words.len()], words.as_mut_ptr());
        let mut launch = Launch {
            version: LAUNCH_VERSION,
            count: words.len() as u32,
            bases: values,
            values,
            sizes: sizes.as_ptr(),
            map_types: map_types.as_ptr(),
            names_and_mappers: [null(); 2],
            trip_count_and_flags: [0; 2],
            blocks: grid.blocks,
            threads: grid.threads,
            dynamic_memory: 0,
        };
        let device = omp_get_default_device().into();
        let status =
            unsafe { __tgt_target_kernel(null(), device, grid.blocks[0], grid.threads[0], handle, &mut launch) };
        check("__tgt_target_kernel", status == 0)
    }
}
