//! Reads the table that pylinkwrap adds to each program or library. Its `producers/rust/table.py` has the layout.

use core::ffi::{CStr, c_char, c_void};
use core::slice;

use super::error::{Error, Result};
use super::runtime::Runtime;
use super::{hip_and_cuda, openmp};

#[repr(C)]
struct Row {
    name: *const c_char,
    id: u64,
    handle: *const c_void,
}

#[repr(C)]
pub struct Linked {
    runtime: u64,
    functions: *const c_void,
    pub(super) control: *const c_void,
    rows: *const Row,
    row_count: usize,
}

// SAFETY: it is never written, and points only at statics.
unsafe impl Sync for Linked {}

impl Linked {
    pub(super) fn runtime(&self) -> &dyn Runtime {
        match self.runtime {
            2 => unsafe { &*self.functions.cast::<hip_and_cuda::Functions<false>>() },
            4 => unsafe { &*self.functions.cast::<hip_and_cuda::Functions<true>>() },
            _ => unsafe { &*self.functions.cast::<openmp::Functions>() },
        }
    }

    /// Returns the host address by which the runtime knows a kernel or a static.
    pub(super) fn handle(&self, name: &str, id: u64) -> Result<*const c_void> {
        let mut rows = unsafe { slice::from_raw_parts(self.rows, self.row_count) }.iter();
        let row = rows.find(|row| row.id == id && unsafe { CStr::from_ptr(row.name) }.to_bytes() == name.as_bytes());
        row.map(|row| row.handle).ok_or_else(|| Error::NotLinked(name.into()))
    }
}
