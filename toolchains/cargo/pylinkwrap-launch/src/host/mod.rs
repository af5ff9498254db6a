//! Holds the code that is compiled only for the host.

mod arguments;
mod device;
mod error;
mod hip_and_cuda;
mod identity;
mod linked;
mod macros;
mod memory;
mod openmp;
mod runtime;

pub use arguments::{Argument, Arguments};
pub use device::Device;
pub use error::{Error, Result};
pub use identity::{Kernel, ThreadOf};
#[doc(hidden)]
pub use identity::{Mark, Site, describe};
#[doc(hidden)]
pub use linked::Linked;
pub use memory::{Buffer, Global};
