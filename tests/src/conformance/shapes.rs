//! Non-contiguous puts and gets move what a plain loop would, by every algorithm and in every form.

use anyhow::{Context, Result};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fastrand::Rng;
use standpipe::{Algorithm, Counter, Error, Message, Remote, Shape, Strided, Token};

use crate::layouts::{AnyLayout, Side, random_counts};
use crate::mail::{Inbox, Note, OWN, REPLY};
use crate::party::{Cx, Party, pattern};
use crate::paths::Carrier;
use crate::plots::{Plots, assert_bytes, assert_holds};

/// The default, and then each that can be forced.
pub const ALGORITHMS: [Option<Algorithm>; 8] = [
    None,
    Some(Algorithm::Degenerate),
    Some(Algorithm::Neighbour),
    Some(Algorithm::Bounced),
    Some(Algorithm::Pipelined),
    Some(Algorithm::PerPiece),
    Some(Algorithm::AsVector),
    Some(Algorithm::AsIndexed),
];

/// Those that serve any shape and any memory.
pub fn general_algorithms() -> impl Iterator<Item = Option<Algorithm>> + Clone {
    let is_special = |it| matches!(it, Some(Algorithm::Degenerate | Algorithm::Neighbour));
    ALGORITHMS.into_iter().filter(move |&it| !is_special(it))
}

pub type AnyShape<'a> = Shape<'a, AnyLayout, AnyLayout>;

pub fn shape<'a>(remote: &Side, local: &Side, algorithm: Option<Algorithm>) -> AnyShape<'a> {
    let shape = Shape::new(remote.layout(), local.layout());
    algorithm.map_or(shape, |algorithm| shape.by(algorithm))
}

#[derive(Clone, Copy, Debug)]
pub enum Form {
    Blocking,
    Scope,
    Handle,
}

impl Form {
    pub const ALL: [Self; 3] = [Self::Blocking, Self::Scope, Self::Handle];

    pub fn put<T: Pod + Send>(
        self,
        cx: &mut Cx<'_>,
        to: Remote<T>,
        data: &[T],
        shape: AnyShape<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::Blocking => cx.put_shaped(to, data, shape),
            Self::Scope => cx.scope(|scope| scope.put_shaped(to, data, shape)),
            Self::Handle => {
                let handle = cx.start_put_shaped(to, data.to_vec(), shape)?;
                let (mut data, rest) = cx.wait_local(handle)?;
                data.fill(T::zeroed());
                Ok(cx.wait(rest)?)
            }
        }
    }

    pub fn get<T: Pod + Send>(
        self,
        cx: &mut Cx<'_>,
        from: Remote<T>,
        into: &mut [T],
        shape: AnyShape<'_>,
    ) -> Result<(), Error> {
        match self {
            Self::Blocking => cx.get_shaped(from, into, shape),
            Self::Scope => cx.scope(|scope| scope.get_shaped(from, into, shape)),
            Self::Handle => {
                let ended = cx.start_get_shaped(from, into.to_vec(), shape);
                let (buffer, outcome) = match ended.and_then(|handle| cx.wait(handle)) {
                    Ok(buffer) => (buffer, Ok(())),
                    Err(failed) => (failed.buffer.expect("it comes back"), Err(failed.error)),
                };
                into.copy_from_slice(&buffer);
                outcome
            }
        }
    }
}

fn counter_of(algorithm: Algorithm, is_get: bool) -> Counter {
    match algorithm {
        Algorithm::Degenerate => Counter::ShapesDegenerate,
        Algorithm::Neighbour => Counter::ShapesNeighbour,
        Algorithm::Bounced if is_get => Counter::ShapesScattered,
        Algorithm::Bounced => Counter::ShapesGathered,
        Algorithm::Pipelined => Counter::ShapesPipelined,
        Algorithm::PerPiece => Counter::ShapesPerPiece,
        Algorithm::AsVector => Counter::ShapesAsVector,
        Algorithm::AsIndexed => Counter::ShapesAsIndexed,
        _ => panic!("{algorithm:?} has no counter here"),
    }
}

