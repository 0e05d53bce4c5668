//! Buffers and lists that give another answer each time that they are asked.

use std::cell::Cell;
use std::ops::Range;

use standpipe::{Config, Error, Remote, Shape, Vector, reduce};

use crate::support::Cx;

const MARGIN: u8 = 0xEE;

/// Shows `lens[0]` of its bytes at first, and `lens[1]` ever after.
struct Buffer {
    bytes: Vec<u8>,
    lens: Cell<[usize; 2]>,
}

impl Buffer {
    fn new(lens: [usize; 2]) -> Self {
        Self { bytes: vec![MARGIN; 64], lens: lens.into() }
    }

    fn next_len(&self) -> usize {
        self.lens.replace([self.lens.get()[1]; 2])[0]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes[..self.next_len()]
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        let len = self.next_len();
        &mut self.bytes[..len]
    }
}

/// A list that is inside eight bytes at first, and then far outside them.
struct List(Cell<bool>);

impl AsRef<[Range<usize>]> for List {
    fn as_ref(&self) -> &[Range<usize>] {
        if self.0.replace(true) { &[0..2, 40..42] } else { &[0..2, 4..6] }
    }
}

/// Transfers go by messages, so their arguments are looked at again once they have moved. The
/// block is all zeros, and has to stay so.
fn leaves_untouched(attempt: fn(&mut Cx<'_>, Remote<u8>) -> standpipe::Result<()>) {
    let ended = Config::default().force_messages(true).threads(1, |job| {
        let mut cx = job.context(())?;
        let block = cx.alloc_local::<[u8; 64]>(1)?;
        attempt(&mut cx, block.cast().slice(..8))?;
        assert_eq!(cx.get_value(block)?, [0; 64]);
        Ok(cx.finish()?)
    });
    ended.unwrap();
}

#[test]
fn a_buffer_that_grows_or_shrinks_is_refused() {
    leaves_untouched(|cx, remote| {
        let shape = || Shape::new(Vector([0..2, 4..6]), Vector([0..2, 6..8]));
        for handle in [
            cx.start_put(remote, Buffer::new([8, 64]))?,
            cx.start_put(remote, Buffer::new([8, 1]))?,
            cx.start_get(remote, Buffer::new([8, 64]))?,
            cx.start_get(remote, Buffer::new([8, 1]))?,
            cx.start_put_shaped(remote, Buffer::new([8, 1]), shape())?,
            cx.start_get_shaped(remote, Buffer::new([8, 1]), shape())?,
        ] {
            let failed = cx.wait(handle).err().expect("it is refused");
            assert_eq!(failed.error, Error::OutOfBounds);
            assert_eq!(failed.buffer.unwrap().bytes, [MARGIN; 64]);
        }
        Ok(())
    });
}

#[test]
fn a_list_that_changes_is_refused() {
    leaves_untouched(|cx, remote| {
        let (list, mut buffer) = (|| Vector(List(false.into())), [MARGIN; 64]);
        let refusals = [
            cx.put_shaped(remote, &buffer[..4], Shape::new(list(), ..)),
            cx.put_shaped(remote, &buffer[..8], Shape::new(0..4, list())),
            cx.get_shaped(remote, &mut buffer[..4], Shape::new(list(), ..)),
            cx.scope(|scope| scope.get_shaped(remote, &mut buffer[..8], Shape::new(0..4, list()))),
        ];
        assert_eq!((refusals, buffer), ([Err(Error::OutOfBounds); 4], [MARGIN; 64]));
        Ok(())
    });
}

#[test]
fn an_exposure_and_a_collective_keep_to_the_first_answer() {
    let ended = Config::default().threads(2, |job| {
        let (mut cx, exposed) = (job.context(())?, job.expose(Buffer::new([8, 64]))?);
        assert_eq!(exposed.remote().len(), 8);
        cx.put(exposed.remote(), &[0; 8])?;
        let reduced = cx.world().start_all_reduce(reduce::Xor, Buffer::new([8, 64]))?;
        for Buffer { bytes, .. } in [cx.wait(reduced)?, cx.withdraw(exposed)?] {
            assert_eq!(bytes.split_at(8), (&[0; 8][..], &[MARGIN; 56][..]));
        }
        Ok(cx.finish()?)
    });
    ended.unwrap();
}
