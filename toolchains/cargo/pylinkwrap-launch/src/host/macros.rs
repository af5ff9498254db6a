//! Defines the macros that host code uses to open devices, launch kernels and reach statics.

#[doc(hidden)]
#[macro_export]
macro_rules! __define {
    ([$($head:tt)*] $name:ident [$($generics:tt)*] [[$($thread:tt)*]: $of_thread:ty, $([$($pattern:tt)*]: $kind:ty,)*]
     { $($records:tt)* } $body:tt) => {
        $($head)* fn $name $($generics)* (
            thread: impl $crate::ThreadOf<{ $crate::__place!($name) }>, $($($pattern)*: $kind),*
        ) {
            $($records)*
            $crate::__record!(
                $crate::record::Text::new("names").number($crate::__place!($name))
                    $(.field(::core::stringify!($($pattern)*)))*,
                ::core::ptr::null()
            );
            let $($thread)*: $of_thread = $crate::ThreadOf::into_thread(thread);
            $body
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __instance {
    ($kernel:path) => {
        $crate::__record!(
            $crate::describe($crate::__place!($kernel), ::core::stringify!($kernel), $kernel),
            ::core::ptr::from_ref(const { &$crate::Mark::of_instance($crate::__place!($kernel), $kernel) }).cast()
        );
    };
}

/// Refers to the table that pylinkwrap adds. Its symbol is worded as advice, since other linkers print it as undefined.
#[doc(hidden)]
#[macro_export]
macro_rules! __linked {
    () => {{
        $crate::__record!(
            $crate::record::Text::new("device").number($crate::Device::CONTROL_SIZE),
            ::core::ptr::null()
        );
        unsafe extern "C" {
            #[link_name = "kernels need linker = \"pylinkwrap\" under [target.'cfg(all())'] in .cargo/config.toml"]
            safe static __LINKED: $crate::Linked;
        }
        &__LINKED
    }};
}

/// Opens a [`Device`](crate::Device), as a `Result`: the runtime's default one, or `device!(1)` by its number.
#[macro_export]
macro_rules! device {
    () => {
        $crate::Device::open($crate::__linked!(), ::core::option::Option::None)
    };
    ($number:expr) => {
        $crate::Device::open($crate::__linked!(), ::core::option::Option::Some($number))
    };
}

/// Opens all the runtime's devices, as a `Result` with a `Vec` of at least one.
#[macro_export]
macro_rules! devices {
    () => {
        $crate::Device::all($crate::__linked!())
    };
}

/// Runs a kernel and waits for it: `launch!(device, demo::scale::<f32>, grid, &input, &mut output, 2.0)`.
///
/// Name the kernel by any path. If the device code lacks it, the link fails. A [`Buffer`](crate::Buffer) stands
/// for each slice, and a [`TileLength`](crate::TileLength) for each tile.
///
/// # Safety
/// All threads get the same slices and statics. None may use a value that another writes, unless it is atomic or a
/// barrier lies between. No other host thread may use a buffer of atomics meanwhile.
#[macro_export]
macro_rules! launch {
    ($device:expr, $kernel:path, $grid:expr $(, $argument:expr)* $(,)?) => {
        $crate::Device::launch(
            &$device,
            {
                struct Here;
                impl $crate::Site for Here {
                    const TEXT: &'static str =
                        ::core::concat!(::core::stringify!($kernel), " at ", ::core::file!(), ":", ::core::line!());
                }
                Here
            },
            $kernel,
            $grid,
            ($($argument,)*),
        )
    };
}

/// Finds the device's copy of a static, as a `Result` with a [`Global`](crate::Global): `global!(device, demo::COUNT)`.
#[macro_export]
macro_rules! global {
    ($device:expr, $variable:path) => {{
        $crate::__record!(
            $crate::record::Text::new("static")
                .number($crate::__place!($variable))
                .number(::core::mem::size_of_val(&$variable) as u64)
                .field(::core::stringify!($variable)),
            (&raw const $variable).cast()
        );
        $crate::Device::global(
            &$device,
            const { $crate::__place!($variable) },
            ::core::stringify!($variable),
            &$variable,
        )
    }};
}
