//! The host's side.

mod arguments;
mod device;
mod entry;
mod hip_and_cuda;
mod openmp;
mod runtime;

pub use arguments::{Argument, Arguments, Kernel};
pub use device::{Buffer, Device, Global};
#[doc(hidden)]
pub use entry::Entry;
pub use runtime::{Error, Result};
#[doc(hidden)]
pub use runtime::{Runtime, kind_named, runtime_named};
