//! Collects what completion callbacks are given.

use std::sync::{Arc, Mutex};

use standpipe::firehose::RemotePin;
use standpipe::{Error, Outbox};

use crate::mail::Inbox;
use crate::party::Cx;

pub type Outcome = Result<RemotePin, Error>;

/// Each outcome has its caller's label, as callbacks run in no promised order.
#[derive(Clone, Default)]
pub struct Outcomes(Arc<Mutex<Vec<(usize, Outcome)>>>);

impl Outcomes {
    pub fn keep(
        &self,
        label: usize,
    ) -> impl FnOnce(&mut Inbox, &mut Outbox<'_>, Outcome) + Send + use<> {
        let all = self.0.clone();
        move |_, _, outcome| all.lock().unwrap().push((label, outcome))
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub fn take(&self) -> Vec<(usize, Outcome)> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    /// Waits for that many, and takes them in the order of their labels.
    pub fn wait<const N: usize>(&self, cx: &mut Cx<'_>) -> Result<[Outcome; N], Error> {
        cx.wait_until(|_| self.count() >= N)?;
        let mut all = self.take();
        all.sort_by_key(|(label, _)| *label);
        let all = Vec::from_iter(all.into_iter().map(|(_, outcome)| outcome));
        Ok(all.try_into().expect("each callback runs once"))
    }
}
