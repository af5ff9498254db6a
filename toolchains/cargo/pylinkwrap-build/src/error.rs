//! Defines the crate's error type.

use std::path::Path;
use std::{fmt, io};

/// Why the kernels could not be built.
#[derive(Debug)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Returns a function that turns an I/O error into an `Error` that names the path.
pub(crate) fn about(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| Error(format!("{}: {error}", path.display()))
}
