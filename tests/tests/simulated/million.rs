//! One real rank of a job of 2^20, on a made-up platform that counts what it is asked.
//!
//! The link is a mirror: each frame to a peer comes back as that peer's own.
#![allow(unsafe_code)]

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use standpipe_core::port::{
    AtomicU32, Bell, Envelope, Lane, Link, Loan, MAX_RANKS, Neighbours, Placement, Platform, Reach,
    Reasons, Route, Setup, Suite,
};
use standpipe_core::reduce::Sum;
use standpipe_core::{Client, Context, Endpoint, Error, Life, Limits, Message, Presence};

const RANKS: usize = 1 << 20;
const CONTEXTS: usize = 8;
const OWN: usize = 700_001;
/// The one other rank whose segment is mapped.
const MAPPED: usize = 900_000;
const NOTE: Message<u64> = Message::new(1);

/// One call for each thousand ranks, and less than a byte for each rank.
const MOST_CALLS: usize = 1000;
const MOST_BYTES: usize = 768 << 10;

/// Zeroed pages that take memory once they are touched.
struct Pages(NonNull<u8>, usize);

// SAFETY: the pages belong to no thread.
unsafe impl Sync for Pages {}

impl Pages {
    fn new(len: usize) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the mapping is new.
        let start = unsafe {
            let start =
                libc::mmap(ptr::null_mut(), len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            assert_ne!(start, libc::MAP_FAILED);
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE);
            start
        };
        Self(NonNull::new(start.cast()).unwrap(), len)
    }

    /// The pages that have been touched, at 4 KiB each.
    fn touched(&self) -> usize {
        let mut pages = vec![0_u8; self.1.div_ceil(4096)];
        // SAFETY: there is a byte for each page.
        assert_eq!(unsafe { libc::mincore(self.0.as_ptr().cast(), self.1, pages.as_mut_ptr()) }, 0);
        4096 * pages.iter().filter(|&&page| page & 1 != 0).count()
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing borrows it.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.1) };
    }
}

/// Each rank has a host to itself. Rings join this rank's contexts.
struct World {
    setup: Setup,
    halves: Pages,
    segment: Pages,
    bells: [(AtomicU32, [AtomicU32; CONTEXTS.div_ceil(32)]); CONTEXTS],
    changed: Mutex<BTreeMap<usize, Presence>>,
    /// The questions about some rank or endpoint.
    calls: AtomicUsize,
    /// The looks at the clock.
    looks: AtomicUsize,
}

impl World {
    fn new() -> Self {
        let mut limits = Limits::SMALL;
        (limits.contexts, limits.descriptors, limits.teams) = (CONTEXTS, 16, 8);
        (limits.segment, limits.allocations, limits.exposures) = (4096, 4, 4);
        let mut setup = Setup::new(OWN, RANKS, limits);
        (setup.keep_going, setup.timeout) = (true, Some(Duration::from_secs(1)));
        Self {
            setup,
            halves: Pages::new(CONTEXTS * CONTEXTS * limits.geometry().unwrap().half_bytes()),
            segment: Pages::new(2 * 4096),
            bells: std::array::from_fn(|_| Default::default()),
            changed: Mutex::default(),
            calls: 0.into(),
            looks: 0.into(),
        }
    }

    fn counted<T>(&self, answer: T) -> T {
        self.calls.fetch_add(1, Relaxed);
        answer
    }

    fn announce(&self, rank: usize, life: Life, epoch: u32) {
        self.changed.lock().unwrap().insert(rank, Presence { life, epoch });
        (0..CONTEXTS).for_each(|context| _ = self.bell(context * RANKS).ring(Reasons::PRESENCE));
    }
}

// SAFETY: each direction of each pair of contexts, and each of the two segments, has zeroed pages of
// its own. Neither of those ranks restarts.
unsafe impl Platform for World {
    fn route(&self, from: usize, to: usize, _: u32) -> Route {
        if self.counted(to % RANKS != OWN) {
            return Route::Link;
        }
        let bytes = self.halves.1 / (CONTEXTS * CONTEXTS);
        // SAFETY: there is a half for each pair.
        let half = |from, to| unsafe { self.halves.0.add((from * CONTEXTS + to) * bytes) };
        let (from, to) = (from / RANKS, to / RANKS);
        Route::Rings { outgoing: half(from, to), incoming: half(to, from) }
    }

