//! Reads a kernel's arguments from the bytes that the host laid out.

use core::slice;

use crate::control::{Header, STEP};
use crate::tile::Tile;
use crate::values::{Element, Plain};

#[derive(Clone, Copy)]
pub struct Cursor {
    next: *const u8,
    tiles: *mut u8,
}

impl Cursor {
    #[inline]
    pub(super) fn after(header: *const Header, tiles: *mut u8) -> Cursor {
        Cursor { next: header.wrapping_add(1).cast(), tiles }
    }

    /// # Safety
    /// The next argument must be for a parameter of this type.
    #[inline]
    pub unsafe fn take<P: Taken>(&mut self) -> P {
        unsafe { P::take(self) }
    }

    #[inline]
    unsafe fn read<T>(&mut self) -> T {
        let place = self.next.cast::<T>();
        self.next = self.next.wrapping_add(size_of::<T>().next_multiple_of(STEP));
        unsafe { if align_of::<T>() <= STEP { place.read() } else { place.read_unaligned() } }
    }
}

pub trait Taken {
    unsafe fn take(cursor: &mut Cursor) -> Self;
}

impl<T: Plain> Taken for T {
    #[inline]
    unsafe fn take(cursor: &mut Cursor) -> T {
        unsafe { cursor.read() }
    }
}

#[repr(C)]
struct Span<Start>(Start, usize);

impl<T: Element> Taken for &[T] {
    #[inline]
    unsafe fn take(cursor: &mut Cursor) -> Self {
        let Span(start, len) = unsafe { cursor.read() };
        unsafe { slice::from_raw_parts(start, len) }
    }
}

impl<T: Element> Taken for &mut [T] {
    #[inline]
    unsafe fn take(cursor: &mut Cursor) -> Self {
        let Span(start, len) = unsafe { cursor.read() };
        unsafe { slice::from_raw_parts_mut(start, len) }
    }
}

impl<T: Element> Taken for Tile<'_, T> {
    #[inline]
    unsafe fn take(cursor: &mut Cursor) -> Self {
        let Span(offset, len) = unsafe { cursor.read() };
        Tile::new(cursor.tiles.wrapping_add(offset).cast(), len)
    }
}
