//! A peer that sends frames which are longer than any message.

use standpipe::Error;
use standpipe::port::{Envelope, Lane, Link, Loan};
use standpipe_core::internal::long_chunks::{ChunkData, LONGEST_CHUNK, LONGEST_FRAME, LongChunks};

use super::platform::Bare;

const EXPOSED: usize = 512 << 10;

/// The top bytes of tags.
const MESSAGE: u32 = 0;
const PUT: u32 = 0x10;
const GET: u32 = 0x11;
const ANSWER: u32 = 0x13;
const REFUSAL: u32 = 0x14;
const SHAPED_PUT: u32 = 0x15;

/// It delivers one request from rank 1 about all of `target`, and notes the kind of its answer.
#[derive(Default)]
struct Asker {
    has_long_chunks: bool,
    target: [u64; 3],
    request: Option<(u32, usize)>,
    answer: Option<u32>,
    room: [u64; 16],
}

impl Link for Asker {
    fn has_room(&mut self, _: usize, _: Lane, _: usize) -> bool {
        true
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.room)
    }

    fn commit(&mut self, envelope: Envelope) {
        if envelope.lane == Lane::Reply {
            self.answer = Some(envelope.tag >> 24);
        }
    }

    fn long_chunks(&mut self) -> Option<&mut dyn LongChunks> {
        if self.has_long_chunks { Some(self) } else { None }
    }

    fn peek(&mut self, into: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        let (kind, data) = self.request.take()?;
        // A ticket, a span, an offset, and what a get asks for.
        let [owner, address, len] = self.target;
        let words = [0, owner, address, len, 0, data as u64];
        into[..48].copy_from_slice(bytemuck::bytes_of(&words));
        let (tag, len) = (kind << 24, 40 + if kind == GET { 8 } else { data });
        Some((Envelope { peer: 1, lane: Lane::Request, epochs: [0; 2], tag, len }, None))
    }

    fn release(&mut self, _: Envelope) {}

    fn has_frames_from(&mut self, _: usize) -> bool {
        false
    }
}

impl LongChunks for Asker {
    fn chunk_len(&mut self, _: usize, _: Lane) -> Option<usize> {
        None
    }

    fn commit_from(&mut self, envelope: Envelope, _: &[u8], _: ChunkData<'_>) {
        self.commit(envelope);
    }
}

#[test]
fn only_a_chunk_can_be_long_and_only_on_a_link_that_carries_such() {
    let lost = Err(Error::PeerLost { rank: 1 });
    let cases = [
        (true, (PUT, LONGEST_CHUNK), Ok(Some(ANSWER))),
        (true, (PUT, LONGEST_FRAME), lost),
        (false, (PUT, LONGEST_CHUNK), lost),
        (true, (MESSAGE, LONGEST_CHUNK), lost),
        (true, (SHAPED_PUT, LONGEST_CHUNK), lost),
        (true, (GET, LONGEST_CHUNK), Ok(Some(ANSWER))),
        (true, (GET, LONGEST_CHUNK + 1), Ok(Some(REFUSAL))),
        (false, (GET, LONGEST_CHUNK), Ok(Some(REFUSAL))),
    ];
    for (has_long_chunks, request, expected) in cases {
        let mut link = Asker { has_long_chunks, request: Some(request), ..Asker::default() };
        let (mut frame, mut polled) = (vec![0; EXPOSED / 8], Ok(()));
        Bare::default().run(|client| {
            let exposed = client.expose(vec![0_u8; EXPOSED]).unwrap();
            link.target = bytemuck::cast(exposed.remote());
            let mut cx = client.context_with_link(0, &mut link, &mut frame, ()).unwrap();
            polled = (0..4).try_for_each(|_| cx.poll().map(drop));
        });
        assert_eq!(polled.map(|()| link.answer), expected, "{has_long_chunks}, {request:?}");
    }
}
