//! The host entries by which pylinkwrap binds a path to a symbol of the device code, and the macros that make them.

use core::ffi::c_void;

/// As LLVM 21 and later lay it out.
#[repr(C)]
pub struct Entry {
    reserved: u64,
    version: u16,
    kind: u16,
    flags: u32,
    pub(super) handle: *const c_void,
    name: *const u8,
    size: usize,
    data_and_aux: [u64; 2],
}

// SAFETY: an entry is never written, and points only at statics.
unsafe impl Sync for Entry {}

impl Entry {
    /// A kernel has size 0.
    pub const fn new(kind: u16, handle: *const c_void, name: &'static str, size: usize) -> Self {
        Entry { reserved: 0, version: 1, kind, flags: 0, handle, name: name.as_ptr(), size, data_and_aux: [0; 2] }
    }
}

/// Each has a handle of its own, since a runtime refuses one that it has seen before.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry {
    ($item:path, $size:expr) => {{
        static mut __HANDLE: [u8; $size + 1] = [0; $size + 1];
        #[used]
        #[unsafe(link_section = "llvm_offload_entries")]
        static __ENTRY: $crate::Entry = $crate::Entry::new(
            $crate::kind_named($crate::__runtime!()),
            (&raw const __HANDLE).cast(),
            concat!(stringify!($item), "\0"),
            $size,
        );
        &__ENTRY
    }};
}

/// Opens the runtime's default [`Device`](crate::Device), as a `Result`.
#[macro_export]
macro_rules! device {
    () => {
        $crate::Device::open(const { $crate::runtime_named($crate::__runtime!()) })
    };
}

/// Runs a kernel and waits for it: `launch!(device, demo::scale::<f32>, grid, &input, &mut output, 2.0)`.
///
/// Write the kernel's path from its crate's name on, with any generic arguments spelled out. A path that the device
/// code lacks is a link error. A [`Buffer`](crate::Buffer) stands for each slice.
///
/// # Safety
/// All threads get the same slices and statics. None may use a value that another writes, unless it is atomic.
#[macro_export]
macro_rules! launch {
    ($device:expr, $kernel:path, $grid:expr $(, $argument:expr)* $(,)?) => {
        $crate::Device::launch(&$device, $crate::__entry!($kernel, 0), $kernel, $grid, ($($argument,)*))
    };
}

/// The device's copy of a static, as a `Result` with a [`Global`](crate::Global): `global!(device, demo::COUNT)`.
#[macro_export]
macro_rules! global {
    ($device:expr, $variable:path) => {
        $crate::Device::global(&$device, $crate::__entry!($variable, ::core::mem::size_of_val(&$variable)), &$variable)
    };
}
