//! Compiles as it is. Each `cfg` switches on the mistakes that one pass of the compiler refuses,
//! with the error in the comment above each.

use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use standpipe::firehose::{Firehose, Mlock, Pinnable, default_budget};
use standpipe::port::Link;
use standpipe::window::WindowJob;
use standpipe::{
    Config, Context, Job, Message, Outbox, Remote, Result, Shape, Token, Vector, Work,
};

const BYTES: Message<[u8]> = Message::new(0);

#[derive(Default)]
pub struct State {
    bytes: &'static [u8],
    args: &'static [u32],
    token: Option<&'static mut Token<'static>>,
    outbox: Option<&'static mut Outbox<'static>>,
}

pub fn handlers(job: &Job, captured: [u64; 3]) -> Result<usize> {
    Ok(job.on(BYTES, move |state: &mut State, token, bytes| {
        // a handler can capture at most two words
        #[cfg(sizes)]
        assert!(captured.contains(&1));
        // `bytes` escapes
        #[cfg(borrows)]
        let () = state.bytes = bytes;
        // `token` escapes
        #[cfg(borrows)]
        let () = state.token = Some(token);
    })?)
}

pub fn arguments(job: &Job) -> Result<usize> {
    Ok(job.on(BYTES, |state: &mut State, with_args, _| {
        // `with_args` escapes
        #[cfg(borrows)]
        let () = state.args = with_args.args();
    })?)
}

pub fn posts(job: &Job, local: Rc<u8>, large: [u8; 49]) -> Result<()> {
    job.post(0, move |state: &mut State, outbox| {
        // `Rc<u8>` cannot be sent between threads
        #[cfg(types)]
        assert!(*local > 0);
        // `outbox` escapes
        #[cfg(borrows)]
        let () = state.outbox = Some(outbox);
        Work::Done
    })?;
    // the value takes more than 48 bytes
    #[cfg(sizes)]
    job.post(0, move |(): &mut (), _| if large == [0; 49] { Work::Done } else { Work::Again })?;
    Ok(())
}

pub fn scopes(cx: &mut Context<'_, State>, remote: Remote<u8>) -> Result<()> {
    let (mut source, mut sink) = ([0; 8], [0; 8]);
    Ok(cx.scope(|scope| {
        let short_lived = [0; 8];
        scope.put(remote, &source)?;
        scope.get(remote, &mut sink)?;
        // `short_lived` does not live long enough
        #[cfg(borrows)]
        scope.put(remote, &short_lived)?;
        // cannot borrow `source` as mutable
        #[cfg(borrows)]
        source.fill(1);
        // cannot borrow `sink` as immutable
        #[cfg(borrows)]
        assert!(sink.contains(&1));
        Ok(())
    })?)
}

/// Each would then wait for the other's transfers.
pub fn swapped_scopes<'s>(one: &mut Context<'s, ()>, other: &mut Context<'s, ()>) -> Result<()> {
    Ok(one.scope(|outer| {
        other.scope(|inner| {
            // `inner` escapes
            #[cfg(borrows)]
            mem::swap(outer, inner);
            Ok(())
        })
    })?)
}

pub fn layouts(cx: &mut Context<'_, State>, remote: Remote<u8>) -> Result<()> {
    let (mut list, lent_list) = (vec![0..1, 4..5], vec![0..1, 4..5]);
    cx.scope(|scope| {
        let short_list = vec![0..1, 4..5];
        scope.put_shaped(remote, &[1, 2], Shape::new(Vector(&list[..]), ..))?;
        // `short_list` does not live long enough
        #[cfg(borrows)]
        scope.put_shaped(remote, &[1, 2], Shape::new(Vector(&short_list[..]), ..))?;
        // cannot borrow `list` as mutable
        #[cfg(borrows)]
        list.clear();
        Ok(())
    })?;
    // `lent_list` does not live long enough
    #[cfg(borrows)]
    drop(cx.start_put_shaped(remote, [1, 2], Shape::new(Vector(&lent_list[..]), ..)));
    Ok(())
}

/// What is owned can be forgotten, or dropped on another thread.
pub fn owned(cx: &mut Context<'_, ()>, remote: Remote<u8>) {
    let [mut lent_to_handle, mut lent_to_peers, mut lent_to_cache] = [[0_u8; 8]; 3];
    // `lent_to_handle` does not live long enough
    #[cfg(borrows)]
    mem::forget(cx.start_get(remote, &mut lent_to_handle));
    // `lent_to_peers` does not live long enough
    #[cfg(borrows)]
    mem::forget(cx.client().expose(&mut lent_to_peers));
    // `lent_to_cache` does not live long enough
    #[cfg(borrows)]
    mem::forget(cx.client().buffer(&mut lent_to_cache[..]));
    // `Rc<[u8]>` cannot be sent between threads
    #[cfg(types)]
    drop(cx.start_put(remote, Rc::<[u8]>::from([0])));
    // `Rc<[u16]>` cannot be sent between threads
    #[cfg(types)]
    drop(cx.client().expose_read_only::<u16, _>(Rc::<[u16]>::from([0])));
    // `Arc<[u8]>: AsMut<[u8]>` is not satisfied
    #[cfg(types)]
    drop(cx.client().expose::<u8, Arc<[u8]>>(Arc::from([0])));
    // `bool: Pod` is not satisfied
    #[cfg(types)]
    drop(cx.client().expose::<bool, _>(vec![false]));
}