    fn bell(&self, endpoint: usize) -> Bell<'_> {
        let (state, callers) = &self.bells[endpoint / RANKS];
        Bell::new(state, callers)
    }

    fn call(&self, from: usize, to: usize) {
        _ = self.bell(to).call(from / RANKS);
    }

    fn caller(&self, bit: usize) -> usize {
        self.setup.endpoint(OWN, bit)
    }

    fn next_mapped(&self, from: usize) -> Option<usize> {
        self.counted([OWN, MAPPED].into_iter().find(|&rank| rank >= from))
    }

    fn segment(&self, rank: usize) -> Option<NonNull<u8>> {
        let index = self.counted([OWN, MAPPED].iter().position(|&it| it == rank))?;
        // SAFETY: there is a page for each.
        Some(unsafe { self.segment.0.add(index * 4096) })
    }

    /// Each look takes a microsecond.
    fn now(&self) -> u64 {
        self.looks.fetch_add(1, Relaxed) as u64 * 1000
    }

    fn neighbours(&self) -> Option<&dyn Neighbours> {
        Some(self)
    }

    fn presence(&self, rank: usize) -> Presence {
        self.counted(self.changed.lock().unwrap().get(&rank).copied().unwrap_or_default())
    }

    fn next_changed(&self, from: usize) -> Option<usize> {
        self.counted(self.changed.lock().unwrap().range(from..).next().map(|(&rank, _)| rank))
    }

    fn leave(&self, life: Life) {
        self.announce(OWN, life, 0);
    }

    fn abort(&self, status: u8) -> ! {
        panic!("aborted with status {status}")
    }
}

// SAFETY: it has no table, and reaches no memory.
unsafe impl Neighbours for World {
    fn registration_table(&self, _: usize) -> Option<NonNull<u8>> {
        self.counted(None)
    }

    fn first_on_host(&self, rank: usize) -> usize {
        self.counted(rank)
    }

    fn placement(&self) -> Option<&dyn Placement> {
        Some(self)
    }

    fn reach(&self, _: usize, _: u64) -> Reach {
        Reach::None
    }

    fn has_ended(&self, _: usize) -> bool {
        false
    }

    unsafe fn write(&self, _: usize, _: u64, _: &[u8]) -> bool {
        false
    }

    unsafe fn read(&self, _: usize, _: u64, _: &mut [u8]) -> bool {
        false
    }
}

impl Placement for World {
    fn hosts(&self) -> usize {
        RANKS
    }

    fn host_of(&self, rank: usize) -> usize {
        self.counted(rank)
    }

    fn first_position(&self, host: usize) -> usize {
        self.counted(host)
    }

    fn position_of(&self, rank: usize) -> usize {
        self.counted(rank)
    }

    fn rank_at(&self, position: usize) -> usize {
        self.counted(position)
    }
}

#[derive(Default)]
struct Traffic {
    /// The frames that are on their way back.
    frames: VecDeque<(Envelope, Vec<u8>)>,
    /// Frames go to `kept` instead.
    is_silent: bool,
    kept: Vec<(Envelope, Vec<u8>)>,
    parted: Vec<usize>,
}

struct Mirror(Arc<Mutex<Traffic>>, Vec<u64>);

impl Link for Mirror {
    fn has_room(&mut self, _: usize, _: Lane, _: usize) -> bool {
        true
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.1)
    }

    fn commit(&mut self, envelope: Envelope) {
        let [ours, theirs] = envelope.epochs;
        let bytes = self.buffer(envelope)[..envelope.len].to_vec();
        let frame = (Envelope { epochs: [theirs, ours], ..envelope }, bytes);
        let mut traffic = self.0.lock().unwrap();
        if traffic.is_silent { traffic.kept.push(frame) } else { traffic.frames.push_back(frame) }
    }

    fn part(&mut self, peer: usize, _: Presence) {
        self.0.lock().unwrap().parted.push(peer);
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        let traffic = self.0.lock().unwrap();
        let (envelope, bytes) = traffic.frames.front()?;
        into[..bytes.len()].copy_from_slice(bytes);
        Some((*envelope, None))
    }

    fn release(&mut self, _: Envelope) {
        self.0.lock().unwrap().frames.pop_front();
    }

    fn has_frames_from(&mut self, peer: usize) -> bool {
        self.0.lock().unwrap().frames.iter().any(|(envelope, _)| envelope.peer == peer)
    }
}

