//! Rust kernels for an AMD GPU. `no_core` spares building `core` for it; a real project would build that.
#![feature(abi_gpu_kernel, lang_items, no_core)]
#![allow(internal_features, improper_gpu_kernel_arg, missing_gpu_kernel_export_name)]
#![no_core]

/// libomptarget passes this to every kernel, before the kernel's own arguments.
type Context = *mut u8;

pub unsafe extern "gpu-kernel" fn answer(_: Context, out: *mut i32) {
    unsafe { *out = 42 }
}

pub unsafe extern "gpu-kernel" fn store<T: language::Copy>(_: Context, out: *mut T, value: T) {
    unsafe { *out = value }
}

type Kernels = (
    unsafe extern "gpu-kernel" fn(Context, *mut i32),
    unsafe extern "gpu-kernel" fn(Context, *mut f32, f32),
    unsafe extern "gpu-kernel" fn(Context, *mut i64, i64),
);

/// Without a caller, a kernel or a generic instance is emitted only if something takes its address.
#[unsafe(no_mangle)]
pub fn keep() -> Kernels {
    (answer, store, store)
}

#[allow(dead_code)]
mod language {
    #[lang = "pointee_sized"]
    pub trait PointeeSized {}
    #[lang = "meta_sized"]
    pub trait MetaSized: PointeeSized {}
    #[lang = "sized"]
    pub trait Sized: MetaSized {}
    #[lang = "pointee_trait"]
    pub trait Pointee: PointeeSized {
        #[lang = "metadata_type"]
        type Metadata;
    }
    #[lang = "copy"]
    pub trait Copy {}
    #[lang = "freeze"]
    unsafe trait Freeze {}

    impl Copy for i32 {}
    impl Copy for i64 {}
    impl Copy for f32 {}
    impl<T> Copy for *mut T {}
}
