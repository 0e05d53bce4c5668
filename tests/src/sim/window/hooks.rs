//! One side's hooks, each of which lets others run.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use standpipe::port::{AtomicU32, Bell, WindowHooks};

use super::machine::{Machine, State};
use super::plan::Neglect;
use crate::sim::world::Turn;

pub struct Hooks {
    pub(super) machine: Arc<Machine>,
    pub(super) side: usize,
}

impl Hooks {
    /// Others run either before the act or after it.
    pub(super) fn step(&self, act: impl FnOnce(&mut State)) {
        let is_late = self.machine.state().rng.bool();
        if is_late {
            self.give_way();
        }
        act(&mut self.machine.state());
        if !is_late {
            self.give_way();
        }
    }

    fn place(&self, words: &[AtomicU32]) -> Range<usize> {
        let mut state = self.machine.state();
        let (place, slot) = (state.view(self.side).place(words), state.rng.usize(..32));
        state.recent[slot] = place.start;
        place
    }

    /// Hooks that count lines from the start of a range, as `cortex-m`'s do, need whole ones.
    fn place_of_lines(&self, lines: &[AtomicU32]) -> Range<usize> {
        let (start, len) = (lines.as_ptr().addr(), size_of_val(lines));
        assert!(
            start.is_multiple_of(64) && len.is_multiple_of(64) && len != 0,
            "a cache hook was given {len} bytes at {start:#x}, which are not whole lines"
        );
        self.place(lines)
    }

    fn neglects(&self, hook: Neglect) -> bool {
        self.machine.plan.neglect == Some((self.side, hook))
    }

    /// What a frame's word at this place is scrambled with.
    fn key(&self, at: usize) -> u32 {
        let lines = self.machine.plan.lines.filter(|_| self.machine.plan.copies_by_hooks);
        lines.map_or(0, |_| (at as u32).wrapping_mul(0x9E37_79B9) | 1)
    }
}

impl WindowHooks for Hooks {
    fn ring(&self) {
        self.step(|state| {
            state.rings[1 - self.side] += 1;
            state.ring(1 - self.side);
        });
    }

    fn abort(&self, status: u8) -> ! {
        panic!("side {} aborted with status {status}", self.side)
    }

    fn now(&self) -> u64 {
        let mut now = 0;
        self.step(|state| now = state.now);
        now
    }

    fn sleep(&self, _context: usize, bell: Bell<'_>, nanoseconds: Option<u64>) -> bool {
        self.give_way();
        bell.state().load(Relaxed) == Bell::ASLEEP && self.machine.sleep(self.side, nanoseconds)
    }

    fn wake(&self, context: usize) {
        self.step(|state| state.wake(2 * context + self.side));
    }

    fn give_way(&self) {
        self.machine.wait(|state| Turn::At(state.after_delay()));
    }

    fn clean(&self, lines: &[AtomicU32]) {
        let (place, is_done) = (self.place_of_lines(lines), !self.neglects(Neglect::Clean));
        if let State { caches: Some(caches), memory, rng, .. } = &mut *self.machine.state() {
            // A plain store shows only if it changes a word. The first is sure to have had one.
            // Without the hook `write`, so is each line of a frame.
            let stored = if self.machine.plan.copies_by_hooks { 1 } else { place.len() };
            caches[self.side].note_store(place.start..place.start + stored);
            // Others may run when only some words have been written back.
            caches[self.side]
                .clean_in_part(place.clone(), memory.words(), || is_done && rng.bool());
        }
        self.step(|state| {
            if let Some(caches) = state.caches.as_mut().filter(|_| is_done) {
                caches[self.side].clean(place, state.memory.words());
            }
        });
    }

    fn invalidate(&self, lines: &[AtomicU32]) {
        let (place, is_done) = (self.place_of_lines(lines), !self.neglects(Neglect::Invalidate));
        self.step(|state| {
            if let Some(caches) = state.caches.as_mut().filter(|_| is_done) {
                caches[self.side].invalidate(place, state.memory.words());
            }
        });
    }

    fn is_ordinary_memory(&self) -> bool {
        self.machine.plan.knows_ordinary[self.side]
    }

    fn write(&self, to: &[AtomicU32], from: &[u32]) {
        assert!(!self.is_ordinary_memory(), "ordinary memory was copied through a hook");
        assert!(from.as_ptr().is_aligned() && from.len() == to.len());
        let place = self.place(to);
        self.step(|state| {
            let mut frame = from.to_vec();
            (state.tamper)(&mut frame);
            for ((to, from), at) in to.iter().zip(frame).zip(place.clone()) {
                to.store(from ^ self.key(at), Relaxed);
            }
            state.caches.iter_mut().for_each(|it| it[self.side].note_store(place.clone()));
        });
    }

    fn read(&self, from: &[AtomicU32], into: &mut [u32]) {
        assert!(into.as_ptr().is_aligned() && from.len() == into.len());
        let (place, is_plain) = (self.place(from), self.neglects(Neglect::Read));
        self.step(|_| {
            for ((into, from), at) in into.iter_mut().zip(from).zip(place) {
                *into = from.load(Relaxed) ^ if is_plain { 0 } else { self.key(at) };
            }
        });
    }
}
