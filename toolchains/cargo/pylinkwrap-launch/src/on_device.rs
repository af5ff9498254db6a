//! What runs on a device around a kernel's body.

use core::panic::PanicInfo;
use core::slice;

use crate::{Grid, Plain, Thread};

pub trait Parameter {
    /// # Safety
    /// The words must come from an argument of this type.
    unsafe fn from_words(address: *mut u8, number: u64) -> Self;
}

impl<T: Plain> Parameter for T {
    #[inline]
    unsafe fn from_words(_address: *mut u8, number: u64) -> T {
        const { assert!(size_of::<T>() <= 8, "a value of more than 8 bytes has to be passed in a slice") };
        unsafe { core::mem::transmute_copy(&number) }
    }
}

impl<T: Plain> Parameter for &[T] {
    #[inline]
    unsafe fn from_words(address: *mut u8, number: u64) -> Self {
        unsafe { slice::from_raw_parts(address.cast(), number as usize) }
    }
}

impl<T: Plain> Parameter for &mut [T] {
    #[inline]
    unsafe fn from_words(address: *mut u8, number: u64) -> Self {
        unsafe { slice::from_raw_parts_mut(address.cast(), number as usize) }
    }
}

pub use processor::for_each_thread;

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    processor::stop(info)
}

#[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
mod processor {
    use super::*;

    macro_rules! coordinates {
        ($of_amd:literal, $of_nvidia:literal) => { coordinates!($of_amd, $of_nvidia, x y z) };
        ($of_amd:literal, $of_nvidia:literal, $($axis:ident)*) => {{
            unsafe extern "unadjusted" {$(
                #[cfg_attr(target_arch = "amdgpu", link_name = concat!($of_amd, stringify!($axis)))]
                #[cfg_attr(target_arch = "nvptx64", link_name = concat!($of_nvidia, stringify!($axis)))]
                safe fn $axis() -> u32;
            )*}
            [$($axis()),*]
        }};
    }

    #[inline(always)]
    pub fn for_each_thread(grid: [u64; 3], body: impl FnOnce(Thread)) {
        body(Thread {
            grid: Grid::from_words(grid),
            block: coordinates!("llvm.amdgcn.workgroup.id.", "llvm.nvvm.read.ptx.sreg.ctaid."),
            local: coordinates!("llvm.amdgcn.workitem.id.", "llvm.nvvm.read.ptx.sreg.tid."),
        })
    }

    pub fn stop(_info: &PanicInfo) -> ! {
        core::intrinsics::abort()
    }
}

/// The runtime calls a CPU kernel once, so the threads take turns.
#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
mod processor {
    use core::fmt::{self, Write};

    use super::*;

    unsafe extern "C" {
        fn write(descriptor: i32, bytes: *const u8, count: usize) -> isize;
        safe fn abort() -> !;
    }

    fn places([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
        (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
    }

    #[inline]
    pub fn for_each_thread(grid: [u64; 3], body: impl Fn(Thread)) {
        let grid = Grid::from_words(grid);
        places(grid.blocks)
            .for_each(|block| places(grid.threads).for_each(|local| body(Thread { grid, block, local })));
    }

    struct Stderr;

    impl Write for Stderr {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            unsafe { write(2, text.as_ptr(), text.len()) };
            Ok(())
        }
    }

    pub fn stop(info: &PanicInfo) -> ! {
        writeln!(Stderr, "a kernel {info}").ok();
        abort()
    }

    /// The installed `core` names it, for an unwinding that never starts here.
    #[unsafe(no_mangle)]
    extern "C" fn rust_eh_personality() -> ! {
        abort()
    }
}
