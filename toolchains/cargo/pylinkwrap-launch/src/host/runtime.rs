//! What we need of a runtime.
//!
//! All that calls one is `#[inline]`, so it is compiled only into a program that chooses that runtime. No program
//! then needs the libraries of the others.

use core::ffi::c_void;
use core::fmt;

use super::hip_and_cuda::{Cuda, Hip};
use super::openmp::OpenMp;
use crate::Grid;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The runtime finds no device. The text is its reason.
    NoDevice(String),
    /// The runtime calls kernels in a way that this crate does not know. The text is its library's path.
    UnknownConvention(String),
    /// A grid without threads, or with more in a block than any GPU allows.
    BadGrid(Grid),
    /// A slice and a buffer differ in length.
    WrongLength { buffer: usize, slice: usize },
    /// A call of the runtime failed.
    Runtime { call: &'static str, message: String },
}

pub type Result<T> = core::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::NoDevice(reason) => write!(formatter, "there is no device: {reason}"),
            Error::UnknownConvention(library) => {
                write!(
                    formatter,
                    "{library} may call kernels in another way than libomptarget 21 and 22; use one of those"
                )
            }
            Error::BadGrid(grid) => write!(formatter, "{grid:?} needs a block, and 1 to 1024 threads in each"),
            Error::WrongLength { buffer, slice } => {
                write!(formatter, "the buffer has {buffer} values, and the slice {slice}")
            }
            Error::Runtime { call, message } => write!(formatter, "{call} failed: {message}"),
        }
    }
}

impl core::error::Error for Error {}

/// Handles are the addresses in host entries. Every call waits until it is done.
#[allow(clippy::missing_safety_doc)]
pub trait Runtime: Sync {
    fn open(&self) -> Result<()>;
    fn allocate(&self, size: usize) -> Result<*mut c_void>;
    unsafe fn free(&self, address: *mut c_void);
    unsafe fn copy(&self, to: *mut c_void, from: *const c_void, size: usize, is_to_device: bool) -> Result<()>;
    unsafe fn address_of(&self, handle: *const c_void) -> Result<*mut c_void>;
    unsafe fn launch(&self, handle: *const c_void, grid: Grid, words: &mut [u64]) -> Result<()>;
}

#[inline]
pub const fn runtime_named(name: &str) -> &'static dyn Runtime {
    match name.as_bytes() {
        b"hip" => &Hip,
        b"cuda" => &Cuda,
        _ => &OpenMp,
    }
}

/// Its number in host entries.
pub const fn kind_named(name: &str) -> u16 {
    match name.as_bytes() {
        b"hip" => 4,
        b"cuda" => 2,
        _ => 1,
    }
}

/// The name of the runtime that the build script chose.
#[doc(hidden)]
#[macro_export]
macro_rules! __runtime {
    () => {
        env!("PYLINKWRAP_KERNEL_RUNTIME_IN_USE", "this package's build.rs has to call pylinkwrap_build::Kernels::build")
    };
}