pub fn prepared(cx: &mut Context<'_, State>) -> Result<()> {
    let prepared = cx.prepare(0, BYTES, 8)?;
    // cannot borrow `*cx` as mutable more than once
    #[cfg(borrows)]
    cx.send(0, BYTES, &[])?;
    Ok(prepared.commit(8)?)
}

pub fn committed(cx: &mut Context<'_, State>) -> Result<()> {
    let mut sent = cx.prepare(0, BYTES, 8)?;
    let slot = sent.buffer();
    // cannot move out of `sent`
    #[cfg(borrows)]
    sent.commit(8)?;
    Ok(slot.fill(0))
}

pub fn shared(job: &Job, cx: &mut Context<'_, Rc<u32>>) {
    // `Rc<u32>` cannot be sent between threads
    #[cfg(types)]
    drop(job.share(cx, |_| ()));
}

pub fn outlives_job(jobs: [Job; 5], across_window: WindowJob, remote: Remote<u8>) -> Result<()> {
    let [of_context, of_handle, of_exposure, of_buffer, of_cache] = jobs;
    let borrowers = (
        of_context.context(())?,
        of_handle.context(())?.start_get_value(remote)?,
        of_exposure.expose(vec![0_u8])?,
        of_buffer.buffer(vec![0_u8]),
        of_cache.firehose()?.holder()?,
        across_window.context(())?,
    );
    // cannot move out of `of_context`
    #[cfg(borrows)]
    drop(of_context);
    // cannot move out of `of_handle`
    #[cfg(borrows)]
    drop(of_handle);
    // cannot move out of `of_exposure`
    #[cfg(borrows)]
    drop(of_exposure);
    // cannot move out of `of_buffer`
    #[cfg(borrows)]
    drop(of_buffer);
    // cannot move out of `of_cache`
    #[cfg(borrows)]
    drop(of_cache);
    // cannot move out of `across_window`
    #[cfg(borrows)]
    drop(across_window);
    Ok(())
}

pub fn outlives_link(job: &Job, mut link: Box<dyn Link>, mut frame: Vec<u64>) -> Result<()> {
    let cx = job.context_with_link(0, &mut *link, &mut frame, ())?;
    // cannot move out of `link`
    #[cfg(borrows)]
    drop(link);
    // cannot move out of `frame`
    #[cfg(borrows)]
    drop(frame);
    Ok(())
}

pub fn pins(job: &Job) -> Result<()> {
    let budget = default_budget();
    let mut storage = Box::new_uninit_slice(Firehose::storage_bytes(&budget, 1));
    let firehose = Firehose::new(budget, 1, &Mlock, &mut storage)?;
    let (slice, buffer, exposed) =
        (vec![0_u8], firehose.buffer(vec![0_u8]), job.expose(vec![0_u8])?);
    let mut holder = firehose.holder()?;
    let pins = [Pinnable::once(&slice), buffer.pinnable(..)?, exposed.pinnable(..)?]
        .map(|memory| holder.pin(memory));
    // cannot move out of `slice`
    #[cfg(borrows)]
    drop(slice);
    // cannot move out of `buffer`
    #[cfg(borrows)]
    drop(buffer);
    // cannot move out of `exposed`
    #[cfg(borrows)]
    drop(exposed);
    // cannot move out of `storage`
    #[cfg(borrows)]
    drop(storage);
    Ok(())
}

/// UCX would take its bytes for addresses.
pub fn forged_peers(config: &Config) {
    // gather` is unsafe
    #[cfg(borrows)]
    drop(config.gather(0, 2, |_, all| Ok(all.fill(1))));
}

pub fn elements(cx: &mut Context<'_, ()>, captured: [u64; 3]) {
    // elements of a segment have a size
    #[cfg(sizes)]
    drop(cx.alloc::<()>(1));
    // elements of a segment have a size
    #[cfg(sizes)]
    drop(Remote::<[u8; 0]>::default().at(0));
    // payloads are aligned to 8 bytes
    #[cfg(sizes)]
    drop(cx.send(0, Message::<Wide>::new(0), &Wide(0)));
    // the value is aligned to over 8
    #[cfg(sizes)]
    drop(cx.start_put_value(Remote::default(), Wide(0)));
    // an operator can capture at most two words
    #[cfg(sizes)]
    drop(cx.world().all_reduce(move |a: u64, b: u64| a + b + captured.iter().sum::<u64>(), 0));
    // elements of a reduction are aligned to 8 bytes
    #[cfg(sizes)]
    drop(cx.world().all_reduce(|first: Wide, _: Wide| first, Wide(0)));
    // elements of a segment are aligned to 64 bytes
    #[cfg(sizes)]
    drop(cx.alloc::<Widest>(1));
    let (fits, too_long) = ([const { 0..0 }; 19], [const { 0..0 }; 20]);
    drop(cx.start_put_shaped(Remote::default(), [0_u8], Shape::new(Vector(fits), ..)));
    // the layouts take more than 304 bytes
    #[cfg(sizes)]
    drop(cx.start_put_shaped(Remote::default(), [0_u8], Shape::new(Vector(too_long), ..)));
}

#[derive(Clone, Copy, standpipe::Pod, standpipe::Zeroable)]
#[bytemuck(crate = "standpipe::bytemuck")]
#[repr(C, align(16))]
struct Wide(u128);

#[derive(Clone, Copy, standpipe::Pod, standpipe::Zeroable)]
#[bytemuck(crate = "standpipe::bytemuck")]
#[repr(C, align(128))]
struct Widest([u8; 128]);
