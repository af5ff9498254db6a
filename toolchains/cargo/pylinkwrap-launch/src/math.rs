//! Provides the floating-point functions that `core` lacks, such as `sin`.
//!
//! On a GPU these call ROCm's ocml or CUDA's libdevice, which pylinkwrap finds. Elsewhere they call libm.

/// Calls the device's math library. `$function` is the function's name in ocml and libm.
macro_rules! call {
    ($function:ident, $number:ty, $for_ocml:literal, $for_libm:literal, $($argument:ident),*) => {{
        unsafe extern "C" {
            #[cfg_attr(target_arch = "amdgpu", link_name = concat!("__ocml_", stringify!($function), $for_ocml))]
            #[cfg_attr(target_arch = "nvptx64", link_name = concat!("__nv_", stringify!($function), $for_libm))]
            #[cfg_attr(
                not(any(target_arch = "amdgpu", target_arch = "nvptx64")),
                link_name = concat!(stringify!($function), $for_libm)
            )]
            safe fn imported($($argument: $number),*) -> $number;
        }
        imported($($argument),*)
    }};
}

macro_rules! functions {
    ($($function:ident($($argument:ident),*))*) => {
        /// `f32` or `f64`.
        pub trait Real: crate::values::Plain {
            $(#[doc(hidden)] fn $function($($argument: Self),*) -> Self;)*
        }
        impl Real for f32 {
            $(#[inline] fn $function($($argument: f32),*) -> f32 { call!($function, f32, "_f32", "f", $($argument),*) })*
        }
        impl Real for f64 {
            $(#[inline] fn $function($($argument: f64),*) -> f64 { call!($function, f64, "_f64", "", $($argument),*) })*
        }
        $(
            #[doc = concat!("As C's `", stringify!($function), "`.")]
            #[inline]
            pub fn $function<T: Real>($($argument: T),*) -> T { T::$function($($argument),*) }
        )*
    };
}

functions!(sin(x) cos(x) tan(x) atan2(y, x) tanh(x) exp(x) log(x) pow(x, y) fmod(x, y) sqrt(x) floor(x) ceil(x));
