//! Panics in the buffers, lists and wakers that an operation owns, after which the program goes on.

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::pin::pin;
use std::sync::{Arc, Barrier};
use std::task::{self, Wake, Waker};
use std::time::Duration;

use standpipe::{Config, Error, Remote, Result, Shape, Vector};

use crate::support::*;

const MESSAGE: &str = "it fell apart";

#[track_caller]
fn assert_panics<R>(attempt: impl FnOnce() -> R) {
    assert!(panic::catch_unwind(AssertUnwindSafe(attempt)).is_err());
}

/// Runs `abandon` while the owner of eight bytes of ones does not poll, so that waits time out.
/// Then it runs `check`, once the late answers have come.
fn with_late_answers<R>(
    abandon: impl Fn(&mut Cx<'_>, Remote<u8>) -> Result<R> + Sync,
    check: impl Fn(R) + Sync,
) -> Result<()> {
    let deaf = Barrier::new(2);
    let ended = Config::default().force_messages(true).threads(2, |job| {
        let mut cx = job.context(())?;
        let (_exposed, remote) = expose(&mut cx, || vec![1; 8])?;
        deaf.wait();
        cx.set_timeout(Some(Duration::ZERO));
        let left = (job.rank() != OWNER).then(|| abandon(&mut cx, remote));
        cx.set_timeout(None);
        deaf.wait();
        if let Some(left) = left.transpose()? {
            assert_eq!(cx.get_value(remote)?, 1);
            check(left);
        }
        Ok(cx.world().barrier()?)
    });
    ended.map(drop)
}

/// Its drop panics.
struct Brittle<T>(T);

impl<T> Drop for Brittle<T> {
    fn drop(&mut self) {
        panic!("{MESSAGE}");
    }
}

impl AsRef<[Range<usize>]> for Brittle<Vec<Range<usize>>> {
    fn as_ref(&self) -> &[Range<usize>] {
        &self.0
    }
}

/// Its transfer would stay open, and the late answer would land by the list that has been freed.
#[test]
fn a_list_that_panics_as_its_transfer_ends_aborts_the_process() {
    let abandon = |cx: &mut Cx<'_>, remote| {
        let shape = Shape::new(.., Vector(Brittle(vec![0..1, 2..3])));
        let handle = cx.start_get_shaped(remote, vec![0; 4], shape)?;
        assert_panics(|| cx.wait(handle));
        Ok(())
    };
    let outcome = Program::new(|| with_late_answers(abandon, drop)).alone();
    let has_said_why = [MESSAGE, "still running"].iter().all(|it| outcome.stderr.contains(it));
    assert!(outcome.status.is_none() && has_said_why, "{outcome:?}");
}

struct Grumpy;

impl Wake for Grumpy {
    fn wake(self: Arc<Self>) {
        panic!("{MESSAGE}");
    }
}

/// The count tells when it has been dropped.
struct Sink(Vec<u8>, #[allow(dead_code, reason = "its count is read")] Arc<()>);

impl AsMut<[u8]> for Sink {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn a_waker_that_panics_has_its_transfer_ended_first() {
    let abandon = |cx: &mut Cx<'_>, remote| {
        let (owners, waker) = (Arc::new(()), Waker::from(Arc::new(Grumpy)));
        let mut handle = cx.start_get(remote, Sink(vec![0; 8], owners.clone()))?;
        assert!(pin!(&mut handle).poll(&mut task::Context::from_waker(&waker)).is_pending());
        assert_panics(|| cx.wait(handle));
        Ok([Arc::strong_count(&owners), cx.client().descriptors_in_use()])
    };
    with_late_answers(abandon, |left| assert_eq!(left, [1, 0])).unwrap();
}

/// It panics once it has been looked at this often.
struct Shy(Vec<u8>, usize);

impl AsMut<[u8]> for Shy {
    fn as_mut(&mut self) -> &mut [u8] {
        self.1 = self.1.checked_sub(1).expect(MESSAGE);
        &mut self.0
    }
}

#[test]
fn a_buffer_that_panics_once_it_has_moved_costs_only_its_place() {
    let abandon = |cx: &mut Cx<'_>, remote| {
        assert_panics(|| cx.start_get(remote, Shy(vec![0; 8], 1)));
        assert_panics(|| cx.client().expose(Shy(vec![0; 8], 0)));
        let exposed = cx.client().expose(vec![2_u8])?;
        assert_eq!(exposed.try_withdraw().map_err(Error::from)?, [2]);
        Ok(cx.client().descriptors_in_use())
    };
    with_late_answers(abandon, |in_use| assert_eq!(in_use, 1)).unwrap();
}

impl AsMut<[u8]> for Brittle<Vec<u8>> {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

#[test]
fn exposed_memory_that_panics_in_its_drop_is_closed_and_dropped_once() {
    let ended = Config::default().threads(1, |job| {
        let (mut cx, exposed) = (job.context(())?, job.expose(Brittle(vec![0_u8]))?);
        let remote = exposed.remote();
        assert_panics(|| drop(exposed));
        assert_eq!(cx.put_value(remote, 1), Err(Error::StalePointer { rank: 0 }));
        Ok(cx.finish()?)
    });
    ended.unwrap();
}
