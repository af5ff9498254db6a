//! Launches kernels through libomptarget on stable Rust. Link with pylinkwrap, which binds each
//! [`launch!`] to the mangled kernel in the device image and adds the runtime.
#![no_std]

use core::ffi::c_void;
use core::ptr::null;

/// What the runtime passes to every kernel before its own argument.
pub type Context = *mut c_void;
/// A kernel that works on one `T`. On the CPU device it runs once.
pub type Kernel<T> = unsafe extern "C" fn(Context, *mut T);

/// The runtime could not run the kernel.
#[derive(Debug)]
pub struct LaunchError;

/// Copies `*value` to the device, runs the kernel on it, and copies it back.
///
/// Write the kernel's path from its crate's name on, with any generic arguments:
/// `launch!(demo::fill::<f32>, &mut values)`. A path that the image lacks is a link error.
/// It must be called in an `unsafe` block, with the kernel's own safety conditions.
#[macro_export]
macro_rules! launch {
    ($kernel:path, $value:expr) => {{
        #[used]
        #[unsafe(link_section = "llvm_offload_entries")]
        static ENTRY: $crate::Entry = $crate::Entry::new(&ENTRY, concat!(stringify!($kernel), "\0"));
        $crate::run(&ENTRY, $kernel, $value)
    }};
}

/// A host entry, as LLVM 22 lays it out. Its own address is the launch handle.
#[doc(hidden)]
#[repr(C)]
pub struct Entry {
    reserved: u64,
    version: u16,
    kind: u16,
    flags: u32,
    handle: *const Entry,
    name: *const u8,
    size_data_aux: [u64; 3],
}

// SAFETY: an entry is never written, and points only at statics.
unsafe impl Sync for Entry {}

impl Entry {
    pub const fn new(handle: *const Entry, name: &'static str) -> Self {
        const OPENMP: u16 = 1;
        Entry { reserved: 0, version: 1, kind: OPENMP, flags: 0, handle, name: name.as_ptr(), size_data_aux: [0; 3] }
    }
}

#[repr(C)]
struct KernelArguments {
    version: u32,
    count: u32,
    bases: *const *mut c_void,
    pointers: *const *mut c_void,
    sizes: *const i64,
    map_types: *const i64,
    names_and_mappers: [*const c_void; 2],
    trip_count_and_flags: [u64; 2],
    teams_and_threads: [u32; 6],
    dynamic_memory: u32,
}

unsafe extern "C" {
    fn __tgt_target_kernel(
        location: *const c_void, device: i64, teams: i32, threads: i32, handle: *const Entry, arguments: *mut KernelArguments,
    ) -> i32;
}

/// The host's copy of the kernel is passed only so that the compiler checks its type.
#[doc(hidden)]
pub unsafe fn run<T: Copy>(entry: &'static Entry, _kernel: Kernel<T>, value: &mut T) -> Result<(), LaunchError> {
    const DEFAULT_DEVICE: i64 = -1;
    const COPIED_BOTH_WAYS_AND_PASSED: i64 = 0x23;
    let (pointer, size) = (core::ptr::from_mut(value).cast(), size_of::<T>() as i64);
    let mut arguments = KernelArguments {
        version: 3,
        count: 1,
        bases: &pointer,
        pointers: &pointer,
        sizes: &size,
        map_types: &COPIED_BOTH_WAYS_AND_PASSED,
        names_and_mappers: [null(); 2],
        trip_count_and_flags: [0; 2],
        teams_and_threads: [1; 6],
        dynamic_memory: 0,
    };
    match unsafe { __tgt_target_kernel(null(), DEFAULT_DEVICE, 1, 1, entry, &mut arguments) } {
        0 => Ok(()),
        _ => Err(LaunchError),
    }
}
