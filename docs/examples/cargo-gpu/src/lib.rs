//! The kernels. cargo compiles them for the host, and build.rs for each device.
#![no_std]

use core::ops::{Add, Mul};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pylinkwrap_launch::{Plain, Thread, Variable, instances, kernel, math};

pub static SUMS: AtomicU32 = AtomicU32::new(0);
pub static STEP: Variable<f32> = Variable::new(1.0);

kernel! {
    /// Each thread adds up one row, and scales the sum.
    pub fn row_sums<T: Plain + Default + Add<Output = T> + Mul<Output = T>>(
        thread: Thread, table: &[T], width: usize, factor: T, sums: &mut [T],
    ) {
        let row = thread.index();
        if row < sums.len() {
            sums[row] = table[row * width..][..width].iter().fold(T::default(), |sum, value| sum + *value) * factor;
            SUMS.fetch_add(1, Relaxed);
        }
    }
}
instances!(row_sums::<f32>, row_sums::<i64>);

kernel! {
    pub fn wave(thread: Thread, heights: &mut [f32]) {
        heights[thread.index()] = math::sin(thread.index() as u32 as f32 * STEP.get());
    }
}
