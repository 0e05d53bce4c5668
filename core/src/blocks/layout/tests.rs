use super::{Normalised, Runs, Statistics};
use crate::{Error, Indexed, Layout, Strided, Vector};

fn numbers(statistics: crate::Result<Statistics>) -> crate::Result<[u64; 6]> {
    statistics.map(|it| [it.pieces, it.least, it.greatest, it.total, it.lowest, it.highest])
}

#[test]
fn statistics_pass_over_empty_pieces() {
    let vector = Vector([20..25, 0..0, 3..5, usize::MAX..usize::MAX, 4..13]);
    assert_eq!(numbers(vector.statistics()), Ok([3, 2, 9, 16, 3, 24]));
    let indexed = Indexed { starts: [9, 2, 30], len: 4 };
    assert_eq!(numbers(indexed.statistics()), Ok([3, 4, 4, 12, 2, 33]));
    let strided = Strided::new(50, &[(3, -20), (1, isize::MAX), (4, 2)]);
    assert_eq!(numbers(strided.statistics()), Ok([12, 1, 1, 12, 10, 56]));
    assert_eq!(numbers(Strided::new(7, &[]).statistics()), Ok([1, 1, 1, 1, 7, 7]));
    for empty in [
        Vector([]).statistics(),
        Vector([9..9, 4..4]).statistics(),
        Indexed { starts: [], len: usize::MAX }.statistics(),
        Indexed { starts: [usize::MAX], len: 0 }.statistics(),
        Strided::new(usize::MAX, &[(usize::MAX, -9), (0, 1)]).statistics(),
    ] {
        assert_eq!(numbers(empty), Ok([0; 6]));
    }
}

#[test]
#[cfg(target_pointer_width = "64")]
fn statistics_that_overflow_are_errors() {
    for bad in [
        Vector([0..usize::MAX, 0..1]).statistics(),
        Indexed { starts: [usize::MAX], len: 2 }.statistics(),
        Indexed { starts: [0; 4], len: 1 << 62 }.statistics(),
        Strided::new(1, &[(3, -1)]).statistics(),
        Strided::new(0, &[(5, 1 << 62)]).statistics(),
        Strided::new(0, &[(1 << 32, 0), (1 << 32, 0)]).statistics(),
    ] {
        assert_eq!(bad, Err(Error::OutOfBounds));
    }
}

/// A start and dimensions, the slowest first.
type Given<'a> = (usize, &'a [(usize, isize)]);

/// Elements are bytes here. The remote start is expected within the bounding extent.
#[track_caller]
fn assert_normalises(given: [Given<'_>; 2], runs: [u64; 2], expected: [Given<'_>; 2]) {
    let given = given.map(|(start, dimensions)| Strided::new(start, dimensions));
    let [remote, local] = given.each_ref().map(|it| it.runs(1).unwrap().unwrap());
    let mut normal = Normalised::new(remote, local);
    normal.check([1000; 2], 1, false).unwrap();
    for (at, side) in [normal.remote, normal.local].into_iter().enumerate() {
        let Runs::Strided(descriptor) = side else { panic!("it is no list") };
        assert_eq!((descriptor.start as usize, descriptor.len), (expected[at].0, runs[at]));
        let found = descriptor.dimensions.iter().rev();
        assert!(found.map(|it| (it.count as _, it.stride as _)).eq(expected[at].1.iter().copied()));
    }
    assert_eq!(normal.is_degenerate(), expected.iter().all(|it| it.1.is_empty()));
}

#[test]
fn count_one_dimensions_are_dropped() {
    let given: [Given<'_>; 2] = [(5, &[(1, 99), (3, 4), (1, -7)]), (2, &[(3, 2), (1, 0)])];
    assert_normalises(given, [1; 2], [(0, &[(3, 4)]), (2, &[(3, 2)])]);
}

#[test]
fn remote_strides_become_positive_and_ascend() {
    let given: [Given<'_>; 2] = [(9, &[(3, -2), (4, 10)]), (0, &[(3, 20), (4, 3)])];
    assert_normalises(given, [1; 2], [(0, &[(4, 10), (3, 2)]), (40, &[(4, 3), (3, -20)])]);
}

#[test]
fn dimensions_fold_and_merge_only_where_both_sides_allow() {
    let remote: Given<'_> = (0, &[(2, 30), (3, 10), (4, 1)]);
    let merging: Given<'_> = (0, &[(2, 15), (3, 5), (4, 1)]);
    assert_normalises([remote, merging], [4; 2], [(0, &[(6, 10)]), (0, &[(6, 5)])]);
    let apart: Given<'_> = (0, &[(2, 50), (3, 9), (4, 2)]);
    assert_normalises([remote, apart], [1; 2], [remote, apart]);
}

#[test]
fn a_contiguous_side_takes_the_counts_of_the_other() {
    let given: [Given<'_>; 2] = [(0, &[(3, 2), (4, 10)]), (7, &[(12, 1)])];
    assert_normalises(given, [1; 2], [(0, &[(4, 10), (3, 2)]), (7, &[(4, 1), (3, 4)])]);
}

#[test]
fn sides_with_other_counts_are_simplified_apart() {
    let given: [Given<'_>; 2] = [(0, &[(2, 10), (3, 1)]), (0, &[(3, 10), (2, 5)])];
    assert_normalises(given, [3, 1], [(0, &[(2, 10)]), (0, &[(6, 5)])]);
}

#[test]
fn the_same_turn_of_both_sides_is_one_run() {
    let turned = [(3, -1), (4, 3)];
    assert_normalises([(2, &turned), (8, &turned)], [12; 2], [(0, &[]), (6, &[])]);
}
