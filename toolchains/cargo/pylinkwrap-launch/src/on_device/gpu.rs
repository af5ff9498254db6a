//! Runs a kernel's body on one thread of a GPU.

use core::panic::PanicInfo;

use super::arguments::Cursor;
use super::report;
use crate::control::Header;
use crate::grid::Thread;

pub type EntryPoint<Given> = unsafe extern "gpu-kernel" fn(*const Given, usize);

#[doc(hidden)]
#[macro_export]
#[allow_internal_unstable(abi_gpu_kernel)]
macro_rules! __entry_point {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] $parameters:tt $body:tt) => {
        #[inline(never)]
        $($head)* unsafe extern "gpu-kernel" fn $name $($generics)* $parameters $body
    };
}

// Rust has no words for these, so pylinkwrap supplies them as LLVM IR.
unsafe extern "C" {
    safe fn __pylinkwrap_rust_tiles() -> *mut u8;
    safe fn __pylinkwrap_rust_barrier();
    safe fn __pylinkwrap_rust_exit() -> !;
}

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

/// # Safety
/// The pointer must be the kernel's argument.
#[inline(always)]
pub unsafe fn for_each_thread(header: *const Header, body: impl FnOnce(Thread, Cursor)) {
    let thread = Thread {
        grid: unsafe { (*header).grid },
        block: coordinates!("llvm.amdgcn.workgroup.id.", "llvm.nvvm.read.ptx.sreg.ctaid."),
        local: coordinates!("llvm.amdgcn.workitem.id.", "llvm.nvvm.read.ptx.sreg.tid."),
    };
    body(thread, Cursor::after(header, __pylinkwrap_rust_tiles()))
}

impl Thread {
    #[inline(always)]
    pub fn barrier(&self) {
        __pylinkwrap_rust_barrier()
    }
}

/// Reports where the thread panicked, and ends the thread. A trap would end the process under most runtimes.
/// The message is not formatted, because that would link in most of `core`.
#[panic_handler]
#[linkage = "weak"]
fn panic(info: &PanicInfo) -> ! {
    if let (Some(report), Some(location)) = (report::claim(), info.location()) {
        (report.line, report.column) = (location.line(), location.column());
        report::append(report, location.file());
    }
    __pylinkwrap_rust_exit()
}
