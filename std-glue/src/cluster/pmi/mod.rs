//! An exchange over PMI-1, which MPICH's `mpiexec` and `srun --mpi=pmi2` serve. Flux's RFC 13
//! specifies the protocol.

mod relay;
mod store;
mod wire;

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use self::relay::Relay;
use self::store::{Keys, Store};
use self::wire::{Command, Wire};
use super::directory::Directory;
use super::exchange::{Exchange, Round, missing};
use crate::{JobError, Result};

const INIT: Command = ("init", "response_to_init");
const BARRIER: Command = ("barrier_in", "barrier_out");
const FINALIZE: Command = ("finalize", "finalize_ack");

const FINALIZE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Pmi {
    store: Arc<Store>,
    /// The launcher's socket, or the relay's in its place.
    socket: UnixStream,
    place: (usize, usize),
    round: usize,
}

impl Pmi {
    pub fn init(socket: UnixStream, place: (usize, usize), deadline: Instant) -> Result<Self> {
        let mut wire = Wire::new(socket.try_clone()?);
        let init = wire.demand(INIT, " pmi_version=1 pmi_subversion=1", &deadline)?;
        if init.field("pmi_version").is_some_and(|version| version != "1") {
            return Err(init.fault("is for another version"));
        }
        Self::resume(socket, place, deadline)
    }

    /// Takes up a connection on which `init` has been sent already.
    pub(super) fn resume(
        socket: UnixStream,
        place: (usize, usize),
        deadline: Instant,
    ) -> Result<Self> {
        let store = Arc::new(Store::open(Wire::new(socket.try_clone()?), &deadline)?);
        Ok(Self { store, socket, place, round: 0 })
    }

    /// Gives the socket for this process's other clients. It leads through a relay if `init` has to
    /// be answered here, or if a directory still reads from the launcher.
    pub(super) fn share(
        &mut self,
        answers_init: bool,
        directory: Weak<Directory>,
    ) -> io::Result<&UnixStream> {
        if answers_init || directory.strong_count() != 0 {
            let (launcher, store) = (self.socket.try_clone()?, self.store.clone());
            self.socket = Relay { launcher, store, directory, answers_init }.start()?;
        }
        Ok(&self.socket)
    }

    /// Has the launcher close the connection. The launcher's reply is ignored.
    pub fn finalize(self) {
        let deadline = Instant::now() + FINALIZE_TIMEOUT;
        if self.store.release(&deadline) {
            let _ = Wire::new(self.socket).ask(FINALIZE, "", &deadline);
        }
    }
}

impl Exchange for Pmi {
    fn place(&self) -> (usize, usize) {
        self.place
    }

    fn publish(&mut self, own: &[u8], stride: usize, deadline: Instant) -> Result<Arc<dyn Round>> {
        let (rank, ranks) = self.place;
        self.round += 1;
        let keys = Keys { store: self.store.clone(), round: self.round };
        if rank.is_multiple_of(stride) {
            keys.put(rank, own, &deadline)?;
        }
        // Nothing can be asked during a barrier, and no put shows before its end.
        let barrier = self.store.ask(BARRIER, "", &deadline)?.ok_or_else(|| match ranks {
            2 => missing([1 - rank]),
            _ => JobError::join_timed_out(format!(
                "not all {ranks} ranks arrived in time, and PMI-1 does \
                 not say which; rank {rank} did"
            )),
        })?;
        barrier.accepted()?;
        Ok(Arc::new(keys))
    }
}
