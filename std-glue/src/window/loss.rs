//! Finds out why the other side of a window was lost, and says so in the text of `PeerLost`.
//!
//! An [`Error`] is a plain value that does not know its job. So its text has the cause of the last
//! loss that the calling thread has met, or else that any thread has, and names that window.

use std::cell::RefCell;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

use standpipe_core::Error;
use standpipe_core::port::{self, AGENT, HOST};

use super::{Crash, Observer};

/// Why the other side of a window was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The agent left this crash record.
    Crashed(Crash),
    /// This side gave the other up, for `WindowSilent`, `WindowDamaged` or `WindowCorrupt`.
    GivenUp(Error),
    /// The agent gave this host up, for one of the same.
    GaveUp(Error),
}

impl Loss {
    /// `peer` is the other side, such as "the agent in /dev/uio0".
    pub(super) fn describe(&self, peer: &str) -> String {
        const CACHES: &str = "failed its checksum: check the cache hooks of both sides";
        match self {
            Self::Crashed(crash) => {
                format!("{peer} crashed: {}", crash.to_string().replace('\n', " "))
            }
            Self::GivenUp(Error::WindowSilent) => format!("{peer} missed its heartbeat"),
            Self::GivenUp(Error::WindowDamaged) => format!("a frame from {peer} {CACHES}"),
            Self::GivenUp(fault) => format!("{peer} was given up, as {fault}"),
            Self::GaveUp(Error::WindowSilent) => {
                format!("{peer} gave this host up, which had missed its heartbeat")
            }
            Self::GaveUp(Error::WindowDamaged) => format!("a frame to {peer} {CACHES}"),
            Self::GaveUp(fault) => format!("{peer} gave this host up, as {fault}"),
        }
    }
}

/// The text of a loss's cause, or `None` for a loss without one.
type Text = Option<Arc<str>>;

/// Some loss has had a cause. Relaxed: it only spares other programs the work.
static HAS_CAUSES: AtomicBool = AtomicBool::new(false);
static LAST_OF_ANY_THREAD: Mutex<Text> = Mutex::new(None);

thread_local! {
    static LAST: RefCell<Option<Text>> = const { RefCell::new(None) };
}

fn set_last(text: Text) {
    if text.is_some() {
        port::set_loss_explainer(explain);
        HAS_CAUSES.store(true, Relaxed);
    }
    // It fails only while the thread ends.
    let _ = LAST.try_with(|last| last.replace(Some(text.clone())));
    *LAST_OF_ANY_THREAD.lock().unwrap_or_else(PoisonError::into_inner) = text;
}

/// The calling thread has met the loss of a rank that is not across a window.
pub fn note_other_loss() {
    if HAS_CAUSES.load(Relaxed) {
        set_last(None);
    }
}

fn explain(rank: usize, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    let own = LAST.try_with(|last| last.borrow().clone()).ok().flatten();
    let text = own.unwrap_or_else(|| {
        LAST_OF_ANY_THREAD.lock().unwrap_or_else(PoisonError::into_inner).clone()
    });
    text.filter(|_| rank <= AGENT).map_or(Ok(()), |text| write!(formatter, ": {text}"))
}

/// One side's knowledge of its last loss.
pub struct Losses {
    pub observer: Observer,
    rank: usize,
    /// The other side, in words.
    peer: String,
    last: Mutex<LastLoss>,
}

#[derive(Default)]
struct LastLoss {
    epoch: u32,
    cause: Option<(Loss, Arc<str>)>,
}

impl Losses {
    pub fn new(observer: Observer, rank: usize, window: Option<&str>) -> Self {
        let peer = if rank == HOST { "the agent" } else { "the host" };
        let peer = window.map_or(peer.into(), |window| format!("{peer} in {window}"));
        Self { observer, rank, peer, last: Mutex::default() }
    }

    /// As [`WindowHooks::note_loss`](port::WindowHooks::note_loss).
    pub fn note(&self, epoch: u32, fault: Option<Error>) {
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if epoch > last.epoch {
            *last = LastLoss { epoch, cause: None };
        }
        if last.cause.is_none() && last.epoch != 0 {
            let fault = fault.filter(|_| epoch == last.epoch);
            last.cause = self.find_cause(last.epoch, fault).map(|loss| {
                let text = loss.describe(&self.peer).into();
                (loss, text)
            });
        }
        set_last(last.cause.as_ref().map(|(_, text)| text.clone()));
    }

    fn find_cause(&self, epoch: u32, fault: Option<Error>) -> Option<Loss> {
        let (given_up, observer) = (fault.map(Loss::GivenUp), &self.observer);
        if self.rank != HOST {
            return given_up;
        }
        // A record from an earlier start explains an earlier loss.
        let crash = observer.last_crash().filter(|crash| crash.epoch >= Some(epoch));
        crash.map(Loss::Crashed).or(given_up).or_else(|| {
            let (host, agent) = (observer.header(HOST)?, observer.header(AGENT)?);
            // An agent gives its host up by taking a new epoch, or by fencing the host's.
            let has_parted = agent.epoch > epoch || agent.fenced >= host.epoch;
            agent.fault.filter(|_| has_parted).map(Loss::GaveUp)
        })
    }

    pub fn last(&self) -> Option<Loss> {
        let last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        last.cause.as_ref().map(|(loss, _)| loss.clone())
    }

    /// For a host that nobody has answered: says so if the agent's present start has crashed.
    pub fn explain_silence(&self) -> Option<String> {
        let (agent, crash) = (self.observer.header(AGENT)?, self.observer.last_crash()?);
        let is_cause = self.rank == HOST && crash.epoch == Some(agent.epoch);
        is_cause.then(|| Loss::Crashed(crash).describe(&self.peer))
    }
}