/// The algorithms that may serve a transfer. `None` is a refusal as inapplicable.
fn allowed(
    forced: Option<Algorithm>,
    carrier: Carrier,
    sides: [&Side; 2],
    [theirs, ours]: [&[usize]; 2],
) -> Vec<Option<Algorithm>> {
    use Algorithm::{Bounced, Degenerate, Neighbour, PerPiece, Pipelined};
    let mut pairs = Vec::from_iter(theirs.iter().zip(ours));
    pairs.sort_unstable();
    let is_one_run = pairs.windows(2).all(|it| (it[0].0 + 1, it[0].1 + 1) == (*it[1].0, *it[1].1));
    let is_plain =
        pairs.len() <= 1 || sides.iter().all(|it| matches!(it, Side::All(_) | Side::Range(_)));
    let mut allowed = match (forced, carrier) {
        (None | Some(Degenerate), _) if is_plain => return vec![Some(Degenerate)],
        (Some(Degenerate), _) => vec![None],
        (Some(Neighbour), _) if pairs.is_empty() => vec![forced],
        (None | Some(Neighbour), Carrier::Copy) => vec![Some(Neighbour)],
        (Some(Neighbour), Carrier::Any) => vec![forced, None],
        (Some(Neighbour), _) => vec![None],
        (Some(_), _) => vec![forced],
        (None, Carrier::Messages) => vec![Some(Pipelined)],
        (None, Carrier::Any) => [Neighbour, Pipelined, PerPiece, Bounced].map(Some).into(),
        (None, _) => [Pipelined, PerPiece, Bounced].map(Some).into(),
    };
    if is_one_run && matches!(forced, None | Some(Degenerate)) {
        allowed.push(Some(Degenerate));
    }
    allowed
}

/// A plot, with what it should hold.
struct Modelled {
    plot: Remote<u8>,
    model: Vec<u8>,
    rng: Rng,
}

impl Modelled {
    fn transfer<T: Pod + Send>(
        &mut self,
        party: &mut Party<'_>,
        forced: Option<Algorithm>,
        is_get: bool,
    ) -> Result<()> {
        let (rng, size) = (&mut self.rng, size_of::<T>());
        let end = |elements: &[usize]| elements.iter().max().map_or(0, |last| last + 1);
        let (counts, remote, theirs) = loop {
            let counts = random_counts(rng, (party.medium / size + 3).max(21));
            let remote = Side::random(rng, &counts, is_get);
            let theirs = remote.elements();
            if end(&theirs) * size <= self.model.len() {
                break (counts, remote, theirs);
            }
        };
        let local = Side::random(rng, &counts, !is_get);
        let (ours, form) = (local.elements(), Form::ALL[rng.usize(..3)]);
        let spare = if matches!(local, Side::All(_)) { 0 } else { rng.usize(..3) };
        let mut buffer = vec![T::zeroed(); end(&ours) + spare];
        rng.fill(cast_slice_mut(&mut buffer));
        let mut expected = cast_slice::<T, u8>(&buffer).to_vec();

        let counters = Counter::ALL.iter().filter(|it| it.name().starts_with("shapes-"));
        let before = Vec::from_iter(counters.map(|&it| (it, party.cx.counter(it))));
        let (cx, at, shape) = (&mut party.cx, self.plot.cast(), shape(&remote, &local, forced));
        let outcome = match is_get {
            true => form.get(cx, at, &mut buffer, shape),
            false => form.put(cx, at, &buffer, shape),
        };
        let what =
            || format!("{form:?} by {forced:?}, get {is_get}, size {size}: {remote:?} {local:?}");
        if outcome != Err(Error::Inapplicable) {
            outcome.with_context(what)?;
            for (theirs, ours) in theirs.iter().zip(&ours) {
                let theirs = &mut self.model[theirs * size..][..size];
                let ours = &mut expected[ours * size..][..size];
                if is_get { ours.copy_from_slice(theirs) } else { theirs.copy_from_slice(ours) }
            }
        }
        let counted = Vec::from_iter(
            before.into_iter().flat_map(|(it, before)| (before..cx.counter(it)).map(move |_| it)),
        );
        let fits = |it: Option<Algorithm>| {
            it.is_some() == outcome.is_ok()
                && counted == it.map(|it| counter_of(it, is_get)).as_slice()
        };
        let allowed =
            allowed(forced, party.carrier(at.rank()), [&remote, &local], [&theirs, &ours]);
        assert!(allowed.into_iter().any(fits), "{outcome:?} and {counted:?} for {}", what());
        assert!(cast_slice::<T, u8>(&buffer) == expected, "the buffer after {}", what());
        if !is_get {
            let mut found = vec![0; ((end(&theirs) + 2) * size).min(self.model.len())];
            party.cx.get(self.plot, &mut found)?;
            assert!(self.model.starts_with(&found), "the plot after {}", what());
        }
        Ok(())
    }
}

