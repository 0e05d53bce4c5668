//! Mixed traffic between processes that checks all of its data, and outlives its peers.

use fastrand::Rng;
use standpipe::reduce::Sum;
use standpipe::{
    Context, Domain, Error, Exposed, Job, Message, Op, Ops, Remote, Result, Shape, Stream, Strided,
    Token,
};

/// The sender's memory in its segment, and its exposed memory.
const HELLO: Message<[Remote<u8>; 2]> = Message::new(0);
/// These two are numbered in one sequence for each pair of ranks.
const LETTER: Message<[u8]> = Message::new(1);
const PARCEL: Message<Stream> = Message::new(2);
/// The reply to a letter.
const RECEIPT: Message<()> = Message::new(3);

/// The bytes that each rank has in each memory of each rank, after a word that it counts in.
const PLOT: usize = 48 << 10;
const STEPS: usize = 24;

/// What a rank knows of its dealings with one peer.
#[derive(Clone, Default)]
pub struct Account {
    memory: Option<[Remote<u8>; 2]>,
    added: u64,
    pub sent: u32,
    pub received: u32,
    /// Letters that the peer has not acknowledged.
    pub unanswered: u32,
}

pub struct Traffic<'j> {
    pub cx: Context<'j, Vec<Account>>,
    /// Until one of its collectives has failed.
    pub has_world: bool,
    domain: Option<Domain<u64>>,
    on_loss: fn(usize) -> Result<()>,
    rng: Rng,
    _exposed: Exposed<'j, u64, Vec<u64>>,
}

fn contents(number: u32, offset: usize, len: usize) -> impl Iterator<Item = u8> {
    (offset..offset + len).map(move |at| (number as usize * 7 + at + at / 251) as u8)
}

fn receive(accounts: &mut [Account], token: &Token<'_>, offset: usize, bytes: &[u8], ends: bool) {
    let account = &mut accounts[token.source().rank];
    assert_eq!(token.args(), [account.received], "a message is lost, doubled or out of order");
    assert!(contents(account.received, offset, bytes.len()).eq(bytes.iter().copied()));
    account.received += u32::from(ends);
}

fn register(job: &Job) -> Result<()> {
    job.on(HELLO, |all: &mut Vec<Account>, token, memory| {
        all[token.source().rank].memory = Some(*memory);
    })?;
    job.on(LETTER, |all: &mut Vec<Account>, token, bytes| {
        receive(all, token, 0, bytes, true);
        assert!(matches!(token.reply(RECEIPT, &()), Ok(()) | Err(Error::PeerLost { .. })));
    })?;
    job.on(PARCEL, |all: &mut Vec<Account>, token, piece| {
        receive(all, token, piece.offset as usize, piece.bytes, piece.is_last());
    })?;
    job.on(RECEIPT, |all: &mut Vec<Account>, token, ()| all[token.source().rank].unanswered -= 1)?;
    Ok(())
}

impl<'j> Traffic<'j> {
    /// `on_loss` hears of each `PeerLost`, and decides whether the rank goes on.
    pub fn open(job: &'j Job, on_loss: fn(usize) -> Result<()>) -> Result<Self> {
        register(job)?;
        let mut cx = job.context(vec![Account::default(); job.ranks()])?;
        let words = job.ranks() * (1 + PLOT / 8);
        let exposed = job.expose(vec![0_u64; words]).map_err(Error::from)?;
        let memory = [cx.alloc_local::<u64>(words)?, exposed.remote()].map(Remote::cast);
        let (domain, rng) = (cx.world().domain(Ops::ADD), Rng::with_seed(job.rank() as u64));
        let mut traffic =
            Self { cx, has_world: false, domain: None, on_loss, rng, _exposed: exposed };
        traffic.domain = traffic.outlive(domain)?;
        traffic.has_world = traffic.domain.is_some();
        for rank in 0..job.ranks() {
            let sent = traffic.cx.send(rank, HELLO, &memory);
            traffic.outlive(sent)?;
        }
        Ok(traffic)
    }

    fn outlive<T>(&self, outcome: Result<T, Error>) -> Result<Option<T>> {
        match outcome {
            Err(Error::PeerLost { rank }) => (self.on_loss)(rank).map(|()| None),
            outcome => Ok(Some(outcome?)),
        }
    }

