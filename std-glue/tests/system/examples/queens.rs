//! The work-stealing queue.

use super::*;

/// The solutions, and the boards that were stolen.
fn solve(command: &mut Command) -> [u64; 2] {
    let outcome = run(command).succeeded();
    let mut numbers = outcome.text().split(' ').filter_map(|word| word.parse().ok());
    [(); 2].map(|()| numbers.next().unwrap())
}

#[test]
fn any_number_of_ranks_finds_every_solution_once() {
    let counts = every_way("queens", "--size 11").into_iter().map(|mut way| solve(&mut way));
    let (solutions, stolen): (Vec<_>, Vec<_>) = counts.map(<(u64, u64)>::from).unzip();
    assert!(solutions.iter().all(|&found| found == 2680), "{solutions:?}");
    assert!(stolen.iter().any(|&boards| boards != 0));
}

#[test]
fn boards_with_too_little_work_to_share_are_solved_too() {
    for (size, solutions) in [(1, 1), (2, 0), (3, 0), (4, 2)] {
        assert_eq!(solve(&mut example("queens", &format!("-n 3 --size {size}")))[0], solutions);
    }
}
