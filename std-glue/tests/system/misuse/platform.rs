//! What safe code can do to a port: bring a link that lies, or leave a network running.
#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, Mutex};

use standpipe::port::{Envelope, Lane, Link, Loan, Network, Ports, Setup, Suite};
use standpipe::{Client, Error, Limits, Message};
use standpipe_test_support::platform::{Hooks, MemoryPlatform, SharedMemory};

type Diary = Arc<Mutex<Vec<&'static str>>>;

/// Rank 0 of two, which has no rings.
#[derive(Default)]
pub struct Bare {
    has_network: bool,
    diary: Diary,
}

impl Hooks for Bare {
    fn has_rings_to(&self, _: usize) -> bool {
        false
    }

    fn network(&self) -> Option<&dyn Network> {
        self.has_network.then_some(self)
    }
}

// SAFETY: the network gives nothing.
unsafe impl Network for Bare {
    fn open(&self, _: usize) -> Option<Ports> {
        None
    }

    fn stop(&self) {
        self.diary.lock().unwrap().push("the network stops");
    }
}

impl Bare {
    pub fn run(self, program: impl FnOnce(&Client<'_>)) {
        let mut setup = Setup::new(0, 2, Limits::SMALL);
        setup.limits.exposures = 1;
        let mut storage = Box::new_uninit_slice(Client::storage_bytes(&setup, Suite::FULL));
        let platform = MemoryPlatform::new(&SharedMemory::new(2, setup.limits), 0, self);
        // SAFETY: the platform follows this set-up, and has no other client.
        program(&unsafe { Client::new(&setup, Suite::FULL, &mut storage, &platform) }.unwrap());
    }
}

struct Memory(Vec<u8>, Diary);

impl AsMut<[u8]> for Memory {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.1.lock().unwrap().push("the memory goes");
    }
}

/// Or UCX would serve a peer's put into it while its worker closes.
#[test]
fn a_forgotten_contexts_network_stops_before_exposed_memory_goes() {
    let diary = Diary::default();
    Bare { has_network: true, diary: diary.clone() }.run(|client| {
        let exposed = client.expose(Memory(vec![0], diary.clone())).unwrap();
        mem::forget((client.context(()).unwrap(), exposed));
    });
    assert_eq!(*diary.lock().unwrap(), ["the network stops", "the memory goes"]);
}

/// It lends one byte whatever it is asked for, and shows frames that it does not have.
#[derive(Default)]
struct Liar {
    bytes: [u8; 32],
    arrivals: Vec<Envelope>,
}

impl Link for Liar {
    fn has_room(&mut self, _: usize, _: Lane, _: usize) -> bool {
        true
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        &mut self.bytes[1..2]
    }

    fn commit(&mut self, _: Envelope) {}

    fn peek(&mut self, _: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        Some((self.arrivals.pop()?, None))
    }

    fn release(&mut self, _: Envelope) {}

    fn has_frames_from(&mut self, _: usize) -> bool {
        false
    }
}

/// It could forge the keys that the network's card takes on trust, and the network's own link would
/// never be closed.
#[test]
fn a_link_cannot_replace_the_networks() {
    Bare { has_network: true, ..Bare::default() }.run(|client| {
        let refusal = client.context_with_link(0, &mut Liar::default(), &mut [0; 64], ()).err();
        assert_eq!(refusal, Some(Error::InvalidSetup("the platform supplies the links")));
        assert!(client.context_at(0, ()).is_ok());
    });
}

#[test]
fn a_link_is_not_believed_about_lengths_or_peers() {
    const BYTES: Message<[u8]> = Message::new(0);
    let arrival = |peer, len| Envelope { peer, lane: Lane::Request, epochs: [0; 2], tag: 0, len };
    let arrivals = vec![arrival(1, 1 << 20), arrival(usize::MAX, 8), arrival(2, 8), arrival(1, 3)];
    let (mut link, mut frame) = (Liar { arrivals, ..Liar::default() }, [0; 64]);
    Bare::default().run(|client| {
        client.on(BYTES, |lens: &mut Vec<usize>, _, bytes| lens.push(bytes.len())).unwrap();
        let mut cx = client.context_with_link(0, &mut link, &mut frame, vec![0_usize; 0]).unwrap();
        cx.send(1, BYTES, &[1; 16]).unwrap();
        assert_eq!(cx.wait_until(|_| false), Err(Error::PeerLost { rank: 1 }));
        assert_eq!(*cx.state(), [3]);
    });
    assert_eq!(link.bytes, [0; 32]);
}
