//! What reductions combine elements with.

use core::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;

use crate::blocks::erased::Combiner;
use crate::blocks::number::Number;

/// Combines two elements of a reduction: a built-in operator, or any `Fn(T, T) -> T` that is `Copy`
/// and captures at most two words.
///
/// An operator is taken to be associative. Operands meet in an order that depends only on the team:
/// by host, and on a host by rank. So a reduction gives the same bits on every rank, and in every
/// run that has the same ranks on each host. Where a built-in operator gives a NaN, that is the
/// positive quiet one without a payload, on any processor.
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

/// Only a built-in operator defines all of its bits, and so can have other code on other processors.
#[inline]
pub(super) fn combiner<T: Pod, O: Operator<T>>(operator: O) -> Combiner {
    let function = move |first, second| operator.combine(first, second);
    if const { O::CODE != 0 } { Combiner::widest(function) } else { Combiner::new(function) }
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
                first.$method(second).canonical()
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

#[cfg(test)]
mod tests {
    use bytemuck::{cast_slice, cast_slice_mut};

    use super::*;

    /// Each pair of values in turn, so that every one falls in a vector and in the tail of some length.
    fn check<T: Pod>(operator: impl Operator<T>, values: &[T], expected: impl Fn(T, T) -> T) {
        const COUNT: usize = 150;
        let first: [T; COUNT] = core::array::from_fn(|at| values[at % values.len()]);
        let second: [T; COUNT] =
            core::array::from_fn(|at| values[at / values.len() % values.len()]);
        let wanted: [T; COUNT] = core::array::from_fn(|at| expected(first[at], second[at]));
        let portable = Combiner::new(move |first, second| operator.combine(first, second));
        for combiner in [portable, combiner(operator)] {
            for count in 0..=COUNT {
                let [mut own_first, mut own_second, mut apart] = [first, second, first];
                let [firsts, seconds] = [&first, &second].map(|it| cast_slice(&it[..count]));
                combiner.combine(cast_slice_mut(&mut own_first), seconds, false);
                combiner.combine(cast_slice_mut(&mut own_second), firsts, true);
                combiner.combine_into(cast_slice_mut(&mut apart), firsts, seconds);
                for (result, before) in [(own_first, first), (own_second, second), (apart, first)] {
                    let bits = cast_slice::<T, u8>;
                    assert_eq!(bits(&result[..count]), bits(&wanted[..count]), "{count} elements");
                    assert_eq!(bits(&result[count..]), bits(&before[count..]), "past {count}");
                }
            }
        }
    }

    macro_rules! check_floats {
        ($name:ident, $type:ty, $quiet:literal) => {
            #[test]
            fn $name() {
                let [quiet, with_payload, signalling] =
                    [$quiet, $quiet | 5, <$type>::INFINITY.to_bits() | 1].map(<$type>::from_bits);
                let (infinity, tiny) = (<$type>::INFINITY, <$type>::from_bits(1));
                let values = [
                    0.0,
                    -0.0,
                    1.5,
                    -2.0,
                    tiny,
                    infinity,
                    -infinity,
                    -quiet,
                    with_payload,
                    signalling,
                ];
                let settle = |it: $type| if it.is_nan() { quiet } else { it };
                let pick = |first: $type, second: $type, is_second_better: bool| {
                    settle(if is_second_better || first.is_nan() { second } else { first })
                };
                check(Sum, &values, |first, second| settle(first + second));
                check(Product, &values, |first, second| settle(first * second));
                check(Min, &values, |first, second| pick(first, second, second < first));
                check(Max, &values, |first, second| pick(first, second, second > first));
            }
        };
    }

    check_floats!(every_kernel_gives_the_same_bits_of_f32, f32, 0x7FC0_0000);
    check_floats!(every_kernel_gives_the_same_bits_of_f64, f64, 0x7FF8_0000_0000_0000);

    #[test]
    fn kernels_match_a_loop_for_integers_and_closures() {
        check(Sum, &[0, 1, 200, u8::MAX], u8::wrapping_add);
        check(Max, &[i64::MIN, -1, 0, 7, i64::MAX], i64::max);
        check(Product, &[0, 3, 1 << 20, u32::MAX], u32::wrapping_mul);
        let splice = |first: [u8; 3], second: [u8; 3]| [first[0], first[1] ^ second[1], second[2]];
        check(splice, &[[1, 2, 3], [4, 5, 6], [7, 8, 9]], splice);
    }
}
