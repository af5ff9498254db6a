//! Reads and writes buffers and statics in a device's memory.

use core::marker::PhantomData;
use core::mem::MaybeUninit;

use super::error::{Error, Result};
use super::linked::Linked;
use super::runtime::Address;
use crate::values::Plain;

/// The memory of one device, reached through the runtime that this program or library was linked with.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    pub linked: &'static Linked,
    pub device: i32,
}

impl Memory {
    /// Copies the values to that address on the device.
    pub unsafe fn write<T>(self, to: Address, values: &[T]) -> Result<()> {
        match size_of_val(values) {
            0 => Ok(()),
            size => unsafe { self.linked.runtime().write(self.device, to, values.as_ptr().cast(), size) },
        }
    }

    /// Copies `len` values from that address on the device.
    pub unsafe fn read<T>(self, from: Address, len: usize) -> Result<Vec<T>> {
        let mut values = Vec::<T>::with_capacity(len);
        if len * size_of::<T>() > 0 {
            unsafe { self.linked.runtime().read(self.device, values.as_mut_ptr().cast(), from, len * size_of::<T>()) }?;
        }
        unsafe { values.set_len(len) };
        Ok(values)
    }

    /// Allocates a buffer on the device, and copies the values into it.
    pub fn buffer<T: Copy>(self, values: &[T]) -> Result<Buffer<T>> {
        const { assert!(align_of::<T>() <= 16, "not every runtime aligns its memory that far") };
        let size = size_of_val(values).max(16); // even an empty slice needs an address
        let address = self.linked.runtime().allocate(self.device, size)?;
        let buffer = Buffer { memory: self, address, len: values.len(), values: PhantomData };
        unsafe { self.write(address, values) }.map(|()| buffer)
    }
}

/// A byte that may be padding.
pub(super) type Byte = MaybeUninit<u8>;

/// Values in a device's memory. A kernel sees them as a slice. Any thread may use or drop it.
pub struct Buffer<T> {
    pub(super) memory: Memory,
    pub(super) address: Address,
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

    /// Replaces all the buffer's values.
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.len {
            return Err(Error::WrongLength { buffer: self.len, slice: values.len() });
        }
        unsafe { self.memory.write(self.address, values) }
    }

    /// Copies all the buffer's values to the host.
    pub fn read(&self) -> Result<Vec<T>> {
        unsafe { self.memory.read(self.address, self.len) }
    }
}

impl<T> Drop for Buffer<T> {
    fn drop(&mut self) {
        unsafe { self.memory.linked.runtime().free(self.memory.device, self.address) }
    }
}

/// A device's copy of a static, as [`global!`](crate::global) finds it.
pub struct Global<T> {
    pub(super) memory: Memory,
    pub(super) address: Address,
    pub(super) value: PhantomData<T>,
}

impl<T: Plain> Global<T> {
    /// Sets the device's copy of the static.
    pub fn write(&self, value: T) -> Result<()> {
        unsafe { self.memory.write(self.address, &[value]) }
    }

    /// Returns the value of the device's copy of the static.
    pub fn read(&self) -> Result<T> {
        unsafe { self.memory.read(self.address, 1) }.map(|values| values[0])
    }
}
