//! Checking a launch's arguments against the kernel's parameters, and turning them into words.

use super::device::Buffer;
use crate::{Plain, Thread};

/// What may be passed for a parameter: a value for itself, and a [`Buffer`] for a slice.
pub trait Argument<Parameter>: Sized {
    #[doc(hidden)]
    fn words(self) -> Words;
}

/// Only this crate can make one, so no other can pass an address.
#[doc(hidden)]
pub struct Words([u64; 2]);

impl<T: Plain> Argument<T> for T {
    fn words(self) -> Words {
        const { assert!(size_of::<T>() <= 8, "a value of more than 8 bytes has to be passed in a buffer") };
        let mut number = 0u64;
        unsafe { (&raw mut number).cast::<T>().write_unaligned(self) };
        Words([0, number])
    }
}

impl<T: Plain> Argument<&[T]> for &Buffer<T> {
    fn words(self) -> Words {
        Words([self.address as u64, self.len() as u64])
    }
}

impl<T: Plain> Argument<&mut [T]> for &mut Buffer<T> {
    fn words(self) -> Words {
        Argument::<&[T]>::words(&*self)
    }
}

/// A function that [`kernel!`](crate::kernel) defined, with up to 16 parameters after its thread.
pub trait Kernel<Parameters> {}

/// A tuple with an [`Argument`] for each of those parameters.
pub trait Arguments<Parameters> {
    #[doc(hidden)]
    fn append_to(self, words: &mut Vec<u64>);
}

macro_rules! tuples {
    () => { tuple!(); };
    ($first:tt $($rest:tt)*) => { tuple!($first $($rest)*); tuples!($($rest)*); };
}

macro_rules! tuple {
    ($(($parameter:ident $argument:ident))*) => {
        impl<Function: Fn(Thread, $($parameter),*), $($parameter),*> Kernel<($($parameter,)*)> for Function {}

        impl<$($parameter, $argument: Argument<$parameter>),*> Arguments<($($parameter,)*)> for ($($argument,)*) {
            #[allow(non_snake_case, unused_variables)]
            fn append_to(self, words: &mut Vec<u64>) {
                let ($($argument,)*) = self;
                $(let Words(own) = $argument.words(); words.extend(own);)*
            }
        }
    };
}

tuples!((P1 A1) (P2 A2) (P3 A3) (P4 A4) (P5 A5) (P6 A6) (P7 A7) (P8 A8) (P9 A9) (P10 A10) (P11 A11) (P12 A12)
        (P13 A13) (P14 A14) (P15 A15) (P16 A16));
