//! Opens a device, allocates buffers on it, and launches kernels there.

use core::ffi::c_void;
use core::hint::black_box;
use core::marker::PhantomData;
use core::mem::offset_of;
use std::sync::{Mutex, PoisonError};

use super::arguments::{Arguments, Written};
use super::error::{Error, Result};
use super::identity::{Kernel, Mark, Site, name_of};
use super::linked::Linked;
use super::memory::{Buffer, Global, Memory};
use super::runtime::Launch;
use crate::control::{Control, Header, Report};
use crate::grid::Grid;
use crate::values::{Plain, Shared};

const MOST_THREADS: u128 = 1024;
const MOST_TILE_BYTES: usize = 48 << 10;

/// A lock for each device. A device has only one `Control`, so its launches must take turns.
static LAUNCH_LOCKS: [Mutex<()>; 64] = [const { Mutex::new(()) }; _];

/// A GPU or the CPU device, as [`device!`](crate::device) opens it. Any thread may use it.
#[derive(Clone, Copy)]
pub struct Device(Memory);

impl Device {
    #[doc(hidden)]
    pub const CONTROL_SIZE: u64 = size_of::<Control>() as u64;

    #[doc(hidden)]
    pub fn open(linked: &'static Linked, number: Option<usize>) -> Result<Self> {
        let all = Device::all(linked)?;
        let number = match number {
            Some(number) => number,
            None => linked.runtime().default_device()? as usize,
        };
        all.get(number).copied().ok_or_else(|| Error::NoDevice(format!("{number} is asked for, of {}", all.len())))
    }

    #[doc(hidden)]
    pub fn all(linked: &'static Linked) -> Result<Vec<Self>> {
        let count = linked.runtime().count_devices()? as i32;
        Ok((0..count).map(|device| Device(Memory { linked, device })).collect())
    }

    /// Returns the device's number in its runtime, counting from 0.
    pub fn number(&self) -> usize {
        self.0.device as usize
    }

    /// Allocates a buffer on the device, and copies the values into it.
    pub fn buffer<T: Plain>(&self, values: &[T]) -> Result<Buffer<T>> {
        self.0.buffer(values)
    }

    /// Runs a kernel for `launch!`. The site and the host's copy of the kernel are passed only for their types.
    #[doc(hidden)]
    pub unsafe fn launch<const ID: u64, P, Function: Kernel<ID, P>, Place: Site>(
        &self,
        _site: Place,
        _kernel: Function,
        grid: Grid,
        arguments: impl Arguments<P>,
    ) -> Result<()> {
        black_box(const { &Mark::of_launch::<Function, Place>() });
        let mut written = Written::default();
        arguments.add_to(&mut written);
        unsafe { self.run(self.0.linked.handle(&name_of::<ID, Function>(), ID)?, grid, written) }
    }

    /// Copies the arguments to the device, launches the kernel, waits for it, and reads its panic report.
    unsafe fn run(&self, kernel: *const c_void, grid: Grid, arguments: Written) -> Result<()> {
        let Memory { linked, device } = self.0;
        let tile_bytes = arguments.tile_bytes;
        self.check_launch(grid, &arguments)?;
        let mut control = Written::default();
        control.add(&[0_u8; size_of::<Report>()]);
        control.add(&Header { zero: 0, tile_bytes, grid });
        control.bytes.extend(arguments.bytes);
        let start = offset_of!(Control, arguments);
        let is_long = control.bytes.len() > size_of::<Control>();
        let extra_buffer = is_long.then(|| self.0.buffer(&control.bytes.split_off(start))).transpose()?;

        let _guard = LAUNCH_LOCKS[self.number() % LAUNCH_LOCKS.len()].lock().unwrap_or_else(PoisonError::into_inner);
        let address = unsafe { linked.runtime().address_of(device, linked.control) }?;
        let argument = extra_buffer.as_ref().map_or(address + start, |buffer| buffer.address);
        unsafe {
            self.0.write(address, &control.bytes)?;
            linked.runtime().launch(device, kernel, Launch { grid, tile_bytes, argument, control: address })?;
            check_for_panic(&self.0.read(address, 1)?[0])
        }
    }

    /// Returns an error if the grid, the tiles or the buffers are ones that no launch could use.
    fn check_launch(&self, grid: Grid, arguments: &Written) -> Result<()> {
        let threads: u128 = grid.threads.map(u128::from).iter().product();
        if grid.blocks.contains(&0) || !(1..=MOST_THREADS).contains(&threads) {
            Err(Error::BadGrid(grid))
        } else if arguments.tile_bytes > MOST_TILE_BYTES {
            Err(Error::TilesTooLarge(arguments.tile_bytes))
        } else if arguments.devices.iter().any(|device| *device != self.0.device) {
            Err(Error::WrongDevice)
        } else {
            Ok(())
        }
    }

    #[doc(hidden)]
    pub fn global<T: Shared>(&self, place: u64, spelled: &str, _variable: &T) -> Result<Global<T::Value>> {
        let Memory { linked, device } = self.0;
        let address = unsafe { linked.runtime().address_of(device, linked.handle(spelled, place)?) }?;
        Ok(Global { memory: self.0, address, value: PhantomData })
    }
}

/// Returns `Error::Panic` if a thread has written the report.
fn check_for_panic(report: &Report) -> Result<()> {
    let text = String::from_utf8_lossy(&report.text[..report.text.len().min(report.length as usize)]);
    match (report.has_panicked, report.line) {
        (0, _) => Ok(()),
        (_, 0) => Err(Error::Panic(text.into())),
        (_, line) => Err(Error::Panic(format!("panicked at {text}:{line}:{}", report.column))),
    }
}
