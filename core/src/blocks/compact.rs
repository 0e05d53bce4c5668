//! Operations whose usual code is large on a microcontroller: the toolchain's 64-bit division and
//! its `memmove` take 2.5 KiB of flash. On a 64-bit processor each is the usual code.

use core::mem;

use super::FAST_PATHS;

/// The quotient and the remainder.
#[inline(always)]
pub fn div_rem(dividend: u64, divisor: u64) -> (u64, u64) {
    if usize::BITS >= u64::BITS {
        return (dividend / divisor, dividend % divisor);
    }
    let quotient = long_division(dividend, divisor);
    (quotient, dividend - quotient * divisor)
}

#[inline(never)]
fn long_division(mut rest: u64, divisor: u64) -> u64 {
    if (rest | divisor) >> 32 == 0 {
        return (rest as u32 / divisor as u32).into();
    }
    let mut quotient = 0;
    for bit in (0..u64::BITS).rev() {
        quotient <<= 1;
        if rest >> bit >= divisor {
            (rest, quotient) = (rest - (divisor << bit), quotient | 1);
        }
    }
    quotient
}

#[cfg_attr(not(target_os = "none"), inline(always))]
#[cfg_attr(target_os = "none", inline(never))]
pub fn checked_mul(one: u64, other: u64) -> Option<u64> {
    one.checked_mul(other)
}

/// Drops the first value and moves the others down. What is left in the last place is of no use.
pub fn shift_out<T: Copy + Default>(all: &mut [T]) {
    if FAST_PATHS && !all.is_empty() {
        return all.copy_within(1.., 0);
    }
    let mut carried = T::default();
    all.iter_mut().rev().for_each(|next| mem::swap(next, &mut carried));
}

/// Swaps two values, of which `low` comes first.
#[inline]
pub fn swap<T>(all: &mut [T], low: usize, high: usize) {
    let (front, back) = all.split_at_mut(high);
    mem::swap(&mut front[low], &mut back[0]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_division_agrees_with_the_processor() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..if cfg!(miri) { 100 } else { 100_000 } {
            let [dividend, divisor] = [0; 2].map(|_| random.u64(..) >> random.u32(..64));
            assert_eq!(long_division(dividend, divisor.max(1)), dividend / divisor.max(1));
        }
    }
}
