//! Defines the errors of opening a device, of copying and of launching.

use core::fmt;

use crate::grid::Grid;

/// Why a device could not be opened, or a copy or a launch failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The runtime finds no device, or none with that number. The text is its reason.
    NoDevice(String),
    /// The runtime calls kernels in a way that this crate does not know. The text is its library's path.
    UnknownConvention(String),
    /// A grid without threads, or with more in a block than any GPU allows.
    BadGrid(Grid),
    /// A launch's tiles take more bytes than every GPU has.
    TilesTooLarge(usize),
    /// A slice and a buffer differ in length.
    WrongLength { buffer: usize, slice: usize },
    /// A launch was given a buffer of another device.
    WrongDevice,
    /// The device code lacks this kernel or static. Where the link can see that, it fails instead.
    NotLinked(String),
    /// A thread of the kernel panicked, so the launch's results are incomplete. A GPU tells only where.
    Panic(String),
    /// A call of the runtime failed.
    Runtime { call: &'static str, message: String },
}

pub type Result<T> = core::result::Result<T, Error>;

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Error::NoDevice(reason) => write!(formatter, "there is no device: {reason}"),
            Error::UnknownConvention(library) => {
                write!(formatter, "{library} may call kernels otherwise than libomptarget 21 to 23; use one of those")
            }
            Error::BadGrid(grid) => write!(formatter, "{grid:?} needs a block, and 1 to 1024 threads in each"),
            Error::TilesTooLarge(size) => write!(formatter, "the tiles take {size} bytes, and may take 48 KiB"),
            Error::WrongLength { buffer, slice } => {
                write!(formatter, "the buffer has {buffer} values, and the slice {slice}")
            }
            Error::WrongDevice => write!(formatter, "a buffer is on another device than the launch"),
            Error::NotLinked(name) => write!(formatter, "the device code lacks {name}"),
            Error::Panic(message) => write!(formatter, "a kernel {message}"),
            Error::Runtime { call, message } => write!(formatter, "{call} failed: {message}"),
        }
    }
}

impl core::error::Error for Error {}
