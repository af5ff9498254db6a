//! Defines the layout of the bytes that pass between the host and a kernel.
//!
//! Under every runtime a kernel takes a pointer, and a word that libomptarget 23 needs for itself. The pointer leads to
//! a [`Header`], and then to the arguments, each at a multiple of [`STEP`].
//! A slice is an address and a length, and a tile an offset and a length.

use crate::grid::Grid;

/// The alignment of each argument, in bytes.
pub const STEP: usize = 16;

/// What every thread reads before the arguments: the grid, and the total size of the tiles.
#[repr(C, align(16))]
pub struct Header {
    /// libomptarget 23 gives a CPU kernel a list of pointers instead, and the first of those is not zero.
    pub zero: u64,
    pub tile_bytes: usize,
    pub grid: Grid,
}

/// The report that the first thread to panic writes for the host.
#[repr(C, align(16))]
pub struct Report {
    pub has_panicked: u32,
    /// Zero if the text is the whole message. Otherwise the text is the file's name.
    pub line: u32,
    pub column: u32,
    pub length: u32,
    pub text: [u8; 496],
}

/// The block on each device for a launch's arguments and its panic report. Longer arguments get memory of their own.
#[repr(C)]
pub struct Control {
    pub report: Report,
    pub arguments: [u8; 3584],
}
