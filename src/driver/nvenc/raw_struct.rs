//! NVENC's parameter structs, kept as bytes.
//!
//! The bindings make C enums into Rust enums. Several have no zero, and a newer driver may write
//! values that they lack, so no such struct may ever exist as a Rust value or behind a reference.

use std::mem::MaybeUninit;

pub struct RawStruct<T>(Box<MaybeUninit<T>>);

impl<T> RawStruct<T> {
    /// All zero but for the version, with which every one of these structs begins.
    pub fn new(version: u32) -> Self {
        let mut raw_struct = Self(Box::new_zeroed());
        raw_struct.write(|start| start.cast::<u32>(), version);
        raw_struct
    }

    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.0.as_mut_ptr()
    }

    /// Use [`put!`].
    pub fn write<F, V: Copy>(&mut self, field: fn(*mut T) -> *mut F, value: V) {
        const { assert!(size_of::<F>() == size_of::<V>()) };
        // SAFETY: the field lies inside the allocation and has the value's size.
        unsafe { field(self.as_mut_ptr()).cast::<V>().write_unaligned(value) }
    }

    /// Use [`get!`], for integers and pointers only.
    pub fn read<F, V: Copy>(&self, field: fn(*mut T) -> *mut F) -> V {
        const { assert!(size_of::<F>() == size_of::<V>()) };
        // SAFETY: the field lies inside the allocation, all of which is initialised.
        unsafe {
            field(self.0.as_ptr().cast_mut())
                .cast::<V>()
                .read_unaligned()
        }
    }

    /// Use [`put_bits!`].
    pub fn write_bits<F>(
        &mut self,
        field: fn(*mut T) -> *mut F,
        (first, count): (u32, u32),
        value: u32,
    ) {
        let mask = ((1 << count) - 1) << first;
        let word: u32 = self.read(field);
        self.write(field, word & !mask | (value << first) & mask);
    }
}

/// The function from a struct's address to that of one of its fields.
macro_rules! field {
    ($($name:ident).+) => {
        // SAFETY: `RawStruct` passes the address of a whole struct, and nothing is read.
        |raw_struct| unsafe { &raw mut (*raw_struct).$($name).+ }
    };
}

macro_rules! put {
    ($raw_struct:expr, $($($name:ident).+ = $value:expr),+ $(,)?) => {{
        $($raw_struct.write($crate::driver::nvenc::raw_struct::field!($($name).+), $value);)+
    }};
}

macro_rules! get {
    ($raw_struct:expr, $($name:ident).+) => {
        $raw_struct.read($crate::driver::nvenc::raw_struct::field!($($name).+))
    };
}

/// Writes bit fields, each given as its first bit and its width.
macro_rules! put_bits {
    ($raw_struct:expr, $($name:ident).+, $values:expr) => {
        for (bits, value) in $values {
            $raw_struct.write_bits($crate::driver::nvenc::raw_struct::field!($($name).+), bits, u32::from(value));
        }
    };
}

pub(super) use field;
pub(super) use get;
pub(super) use put;
pub(super) use put_bits;
