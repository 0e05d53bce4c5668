//! What reductions combine elements with.

use core::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;

use crate::blocks::number::Number;

/// Combines two elements of a reduction: a built-in operator, or any `Fn(T, T) -> T` that is `Copy`
/// and captures at most two words.
///
/// An operator is taken to be associative. Operands meet in an order that depends only on the team:
/// by host, and on a host by rank. So a reduction gives the same bits on every rank, and in every
/// run that has the same ranks on each host.
pub trait Operator<T: Pod>: Copy + Send + 'static {
    /// Tells the built-in operators apart, so that ranks that disagree get an error.
    #[doc(hidden)]
    const CODE: u8 = 0;

    /// `first` comes from the earlier ranks.
    fn combine(self, first: T, second: T) -> T;
}

impl<T: Pod, F: Fn(T, T) -> T + Copy + Send + 'static> Operator<T> for F {
    #[inline]
    fn combine(self, first: T, second: T) -> T {
        self(first, second)
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident = $code:literal, $method:ident $(, $bound:ident)?;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: Number $(+ $bound<Output = T>)?> Operator<T> for $name {
            const CODE: u8 = $code << 2 | T::CLASS as u8;

            #[inline]
            fn combine(self, first: T, second: T) -> T {
                first.$method(second)
            }
        }
    )*};
}

operators! {
    /// Adds.
    Sum = 1, sum;
    /// Multiplies.
    Product = 2, product;
    /// Keeps the least.
    Min = 3, least;
    /// Keeps the greatest.
    Max = 4, greatest;
    /// Keeps the bits that all integers have.
    And = 5, bitand, BitAnd;
    /// Keeps the bits that any integer has.
    Or = 6, bitor, BitOr;
    /// Keeps the bits that an odd number of integers have.
    Xor = 7, bitxor, BitXor;
}
