//! Tells the host that a thread has panicked.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::control::{Control, Report};

/// The device's control block. All our named symbols are weak, since each crate with kernels has its own copy of them.
#[unsafe(no_mangle)]
#[linkage = "weak"]
static mut __pylinkwrap_rust_control: Control = unsafe { core::mem::zeroed() };

/// Returns the report to fill in, or None if another thread has panicked before.
#[inline]
pub fn claim() -> Option<&'static mut Report> {
    let report = unsafe { &raw mut __pylinkwrap_rust_control.report };
    let is_first = unsafe { AtomicU32::from_ptr(&raw mut (*report).has_panicked) }.swap(1, Relaxed) == 0;
    if is_first { Some(unsafe { &mut *report }) } else { None }
}

/// Appends as much of the text to the report as fits.
#[inline]
pub fn append(report: &mut Report, text: &str) {
    for (room, byte) in report.text.iter_mut().skip(report.length as usize).zip(text.bytes()) {
        *room = byte;
        report.length = report.length.wrapping_add(1);
    }
}
