//! The world's collectives. Each restart begins an era, with a sequence that all ranks know.

use anyhow::{Result, ensure};
use fastrand::Rng;
use standpipe::{Error, Ops, TeamId};
use standpipe_tests::teamwork::{Collective, Kind, Matrix, Pending};

use super::actor::{Actor, has_been_struck, is_alive, presences};

const IN_EACH_ERA: u64 = 4;

#[derive(Default)]
pub struct Collectives<'s> {
    era: u32,
    started: u64,
    /// One that runs beside the actor's other steps.
    pending: Option<(Collective, Pending<'s, Matrix>)>,
}

impl Actor<'_, '_> {
    pub fn has_collectives_left(&self) -> bool {
        let Collectives { era, started, pending } = &self.collectives;
        self.party.leads() && (pending.is_some() || *era != self.era() || *started < IN_EACH_ERA)
    }

    /// Waits for the one that is pending, or calls the next.
    pub fn advance_collectives(&mut self) -> Result<()> {
        if !self.has_collectives_left() {
            return Ok(());
        }
        self.let_go()?;
        if let Some((collective, handle)) = self.collectives.pending.take() {
            let outcome = collective.retire(&mut self.party.cx, handle);
            return self.judge_collective(outcome);
        }
        let is_blocking = self.party.rng.bool();
        if is_blocking {
            // Or it could wait for a descriptor, and so begin in a later era.
            self.flush()?;
        }
        self.catch_up()?;
        if self.collectives.era != self.era() {
            self.collectives = Collectives { era: self.era(), ..Collectives::default() };
        }
        let (number, cx) = (self.collectives.started, &mut self.party.cx);
        self.collectives.started += 1;
        let salt = (u64::from(self.collectives.era) * IN_EACH_ERA + number) % 1024;
        let mut common = Rng::with_seed(self.model.plan.seed << 10 | salt);
        let outcome = match common.usize(..Kind::ALL.len() + 4) {
            _ if number == 0 => {
                cx.world().domain(Ops::ADD).map(|it| self.model.domain.set(Some(it)))
            }
            0 | 1 => cx.world().barrier(),
            2 | 3 => match cx.world().quiesce() {
                // It reports news too.
                Err(news) => return self.hear(news),
                Ok(()) => Ok(()),
            },
            kind => {
                let (root, len) = (common.usize(..cx.ranks()), [1, 3, 30][common.usize(..3)]);
                let kind = Kind::ALL[kind - 4];
                let collective = Collective { team: TeamId::WORLD, kind, root, len, salt };
                match (!is_blocking).then(|| collective.start(cx)) {
                    None => collective.run::<Matrix>(cx, true),
                    Some(Ok(handle)) => {
                        self.collectives.pending = Some((collective, handle));
                        return Ok(());
                    }
                    Some(Err(error)) if self.is_short_of_descriptors(error) => {
                        self.collectives.started -= 1;
                        return Ok(());
                    }
                    Some(Err(error)) => Err(error),
                }
            }
        };
        self.judge_collective(outcome)
    }

    fn judge_collective(&mut self, outcome: Result<(), Error>) -> Result<()> {
        let (era, now) = (self.collectives.era, presences(self.client));
        let is_whole = now.into_iter().all(|it| is_alive(it) && it.epoch <= era);
        self.model.count(match outcome {
            Ok(()) if era == 0 => "done: a collective",
            Ok(()) => "done: a collective after a restart",
            Err(error) => {
                let is_loss =
                    matches!(error, Error::PeerLost { rank } if has_been_struck(self.client, rank));
                ensure!(is_loss && !is_whole, "a collective of era {era} failed with {error:?}");
                "failed: a collective"
            }
        });
        Ok(())
    }
}
