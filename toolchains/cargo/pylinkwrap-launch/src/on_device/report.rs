//! Telling the host of a panic.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::control::{Control, Report};

/// Weak, like all our named symbols, since each crate with kernels brings its own build of this one.
#[unsafe(no_mangle)]
#[linkage = "weak"]
static mut __pylinkwrap_rust_control: Control = unsafe { core::mem::zeroed() };

/// None unless this thread is the first to panic.
#[inline]
pub fn claim() -> Option<&'static mut Report> {
    let report = unsafe { &raw mut __pylinkwrap_rust_control.report };
    let is_first = unsafe { AtomicU32::from_ptr(&raw mut (*report).has_panicked) }.swap(1, Relaxed) == 0;
    if is_first { Some(unsafe { &mut *report }) } else { None }
}

/// As much as fits.
#[inline]
pub fn append(report: &mut Report, text: &str) {
    for (room, byte) in report.text.iter_mut().skip(report.length as usize).zip(text.bytes()) {
        *room = byte;
        report.length = report.length.wrapping_add(1);
    }
}
