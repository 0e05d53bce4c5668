//! An all-gather over PMI-1's store of keys, which MPICH's `mpiexec` and `srun --mpi=pmi2` serve.
//!
//! Flux's RFC 13 specifies the protocol. Its values are short words, so a rank's bytes travel as
//! pieces of base64.

mod relay;
mod wire;

use std::io;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;

use self::wire::{LONGEST_REQUEST, Reply, Wire};
use super::exchange::{Exchange, MOST_BYTES, everyone, missing};
use crate::{JobError, Result};

/// A request, and the reply that it gets.
type Command = (&'static str, &'static str);

const INIT: Command = ("init", "response_to_init");
const MAXES: Command = ("get_maxes", "maxes");
const STORE_NAME: Command = ("get_my_kvsname", "my_kvsname");
const PUT: Command = ("put", "put_result");
const BARRIER: Command = ("barrier_in", "barrier_out");
const GET: Command = ("get", "get_result");
const FINALIZE: Command = ("finalize", "finalize_ack");

/// Each piece of a value starts with `MORE` or `LAST`.
const MORE: char = '+';
const LAST: char = '.';

/// No key of ours is longer, with its terminator.
const KEY_ROOM: usize = 32;
/// What a put needs beside the store's name and its piece.
const PUT_ROOM: usize = "cmd=put kvsname= key= value=+\n".len() + KEY_ROOM;
const LONGEST_STORE_NAME: usize = LONGEST_REQUEST / 2;
const FINALIZE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pmi {
    wire: Wire,
    place: (usize, usize),
    store: String,
    piece_len: usize,
    /// Counts the all-gathers, as a key can be put only once.
    round: usize,
}

impl Pmi {
    pub fn init(socket: UnixStream, place: (usize, usize), deadline: Instant) -> Result<Self> {
        let mut wire = Wire(socket);
        let init = demand(&mut wire, INIT, " pmi_version=1 pmi_subversion=1", deadline)?;
        if init.field("pmi_version").is_some_and(|version| version != "1") {
            return Err(init.fault("is for another version"));
        }
        Self::resume(wire.0, place, deadline)
    }

    /// Takes up a connection on which `init` has been sent already.
    pub(super) fn resume(
        socket: UnixStream,
        place: (usize, usize),
        deadline: Instant,
    ) -> Result<Self> {
        let mut wire = Wire(socket);
        // Both limits count a terminator.
        let maxes = demand(&mut wire, MAXES, "", deadline)?;
        let piece_len = maxes.parse::<usize>("vallen_max")?.saturating_sub(2);
        if piece_len == 0 || maxes.parse::<usize>("keylen_max")? < KEY_ROOM {
            return Err(maxes.fault("leaves too little room"));
        }
        let name = demand(&mut wire, STORE_NAME, "", deadline)?;
        let store: String = name.parse("kvsname")?;
        if store.len() > LONGEST_STORE_NAME {
            return Err(name.fault("is too long"));
        }
        let piece_len = piece_len.min(LONGEST_REQUEST - PUT_ROOM - store.len());
        Ok(Self { wire, place, store, piece_len, round: 0 })
    }

    /// Goes through a relay from now on, and gives the socket for other clients to do so too.
    pub(super) fn start_relay(&mut self) -> io::Result<&UnixStream> {
        self.wire.0 = relay::start(self.wire.0.try_clone()?)?;
        Ok(&self.wire.0)
    }

    /// Has the launcher close the connection. The launcher's reply is ignored.
    pub fn finalize(mut self) {
        let _ = self.wire.ask(FINALIZE, "", Instant::now() + FINALIZE_TIMEOUT);
    }

    fn address(&self, rank: usize, piece: usize) -> String {
        format!(" kvsname={} key=standpipe-{}-{rank}-{piece}", self.store, self.round)
    }

    fn put(&mut self, bytes: &[u8], deadline: Instant) -> Result<()> {
        let text = BASE64.encode(bytes);
        let mut rest = text.as_str();
        for index in 0.. {
            let piece;
            (piece, rest) = rest.split_at(rest.len().min(self.piece_len));
            let mark = if rest.is_empty() { LAST } else { MORE };
            let arguments = format!("{} value={mark}{piece}", self.address(self.place.0, index));
            demand(&mut self.wire, PUT, &arguments, deadline)?;
            if rest.is_empty() {
                break;
            }
        }
        Ok(())
    }

    /// Gives `None` for a rank that has put nothing.
    fn get(&mut self, rank: usize, deadline: Instant) -> Result<Option<Vec<u8>>> {
        let (mut text, mut index) = (String::new(), 0);
        loop {
            let address = self.address(rank, index);
            let reply = self.wire.ask(GET, &address, deadline)?.ok_or_else(|| timed_out(GET))?;
            if reply.is_refusal()? {
                return if index == 0 { Ok(None) } else { Err(reply.fault("is a refusal")) };
            }
            let foreign = || reply.fault(&format!("is not what rank {rank} put"));
            let value: String = reply.parse("value")?;
            text += value.strip_prefix([MORE, LAST]).ok_or_else(foreign)?;
            if value.starts_with(LAST) {
                return BASE64.decode(text).map(Some).map_err(|_| foreign());
            }
            if value.len() == 1 || text.len() > MOST_BYTES {
                return Err(foreign());
            }
            index += 1;
        }
    }
}

impl Exchange for Pmi {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn all_gather(&mut self, own: &[u8], deadline: Instant) -> Result<Vec<Vec<u8>>> {
        let (rank, ranks) = self.place;
        self.round += 1;
        self.put(own, deadline)?;
        // Nothing can be asked during a barrier, and no put shows before its end.
        let barrier = self.wire.ask(BARRIER, "", deadline)?.ok_or_else(|| match ranks {
            2 => missing([1 - rank]),
            _ => JobError::join_timed_out(format!(
                "not all {ranks} ranks arrived in time, and PMI-1 does \
                 not say which; rank {rank} did"
            )),
        })?;
        accept(barrier)?;
        let all: Vec<_> = (0..ranks).map(|rank| self.get(rank, deadline)).collect::<Result<_>>()?;
        everyone(all)
    }
}

fn demand(wire: &mut Wire, call: Command, arguments: &str, deadline: Instant) -> Result<Reply> {
    accept(wire.ask(call, arguments, deadline)?.ok_or_else(|| timed_out(call))?)
}

fn accept(reply: Reply) -> Result<Reply> {
    if reply.is_refusal()? { Err(reply.fault("is a refusal")) } else { Ok(reply) }
}

fn timed_out((command, _): Command) -> JobError {
    JobError::join_timed_out(format!("the launcher did not answer PMI's `{command}` in time"))
}
