//! An input as a list of things that others do. Any bytes make one.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use fastrand::Rng;
use standpipe_tests::sim::window::edge_value;

/// The 32-bit words at the front of a frame that its headers can take.
const HEADER_WORDS: usize = 24;

/// A target passes over those that mean nothing to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    /// The steps after this wait until the target has nothing to do.
    Pause,
    /// A frame, with the word as its tag.
    Request,
    Reply,
    /// The bytes go to the place that the word names.
    Write,
    /// Every timeout passes.
    Delay,
    /// The target's link runs out of room, or has some again.
    Stall,
    Finish,
    Die,
}

impl Act {
    const ALL: [Self; 8] = {
        use Act::*;
        [Pause, Request, Reply, Write, Delay, Stall, Finish, Die]
    };
}

#[derive(Clone)]
pub struct Step {
    pub act: Act,
    /// Who does it.
    pub rank: u8,
    pub word: u32,
    pub bytes: Vec<u8>,
}

impl Step {
    pub fn new(act: Act, rank: usize, word: u32, bytes: &[u8]) -> Self {
        Self { act, rank: rank as u8, word, bytes: bytes.into() }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Front {
    act: u8,
    rank: u8,
    len: u16,
    word: u32,
}

#[derive(Default)]
pub struct Script {
    /// Picks among the target's set-ups.
    pub scene: [u8; 2],
    pub steps: Vec<Step>,
}

impl Script {
    pub fn read(input: &[u8]) -> Self {
        let Some((&scene, mut rest)) = input.split_first_chunk() else { return Self::default() };
        let mut steps = Vec::new();
        while let Some(front) = rest.split_off(..size_of::<Front>()) {
            let Front { act, rank, len, word } = pod_read_unaligned(front);
            let bytes;
            (bytes, rest) = rest.split_at(rest.len().min(len.into()));
            steps.push(Step::new(
                Act::ALL[act as usize % Act::ALL.len()],
                rank.into(),
                word,
                bytes,
            ));
        }
        Self { scene, steps }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut input = self.scene.to_vec();
        for &Step { act, rank, word, ref bytes } in &self.steps {
            input.extend(bytes_of(&Front { act: act as u8, rank, len: bytes.len() as u16, word }));
            input.extend(bytes);
        }
        input
    }
}

pub fn mutate(rng: &mut Rng, input: &[u8]) -> Vec<u8> {
    let mut script = Script::read(input);
    let steps = &mut script.steps;
    let weighty = (0..steps.len()).filter(|&at| steps[at].act != Act::Pause);
    let Some(at) = rng.choice(Vec::from_iter(weighty)) else { return input.into() };
    let other = rng.usize(..steps.len());
    match rng.u32(0..16) {
        0 => drop(steps.remove(at)),
        1 => steps.insert(other, steps[at].clone()),
        2 => steps.swap(at, other),
        3 => {
            let act = Act::ALL[rng.usize(..Act::ALL.len())];
            steps.insert(other, Step { act, rank: rng.u8(..), ..steps[at].clone() });
        }
        4 => steps[at].word = edge_value(rng, steps[at].word),
        // Another kind, count or protocol.
        5 => steps[at].word ^= rng.u32(1..8) << [16, 24, 28][rng.usize(..3)],
        _ => steps[at].bytes = mutate_bytes(rng, &steps[at].bytes),
    }
    script.to_bytes()
}

/// Changes the length, or a field of 32 or 64 bits.
pub fn mutate_bytes(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let words = bytes.as_chunks_mut().0;
    if words.is_empty() || rng.u32(0..8) == 0 {
        bytes.resize(rng.usize(..bytes.len() + 64), 0);
        return bytes;
    }
    let reach = if rng.u32(0..4) == 0 { words.len() } else { words.len().min(HEADER_WORDS) };
    let at = rng.usize(..reach);
    words[at] = edge_value(rng, u32::from_le_bytes(words[at])).to_le_bytes();
    // Chance seldom fills all 64 bits, and those are the values whose sums overflow.
    if let Some(high) = words.get_mut(at + 1).filter(|_| rng.u32(0..4) == 0) {
        *high = (u32::MAX >> rng.u32(0..2)).to_le_bytes();
    }
    bytes
}
