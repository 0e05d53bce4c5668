//! Guards that are never dropped.

use std::mem;
use std::sync::{Arc, Barrier};

use standpipe::{Config, Error, Message, Triggers};

use crate::support::*;

#[test]
fn a_forgotten_contexts_transfers_keep_their_buffers_for_ever() {
    let data = Arc::<[u8]>::from(vec![1; 16 << 20]);
    let ended = Config::default().force_messages(true).threads(1, |job| {
        let mut cx = job.context(())?;
        let block = cx.alloc_local(data.len())?;
        let [dropped, kept] = [(); 2].map(|()| cx.start_put(block, data.clone()).unwrap());
        mem::forget(cx);
        drop(dropped);
        assert!(!kept.is_locally_done());
        assert_eq!(job.context_at(0, ()).err(), Some(Error::ContextTaken { context: 0 }));
        Ok(())
    });
    ended.unwrap();
    assert_eq!(Arc::strong_count(&data), 3);
}

/// Rank 1 never polls. A copy that has missed the news of the loss is held up by the registration
/// table.
#[test]
fn a_job_that_ends_closes_its_forgotten_exposures_to_a_thread_that_is_copying() {
    let (data, copying) = (Arc::<[u8]>::from(noise(1 << 20)), Barrier::new(2));
    let ended = Config::default().threads(2, |job| {
        let mut cx = job.context(())?;
        let exposed = (job.rank() == OWNER).then(|| job.expose_read_only(data.to_vec()));
        let remote = share(&mut cx, exposed.as_ref().map(|it| it.as_ref().unwrap().remote()))?;
        let mut found = vec![0; data.len()];
        cx.get(remote, &mut found)?;
        copying.wait();
        if job.rank() == OWNER {
            mem::forget((exposed, cx));
            return Ok(());
        }
        loop {
            assert!(*found == *data);
            if let Err(error) = cx.get(remote, &mut found) {
                assert!(matches!(
                    error,
                    Error::StalePointer { rank: OWNER } | Error::PeerLost { rank: OWNER }
                ));
                return Ok(());
            }
        }
    });
    ended.unwrap();
}

#[test]
fn a_forgotten_lock_and_a_forgotten_message_leave_the_context_usable() {
    const BYTES: Message<[u8]> = Message::new(0);
    let heard = Config::default().threads(1, |job| {
        job.on(BYTES, |heard: &mut Vec<u8>, _, bytes| heard.extend(bytes))?;
        let mut cx = job.context(Vec::<u8>::new())?;
        job.share(&mut cx, |shared| {
            shared.enable(Triggers::BOTH);
            mem::forget(shared.lock());
        })?;
        for len in [8, 1000] {
            let mut prepared = cx.prepare(0, BYTES, len)?;
            prepared.buffer().fill(1);
            #[allow(clippy::forget_non_drop, reason = "it may gain a drop")]
            mem::forget(prepared);
        }
        cx.send(0, BYTES, &[2; 100])?;
        Ok(cx.finish()?)
    });
    assert_eq!(heard.unwrap(), [[2; 100]]);
}
