//! Defining kernels.
//!
//! On every device and under every runtime a kernel takes 64-bit words: three for the grid, then an address and a
//! number for each parameter. A slice uses both; any other value only the number.

/// Defines a kernel: a function whose first parameter is a [`Thread`](crate::Thread).
///
/// The others are slices of [`Plain`](crate::Plain) values, or such values of up to 8 bytes. It may be generic, without
/// a `where` clause; name its instances with [`instances!`](crate::instances). On the host it is an ordinary function.
///
/// ```
/// # use pylinkwrap_launch::{kernel, Thread};
/// kernel! {
///     pub fn fill(thread: Thread, values: &mut [i32], value: i32) {
///         values[thread.index()] = value;
///     }
/// }
/// ```
#[macro_export]
macro_rules! kernel {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident $($rest:tt)+) => {
        $crate::__take_generics! { [$(#[$attribute])* $visibility] $name [] $($rest)+ }
    };
}

/// They are whatever comes before the parameters and the body.
#[doc(hidden)]
#[macro_export]
macro_rules! __take_generics {
    ($head:tt $name:ident $generics:tt ($thread:tt: $of_thread:ty $(, $parameter:tt: $kind:ty)* $(,)?) $body:block) => {
        $crate::__define! { $head $name $generics ($thread: $of_thread) [$($parameter: $kind,)*] [] $body }
    };
    ($head:tt $name:ident [$($generics:tt)*] $next:tt $($rest:tt)+) => {
        $crate::__take_generics! { $head $name [$($generics)* $next] $($rest)+ }
    };
    ($($other:tt)*) => {
        compile_error!("write a kernel as `fn name<…>(thread: Thread, name: Type, …) { … }`, without a result or `where`");
    };
}

#[cfg(not(pylinkwrap_device))]
#[doc(hidden)]
#[macro_export]
macro_rules! __define {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] ($($thread:tt)*) [$($parameters:tt)*] [] $body:block) => {
        $($head)* fn $name $($generics)* ($($thread)*, $($parameters)*) $body
    };
}

/// Each step of the recursion makes an `address` and a `number` that differ from all others.
#[cfg(pylinkwrap_device)]
#[doc(hidden)]
#[macro_export]
macro_rules! __define {
    ($head:tt $name:ident $generics:tt $thread:tt [$parameter:tt: $kind:ty, $($rest:tt)*] [$($done:tt)*] $body:block) => {
        $crate::__define! { $head $name $generics $thread [$($rest)*] [$($done)* ($parameter, $kind, address, number)] $body }
    };
    ($head:tt $name:ident $generics:tt ($($thread:tt)*) []
     [$(($parameter:tt, $kind:ty, $address:ident, $number:ident))*] $body:block) => {
        $crate::__entry_point! {
            $head $name $generics (x: u64, y: u64, z: u64, $($address: *mut u8, $number: u64),*) {
                $crate::on_device::for_each_thread([x, y, z], |$($thread)*| {
                    $(let $parameter: $kind = unsafe { $crate::on_device::Parameter::from_words($address, $number) };)*
                    $body
                })
            }
        }
    };
}

#[cfg(any(target_arch = "amdgpu", target_arch = "nvptx64"))]
#[doc(hidden)]
#[macro_export]
#[allow_internal_unstable(abi_gpu_kernel)]
macro_rules! __entry_point {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] $parameters:tt $body:block) => {
        #[inline(never)]
        $($head)* unsafe extern "gpu-kernel" fn $name $($generics)* $parameters $body
    };
}

#[cfg(not(any(target_arch = "amdgpu", target_arch = "nvptx64")))]
#[doc(hidden)]
#[macro_export]
macro_rules! __entry_point {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] $parameters:tt $body:block) => {
        #[inline(never)]
        $($head)* unsafe extern "C" fn $name $($generics)* $parameters $body
    };
}

/// Has these instances of generic kernels compiled: `instances!(scale::<f32>, scale::<i64>);`.
#[macro_export]
macro_rules! instances {
    ($($kernel:path),* $(,)?) => {
        $(const _: () = {
            struct Address(#[allow(dead_code)] *const ());
            unsafe impl Sync for Address {}
            #[used]
            static INSTANCE: Address = Address($kernel as *const ());
        };)*
    };
}
