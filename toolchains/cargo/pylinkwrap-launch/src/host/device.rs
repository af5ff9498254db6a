//! A device, and its memory.

use core::ffi::c_void;
use core::marker::PhantomData;

use super::arguments::{Arguments, Kernel};
use super::entry::Entry;
use super::runtime::{Error, Result, Runtime};
use crate::{Grid, Plain, Shared};

const MOST_THREADS: u128 = 1024;

/// What [`device!`](crate::device) opens.
#[derive(Clone, Copy)]
pub struct Device(&'static dyn Runtime);

impl Device {
    #[doc(hidden)]
    pub fn open(runtime: &'static dyn Runtime) -> Result<Self> {
        runtime.open().map(|()| Device(runtime))
    }

    /// A buffer with a copy of the values.
    pub fn buffer<T: Plain>(&self, values: &[T]) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() <= 16, "not every runtime aligns its memory that far") };
        let address = self.0.allocate(size_of_val(values).max(16))?; // even an empty slice needs an address
        let mut buffer = Buffer { runtime: self.0, address, len: values.len(), values: PhantomData };
        buffer.write(values).map(|()| buffer)
    }

    /// The host's copy of the kernel is passed only for its type.
    #[doc(hidden)]
    pub unsafe fn launch<Parameters>(
        &self,
        entry: &'static Entry,
        _kernel: impl Kernel<Parameters>,
        grid: Grid,
        arguments: impl Arguments<Parameters>,
    ) -> Result<()> {
        let threads: u128 = grid.threads.map(u128::from).iter().product();
        if grid.blocks.contains(&0) || !(1..=MOST_THREADS).contains(&threads) {
            return Err(Error::BadGrid(grid));
        }
        let mut words = grid.to_words().to_vec();
        arguments.append_to(&mut words);
        unsafe { self.0.launch(entry.handle, grid, &mut words) }
    }

    #[doc(hidden)]
    pub fn global<T: Shared>(&self, entry: &'static Entry, _variable: &T) -> Result<Global<T::Value>> {
        let address = unsafe { self.0.address_of(entry.handle) }?;
        Ok(Global { runtime: self.0, address, value: PhantomData })
    }
}

/// Values in the device's memory. A kernel sees them as a slice.
pub struct Buffer<T> {
    runtime: &'static dyn Runtime,
    pub(super) address: *mut c_void,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Plain> Buffer<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Replaces all its values.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.len {
            return Err(Error::WrongLength { buffer: self.len, slice: values.len() });
        }
        unsafe { write(self.runtime, self.address, values) }
    }

    pub fn read(&self) -> Result<Vec<T>> {
        unsafe { read(self.runtime, self.address, self.len) }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        unsafe { self.runtime.free(self.address) }
    }
}

/// What [`global!`](crate::global) finds.
pub struct Global<T> {
    runtime: &'static dyn Runtime,
    address: *mut c_void,
    value: PhantomData<T>,
}

impl<T: Plain> Global<T> {
    pub fn write(&self, value: T) -> Result<()> {
        unsafe { write(self.runtime, self.address, &[value]) }
    }

    pub fn read(&self) -> Result<T> {
        unsafe { read(self.runtime, self.address, 1) }.map(|values| values[0])
    }
}

unsafe fn write<T>(runtime: &dyn Runtime, address: *mut c_void, values: &[T]) -> Result<()> {
    match size_of_val(values) {
        0 => Ok(()),
        size => unsafe { runtime.copy(address, values.as_ptr().cast(), size, true) },
    }
}

unsafe fn read<T: Plain>(runtime: &dyn Runtime, address: *mut c_void, len: usize) -> Result<Vec<T>> {
    let mut values = vec![unsafe { core::mem::zeroed::<T>() }; len];
    match size_of_val(values.as_slice()) {
        0 => Ok(values),
        size => unsafe { runtime.copy(values.as_mut_ptr().cast(), address, size, false) }.map(|()| values),
    }
}
