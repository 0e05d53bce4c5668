//! Compiles as it is. Each `cfg` switches on one mistake, which the compiler has to refuse.

use std::rc::Rc;
use std::thread;

use standpipe::{Context, Job, Message, Remote, Result, Shape, Token, Vector, Work};

const BYTES: Message<[u8]> = Message::new(0);

#[derive(Default)]
pub struct State {
    bytes: &'static [u8],
    token: Option<&'static mut Token<'static>>,
}

pub fn handlers(job: &Job, captured: u64) -> Result<usize> {
    Ok(job.on(BYTES, move |state: &mut State, token, bytes| {
        #[cfg(capturing_handler)]
        assert!(captured > 0);
        #[cfg(kept_payload)]
        let () = state.bytes = bytes;
        #[cfg(kept_token)]
        let () = state.token = Some(token);
    })?)
}

pub fn scopes(cx: &mut Context<'_, State>, remote: Remote<u8>) -> Result<()> {
    let (mut source, mut sink) = ([0; 8], [0; 8]);
    Ok(cx.scope(|scope| {
        let short_lived = [0; 8];
        scope.put(remote, &source)?;
        scope.get(remote, &mut sink)?;
        #[cfg(buffer_dies_in_scope)]
        scope.put(remote, &short_lived)?;
        #[cfg(source_written_in_scope)]
        source.fill(1);
        #[cfg(sink_read_in_scope)]
        assert!(sink.contains(&1));
        Ok(())
    })?)
}

pub fn layouts(cx: &mut Context<'_, State>, remote: Remote<u8>) -> Result<()> {
    let mut list = vec![0..1, 4..5];
    cx.scope(|scope| {
        let short_list = vec![0..1, 4..5];
        scope.put_shaped(remote, &[1, 2], Shape::new(Vector(&list[..]), ..))?;
        #[cfg(list_dies_in_scope)]
        scope.put_shaped(remote, &[1, 2], Shape::new(Vector(&short_list[..]), ..))?;
        #[cfg(list_written_in_scope)]
        list.clear();
        Ok(())
    })?;
    #[cfg(handle_borrows_list)]
    drop(cx.start_put_shaped(remote, [1, 2], Shape::new(Vector(&list[..]), ..)));
    Ok(())
}

pub fn prepared(cx: &mut Context<'_, State>) -> Result<()> {
    let prepared = cx.prepare(0, BYTES, 8)?;
    #[cfg(send_while_prepared)]
    cx.send(0, BYTES, &[])?;
    Ok(prepared.commit(8)?)
}

pub fn threads(cx: &Context<'_, ()>) {
    let client = cx.client();
    thread::scope(|threads| {
        threads.spawn(|| client.rank());
        #[cfg(shared_context)]
        threads.spawn(|| cx.rank());
    });
}

pub fn lifetimes(job: Job) -> Result<()> {
    let cx = job.context(())?;
    #[cfg(context_outlives_job)]
    drop(job);
    Ok(cx.finish()?)
}

pub fn posts(job: &Job, local: Rc<u8>) -> Result<()> {
    Ok(job.post(0, move |(): &mut (), _| {
        #[cfg(post_is_not_send)]
        assert!(*local > 0);
        Work::Done
    })?)
}
