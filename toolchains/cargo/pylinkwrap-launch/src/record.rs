//! Writes the records by which both compilations describe their kernels to pylinkwrap.
//!
//! pylinkwrap's `formats/stored/rust_records.py` has the layout.

use crate::parameters::Layout;

/// One record in the section `pylinkwrap_rust`: its fields as text, and the kernel or static that it describes.
#[repr(C)]
pub struct Record {
    pub text: *const u8,
    pub target: *const (),
}

// SAFETY: a record is never written, and only the link reads it.
unsafe impl Sync for Record {}

/// A record's fields, put together at compile time.
pub struct Text {
    bytes: [u8; 8192],
    pub len: usize,
}

impl Text {
    pub const EMPTY: Text = Text { bytes: [0; _], len: 0 };

    /// Starts a record of that kind, in version 1 of the format.
    pub const fn new(kind: &str) -> Text {
        Text::EMPTY.field("1").field(kind)
    }

    /// Appends a field of text.
    pub const fn field(self, text: &str) -> Text {
        self.bytes(text.as_bytes()).bytes(b"\x1f")
    }

    /// Appends a field with a decimal number.
    pub const fn number(self, number: u64) -> Text {
        self.digits(number).field("")
    }

    /// Appends four fields for each of a kernel's parameters.
    pub const fn layouts(self, layouts: &[Layout]) -> Text {
        match layouts {
            [] => self,
            [first, rest @ ..] => {
                let named = self.field(first.form).field(first.name);
                named.number(first.size as u64).number(first.alignment as u64).layouts(rest)
            }
        }
    }

    /// Returns the text in `SIZE` bytes, cut or padded so that at least one zero ends it.
    pub const fn cut<const SIZE: usize>(&self) -> [u8; SIZE] {
        let mut bytes = [0; SIZE];
        let len = if self.len < SIZE { self.len } else { SIZE - 1 };
        bytes.split_at_mut(len).0.copy_from_slice(self.bytes.split_at(len).0);
        bytes
    }

    const fn digits(self, number: u64) -> Text {
        let start = if number < 10 { self } else { self.digits(number / 10) };
        start.bytes(&[b'0' + (number % 10) as u8])
    }

    const fn bytes(mut self, more: &[u8]) -> Text {
        self.bytes.split_at_mut(self.len).1.split_at_mut(more.len()).0.copy_from_slice(more);
        self.len += more.len();
        self
    }
}

/// Returns the FNV-1a hash of the texts.
pub const fn digest(texts: &[&str]) -> u64 {
    let mut state = 0xcbf29ce484222325_u64;
    let mut number = 0;
    while number < texts.len() {
        let bytes = texts[number].as_bytes();
        let mut at = 0;
        while at < bytes.len() {
            state = (state ^ bytes[at] as u64).wrapping_mul(0x100000001b3);
            at += 1;
        }
        number += 1;
    }
    state
}

/// Hashes these tokens together with their place in the source and the package's version.
///
/// The host's and the device's compilation get the same number, by which the link pairs their records.
#[doc(hidden)]
#[macro_export]
macro_rules! __place {
    ($($words:tt)*) => {
        $crate::record::digest(&[
            match ::core::option_env!("CARGO_PKG_NAME") { ::core::option::Option::Some(name) => name, _ => "" },
            match ::core::option_env!("CARGO_PKG_VERSION") { ::core::option::Option::Some(version) => version, _ => "" },
            ::core::concat!(::core::module_path!(), ":", ::core::line!(), ":", ::core::column!(), ":"),
            ::core::stringify!($($words)*),
        ])
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __record {
    ($text:expr, $target:expr) => {
        const _: () = {
            const __TEXT: $crate::record::Text = $text;
            const __BYTES: &[u8; __TEXT.len + 1] = &__TEXT.cut();
            #[used]
            #[cfg_attr(
                not(any(target_vendor = "apple", target_family = "wasm")),
                unsafe(link_section = "pylinkwrap_rust")
            )]
            static __RECORD: $crate::record::Record =
                $crate::record::Record { text: __BYTES.as_ptr(), target: $target };
        };
    };
}
