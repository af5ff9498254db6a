//! Holds the code that runs on a device before and after a kernel's body.

mod arguments;
#[cfg_attr(any(target_arch = "amdgpu", target_arch = "nvptx64"), path = "gpu.rs")]
#[cfg_attr(not(any(target_arch = "amdgpu", target_arch = "nvptx64")), path = "cpu.rs")]
mod processor;
mod report;

use core::marker::PhantomData;

pub use arguments::Cursor;
pub use processor::{EntryPoint, for_each_thread};

use crate::parameters::Parameters;
use crate::record::Text;

/// What a kernel's first parameter points to. Only its type is used.
pub struct Given<const ID: u64, P>(PhantomData<P>);

/// Returns the record that describes a kernel instance to the link.
///
/// The kernel is given twice: once for its own type, which has its name, and once for the types of its parameters.
pub const fn describe<Kernel: Copy, const ID: u64, P: Parameters>(
    place: u64,
    _kernel: Kernel,
    _typed: EntryPoint<Given<ID, P>>,
) -> Text {
    Text::new("kernel").number(place).number(ID).field(core::any::type_name::<Kernel>()).layouts(P::LAYOUTS)
}

#[doc(hidden)]
#[macro_export]
macro_rules! __instance {
    ($kernel:path) => {
        $crate::__record!(
            $crate::on_device::describe($crate::__place!($kernel), $kernel, $kernel),
            $kernel as *const ()
        );
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define {
    ($head:tt $name:ident $generics:tt [[$($thread:tt)*]: $of_thread:ty, $([$($pattern:tt)*]: $kind:ty,)*]
     { $($records:tt)* } $body:tt) => {
        $crate::__entry_point! {
            $head $name $generics
            (given: *const $crate::on_device::Given<{ $crate::__place!($name) }, ($($kind,)*)>, _: usize) {
                $($records)*
                let body = |thread, mut _cursor: $crate::on_device::Cursor| {
                    let $($thread)*: $of_thread = thread;
                    $(let $($pattern)*: $kind = unsafe { _cursor.take() };)*
                    $body
                };
                unsafe { $crate::on_device::for_each_thread(given.cast(), body) }
            }
        }
    };
}
