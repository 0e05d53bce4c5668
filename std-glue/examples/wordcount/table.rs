//! The distributed hash table, and the messages that add to it.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use standpipe::{Client, Context, Error, Message, Stream};

/// A word of any length. Its arguments are the table, and the two halves of its count.
const WORD: Message<Stream> = Message::new(0);

pub type Counts = HashMap<Box<[u8]>, u64>;

#[derive(Clone, Copy)]
pub enum Table {
    /// The words that hash to this rank.
    Owned,
    /// Every word, on rank 0.
    Totals,
}

#[derive(Default)]
pub struct Tables {
    pub owned: Counts,
    pub totals: Counts,
    /// By sender: the pieces so far of a word that is too long for one.
    partial: HashMap<usize, Vec<u8>>,
}

pub fn register(client: &Client<'_>) -> Result<usize, Error> {
    client.on(WORD, |tables: &mut Tables, token, piece| {
        let &[table, low, high] = token.args() else { unreachable!("`send` gives three") };
        let counts =
            if table == Table::Owned as u32 { &mut tables.owned } else { &mut tables.totals };
        let count = u64::from(high) << 32 | u64::from(low);
        if piece.offset == 0 && piece.is_last() {
            return add(counts, piece.bytes, count);
        }
        let word = tables.partial.entry(token.source().rank).or_default();
        word.extend_from_slice(piece.bytes);
        if piece.is_last() {
            add(counts, &std::mem::take(word), count);
        }
    })
}

pub fn add(counts: &mut Counts, word: &[u8], count: u64) {
    match counts.get_mut(word) {
        Some(total) => *total += count,
        None => _ = counts.insert(word.into(), count),
    }
}

/// Adds counts to a table, wherever each word's entry lives.
pub fn send(
    cx: &mut Context<'_, Tables>,
    table: Table,
    mut counts: impl Iterator<Item = (Box<[u8]>, u64)>,
) -> Result<(), Error> {
    // Without a random key, so that every rank finds the same owner.
    let hasher = BuildHasherDefault::<DefaultHasher>::default();
    counts.try_for_each(|(word, count)| {
        let owner = match table {
            Table::Owned => hasher.hash_one(&word) as usize % cx.ranks(),
            Table::Totals => 0,
        };
        cx.send_stream(owner, WORD.with([table as u32, count as u32, (count >> 32) as u32]), &word)
    })
}
