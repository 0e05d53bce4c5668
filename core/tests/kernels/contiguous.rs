//! Copies of one range, with a checksum or without, and zeroing.

use std::ops::Range;

use fastrand::Rng;
use standpipe_core::internal::copy::{Row, RowSums, SharedBytes};

use crate::guarded::{End, Guarded};

const UNTOUCHED: u8 = 0xEE;
const LONGEST: usize = (1 << 20) + 77;
const LINE: usize = 64;

struct Bench {
    to: Guarded,
    from: Guarded,
    noise: Vec<u8>,
}

impl Bench {
    fn new() -> Self {
        let mut rng = Rng::with_seed(0);
        let noise = Vec::from_iter((0..LONGEST).map(|_| rng.u8(1..UNTOUCHED)));
        Self { to: Guarded::new(LONGEST + 1024), from: Guarded::new(LONGEST + 1024), noise }
    }

    /// Runs a copy of `len` bytes, with each side at each of its distances from each guard page.
    fn check(&mut self, len: usize, gaps: [Range<usize>; 2], copy: impl Fn(&mut [u8], &mut [u8])) {
        let (data, [to_gaps, from_gaps]) = (&self.noise[..len], gaps);
        for (end, to_gap) in
            End::BOTH.into_iter().flat_map(|end| to_gaps.clone().map(move |gap| (end, gap)))
        {
            let (to, target) = self.to.near(end, to_gap, len);
            let mut expected = vec![UNTOUCHED; to.len()];
            expected[target.clone()].copy_from_slice(data);
            for from_gap in from_gaps.clone() {
                let (from, source) = self.from.near(end, from_gap, len);
                let from = &mut from[source];
                from.copy_from_slice(data);
                to.fill(UNTOUCHED);
                copy(&mut to[target.clone()], from);
                assert!(*to == expected, "{len} bytes, {to_gap} and {from_gap} from the {end:?}");
            }
        }
    }
}

fn check_every_length(copy: impl Fn(&mut [u8], &mut [u8])) {
    let mut bench = Bench::new();
    // The longest take two turns of any kernel's loop, at every alignment.
    (0..=450).for_each(|len| bench.check(len, [0..LINE, 0..16], &copy));
    (4090..4100).for_each(|len| bench.check(len, [0..LINE, 0..2], &copy));
    bench.check(LONGEST, [0..2, 0..2], &copy);
}

#[test]
fn a_write_of_any_length_and_alignment_touches_exactly_its_range() {
    check_every_length(|to, from| SharedBytes::from(to).write(from));
}

#[test]
fn a_read_of_any_length_and_alignment_touches_exactly_its_range() {
    check_every_length(|to, from| SharedBytes::from(from).read(to));
}

#[test]
fn zeroing_touches_exactly_its_range() {
    let mut bench = Bench::new();
    bench.noise.fill(0);
    for len in 0..=260 {
        bench.check(len, [0..LINE, 0..1], |to, _| SharedBytes::from(to).zero());
    }
}

#[test]
fn rows_are_copied_exactly_and_get_the_plain_sums() {
    let start =
        || RowSums { multiplier: 0x9E37_79B5, columns: std::array::from_fn(|at| !at as u32) };
    let mut bench = Bench::new();
    for (rows, is_put) in (0..6).flat_map(|rows| [(rows, true), (rows, false)]) {
        bench.check(rows * size_of::<Row>(), [0..16, 0..16], |to, from| {
            let (mut sums, mut expected) = (start(), start());
            expected.add(from.as_chunks().0);
            if is_put {
                SharedBytes::from(to).write_rows(from.as_chunks().0, &mut sums);
            } else {
                SharedBytes::from(from).read_rows(to.as_chunks_mut().0, &mut sums);
            }
            assert_eq!(sums.columns, expected.columns, "{rows} rows");
        });
    }
}

/// It has the plain `cfg`, so that it does not compile if the build has passed the kernels over.
#[cfg(all(target_arch = "aarch64", target_os = "linux", target_endian = "little", not(miri)))]
#[test]
fn a_copy_between_ranges_that_overlap_moves_the_old_bytes() {
    const FROM: usize = 302;
    let start = &Bench::new().noise[..3 * FROM];
    let (mut memory, mut expected) = (start.to_vec(), start.to_vec());
    for (len, to) in
        (0..FROM - 1).flat_map(|len| (FROM - len - 1..=FROM + len + 1).map(move |to| (len, to)))
    {
        [&mut memory, &mut expected].into_iter().for_each(|it| it.copy_from_slice(start));
        expected.copy_within(FROM..FROM + len, to);
        let base = memory.as_mut_ptr();
        // SAFETY: both ranges are inside the vector.
        unsafe { standpipe_core::internal::copy::aarch64::copy(base.add(to), base.add(FROM), len) };
        assert!(memory == expected, "{len} bytes from {FROM} to {to}");
    }
}
