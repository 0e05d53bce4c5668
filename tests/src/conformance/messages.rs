//! Short and medium requests and replies, and streams.

use anyhow::Result;
use bytemuck::{Pod, Zeroable, bytes_of};
use standpipe::{Counter, Error, Limit, MAX_ARGS, Message};

use crate::mail::{ECHO, Inbox, NOTE, Note, OWN, STREAM};
use crate::party::{Party, pattern};

fn arguments(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| u32::MAX - index * count as u32).collect()
}

/// Sends each endpoint a request and an echo of each shape: so many arguments, so many bytes.
fn exchange(party: &mut Party<'_>, shapes: &[(usize, usize)]) -> Result<()> {
    let mut expected = Vec::new();
    for peer in party.everyone() {
        for &(count, len) in shapes {
            let (args, bytes) = (arguments(count), pattern(party.me, count, len));
            party.cx.send(peer, NOTE.with(&args), &bytes)?;
            party.cx.send(peer, ECHO.with(&args), &bytes)?;
            expected.push(Note::request(peer, &args, &pattern(peer, count, len)));
            expected.push(Note::reply(peer, &args, &bytes));
        }
    }
    party.expect(expected)
}

pub fn shorts_carry_every_argument_count(mut party: Party<'_>) -> Result<()> {
    exchange(&mut party, &Vec::from_iter((0..=MAX_ARGS).map(|count| (count, 0))))?;
    party.finish()
}

pub fn mediums_carry_every_size_up_to_the_limit(mut party: Party<'_>) -> Result<()> {
    let most = party.medium;
    assert_eq!(party.cx.client().limits().reply(), most);
    let small = [1, 7, 8, 40, 41, 48, 49, 64, 65].map(|len| (len % 3, len));
    exchange(&mut party, &small)?;
    exchange(&mut party, &[(1, most - 1), (0, most), (MAX_ARGS - 1, most), (MAX_ARGS, most)])?;
    party.finish()
}

pub fn typed_payloads_arrive_whole(mut party: Party<'_>) -> Result<()> {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(C)]
    struct Sample {
        weight: f64,
        place: [u32; 2],
    }
    const ONE: Message<Sample> = Message::new(OWN);
    const MANY: Message<[Sample]> = Message::new(OWN + 1);
    party.register(|client| {
        client.on(ONE, |inbox: &mut Inbox, token, one| inbox.note(token, bytes_of(one)))?;
        client
            .on(MANY, |inbox: &mut Inbox, token, all| inbox.note(token, bytemuck::cast_slice(all)))
    })?;
    let samples = [1, 2, 3, 4].map(|at| Sample { weight: f64::from(at) / 3.0, place: [at, !at] });
    // An odd number of arguments must not spoil the payload's alignment.
    party.cx.send(party.next, ONE.with([7]), &samples[0])?;
    party.cx.send(party.next, MANY.with([7]), &samples)?;
    party.cx.send(party.next, MANY.with([7]), &[])?;
    let payloads = [bytes_of(&samples[0]), bytes_of(&samples), &[]];
    party.expect(payloads.map(|bytes| Note::request(party.previous, &[7], bytes)))?;
    party.finish()
}

pub fn floods_keep_their_order(mut party: Party<'_>) -> Result<()> {
    let count = 3 * party.cx.client().limits().ring_slots;
    exchange(&mut party, &Vec::from_iter((0..count).map(|at| (at % 5, at * 37 % 200))))?;
    party.finish()
}

pub fn a_message_to_oneself_runs_from_a_poll(mut party: Party<'_>) -> Result<()> {
    party.cx.try_send(party.me, NOTE, b"me")?;
    assert_eq!(party.cx.state().notes, []);
    party.cx.wait_until(|inbox| !inbox.notes.is_empty())?;
    party.expect([Note::request(party.me, &[], b"me")])?;
    party.finish()
}

pub fn a_bare_rank_means_its_context_zero(mut party: Party<'_>) -> Result<()> {
    for rank in 0..party.cx.ranks() {
        party.cx.send(rank, NOTE, &[])?;
    }
    let senders = if party.leads() { party.everyone() } else { Vec::new() };
    party.expect(senders.into_iter().map(|from| Note::request(from, &[], &[])))?;
    party.finish()
}

pub fn prepared_messages_leave_only_when_committed(mut party: Party<'_>) -> Result<()> {
    let (most, to) = (party.medium, party.next);
    let mut expected = Vec::new();
    for (room, len) in [(0, 0), (8, 8), (48, 3), (most, 0), (most, 5), (most, most)] {
        party.cx.prepare(to, NOTE, room)?.buffer().fill(0xEE);
        let over = Error::OverLimit { limit: Limit::Prepared, asked: room + 1, most: room };
        assert_eq!(party.cx.prepare(to, NOTE, room)?.commit(room + 1), Err(over));

        let mut prepared = party.cx.prepare(to, NOTE.with([len as u32]), room)?;
        prepared.buffer().copy_from_slice(&pattern(party.me, len, room));
        prepared.commit(len)?;
        let sent = pattern(party.previous, len, room);
        expected.push(Note::request(party.previous, &[len as u32], &sent[..len]));
    }
    party.expect(expected)?;
    party.finish()
}

pub fn try_forms_refuse_without_sending(mut party: Party<'_>) -> Result<()> {
    // Only this context can make room towards itself, so a refusal is certain.
    let (me, mut accepted) = (party.me, 0);
    while party.cx.try_send(me, NOTE.with([accepted]), &[]).is_ok() {
        accepted += 1;
        assert!(accepted <= 1 << 16, "nothing holds the sender back");
    }
    assert_eq!(party.cx.try_send(me, NOTE, &[]), Err(Error::WouldBlock));
    assert_eq!(party.cx.try_prepare(me, NOTE, 1).err(), Some(Error::WouldBlock));
    party.expect((0..accepted).map(|at| Note::request(me, &[at], &[])))?;

    let (to, from) = (party.next, party.previous);
    for at in 0..32 {
        party.retry(|cx| match at % 2 {
            0 => cx.try_send(to, NOTE.with([at]), &[]),
            _ => cx.try_prepare(to, NOTE.with([at]), 100)?.commit(0),
        })?;
    }
    party.expect((0..32).map(|at| Note::request(from, &[at], &[])))?;
    party.finish()
}

pub fn streams_arrive_as_ordered_pieces(mut party: Party<'_>) -> Result<()> {
    let (most, mut expected) = (party.medium, Vec::new());
    for len in [0, 1, most - 1, most, most + 1, 2 * most, 9 * most + 5] {
        let before = party.cx.counter(Counter::PiecesSent);
        party.cx.send_stream(party.next, STREAM.with([3]), &pattern(party.me, 0, len))?;
        assert_eq!(
            party.cx.counter(Counter::PiecesSent) - before,
            len.div_ceil(most).max(1) as u64
        );
        expected.push(Note::request(party.previous, &[3], &pattern(party.previous, 0, len)));
    }
    party.expect(expected)?;
    party.finish()
}