    /// Some operations on random ranks, then a collective. It says whether this round is the last:
    /// if every rank wishes so, or without the world, if this one does.
    pub fn round(&mut self, wishes_to_end: bool) -> Result<bool> {
        for _ in 0..STEPS {
            let rank = self.rng.usize(..self.cx.ranks());
            let outcome = if self.rng.bool() { self.send(rank) } else { self.access(rank) };
            let polled = self.cx.poll();
            self.outlive(outcome)?;
            self.outlive(polled)?;
        }
        if self.has_world {
            let (rank, ranks) = (self.cx.rank(), self.cx.ranks());
            let mut sums = [usize::from(wishes_to_end), rank];
            let outcome = self.cx.world().all_reduce_slice(Sum, &mut sums);
            self.has_world = self.outlive(outcome)?.is_some();
            if self.has_world {
                assert_eq!(sums[1], (0..ranks).sum::<usize>());
                return Ok(sums[0] == ranks);
            }
        }
        Ok(wishes_to_end)
    }

    /// Lengths of every order of magnitude.
    fn len(&mut self, most: usize) -> usize {
        (self.rng.usize(..=most) >> self.rng.u32(..12)).max(1)
    }

    fn send(&mut self, rank: usize) -> Result<(), Error> {
        let (number, medium) = (self.cx.state()[rank].sent, self.cx.client().limits().medium);
        let is_letter = self.rng.u32(..4) != 0;
        let len = self.len(if is_letter { medium } else { PLOT });
        let bytes = Vec::from_iter(contents(number, 0, len));
        self.cx.state_mut()[rank].sent += 1;
        if !is_letter {
            return self.cx.send_stream(rank, PARCEL.with([number]), &bytes);
        }
        self.cx.state_mut()[rank].unanswered += 1;
        self.cx.send(rank, LETTER.with([number]), &bytes)
    }

    fn access(&mut self, rank: usize) -> Result<(), Error> {
        let Some(memory) = self.cx.state()[rank].memory else { return Ok(()) };
        let (len, start) = (self.len(PLOT / 2), self.cx.rank() * (8 + PLOT));
        let plot = memory[self.rng.usize(..2)].slice(start + 8..start + 8 + PLOT);
        let (cx, data) = (&mut self.cx, Vec::from_iter(contents(self.rng.u32(..999), 0, len)));
        let mut found = vec![0; len];
        match (self.rng.u32(..4), self.domain) {
            (0, Some(domain)) => {
                let old = cx.fetch(domain, memory[0].slice(start..).cast(), Op::Inc)?;
                assert_eq!(old, cx.state()[rank].added);
                cx.state_mut()[rank].added += 1;
                return Ok(());
            }
            (1, _) => {
                let every_other = Shape::new(Strided::new(0, &[(len, 2)]), ..);
                cx.put_shaped(plot, &data, every_other)?;
                cx.get_shaped(plot, &mut found, every_other)?;
            }
            (2, _) => {
                let put = cx.start_put(plot, data.clone())?;
                cx.wait(put)?;
                let get = cx.start_get(plot, found)?;
                found = cx.wait(get)?;
            }
            _ => {
                cx.put(plot, &data)?;
                cx.get(plot, &mut found)?;
            }
        }
        assert!(found == data, "{len} bytes came back changed from rank {rank}");
        Ok(())
    }

    /// Finishes, and gives an account for each rank.
    pub fn finish(self) -> Result<Vec<Account>> {
        let own = self.cx.rank();
        self.cx.finish().or_else(|failed| match (failed.error, failed.buffer) {
            (Error::PeerLost { rank }, Some(accounts)) if rank != own => {
                (self.on_loss)(rank).map(|()| accounts)
            }
            (error, _) => Err(error.into()),
        })
    }
}

/// A rank that checks a message and a put from its left neighbour, and prints its place.
pub fn pass_round_the_ring(job: &Job) -> Result<()> {
    const RANK: standpipe::Message<usize> = standpipe::Message::new(0);
    job.on(RANK, |heard: &mut Vec<usize>, _, &rank| heard.push(rank))?;
    let mut cx = job.context(Vec::<usize>::new())?;
    let (rank, ranks) = (job.rank(), job.ranks());
    let (left, right) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let cell = cx.alloc::<usize>(1)?;
    cx.put_value(cell.on(right), rank + 1)?;
    cx.send(right, RANK, &rank)?;
    cx.world().barrier()?;
    assert_eq!(cx.get_value(cell.on(rank))?, left + 1);
    assert_eq!(cx.finish()?, [left]);
    println!("= {rank} of {ranks}");
    Ok(())
}
