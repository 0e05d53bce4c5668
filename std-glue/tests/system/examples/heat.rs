//! The heat equation on a torus.

use std::fs;
use std::io::Cursor;

use super::*;

/// What it prints, and the rows of its picture.
fn solve(command: &mut Command) -> (String, Vec<Vec<[u8; 3]>>) {
    let mut running = Running::start(command);
    let printed = running.finish().succeeded().text().to_owned();
    assert!(printed.ends_with("the same bits as a serial run\n"), "{printed}");
    let file = fs::read(running.directory.path().join("heat.png")).unwrap();
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut bytes).unwrap().width as usize;
    (printed, bytes.as_chunks().0.chunks(width).map(Vec::from).collect())
}

#[test]
fn any_number_of_ranks_draws_the_same_picture() {
    // Primes divide evenly among no ranks, and seven ranks get one column each of the second.
    for (width, height) in [(53, 37), (7, 2)] {
        let args = format!("--width {width} --height {height} --steps 25");
        let (_, alone) = solve(&mut example("heat", &args));
        assert_eq!((alone[0].len(), alone.len()), (width, height));
        for mut way in every_way("heat", &args) {
            assert!(solve(&mut way).1 == alone, "{way:?}");
        }
    }
}

#[test]
fn the_heat_evens_out() {
    let contrast = |steps| {
        let args = format!("-n 2 --width 20 --height 20 --steps {steps}");
        let pixels = solve(&mut example("heat", &args)).1.concat();
        let reds = || pixels.iter().map(|[red, ..]| red);
        reds().max().unwrap() - reds().min().unwrap()
    };
    let [start, middle, end] = [0, 30, 1000].map(contrast);
    assert!(start > middle && middle > end && end <= 1, "{start}, {middle}, {end}");
}

#[test]
fn the_setting_shapes_the_torus() {
    let on = |torus| {
        let mut heat = example("heat", "-n 6 --width 31 --height 29 --steps 9");
        heat.env("STANDPIPE_TORUS", torus);
        heat
    };
    for (setting, shape) in [("1x6", "1x6 ranks"), ("2mx3m", "2x3 ranks")] {
        assert!(solve(&mut on(setting)).0.contains(shape));
    }
    run(&mut on("2x2")).said(1, &["STANDPIPE_TORUS"]);
}

#[test]
fn bad_arguments_are_named() {
    assert_refuses(
        "heat",
        &[
            ("--width 0", 2, "--width"),
            ("--height 99999", 2, "--height"),
            ("--steps=-1", 2, "--steps"),
            ("-n 0", 1, "rank"),
            ("-n 4 --height 1", 1, "640x1 cells are too few for 2x2 ranks"),
            ("--steps 1 -o missing/heat.png", 1, "cannot write missing/heat.png"),
        ],
    );
}
