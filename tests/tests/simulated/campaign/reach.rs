//! How often each fault and path was reached, so that the campaign is seen to test them.

use std::collections::BTreeMap;
use std::fmt;

use standpipe::Counter;

const EVENTS: [&str; 27] = [
    "fault: a kill in traffic",
    "fault: a kill in finish",
    "fault: a restart",
    "fault: a blow in set-up",
    "fault: a pinner's hook failed",
    "fault: a pool of two",
    "fault: no memory for lanes",
    "refused: no descriptor",
    "refused: no room",
    "refused: a pin",
    "refused: a pin, for want of a share",
    "refused: an atomic, for want of a pin",
    "failed: a lost peer",
    "failed: a stale pointer",
    "failed: a collective",
    "news: a lost peer",
    "news: another error",
    "done: a collective",
    "done: a collective after a restart",
    "done: a get, checked",
    "done: a message, checked",
    "done: a remote pin",
    "done: a withdrawal",
    "done: an exposure dropped",
    "done: a block freed, and its place taken",
    "done: a block freed, and its place kept for a key",
    "done: finish after a kill",
];

/// The events above, and the runtime's own counters.
pub struct Reach(BTreeMap<&'static str, u64>);

impl Default for Reach {
    fn default() -> Self {
        let counters = Counter::ALL.iter().filter(|&&it| it != Counter::MessagesRefused);
        let names = EVENTS.into_iter().chain(counters.map(|counter| counter.name()));
        Self(names.map(|name| (name, 0)).collect())
    }
}

impl Reach {
    pub fn add(&mut self, name: &str, count: u64) {
        if count != 0 {
            *self.0.get_mut(name).unwrap_or_else(|| panic!("{name} is not meant to happen")) +=
                count;
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, &count)| self.add(name, count));
    }

    pub fn missed(&self) -> Vec<&'static str> {
        self.0.iter().filter(|&(_, &count)| count == 0).map(|(&name, _)| name).collect()
    }
}

impl fmt::Display for Reach {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut names = EVENTS.into_iter().chain(Counter::ALL.iter().map(|counter| counter.name()));
        names.try_for_each(|name| {
            self.0.get(name).map_or(Ok(()), |count| writeln!(formatter, "{count:>12}  {name}"))
        })
    }
}
