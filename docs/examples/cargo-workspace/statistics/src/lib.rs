//! A library that carries its kernels. Its users need no build script.
#![no_std]

use core::ops::Add;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pylinkwrap_launch::{Plain, Thread, Tile, instances, kernel};

/// Bins of one width.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bins {
    pub start: i64,
    pub width: u64,
}

// SAFETY: it is `repr(C)`, and holds only numbers.
unsafe impl Plain for Bins {}

kernel! {
    /// With `clamps`, a value beyond the last bin counts for that one.
    pub fn histogram(thread: Thread, values: &[i64], bins: Bins, clamps: bool, counts: &[AtomicU32]) {
        for value in values.iter().skip(thread.index()).step_by(thread.count()) {
            let bin = (value.abs_diff(bins.start) / bins.width) as usize;
            counts[if clamps { bin.min(counts.len() - 1) } else { bin }].fetch_add(1, Relaxed);
        }
    }

    /// Each block adds up its share of the values. Its size is a power of two, and that of the tile.
    pub fn block_sums<T: Plain + Default + Add<Output = T>>(
        thread: Thread, values: &[T], tile: Tile<T>, sums: &mut [T],
    ) {
        let (own, mut half) = (thread.index_in_block(), tile.len() / 2);
        tile.set(own, values.get(thread.index()).copied().unwrap_or_default());
        while half > 0 {
            thread.barrier();
            if own < half {
                tile.set(own, tile.get(own) + tile.get(own + half));
            }
            half /= 2;
        }
        if own == 0 {
            sums[thread.block[0] as usize] = tile.get(0);
        }
    }
}
instances!(block_sums::<i64>, block_sums::<f32>);

/// The sum of the values.
///
/// ```
/// let device = pylinkwrap_launch::device!().unwrap();
/// assert_eq!(statistics::sum(device, &device.buffer(&[1.5_f32; 200]).unwrap()), Ok(300.0));
/// ```
#[cfg(not(pylinkwrap_device))]
pub fn sum<T: Plain + Default + Add<Output = T>>(
    device: pylinkwrap_launch::Device,
    values: &pylinkwrap_launch::Buffer<T>,
) -> pylinkwrap_launch::Result<T> {
    extern crate std;
    use pylinkwrap_launch::{Grid, TileLength, launch};

    let blocks = values.len().div_ceil(128).max(1);
    let mut sums = device.buffer(&std::vec![T::default(); blocks])?;
    // SAFETY: a barrier lies between the threads' uses of the tile, and each block writes its own sum.
    unsafe { launch!(device, block_sums::<T>, Grid::new(blocks as u32, 128), values, TileLength(128), &mut sums)? };
    Ok(sums.read()?.into_iter().fold(T::default(), T::add))
}
