//! Grids of ranks, against counting and searching.

use std::collections::VecDeque;

use standpipe_core::{Error, Limit, Torus};

fn grids() -> [Torus; 7] {
    ["1", "5", "4m", "2x3", "4x3mx2", "1mx5x1x3m", "2x2mx3x1x2x3m"].map(|it| it.parse().unwrap())
}

#[test]
fn ranks_count_up_fastest_in_the_first_dimension_and_come_back() {
    assert_eq!(Torus::new(&[4, 3, 2]).unwrap().coordinates(21), Ok([1, 2, 1, 0, 0, 0]));
    for torus in grids() {
        let (ranks, dimensions) = (torus.ranks(), torus.sizes().len());
        for rank in 0..ranks {
            let place = torus.coordinates(rank).unwrap();
            assert_eq!([torus.rank(&place), torus.rank(&place[..dimensions])], [Some(rank); 2]);
            for axis in 0..place.len() {
                let mut outside = place;
                outside[axis] = torus.sizes().get(axis).copied().unwrap_or(1);
                assert_eq!(torus.rank(&outside), None);
            }
        }
        let missing = Error::NoSuchRank { rank: ranks, ranks };
        assert_eq!(torus.coordinates(ranks), Err(missing));
        assert_eq!([torus.distance(0, ranks), torus.distance(ranks, 0)], [Err(missing); 2]);
        assert_eq!([torus.neighbour(ranks, 0, 0), torus.neighbour(0, dimensions, 0)], [None; 2]);
    }
}

#[test]
fn a_neighbour_differs_in_one_coordinate_and_only_a_mesh_has_edges() {
    for torus in grids() {
        for (axis, (&size, &wraps)) in torus.sizes().iter().zip(torus.wraps()).enumerate() {
            for rank in 0..torus.ranks() {
                for steps in (-7..=7).chain([isize::MIN, isize::MAX]) {
                    let mut place = torus.coordinates(rank).unwrap();
                    let moved = place[axis] as i128 + steps as i128;
                    place[axis] = moved.rem_euclid(size as i128) as usize;
                    let expected = (wraps || moved == place[axis] as i128).then_some(place);
                    let found = torus.neighbour(rank, axis, steps);
                    assert_eq!(found.map(|it| torus.coordinates(it).unwrap()), expected, "{torus}");
                }
            }
        }
    }
}

#[test]
fn distance_is_what_a_search_finds() {
    for torus in grids() {
        for start in 0..torus.ranks() {
            let (mut is_seen, mut queue) =
                (vec![false; torus.ranks()], VecDeque::from([(start, 0)]));
            while let Some((rank, steps)) = queue.pop_front() {
                if !std::mem::replace(&mut is_seen[rank], true) {
                    assert_eq!(torus.distance(start, rank), Ok(steps), "{torus}");
                    let near =
                        (0..6).flat_map(|axis| [-1, 1].map(|by| torus.neighbour(rank, axis, by)));
                    queue.extend(near.flatten().map(|next| (next, steps + 1)));
                }
            }
            assert!(!is_seen.contains(&false));
        }
    }
}

/// Every list of sizes that makes `ranks`.
fn products(ranks: usize, dimensions: usize) -> Vec<Vec<usize>> {
    if dimensions == 1 {
        return vec![vec![ranks]];
    }
    let with = |size| {
        products(ranks / size, dimensions - 1)
            .into_iter()
            .map(move |rest| [vec![size], rest].concat())
    };
    (1..=ranks).filter(|&size| ranks.is_multiple_of(size)).flat_map(with).collect()
}

#[test]
fn factoring_gives_the_most_even_sizes() {
    for ranks in 1..=200 {
        for dimensions in 1..=6 {
            let falling =
                products(ranks, dimensions).into_iter().filter(|it| it.iter().rev().is_sorted());
            let best = Torus::new(&falling.min().unwrap());
            assert_eq!(Torus::factor(ranks, dimensions), best);
        }
    }
    const PRIME: usize = 4_294_967_291;
    assert_eq!(Torus::factor(PRIME, 3), Torus::new(&[PRIME, 1, 1]));
    assert_eq!(Torus::factor(1 << 31, 6), Torus::new(&[64, 32, 32, 32, 32, 32]));
}

#[test]
fn text_is_read_as_people_type_it() {
    let expected = Torus::new(&[4, 16, 2]).unwrap().wrapping(&[true, true, false]).unwrap();
    assert_eq!(expected.to_string(), "4x16x2m");
    for text in ["4x16x2m", "4X16X2M", " 4 x 16 x 2 m\n", "4×16×2m", "04x16x2m"] {
        assert_eq!(text.parse(), Ok(expected), "{text:?}");
    }
    let wrong = ["", "x", "4x", "x4", "4xx4", "4 4", "4,4", "4*4", "-4", "2.5", "m", "4mm", "4x0"];
    for text in wrong.into_iter().chain(["65536x65536", "99999999999999999999999"]) {
        assert!(matches!(text.parse::<Torus>(), Err(Error::InvalidSetup(_))), "{text:?}");
    }
}

#[test]
fn limits_are_errors() {
    let too_many = Err(Error::OverLimit { limit: Limit::Axes, asked: 7, most: 6 });
    assert_eq!([Torus::new(&[1; 7]), Torus::factor(8, 7), "1x1x1x1x1x1x1".parse()], [too_many; 3]);
    let largest = Torus::new(&[65_535, 65_537]).unwrap();
    assert_eq!(largest.neighbour(0, 1, -1), Some(65_535 * 65_536));
    for invalid in [
        Torus::new(&[]),
        Torus::new(&[3, 0]),
        Torus::new(&[usize::MAX, 2]),
        Torus::factor(0, 2),
        Torus::factor(1, 0),
        largest.wrapping(&[true]),
        largest.wrapping(&[true; 7]),
    ] {
        assert!(matches!(invalid, Err(Error::InvalidSetup(_))), "{invalid:?}");
    }
}
