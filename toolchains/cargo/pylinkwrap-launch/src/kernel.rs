//! Has the macros that define kernels. The host and the device each have their own `__define!` and `__instance!`.

/// Defines kernels: functions whose first parameter is a [`Thread`](crate::Thread).
///
/// The others are [`Plain`](crate::Plain) values, slices of those or of atomics, and [`Tile`](crate::Tile)s. A kernel may
/// be generic, without a `where` clause; name its instances with [`instances!`](crate::instances). On the host it can
/// also be called as an ordinary function.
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
    ($($(#[$attribute:meta])* $visibility:vis fn $name:ident($($parameters:tt)*) $body:block)*) => {$(
        $crate::__take_parameters! {
            [$(#[$attribute])* $visibility] $name [] ($($parameters)*) { $crate::__instance!($name); } $body
        }
    )*};
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident $($rest:tt)+) => {
        $crate::__take_generics! { [$(#[$attribute])* $visibility] $name [] $($rest)+ }
    };
}

/// Collects a kernel's generic parameters, which are all the tokens before its parameters and its body.
#[doc(hidden)]
#[macro_export]
macro_rules! __take_generics {
    ([$($head:tt)*] $name:ident [] ($($parameters:tt)*) $body:block $($others:tt)*) => {
        $crate::kernel! { $($head)* fn $name($($parameters)*) $body }
        $crate::kernel! { $($others)* }
    };
    ($head:tt $name:ident [<$($life:lifetime $(: $bound:lifetime)?),+ $(,)?>] ($($parameters:tt)*) $body:block $($others:tt)*) => {
        $crate::__take_parameters! {
            $head $name [<$($life $(: $bound)?),+>] ($($parameters)*) { $crate::__instance!($name); } $body
        }
        $crate::kernel! { $($others)* }
    };
    ($head:tt $name:ident $generics:tt ($($parameters:tt)*) $body:block $($others:tt)*) => {
        $crate::__take_parameters! { $head $name $generics ($($parameters)*) {} $body }
        $crate::kernel! { $($others)* }
    };
    ($head:tt $name:ident $generics:tt $body:block $($others:tt)*) => { $crate::__take_parameters! {} };
    ($head:tt $name:ident [$($generics:tt)*] $next:tt $($rest:tt)+) => {
        $crate::__take_generics! { $head $name [$($generics)* $next] $($rest)+ }
    };
    ($($other:tt)*) => { $crate::__take_parameters! {} };
}

/// Collects a kernel's parameters. The pattern of each is one token, or two as in `mut x`.
#[doc(hidden)]
#[macro_export]
macro_rules! __take_parameters {
    ($head:tt $name:ident $generics:tt ($($first:tt $($second:ident)?: $kind:ty),+ $(,)?) $records:tt $body:tt) => {
        $crate::__define! { $head $name $generics [$([$first $($second)?]: $kind,)+] $records $body }
    };
    ($($other:tt)*) => {
        ::core::compile_error!(
            "write a kernel as `fn name<…>(thread: Thread, name: Type, …) { … }`, without a result or `where`"
        );
    };
}

/// Compiles these instances of generic kernels for the devices: `instances!(scale::<f32>, scale::<i64>);`.
#[macro_export]
macro_rules! instances {
    ($($kernel:path),* $(,)?) => { $($crate::__instance!($kernel);)* };
}
