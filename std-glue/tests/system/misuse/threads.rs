//! What may cross threads. Most of it follows from private fields, which could change unnoticed.

use std::cell::Cell;
use std::marker::PhantomData;
use std::rc::Rc;

use standpipe::firehose::{Buffer, Firehose, Holder, Pin, RemotePin};
use standpipe::window::WindowJob;
use standpipe::{
    Adopted, Client, Context, ContextGuard, Exposed, Handle, Job, Outbox, Prepared, Readiness,
    Scope, SharedContext, Team, Token,
};

/// Its own constants, where their bounds hold, hide those of [`Neither`].
struct Probe<T>(PhantomData<T>);

trait Neither {
    const IS_SEND: bool = false;
    const IS_SYNC: bool = false;
}

impl<T> Neither for Probe<T> {}

impl<T: Send> Probe<T> {
    const IS_SEND: bool = true;
}

impl<T: Sync> Probe<T> {
    const IS_SYNC: bool = true;
}

macro_rules! assert_send_and_sync {
    ($expected:expr, $($type:ty),+) => {$(
        let found = [Probe::<$type>::IS_SEND, Probe::<$type>::IS_SYNC];
        assert_eq!(found, $expected, stringify!($type));
    )+};
}

#[test]
fn these_can_be_shared() {
    assert_send_and_sync!([true, true], Job, WindowJob, Client, Readiness, Adopted);
    assert_send_and_sync!([true, true], Firehose, Holder, Pin, RemotePin, Buffer<Vec<u8>>);
    assert_send_and_sync!([true, true], Handle<Vec<u8>>, Exposed<u8, Vec<u8>>);
    assert_send_and_sync!([true, true], SharedContext<Cell<u8>>);
}

/// A context has one hazard pointer for its copies, so not even its `&self` methods may run side by
/// side.
#[test]
fn these_have_one_thread_at_a_time() {
    assert_send_and_sync!([true, false], Context<()>, ContextGuard<()>, Outbox, Token);
}

/// A scope owns layouts, and lends a state, that need not be `Send`.
#[test]
fn these_stay_on_their_thread() {
    assert_send_and_sync!([false, false], Scope, Team, Prepared<u8>);
    assert_send_and_sync!([false, false], Context<Rc<u8>>, SharedContext<Rc<u8>>);
    assert_send_and_sync!([false, false], ContextGuard<Rc<u8>>, Buffer<Rc<[u8]>>);
}
