//! The launcher's store of keys, over a connection that the rank's threads take turns on.
//!
//! Its values are short words, so a rank's bytes travel as pieces of base64.

use std::sync::{Arc, Mutex, MutexGuard, TryLockError};
use std::thread;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use super::wire::{Command, LONGEST_REQUEST, Reply, Wire, timed_out};
use crate::cluster::exchange::{Deadline, Round};
use crate::{JobError, Result};

const MAXES: Command = ("get_maxes", "maxes");
const STORE_NAME: Command = ("get_my_kvsname", "my_kvsname");
const PUT: Command = ("put", "put_result");
const GET: Command = ("get", "get_result");

/// Each piece of a value starts with `MORE` or `LAST`.
const MORE: char = '+';
const LAST: char = '.';

/// No key of ours is longer, with its terminator.
const KEY_ROOM: usize = 32;
/// What a put needs beside the store's name and its piece.
const PUT_ROOM: usize = "cmd=put kvsname= key= value=+\n".len() + KEY_ROOM;
const LONGEST_NAME: usize = LONGEST_REQUEST / 2;
/// The census of the largest job, in the least regular placement, is shorter.
const LONGEST_TEXT: usize = 32 << 20;
/// The pause between two tries for the connection.
const RETRY: Duration = Duration::from_micros(100);

pub struct Store {
    /// `None` once the rank has given up the connection.
    wire: Mutex<Option<Wire>>,
    name: String,
    piece_len: usize,
}

impl Store {
    pub fn open(mut wire: Wire, deadline: &dyn Deadline) -> Result<Self> {
        // Both limits count a terminator.
        let maxes = wire.demand(MAXES, "", deadline)?;
        let piece_len = maxes.parse::<usize>("vallen_max")?.saturating_sub(2);
        if piece_len == 0 || maxes.parse::<usize>("keylen_max")? < KEY_ROOM {
            return Err(maxes.fault("leaves too little room"));
        }
        let reply = wire.demand(STORE_NAME, "", deadline)?;
        let name: String = reply.parse("kvsname")?;
        if name.len() > LONGEST_NAME {
            return Err(reply.fault("is too long"));
        }
        let piece_len = piece_len.min(LONGEST_REQUEST - PUT_ROOM - name.len());
        Ok(Self { wire: Mutex::new(Some(wire)), name, piece_len })
    }

    /// Waits for the connection, which another thread may have for longer than this one can wait.
    fn turn(&self, deadline: &dyn Deadline) -> Option<MutexGuard<'_, Option<Wire>>> {
        loop {
            match self.wire.try_lock() {
                Ok(wire) => return Some(wire),
                Err(TryLockError::Poisoned(poisoned)) => return Some(poisoned.into_inner()),
                Err(TryLockError::WouldBlock) => thread::sleep(deadline.next_wait()?.min(RETRY)),
            }
        }
    }

    /// As [`Wire::ask`].
    pub fn ask(
        &self,
        call: Command,
        arguments: &str,
        deadline: &dyn Deadline,
    ) -> Result<Option<Reply>> {
        let Some(mut wire) = self.turn(deadline) else { return Ok(None) };
        let gone = || JobError::Join("this rank has left its launcher".into());
        wire.as_mut().ok_or_else(gone)?.ask(call, arguments, deadline)
    }

    pub fn is_released(&self) -> bool {
        self.wire.try_lock().is_ok_and(|wire| wire.is_none())
    }

    /// Ends this rank's requests, and waits for any reply that is still owed. Returns `false` if the
    /// connection is not free for other requests by the deadline.
    pub fn release(&self, deadline: &dyn Deadline) -> bool {
        let wire = self.turn(deadline);
        wire.is_some_and(|mut wire| wire.take().is_none_or(|mut it| it.settle(deadline).is_ok()))
    }
}

/// The keys of one round. A key can be put only once.
pub struct Keys {
    pub store: Arc<Store>,
    pub round: usize,
}

impl Keys {
    fn ask(
        &self,
        call: Command,
        [rank, piece]: [usize; 2],
        rest: &str,
        deadline: &dyn Deadline,
    ) -> Result<Reply> {
        let Self { store, round } = self;
        let arguments =
            format!(" kvsname={} key=standpipe-{round}-{rank}-{piece}{rest}", store.name);
        store.ask(call, &arguments, deadline)?.ok_or_else(|| timed_out(call))
    }

    pub fn put(&self, rank: usize, bytes: &[u8], deadline: &dyn Deadline) -> Result<()> {
        let text = BASE64.encode(bytes);
        let mut rest = text.as_str();
        for index in 0.. {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.store.piece_len));
            let mark = if rest.is_empty() { LAST } else { MORE };
            self.ask(PUT, [rank, index], &format!(" value={mark}{piece}"), deadline)?.accepted()?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Gives `None` for a rank that has put nothing.
    fn get(&self, rank: usize, deadline: &dyn Deadline) -> Result<Option<Vec<u8>>> {
        let (mut text, mut index) = (String::new(), 0);
        loop {
            let reply = self.ask(GET, [rank, index], "", deadline)?;
            if index == 0 && reply.is_refusal()? {
                return Ok(None);
            }
            let reply = reply.accepted()?;
            let foreign = || reply.fault(&format!("is not what rank {rank} put"));
            let value: String = reply.parse("value")?;
            text += value.strip_prefix([MORE, LAST]).ok_or_else(foreign)?;
            if value.starts_with(LAST) {
                return BASE64.decode(text).map(Some).map_err(|_| foreign());
            }
            if value.len() == 1 || text.len() > LONGEST_TEXT {
                return Err(foreign());
            }
            index += 1;
        }
    }
}

impl Round for Keys {
    fn read(&self, ranks: &[usize], deadline: &dyn Deadline) -> Result<Vec<Option<Vec<u8>>>> {
        ranks.iter().map(|&rank| self.get(rank, deadline)).collect()
    }
}
