//! Defines the types of a kernel's parameters, and how the host and the device describe them to the link.

use crate::tile::Tile;
use crate::values::{Element, Plain};

/// Describes the type of a value, or of each element in a slice or a tile.
#[doc(hidden)]
pub struct Layout {
    pub form: &'static str,
    pub name: &'static str,
    pub size: usize,
    pub alignment: usize,
}

const fn layout<T: Element>(form: &'static str) -> Layout {
    Layout { form, name: T::Stored::NAME, size: size_of::<T>(), alignment: align_of::<T>() }
}

/// A type that a kernel may take as a parameter after its thread.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take `{Self}`",
    note = "it takes `Plain` values, slices of those or of atomics, and tiles"
)]
pub trait Parameter {
    #[doc(hidden)]
    const LAYOUT: Layout;
}

impl<T: Plain> Parameter for T {
    const LAYOUT: Layout = layout::<T>("_");
}

impl<T: Element> Parameter for &[T] {
    const LAYOUT: Layout = layout::<T>("&[_]");
}

impl<T: Element> Parameter for &mut [T] {
    const LAYOUT: Layout = layout::<T>("&mut [_]");
}

impl<T: Element> Parameter for Tile<'_, T> {
    const LAYOUT: Layout = layout::<T>("Tile<_>");
}

/// A tuple of up to 16 parameter types.
pub trait Parameters {
    #[doc(hidden)]
    const LAYOUTS: &'static [Layout];
}

/// Calls the macro once for each length, with a pair of names for each place.
macro_rules! for_tuples {
    ($each:ident) => {
        for_tuples!($each: (P1 A1) (P2 A2) (P3 A3) (P4 A4) (P5 A5) (P6 A6) (P7 A7) (P8 A8) (P9 A9) (P10 A10) (P11 A11)
                    (P12 A12) (P13 A13) (P14 A14) (P15 A15) (P16 A16));
    };
    ($each:ident:) => { $each!(); };
    ($each:ident: $first:tt $($rest:tt)*) => { $each!($first $($rest)*); for_tuples!($each: $($rest)*); };
}
#[cfg(not(pylinkwrap_device))]
pub(crate) use for_tuples;

macro_rules! tuple {
    ($(($parameter:ident $_:ident))*) => {
        impl<$($parameter: Parameter),*> Parameters for ($($parameter,)*) {
            const LAYOUTS: &'static [Layout] = &[$($parameter::LAYOUT),*];
        }
    };
}
for_tuples!(tuple);
