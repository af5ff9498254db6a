//! Rust kernels for an AMD GPU. `no_core` spares building `core` for it; a real project would build that.
#![feature(abi_gpu_kernel, lang_items, no_core)]
#![allow(internal_features, improper_gpu_kernel_arg, missing_gpu_kernel_export_name)]
#![no_core]

pub unsafe extern "gpu-kernel" fn answer(out: *mut i32) {
    unsafe { *out = 42 }
}

pub unsafe extern "gpu-kernel" fn store<T: language::Copy>(out: *mut T, value: T) {
    unsafe { *out = value }
}

/// Without a caller, a kernel or a generic instance is emitted only if something keeps its address.
#[used]
static KEEP: language::Addresses = language::Addresses(answer as _, store::<f32> as _, store::<i64> as _);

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
    #[lang = "sync"]
    pub unsafe trait Sync {}
    #[lang = "freeze"]
    unsafe trait Freeze {}
    #[lang = "drop_in_place"]
    unsafe fn drop_in_place<T: PointeeSized>(_: *mut T) {}

    impl Copy for i32 {}
    impl Copy for i64 {}
    impl Copy for f32 {}
    impl<T> Copy for *mut T {}

    pub struct Addresses(pub *const (), pub *const (), pub *const ());
    unsafe impl Sync for Addresses {}
}
