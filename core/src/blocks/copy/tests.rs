/// Checks a set of kernels against slice copies, at every small length and alignment.
macro_rules! check_kernels {
    ($name:ident, $kernel:ident) => {
        #[test]
        fn $name() {
            use super::$kernel::{load, store, zero};
            let source: [u8; 96] = core::array::from_fn(|index| index as u8 + 1);
            for (at, len) in (0..16).flat_map(|at| (0..=72).map(move |len| (at, len))) {
                let mut expected = [0xEE; 96];
                expected[at..at + len].copy_from_slice(&source[3..3 + len]);
                let (mut shared, mut back) = ([0xEE; 96], [0xEE; 96]);
                // SAFETY: all ranges are inside the arrays.
                unsafe {
                    store(shared.as_mut_ptr().add(at), source.as_ptr().add(3), len);
                    load(back.as_mut_ptr().add(at), shared.as_ptr().add(at), len);
                }
                assert_eq!((shared, back), (expected, expected), "{len} bytes at {at}");
                // SAFETY: as above.
                unsafe { zero(shared.as_mut_ptr().add(at), len) };
                expected[at..at + len].fill(0);
                assert_eq!(shared, expected, "zeroing {len} bytes at {at}");
            }
        }
    };
}

check_kernels!(native_kernels_touch_exactly_their_range, kernel);
#[cfg(target_arch = "x86_64")]
check_kernels!(portable_kernels_touch_exactly_their_range, portable);

#[test]
#[cfg(all(target_arch = "x86_64", not(miri)))]
fn a_streamed_copy_touches_exactly_its_range_even_if_the_two_overlap() {
    extern crate std;
    use super::kernel::{STREAMED_BYTES, store};
    let half = STREAMED_BYTES + 256;
    let start = std::vec::Vec::from_iter(0..251_u8).repeat(2 * half / 251 + 1);
    for (to, from, extra) in [(0, half, 0), (half + 1, 7, 63), (33, half + 5, 100), (70, 3, 9)] {
        let (len, mut expected, mut memory) =
            (STREAMED_BYTES + extra, start.clone(), start.clone());
        expected.copy_within(from..from + len, to);
        let base = memory.as_mut_ptr();
        // SAFETY: both ranges are inside the vector.
        unsafe { store(base.add(to), base.add(from), len) };
        assert!(memory == expected, "{len} bytes from {from} to {to}");
    }
}