pub fn random_ones_follow_a_plain_loop(mut party: Party<'_>) -> Result<()> {
    let (len, endpoints) = (2 * party.medium + 2048, party.everyone().len());
    let plot = Plots::new(&mut party, len)?.on(party.next.rank);
    let rng = Rng::with_seed(party.rng.u64(..) ^ (endpoints * party.cx.ranks()) as u64);
    let mut it = Modelled { plot, model: pattern(party.me, 0, len), rng };
    party.cx.put(plot, &it.model)?;
    let by_size = [
        Modelled::transfer::<u8>,
        Modelled::transfer::<u16>,
        Modelled::transfer::<[u8; 3]>,
        Modelled::transfer::<u32>,
        Modelled::transfer::<u64>,
        Modelled::transfer::<[u64; 2]>,
        Modelled::transfer::<[u64; 3]>,
    ];
    for _ in 0..(12 / endpoints).max(1) {
        for (forced, is_get) in ALGORITHMS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            by_size[it.rng.usize(..by_size.len())](&mut it, &mut party, forced, is_get)?;
        }
    }
    let mut found = vec![0; len];
    party.cx.get(plot, &mut found)?;
    assert_bytes(&found, &it.model);
    party.finish()
}

pub fn indexed_lengths_need_not_divide_each_other(mut party: Party<'_>) -> Result<()> {
    let plot = Plots::<u16>::new(&mut party, 40)?.on(party.next.rank);
    let (remote, local) =
        (Side::Indexed(vec![30, 1, 12], 7), Side::Indexed(vec![24, 0, 4, 20, 8, 16, 12], 3));
    for (round, algorithm) in general_algorithms().enumerate() {
        let (data, form) = (Vec::from_iter((1..28).map(|it| it << round)), Form::ALL[round % 3]);
        let [mut there, mut found, mut back, mut ours] = [40, 40, 27, 27].map(|len| vec![0; len]);
        for (to, from) in remote.elements().into_iter().zip(local.elements()) {
            (there[to], ours[from]) = (data[from], data[from]);
        }
        form.put(&mut party.cx, plot, &data, shape(&remote, &local, algorithm))?;
        form.get(&mut party.cx, plot, &mut back, shape(&remote, &local, algorithm))?;
        party.cx.get(plot, &mut found)?;
        assert_eq!((found, back), (there, ours), "{algorithm:?}");
    }
    party.finish()
}

