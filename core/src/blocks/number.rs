//! The arithmetic of atomics and reductions.

use core::ops::{Add, Mul, Neg};

use bytemuck::Pod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Unsigned,
    Signed,
    Float,
}

impl Class {
    pub const ALL: [Self; 3] = [Self::Unsigned, Self::Signed, Self::Float];
}

/// An integer of up to 64 bits, `f32` or `f64`. Integers wrap. `min` and `max` pass over a NaN, and
/// keep the first of two zeros.
pub trait Number: Pod + Send + Sync {
    #[doc(hidden)]
    const CLASS: Class;
    #[doc(hidden)]
    const ONE: Self;
    #[doc(hidden)]
    fn sum(self, other: Self) -> Self;
    #[doc(hidden)]
    fn product(self, other: Self) -> Self;
    #[doc(hidden)]
    fn least(self, other: Self) -> Self;
    #[doc(hidden)]
    fn greatest(self, other: Self) -> Self;
    #[doc(hidden)]
    fn negated(self) -> Self;
    /// The same number, with one pattern of bits for every NaN. Arithmetic leaves those bits to the
    /// processor and the compiler.
    #[doc(hidden)]
    #[inline]
    fn canonical(self) -> Self {
        self
    }
}

macro_rules! numbers {
    ($class:ident, $add:ident, $multiply:ident, $negate:ident, $methods:ident: $($type:ty),*) => {$(
        impl Number for $type {
            const CLASS: Class = Class::$class;
            const ONE: Self = 1 as Self;

            #[inline]
            fn sum(self, other: Self) -> Self {
                self.$add(other)
            }

            #[inline]
            fn product(self, other: Self) -> Self {
                self.$multiply(other)
            }

            #[inline]
            fn negated(self) -> Self {
                self.$negate()
            }

            $methods!();
        }
    )*};
}

macro_rules! integer {
    () => {
        #[inline]
        fn least(self, other: Self) -> Self {
            self.min(other)
        }

        #[inline]
        fn greatest(self, other: Self) -> Self {
            self.max(other)
        }
    };
}

// The library's `min` and `max` may give either zero, and either NaN.
macro_rules! float {
    () => {
        #[inline]
        fn least(self, other: Self) -> Self {
            if other < self || self.is_nan() { other } else { self }
        }

        #[inline]
        fn greatest(self, other: Self) -> Self {
            if other > self || self.is_nan() { other } else { self }
        }

        #[inline]
        fn canonical(self) -> Self {
            let quiet = Self::INFINITY.to_bits() | 1 << (Self::MANTISSA_DIGITS - 2);
            Self::from_bits(if self.is_nan() { quiet } else { self.to_bits() })
        }
    };
}

numbers!(Unsigned, wrapping_add, wrapping_mul, wrapping_neg, integer: u8, u16, u32, u64, usize);
numbers!(Signed, wrapping_add, wrapping_mul, wrapping_neg, integer: i8, i16, i32, i64, isize);
numbers!(Float, add, mul, neg, float: f32, f64);
