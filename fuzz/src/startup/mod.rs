//! What a rank reads before its job runs.

pub mod cluster;
pub mod pmi;
pub mod settings;

use fastrand::Rng;

/// Numbers at the edges of their types, and whatever else parts or ends a value.
const WORDS: &str = "0|1|3|-1|65536|4294967296|9223372036854775808|18446744073709551615|\
                     18446744073709551616|1e19|1e-9|inf|.|K|G|E|x|×|m|=|+| |\n|\0|none";

/// Replaces a value, a few bytes or none by one of those.
pub fn mutate_text(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let word = rng.choice(Vec::from_iter(WORDS.split('|'))).unwrap_or_default();
    let values = (0..input.len()).filter(|&at| input[at] == b'=').map(|at| at + 1);
    let (start, len) = match rng.choice(Vec::from_iter(values)).filter(|_| rng.bool()) {
        Some(at) => (at, input[at..].iter().take_while(|it| it.is_ascii_graphic()).count()),
        None => (rng.usize(..=input.len()), rng.usize(0..4)),
    };
    [&input[..start], word.as_bytes(), input.get(start + len..).unwrap_or_default()].concat()
}
