//! The order in which a context closes. A link of the test's own watches it, between two threads.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Barrier};

use standpipe::firehose::{Budget, Key, Pinner, Region};
use standpipe::port::{Envelope, Lane, Link, Loan};
use standpipe::{Config, Error, Life};

use crate::support::share;

/// Counts a rank's grants. Relaxed: only their owner's thread counts and reads them.
#[derive(Default)]
struct Grants(AtomicUsize);

impl Pinner for Grants {
    fn pin(&self, _: Region) -> Result<Key, Error> {
        Ok(0)
    }

    fn unpin(&self, _: Region, _: Key) {}

    fn export(&self, _: usize, _: Region, _: Key, _: &mut [u8]) -> Result<usize, Error> {
        self.0.fetch_add(1, Relaxed);
        Ok(0)
    }

    fn unexport(&self, _: usize, _: Region, _: Key) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// It carries nothing, as rings reach every peer.
struct Witness {
    grants: Arc<Grants>,
    grants_at_close: Option<usize>,
}

impl Link for Witness {
    fn has_room(&mut self, _: usize, _: Lane, _: usize) -> bool {
        false
    }

    fn buffer(&mut self, _: Envelope) -> &mut [u8] {
        &mut []
    }

    fn commit(&mut self, _: Envelope) {}

    fn close(&mut self, _: Life) {
        self.grants_at_close = Some(self.grants.0.load(Relaxed));
    }

    fn peek(&mut self, _: &mut [u8]) -> Option<(Envelope, Option<Loan>)> {
        None
    }

    fn release(&mut self, _: Envelope) {}

    fn has_frames_from(&mut self, _: usize) -> bool {
        false
    }
}

#[test]
fn a_link_closes_before_the_grants_that_it_may_serve_end() {
    let (grants, closed) = (Arc::new(Grants::default()), Barrier::new(2));
    let budget = Budget::local(16 << 20, 64).shared();
    let config = Config::default().segment(1 << 20).firehose(budget, grants.clone());
    let at_close = config.threads(2, |job| {
        let mut link = Witness { grants: grants.clone(), grants_at_close: None };
        let mut frame = vec![0; job.limits().medium];
        let exposed = job.expose(vec![0_u8])?;
        let mut cx = job.context_with_link(0, &mut link, &mut frame, ())?;
        let memory = share(&mut cx, exposed.remote())?[0];
        let _pin = (job.rank() == 1).then(|| cx.pin(memory)).transpose()?;
        cx.world().barrier()?;
        closed.wait();
        if job.rank() == 0 {
            drop(cx);
            closed.wait();
        } else {
            closed.wait();
            drop(cx);
        }
        Ok(link.grants_at_close)
    });
    assert_eq!((at_close.unwrap()[0], grants.0.load(Relaxed)), (Some(1), 0));
}
