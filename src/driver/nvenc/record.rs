//! NVENC's parameter structs, kept as bytes.
//!
//! The bindings make C enums into Rust enums. Several have no zero, and a newer driver may write
//! values that they lack, so no such struct may ever exist as a Rust value or behind a reference.

use std::mem::MaybeUninit;

pub struct Record<T>(Box<MaybeUninit<T>>);

impl<T> Record<T> {
    /// All zero but for the version, with which every one of these structs begins.
    pub fn new(version: u32) -> Self {
        let mut record = Self(Box::new_zeroed());
        record.write(|start| start.cast::<u32>(), version);
        record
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
        // SAFETY: `Record` passes the address of a whole struct, and nothing is read.
        |record| unsafe { &raw mut (*record).$($name).+ }
    };
}

macro_rules! put {
    ($record:expr, $($($name:ident).+ = $value:expr),+ $(,)?) => {{
        $($record.write($crate::driver::nvenc::record::field!($($name).+), $value);)+
    }};
}

macro_rules! get {
    ($record:expr, $($name:ident).+) => {
        $record.read($crate::driver::nvenc::record::field!($($name).+))
    };
}

/// Writes bit fields, each given as its first bit and its width.
macro_rules! put_bits {
    ($record:expr, $($name:ident).+, $values:expr) => {
        for (bits, value) in $values {
            $record.write_bits($crate::driver::nvenc::record::field!($($name).+), bits, u32::from(value));
        }
    };
}

pub(super) use field;
pub(super) use get;
pub(super) use put;
pub(super) use put_bits;
