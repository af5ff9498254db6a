//! Defines the types of the values that can pass between the host and a device.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicI32, AtomicI64, AtomicIsize, AtomicU32, AtomicU64, AtomicUsize};

/// A type whose bytes mean the same on the host and on a device.
///
/// # Safety
/// It must be `repr(C)`, and hold only such types. So it has no pointer.
pub unsafe trait Plain: Copy + 'static {
    /// The link compares this between the host and the device, together with the size and the alignment.
    const NAME: &'static str = "struct";
}

macro_rules! plain {
    ($($number:ty)*) => { $(unsafe impl Plain for $number { const NAME: &'static str = stringify!($number); })* };
}
plain!(bool u8 i8 u16 i16 u32 i32 u64 i64 usize isize f32 f64);

unsafe impl<T: Plain, const COUNT: usize> Plain for [T; COUNT] {
    const NAME: &'static str = T::NAME;
}

/// What a kernel's slice or [`Tile`](crate::Tile) may hold: a [`Plain`] value, or an atomic integer.
///
/// # Safety
/// It must have the layout of `Stored`.
pub unsafe trait Element {
    /// The type of the element in the host's buffer.
    type Stored: Plain;
}

unsafe impl<T: Plain> Element for T {
    type Stored = T;
}

/// The type of a static that the host can reach with [`global!`](crate::global): an atomic or a [`Variable`].
///
/// # Safety
/// It must have the layout of `Value`, and interior mutability.
pub unsafe trait Shared: Sync {
    type Value: Plain;
}

macro_rules! shared {
    ($($atomic:ty: $number:ty),*) => {$(
        unsafe impl Shared for $atomic { type Value = $number; }
        unsafe impl Element for $atomic { type Stored = $number; }
    )*};
}
shared!(AtomicU32: u32, AtomicI32: i32, AtomicU64: u64, AtomicI64: i64, AtomicUsize: usize, AtomicIsize: isize);

/// A static that the host may set between launches.
#[repr(transparent)]
pub struct Variable<T>(UnsafeCell<T>);

// SAFETY: whoever writes it promises that no other thread uses it meanwhile.
unsafe impl<T: Plain> Sync for Variable<T> {}

unsafe impl<T: Plain> Shared for Variable<T> {
    type Value = T;
}

impl<T: Plain> Variable<T> {
    pub const fn new(value: T) -> Self {
        Variable(UnsafeCell::new(value))
    }

    /// Returns the variable's value on the side, host or device, that runs this code.
    pub fn get(&self) -> T {
        unsafe { *self.0.get() }
    }

    /// Sets the variable on the side, host or device, that runs this code.
    ///
    /// # Safety
    /// No other thread may use the variable meanwhile.
    pub unsafe fn set(&self, value: T) {
        unsafe { *self.0.get() = value }
    }
}
