//! Defines tiles, which are memory that the threads of a block share.

use core::marker::PhantomData;
use core::ops::Deref;

use crate::values::{Plain, Shared};

/// A kernel's parameter for memory that each block has to itself: LDS, or CUDA's shared memory.
///
/// Launch the kernel with a [`TileLength`]. The values are undefined until a thread sets them, and another thread may
/// get one after a [`barrier`](crate::Thread::barrier). A tile of atomics is used as a slice of them.
pub struct Tile<'block, T> {
    start: *mut T,
    len: usize,
    block: PhantomData<&'block mut [T]>,
}

/// The argument for a [`Tile`] of so many values.
#[derive(Clone, Copy, Debug)]
pub struct TileLength(pub usize);

impl<T> Tile<'_, T> {
    #[cfg(pylinkwrap_device)]
    #[inline]
    pub(crate) fn new(start: *mut T, len: usize) -> Self {
        Tile { start, len, block: PhantomData }
    }

    /// Returns the number of values in the tile.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T: Plain> Tile<'_, T> {
    /// Returns the value at that index. Panics if the index is out of bounds.
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        assert!(index < self.len, "the index is beyond the tile");
        unsafe { self.start.add(index).read() }
    }

    /// Stores a value at that index. Panics if the index is out of bounds.
    #[inline]
    #[track_caller]
    pub fn set(&self, index: usize, value: T) {
        assert!(index < self.len, "the index is beyond the tile");
        unsafe { self.start.add(index).write(value) }
    }
}

impl<T: Shared> Deref for Tile<'_, T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        unsafe { core::slice::from_raw_parts(self.start, self.len) }
    }
}

/// Makes a tile from a slice, for calling a kernel on the host as an ordinary function.
impl<'block, T> From<&'block mut [T]> for Tile<'block, T> {
    fn from(values: &'block mut [T]) -> Self {
        Tile { start: values.as_mut_ptr(), len: values.len(), block: PhantomData }
    }
}