pub fn peer_completion_runs_once_behind_the_data(mut party: Party<'_>) -> Result<()> {
    const LANDED: Message<Remote<u8>> = Message::new(OWN);
    const RUN: usize = 150;
    party.register(|client| {
        client.on(LANDED, |inbox: &mut Inbox, token: &mut Token<'_>, &plot| {
            let mut found = vec![0; plot.len()];
            token.read(plot, &mut found).expect("it runs on the target");
            assert_eq!(token.reply(REPLY, &[]), Err(Error::CannotReply));
            inbox.notes.push(Note::reply(token.source(), token.args(), &found));
        })
    })?;
    let plot = Plots::<u8>::new(&mut party, 8 * RUN)?.on(party.next.rank);
    let remote = Side::Strided(0, vec![(4, 2 * RUN as isize), (RUN, 1)]);
    let payloads = |from| [0, 127, 128].map(|len| pattern(from, len, len));
    let data = |from, round| pattern(from, round, 4 * RUN);
    for (round, algorithm) in general_algorithms().enumerate() {
        let (form, data) = (Form::ALL[round % 3], data(party.me, round));
        let shape = shape(&remote, &Side::All(0), algorithm).then(LANDED, &plot);
        form.put(&mut party.cx, plot, &data, shape)?;
        // The next round must not overwrite the data before the handler has looked.
        party.sync()?;
    }
    for (form, payload) in Form::ALL.into_iter().zip(payloads(party.me)) {
        let nothing = shape(&Side::Vector(vec![]), &Side::All(0), None);
        form.put(&mut party.cx, plot, &[], nothing.then(REPLY, &payload))?;
    }
    let mut senders = party.everyone();
    senders.retain(|from| party.leads() && (from.rank + 1) % party.cx.ranks() == party.me.rank);
    party.expect(senders.into_iter().flat_map(|from| {
        let landed = (0..general_algorithms().count()).map(move |round| {
            data(from, round).chunks(RUN).flat_map(|run| [run, &[0; RUN]].concat()).collect()
        });
        landed.chain(payloads(from)).map(move |bytes| Note::reply(from, &[], &bytes))
    }))?;
    party.finish()
}

pub fn fences_order_them_with_plain_puts(mut party: Party<'_>) -> Result<()> {
    const LEN: usize = 600;
    let (plots, rank) = (Plots::<u8>::new(&mut party, 3 * LEN)?, party.next.rank);
    let (plot, odd) = (plots.on(rank), Strided::new(1, &[(3, 200), (100, 1)]));
    let algorithms = Vec::from_iter(general_algorithms());
    let mut expected = Vec::new();
    for (round, &algorithm) in (0..).step_by(4).zip(&algorithms) {
        let by = |shape: Shape<'static, _, _>, it: Option<_>| it.map_or(shape, |it| shape.by(it));
        let other = algorithms[party.rng.usize(..algorithms.len())];
        let [first, second] = [algorithm, other].map(|it| by(Shape::new(odd, ..), it));
        let [old, new] = [round + 1, round + 2].map(|byte| [byte; LEN]);
        let parts = [0, 1, 2].map(|at| plot.slice(at * LEN..(at + 1) * LEN));
        party.cx.scope(|scope| {
            scope.put(parts[0], &old)?;
            scope.fence();
            scope.put_shaped(parts[0], &new[..LEN / 2], first)?;
            scope.put_shaped(parts[1], &old[..LEN / 2], first)?;
            scope.put_shaped(parts[2], &old[..LEN / 2], first)?;
            scope.fence();
            scope.put(parts[1], &new)?;
            scope.put_shaped(parts[2], &new[..LEN / 2], second)
        })?;
        let over =
            |gap| (0..LEN).map(move |at| if (1..101).contains(&(at % 200)) { new[0] } else { gap });
        expected = over(old[0]).chain(new).chain(over(0)).collect();
        let mut found = vec![0; 3 * LEN];
        party.cx.get(plot, &mut found)?;
        assert_bytes(&found, &expected);
    }
    party.sync()?;
    let from = party.previous;
    assert_holds(&mut party, plots.of(from), &expected)?;
    party.finish()
}
