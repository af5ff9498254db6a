//! The kernels. cargo compiles them for the host, and build.rs for the device.
#![no_std]

type Context = *mut core::ffi::c_void;

pub mod first {
    #[inline(never)]
    pub unsafe extern "C" fn set(_: crate::Context, pair: *mut [i32; 2]) {
        unsafe { (*pair)[0] = 1 }
    }
}

pub mod second {
    #[inline(never)]
    pub unsafe extern "C" fn set(_: crate::Context, pair: *mut [i32; 2]) {
        unsafe { (*pair)[1] = 2 }
    }
}

#[inline(never)]
pub unsafe extern "C" fn fill<T: From<u8> + Copy>(_: Context, pair: *mut [T; 2]) {
    unsafe { *pair = [T::from(7); 2] }
}

/// Nothing on the device calls a kernel, so its generic instances have to be asked for.
#[cfg(device)]
#[used]
static INSTANCES: (unsafe extern "C" fn(Context, *mut [f32; 2]), unsafe extern "C" fn(Context, *mut [i64; 2])) = (fill, fill);
