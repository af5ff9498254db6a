//! Gives each kernel an identity in its type, so that it does not matter by which path a launch names it.
//!
//! On the host its first parameter is `impl ThreadOf<ID>`, where the number stands for its definition. A launch gives it a
//! `Probe` there, from which the compiler infers the number. The rest of the identity is the name of the function's type.

use core::any::{TypeId, type_name};

use crate::grid::Thread;
use crate::parameters::{Parameter, Parameters, for_tuples};
use crate::record::Text;

/// The type of a kernel's first parameter on the host. To call a kernel as an ordinary function, pass a [`Thread`].
pub trait ThreadOf<const ID: u64> {
    #[doc(hidden)]
    fn into_thread(self) -> Thread;
}

impl<const ID: u64> ThreadOf<ID> for Thread {
    fn into_thread(self) -> Thread {
        self
    }
}

pub enum Probe<const ID: u64> {}

impl<const ID: u64> ThreadOf<ID> for Probe<ID> {
    fn into_thread(self) -> Thread {
        match self {}
    }
}

impl Thread {
    /// Waits for all threads of the block, and then sees what they have written. All must reach the same call.
    ///
    /// # Panics
    /// If a block has several threads and the kernel is called as an ordinary function.
    pub fn barrier(&self) {
        assert!(self.grid.threads == [1; 3], "a barrier needs a launch; the CPU device can run one");
    }
}

/// A function that [`kernel!`](crate::kernel) defined, with up to 16 parameters after its thread.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a kernel", note = "define it inside `kernel! {{ … }}`")]
pub trait Kernel<const ID: u64, P>: Copy + 'static {}

macro_rules! tuple {
    ($(($parameter:ident $_:ident))*) => {
        #[diagnostic::do_not_recommend]
        impl<const ID: u64, Function, $($parameter: Parameter),*> Kernel<ID, ($($parameter,)*)> for Function
        where
            Function: Fn(Probe<ID>, $($parameter),*) + Copy + 'static,
        {
        }
    };
}
for_tuples!(tuple);

/// Returns the kernel's name as the device's compilation spells it, without the probe among the generic arguments.
pub(super) fn name_of<const ID: u64, Function>() -> String {
    let probe = type_name::<Probe<ID>>();
    type_name::<Function>().replace(&format!("<{probe}>"), "").replace(&format!(", {probe}"), "")
}

pub const fn describe<const ID: u64, P: Parameters>(place: u64, spelled: &str, _kernel: impl Kernel<ID, P>) -> Text {
    Text::new("kernel").number(place).number(ID).field(spelled).layouts(P::LAYOUTS)
}

/// A type that stands for one use of `launch!` in the source.
pub trait Site {
    const TEXT: &'static str;
}

/// A marker for a launch or a kernel instance, which the link finds in its output and pairs with others by `kernel`.
/// Generic code needs these, because it can have no record of its own.
#[repr(C)]
pub struct Mark {
    start: [u8; 16],
    kernel: TypeId,
    text: [u8; 208],
    end: [u8; 16],
}

impl Mark {
    pub const fn of_instance<const ID: u64, P, Function: Kernel<ID, P>>(place: u64, _kernel: Function) -> Mark {
        Mark::new::<Function>(Text::new("instance").number(place))
    }

    pub(super) const fn of_launch<Function: 'static, Place: Site>() -> Mark {
        Mark::new::<Function>(Text::new("launch").field(Place::TEXT))
    }

    const fn new<Function: 'static>(text: Text) -> Mark {
        Mark {
            start: *b"\xffpylinkwrap mark",
            kernel: TypeId::of::<Function>(),
            text: text.cut(),
            end: *b"\xffend of the mark",
        }
    }
}
