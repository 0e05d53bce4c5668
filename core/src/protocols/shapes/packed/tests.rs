extern crate std;

use std::vec::Vec;

use bytemuck::cast_slice;
use fastrand::Rng;

use super::{Form, Header, PackedLayout};
use crate::blocks::copy::{Private, SharedBytes};

const ROOM: usize = 64;
const STRIDED: u8 = Form::Strided as u8;
const VECTOR: u8 = Form::Vector as u8;
const INDEXED: u8 = Form::Indexed as u8;

fn frame(len: u32, entries: u32, [run, start]: [u64; 2], list: &[u64]) -> Vec<u64> {
    [&bytemuck::cast::<_, [u64; 3]>(Header { len, entries, run, start }), list].concat()
}

/// Each reads bytes 8, 9, 4 and 5.
fn sound_frames() -> [(u8, Vec<u64>); 3] {
    [
        (STRIDED, frame(4, 1, [2, 8], &[2, -4_i64 as u64])),
        (VECTOR, frame(4, 2, [0; 2], &[8, 2, 4, 2])),
        (INDEXED, frame(4, 2, [2, 0], &[8, 4])),
    ]
}

/// Serves a get from memory whose bytes are their offsets. A layout that is accepted has to work.
fn serve(form: u8, bytes: &[u8], at: u64) -> Option<Vec<u8>> {
    let layout = PackedLayout::read(form, bytes, at, ROOM as u64).filter(|it| it.len() <= 256)?;
    let (mut memory, mut packed) =
        (Vec::from_iter(0..ROOM as u8), std::vec![u8::MAX; layout.len()]);
    assert!(
        layout.exchange(SharedBytes::from(&mut memory[..]), Private::Sink(&mut packed)).is_some()
    );
    assert!(!packed.contains(&u8::MAX));
    Some(packed)
}

#[test]
fn a_sound_one_is_served_and_no_part_of_it_is() {
    for (form, words) in sound_frames() {
        let bytes = cast_slice(&words);
        assert_eq!(serve(form, bytes, 0).as_deref(), Some(&[8, 9, 4, 5][..]));
        (0..bytes.len()).for_each(|len| assert_eq!(serve(form, &bytes[..len], 0), None));
        assert_eq!(serve(3, bytes, 0), None);
    }
}

#[test]
fn each_kind_of_corruption_is_refused() {
    for (form, words, at) in [
        (STRIDED, frame(4, 1, [2, 0], &[2, 63]), 0),
        (STRIDED, frame(4, 1, [2, 3], &[2, -4_i64 as u64]), 0),
        (STRIDED, frame(4, 1, [2, 0], &[2, 4]), 1),
        (STRIDED, frame(4, 1, [2, 0], &[2, 4]), u64::MAX),
        (STRIDED, frame(4, 1, [0, 0], &[2, 4]), 0),
        (STRIDED, frame(4, 1, [2, 0], &[0, 4]), 0),
        (STRIDED, frame(1, 9, [1, 0], &[1; 18]), 0),
        (VECTOR, frame(4, 1, [0; 2], &[61, 4]), 0),
        (VECTOR, frame(4, 1, [0; 2], &[u64::MAX, 4]), 0),
        (VECTOR, frame(4, 1, [0; 2], &[0, 5]), 0),
        (VECTOR, frame(4, u32::MAX, [0; 2], &[0, 4]), 0),
        (INDEXED, frame(4, 2, [2, 0], &[0, 63]), 0),
        (INDEXED, frame(4, 2, [1 << 63 | 2, 0], &[0, 0]), 0),
    ] {
        assert_eq!(serve(form, cast_slice(&words), at), None, "form {form}: {words:?} at {at}");
    }
}

#[test]
fn random_corruption_causes_no_panic() {
    let (mut rng, mut served) = (Rng::with_seed(0), 0);
    let mut value = move || {
        let near = [0, 0, 0, 1 << 32, 1 << 63][rng.usize(..5)];
        u64::wrapping_add_signed(near, rng.i64(-3..9))
    };
    for _ in 0..30_000 {
        for (form, mut words) in sound_frames() {
            words.extend([value(), value()]);
            for _ in 0..=value() % 3 {
                let place = (value() % words.len() as u64) as usize;
                words[place] = value();
            }
            let at = if value() % 2 == 0 { 0 } else { value() };
            served += usize::from(serve(form, cast_slice(&words), at).is_some());
        }
    }
    assert!(served > 1000, "only {served} came as far as the copy");
}
