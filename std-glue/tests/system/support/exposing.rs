//! Programs in which one rank exposes memory, and the others visit it.

use std::process;

use rustix::process::Pid;
use standpipe::{Context, Counter, Exposed, Pod, Remote, Result};

pub const OWNER: usize = 0;

pub type Cx<'s> = Context<'s, ()>;
/// An exposure on the owner, and nothing on the other ranks.
type Owned<'s, B> = Option<Exposed<'s, u8, B>>;

/// The value that one rank has, on every rank.
pub fn share<T: Pod>(cx: &mut Cx<'_>, value: Option<T>) -> Result<T> {
    let cell = cx.alloc::<T>(1)?;
    if let Some(value) = value {
        (0..cx.ranks()).try_for_each(|rank| cx.put_value(cell.on(rank), value))?;
    }
    cx.world().barrier()?;
    let value = cx.get_value(cell.on(cx.rank()))?;
    cx.free(cell)?;
    Ok(value)
}

pub fn process_of(cx: &mut Cx<'_>, rank: usize) -> Result<Pid> {
    let own = (cx.rank() == rank).then(process::id);
    Ok(Pid::from_raw(share(cx, own)? as i32).unwrap())
}

/// Has the owner expose what `memory` gives, and gives every rank the pointer.
pub fn expose<'s, B: AsMut<[u8]> + Send + 'static>(
    cx: &mut Cx<'s>,
    memory: impl FnOnce() -> B,
) -> Result<(Owned<'s, B>, Remote<u8>)> {
    let exposed = (cx.rank() == OWNER).then(|| cx.client().expose(memory())).transpose()?;
    let remote = share(cx, exposed.as_ref().map(Exposed::remote))?;
    Ok((exposed, remote))
}

/// The context's puts and gets by cross-memory attach, and then those by messages.
pub fn paths_taken(cx: &Cx<'_>) -> [[u64; 2]; 2] {
    use Counter::{GetsAttached, GetsByMessage, PutsAttached, PutsByMessage};
    [[PutsAttached, GetsAttached], [PutsByMessage, GetsByMessage]]
        .map(|path| path.map(|counter| cx.counter(counter)))
}

/// Bytes that are not zero, and differ from those of other lengths.
pub fn noise(len: usize) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| random.u8(1..)).collect()
}

/// Puts [`noise`] to all of a range, and checks that a get brings it back.
pub fn put_and_get(cx: &mut Cx<'_>, range: Remote<u8>) -> Result<()> {
    let (data, mut back) = (noise(range.len()), vec![0; range.len()]);
    cx.put(range, &data)?;
    cx.get(range, &mut back)?;
    assert!(back == data, "{} bytes came back changed", range.len());
    Ok(())
}
