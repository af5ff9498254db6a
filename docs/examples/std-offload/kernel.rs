//! The device half. Its symbol is mangled, while the host's entry says only `kernel_1`.
#![no_std]

#[inline(never)]
pub unsafe extern "C" fn kernel_1(_context: *mut u8, values: *mut [f64; 2]) {
    unsafe { (*values)[1] = (*values)[0] * 2.0 }
}
