//! Checks a launch's arguments against the kernel's parameters, and lays them out as bytes.

use core::slice;

use super::memory::{Buffer, Byte};
use crate::control::STEP;
use crate::parameters::for_tuples;
use crate::tile::{Tile, TileLength};
use crate::values::{Element, Plain};

/// The bytes of a launch's arguments. Only this crate can add to them, so no other crate can pass an address.
#[doc(hidden)]
#[derive(Default)]
pub struct Written {
    pub(super) bytes: Vec<Byte>,
    pub(super) tile_bytes: usize,
    /// The devices that the buffers among the arguments are on.
    pub(super) devices: Vec<i32>,
}

impl Written {
    pub(super) fn add<T>(&mut self, value: &T) {
        self.bytes.extend(unsafe { slice::from_raw_parts(core::ptr::from_ref(value).cast::<Byte>(), size_of::<T>()) });
        self.bytes.resize(self.bytes.len().next_multiple_of(STEP), Byte::new(0));
    }

    fn add_buffer<T: Plain>(&mut self, buffer: &Buffer<T>) {
        self.add(&[buffer.address, buffer.len()]);
        self.devices.push(buffer.memory.device);
    }
}

/// What may be passed for a parameter: a value for itself, a [`Buffer`] for a slice, and a [`TileLength`] for a tile.
pub trait Argument<Parameter>: Sized {
    #[doc(hidden)]
    fn add_to(self, written: &mut Written);
}

impl<T: Plain> Argument<T> for T {
    fn add_to(self, written: &mut Written) {
        written.add(&self)
    }
}

impl<T: Element> Argument<&[T]> for &Buffer<T::Stored> {
    fn add_to(self, written: &mut Written) {
        written.add_buffer(self)
    }
}

impl<T: Element> Argument<&[T]> for &mut Buffer<T::Stored> {
    fn add_to(self, written: &mut Written) {
        written.add_buffer(self)
    }
}

impl<T: Element> Argument<&mut [T]> for &mut Buffer<T::Stored> {
    fn add_to(self, written: &mut Written) {
        written.add_buffer(self)
    }
}

impl<T: Element> Argument<Tile<'_, T>> for TileLength {
    fn add_to(self, written: &mut Written) {
        const { assert!(align_of::<T>() <= STEP, "a tile is not aligned that far") };
        written.add(&[written.tile_bytes, self.0]);
        let size = self.0.saturating_mul(size_of::<T>()).div_ceil(STEP).saturating_mul(STEP);
        written.tile_bytes = written.tile_bytes.saturating_add(size);
    }
}

/// A tuple with an [`Argument`] for each of a kernel's parameters.
pub trait Arguments<Parameters> {
    #[doc(hidden)]
    fn add_to(self, written: &mut Written);
}

macro_rules! tuple {
    ($(($parameter:ident $argument:ident))*) => {
        impl<$($parameter, $argument: Argument<$parameter>),*> Arguments<($($parameter,)*)> for ($($argument,)*) {
            #[allow(non_snake_case, unused_variables)]
            fn add_to(self, written: &mut Written) {
                let ($($argument,)*) = self;
                $($argument.add_to(written);)*
            }
        }
    };
}
for_tuples!(tuple);
