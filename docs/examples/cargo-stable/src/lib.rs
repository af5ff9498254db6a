//! The kernels. cargo compiles them for the host, and build.rs for the CPU device.
#![no_std]

use pylinkwrap_launch::{Plain, Thread, instances, kernel};

pub mod first {
    pylinkwrap_launch::kernel! {
        pub fn set(_thread: crate::Thread, pair: &mut [i32]) {
            pair[0] = 1
        }
    }
}

pub mod second {
    pylinkwrap_launch::kernel! {
        pub fn set(_thread: crate::Thread, pair: &mut [i32]) {
            pair[1] = 2
        }
    }
}

kernel! {
    pub fn fill<T: Plain + From<u8>>(_thread: Thread, pair: &mut [T]) {
        pair.fill(T::from(7))
    }
}
instances!(fill::<f32>, fill::<i64>);
