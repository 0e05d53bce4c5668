//! Word-sized puts, gets, signals and atomics, by the portable kernels.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use loom::sync::atomic::AtomicU64;
use standpipe_core::internal::copy::{Change, Fences, SharedBytes, Update};

use crate::support::explore::{explore, race};

/// Sets a word to one.
type Write = fn(&Fences, SharedBytes<'_>);
type Read = fn(&Fences, SharedBytes<'_>) -> u64;

const ONE: [u8; 8] = 1_u64.to_le_bytes();

fn bytes(word: &AtomicU64) -> SharedBytes<'_> {
    // SAFETY: under loom the kernels take each word for an `AtomicU64`, which has eight bytes.
    unsafe { SharedBytes::new(NonNull::from(word).cast(), size_of::<u64>()) }
}

fn put(fences: &Fences, word: SharedBytes<'_>) {
    fences.put(word, &ONE);
}

fn put_unflushed(_: &Fences, word: SharedBytes<'_>) {
    word.write(&ONE);
}

fn put_and_fence(fences: &Fences, word: SharedBytes<'_>) {
    word.write(&ONE);
    fences.release();
}

fn put_and_flush(fences: &Fences, word: SharedBytes<'_>) {
    word.write(&ONE);
    fences.flush();
}

fn signal(fences: &Fences, word: SharedBytes<'_>) {
    fences.signal(word.word().unwrap(), Update::unsigned(Change::Add, 1));
}

fn add(fences: &Fences, word: SharedBytes<'_>) {
    fences.update(word.word().unwrap(), Update::unsigned(Change::Add, 1));
}

fn get(fences: &Fences, word: SharedBytes<'_>) -> u64 {
    let mut value = [0; 8];
    fences.get(word, &mut value);
    u64::from_le_bytes(value)
}

fn atomic_get(fences: &Fences, word: SharedBytes<'_>) -> u64 {
    fences.update(word.word().unwrap(), Update::unsigned(Change::Get, 0))
}

fn fetch_or(fences: &Fences, word: SharedBytes<'_>) -> u64 {
    fences.update(word.word().unwrap(), Update::unsigned(Change::Or, 0))
}

/// Whoever sees the flag sees the data that was written before it.
fn message_passing(write_data: Write, write_flag: Write, read_flag: Read) {
    explore(4, move || {
        let [data, flag] = [0; 2].map(AtomicU64::new);
        let mut seen = [0; 2];
        race([
            &mut || {
                let fences = Fences::default();
                write_data(&fences, bytes(&data));
                write_flag(&fences, bytes(&flag));
            },
            &mut || {
                let fences = Fences::default();
                seen = [read_flag(&fences, bytes(&flag)), get(&fences, bytes(&data))];
            },
        ]);

        assert_ne!(seen, [1, 0], "the flag overtook its data");
    });
}

/// Of two that each write a word and then read the other's, one sees the other's write.
fn store_buffering(write: Write, read: Read) {
    explore(4, move || {
        let words = [0; 2].map(AtomicU64::new);
        let take_turn = |own: usize| {
            let fences = Fences::default();
            write(&fences, bytes(&words[own]));
            read(&fences, bytes(&words[1 - own]))
        };
        let (mut first, mut second) = (0, 0);
        race([&mut || first = take_turn(0), &mut || second = take_turn(1)]);

        assert_ne!([first, second], [0, 0], "both reads passed their writes");
    });
}

#[test]
fn a_put_stays_behind_a_completed_put() {
    message_passing(put, put_unflushed, get);
}

#[test]
fn a_put_stays_behind_a_fence() {
    message_passing(put_and_fence, put_unflushed, get);
}

#[test]
fn a_signal_stays_behind_its_data() {
    message_passing(put_unflushed, signal, get);
}

#[test]
fn an_atomic_stays_behind_a_completed_put() {
    message_passing(put, add, fetch_or);
}

#[test]
fn a_put_stays_behind_an_atomic() {
    message_passing(add, put_unflushed, atomic_get);
}

#[test]
fn a_get_stays_behind_a_completed_put() {
    store_buffering(put, get);
}

#[test]
fn a_get_stays_behind_a_flush() {
    store_buffering(put_and_flush, get);
}

#[test]
fn a_get_stays_behind_a_signal() {
    store_buffering(signal, get);
}

#[test]
fn a_get_stays_behind_an_atomic() {
    store_buffering(add, get);
}

#[test]
fn an_atomic_get_stays_behind_a_completed_put() {
    store_buffering(put, atomic_get);
}