/// A context, whose state is the notes that it has had.
type Cx<'s> = Context<'s, Vec<(Endpoint, u64)>>;

/// Runs the rank's context 0, and holds it to the limits.
fn live(world: &World, life: impl FnOnce(Cx<'_>, &Mutex<Traffic>)) {
    assert_eq!(RANKS, MAX_RANKS);
    let pages = Pages::new(Client::storage_bytes(&world.setup, Suite::FULL));
    // SAFETY: the pages outlive the client, and only it uses them.
    let storage = unsafe {
        NonNull::slice_from_raw_parts(pages.0.cast::<MaybeUninit<u8>>(), pages.1).as_mut()
    };
    // SAFETY: the world follows this set-up, and has no other client.
    let client = unsafe { Client::new(&world.setup, Suite::FULL, storage, world) }.unwrap();
    client
        .on(NOTE, |notes: &mut Vec<(Endpoint, u64)>, token, &note| {
            notes.push((token.source(), note))
        })
        .unwrap();
    let (traffic, mut buffer) = (Arc::default(), [0; 128]);
    let mut mirror = Mirror(Arc::clone(&traffic), vec![0; 128]);
    life(client.context_with_link(0, &mut mirror, &mut buffer, Vec::new()).unwrap(), &traffic);
    drop(client);
    let (calls, bytes) = (world.calls.load(Relaxed), pages.touched());
    println!("{calls} calls; {} KiB touched of {} MiB", bytes >> 10, pages.1 >> 20);
    assert!(calls <= MOST_CALLS && bytes <= MOST_BYTES);
}

fn settle(cx: &mut Cx<'_>) -> Vec<Error> {
    (0..8).filter_map(|_| cx.poll().err()).collect()
}

fn lost(rank: usize) -> Error {
    Error::PeerLost { rank }
}

#[test]
fn a_rank_of_a_million_pays_only_for_the_peers_that_it_uses() {
    live(&World::new(), |mut cx, _| {
        let last = CONTEXTS - 1;
        let peers = [(0, 0), (65_536, 1), (OWN + 1, 0), (RANKS - 1, last)];
        let notes = peers.map(|(rank, context)| (Endpoint { rank, context }, rank as u64));
        notes.iter().for_each(|(peer, note)| cx.send(*peer, NOTE, note).unwrap());
        assert_eq!((settle(&mut cx), &cx.state()[..]), (vec![], &notes[..]));

        let mut other: Cx<'_> = cx.client().context_at(last, Vec::new()).unwrap();
        cx.send(other.endpoint(), NOTE, &7).unwrap();
        assert_eq!((settle(&mut other), &other.state()[..]), (vec![], &[(cx.endpoint(), 7)][..]));

        assert_eq!(cx.world().all_reduce(Sum, 1), Ok(RANKS));
        assert_eq!(cx.client().hosts(), RANKS);
        assert_eq!(cx.client().locate(RANKS - 1).unwrap().host, RANKS - 1);
        let block = cx.alloc::<u64>(1).unwrap();
        cx.put_value(block.on(MAPPED), 9).unwrap();
        assert_eq!(cx.get_value(block.on(MAPPED)), Ok(9));
        assert_eq!(cx.get_value(block.on(OWN)), Ok(0));
        cx.free(block).unwrap();
        cx.client().expose(vec![0_u8; 8]).map(drop).map_err(Error::from).unwrap();
    });
}

#[test]
fn each_loss_among_a_million_is_reported_once_whether_or_not_the_peer_was_used() {
    let world = World::new();
    world.announce(500_000, Life::Lost, 0);
    live(&world, |mut cx, traffic| {
        assert_eq!(settle(&mut cx), [lost(500_000)]);

        let (used, unused) = (RANKS - 1, 9);
        cx.send(used, NOTE, &1).unwrap();
        traffic.lock().unwrap().is_silent = true;
        let put = cx.start_put_value(cx.segment(used).unwrap().slice(0..1), 1).unwrap();
        world.announce(used, Life::Lost, 0);
        world.announce(unused, Life::Lost, 0);
        assert_eq!((settle(&mut cx), cx.state().len()), (vec![lost(unused), lost(used)], 1));
        assert_eq!(cx.wait(put).map_err(Error::from), Err(lost(used)));
        assert_eq!(Vec::from_iter(cx.client().lost_ranks()), [unused, 500_000, used]);
        let other_context = Endpoint { rank: unused, context: CONTEXTS - 1 };
        assert_eq!(cx.send(other_context, NOTE, &1), Err(lost(unused)));
        assert_eq!(traffic.lock().unwrap().parted.len(), 3 * CONTEXTS);
    });
}

#[test]
fn a_far_peer_can_restart_or_be_cut_off() {
    let world = World::new();
    world.announce(3, Life::Alive, 1);
    live(&world, |mut cx, traffic| {
        cx.send(3, NOTE, &1).unwrap();
        assert_eq!(traffic.lock().unwrap().frames[0].0.epochs, [1, 0]);
        assert_eq!((settle(&mut cx), cx.state().len()), (vec![], 1));
        world.announce(4, Life::Alive, 2);
        assert_eq!(settle(&mut cx), [lost(4)]);
        cx.send(4, NOTE, &1).unwrap();
        assert_eq!((settle(&mut cx), cx.state().len()), (vec![], 2));

        let nonsense = Envelope { peer: 5, lane: Lane::Request, epochs: [0; 2], tag: !0, len: 0 };
        traffic.lock().unwrap().frames.push_back((nonsense, vec![]));
        assert_eq!(settle(&mut cx), [lost(5)]);
        assert_eq!(cx.send(5, NOTE, &1), Err(lost(5)));
    });
}

#[test]
fn a_rank_that_is_out_of_the_job_reaches_none_of_a_million() {
    let world = World::new();
    live(&world, |mut cx, _| {
        let mapped = cx.segment(MAPPED).unwrap().slice(0..1);
        cx.put_value(mapped, 1).unwrap();
        world.announce(OWN, Life::Lost, 0);
        assert_eq!(cx.poll(), Err(lost(OWN)));
        assert_eq!(cx.put_value(mapped, 2), Err(lost(MAPPED)));
        assert_eq!(cx.send(12, NOTE, &1), Err(lost(12)));
    });
}

#[test]
fn a_survivor_among_a_million_hands_a_probe_to_a_few_others() {
    const PROBE: u32 = 0x2400_0000;
    let world = World::new();
    // The first is a partner in the world's tree, and the second would head the upper half.
    let (partner, middle) = (OWN ^ 1, (OWN + 1).midpoint(RANKS));
    [partner, middle].into_iter().for_each(|rank| world.announce(rank, Life::Lost, 0));
    live(&world, |mut cx, traffic| {
        assert_eq!(settle(&mut cx), [lost(partner), lost(middle)]);
        let words = [2 << 12 | 1, (RANKS - OWN - 1) as u32, 0];
        let probe = Envelope { peer: 0, lane: Lane::Request, epochs: [0; 2], tag: PROBE, len: 12 };
        let frames = [(probe, bytemuck::bytes_of(&words).to_vec())].into();
        *traffic.lock().unwrap() = Traffic { frames, is_silent: true, ..Traffic::default() };
        cx.set_timeout(Some(Duration::from_micros(20)));
        assert_eq!(cx.finish().map_err(Error::from), Err(Error::TimedOut));

        // The runs of its children are all the survivors above it.
        let mut end = RANKS;
        let kept = &traffic.lock().unwrap().kept;
        let probes = Vec::from_iter(kept.iter().filter(|(envelope, _)| envelope.tag == PROBE));
        for (Envelope { peer, .. }, bytes) in &probes {
            let [number, count, _]: [u32; 3] = bytemuck::pod_read_unaligned(bytes);
            assert_eq!((number, peer + 1 + count as usize), (words[0], end));
            end = if peer - 1 == middle { middle } else { *peer };
        }
        assert_eq!((end, probes.len()), (OWN + 1, 19));
    });
}
