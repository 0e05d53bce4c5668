//! The loop that watches a running job, and decides when and how it ends.

use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::Signal;

use super::cause::{Cause, End};
use super::output::Output;
use super::rank::Rank;
use super::sys::Signals;
use crate::shm::Control;

/// The time for the survivors of a failure to say what they saw and end by themselves; and for what
/// the ranks left behind, such as a filter on their output, to finish.
const WIND_DOWN: Duration = Duration::from_millis(500);
/// The time from the signal that asks the ranks to end until `SIGKILL`.
const GRACE: Duration = Duration::from_secs(3);
/// A repeat this soon is no second Ctrl-C: `timeout` signals its child and then its group.
const DUPLICATE_SIGNAL_TIME: Duration = Duration::from_millis(100);

/// How often the launcher checks ranks whose wrappers could outlive them.
const WRAPPER_PERIOD: Duration = Duration::from_millis(200);

/// How far the ending has come. A job only moves down this list.
#[derive(Clone, Copy)]
enum Stage {
    Running,
    WindingDown { until: Instant },
    Signalled { until: Instant },
    Killed,
}

#[derive(Clone, Copy)]
enum Event {
    Signal,
    RankEnded(usize),
    SourceReadable(usize),
    SinkWritable,
}

pub struct Supervisor<'a> {
    control: &'a Control,
    signals: &'a Signals,
    ranks: Vec<Rank>,
    output: Output,
    stage: Stage,
    cause: Option<Cause>,
    reported: bool,
    interrupted_at: Option<Instant>,
    keep_going: bool,
    /// When to look at wrapped ranks next, while there may be any.
    next_look: Option<Instant>,
    /// The failure that gives the status of a job which kept going.
    outlived: Option<Cause>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        control: &'a Control,
        signals: &'a Signals,
        ranks: Vec<Rank>,
        output: Output,
        keep_going: bool,
    ) -> Self {
        Self {
            control,
            signals,
            ranks,
            output,
            stage: Stage::Running,
            cause: None,
            reported: false,
            interrupted_at: None,
            keep_going,
            next_look: Some(Instant::now() + WRAPPER_PERIOD),
            outlived: None,
        }
    }

    /// Returns the job's exit status.
    pub fn run(mut self) -> io::Result<u8> {
        while !self.is_over() {
            let mut ends = Vec::new();
            for event in self.wait()? {
                match event {
                    Event::Signal => self.take_signals(),
                    Event::RankEnded(rank) => ends.push((rank, self.ranks[rank].collect_end()?)),
                    Event::SourceReadable(source) => _ = self.output.read(source),
                    Event::SinkWritable => {}
                }
            }
            self.ranks_ended(&ends);
            self.watch_wrapped_ranks();
            self.advance_stage();
            self.report_cause();
            self.flush_output();
        }
        Ok(self.cause.or(self.outlived).map_or(0, Cause::exit_status))
    }

    fn is_over(&self) -> bool {
        // Only someone who interrupts the job gives up on a reader that has stalled.
        let given_up = self.interrupted_at.is_some() && matches!(self.stage, Stage::Killed);
        self.all_ranks_ended()
            && self.output.all_sources_closed()
            && (self.output.is_flushed() || given_up)
    }

    fn all_ranks_ended(&self) -> bool {
        self.ranks.iter().all(Rank::has_ended)
    }

    /// Sleeps until something happens or the stage's time is up.
    fn wait(&self) -> io::Result<Vec<Event>> {
        let mut events = vec![Event::Signal];
        let mut files = vec![PollFd::from_borrowed_fd(self.signals.as_fd(), PollFlags::IN)];
        let mut watch = |event, file, flags| {
            events.push(event);
            files.push(PollFd::from_borrowed_fd(file, flags));
        };
        for (number, rank) in self.ranks.iter().enumerate() {
            if let Some(notice) = rank.exit_fd() {
                watch(Event::RankEnded(number), notice, PollFlags::IN);
            }
        }
        for (number, source) in self.output.sources_to_read() {
            watch(Event::SourceReadable(number), source, PollFlags::IN);
        }
        for sink in self.output.sinks_to_write() {
            watch(Event::SinkWritable, sink, PollFlags::OUT);
        }

        let timeout = self.stage_ends().into_iter().chain(self.next_look).min().and_then(|until| {
            Timespec::try_from(until.saturating_duration_since(Instant::now())).ok()
        });
        match poll(&mut files, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let polled = events.into_iter().zip(files);
        Ok(polled
            .filter_map(|(event, file)| (!file.revents().is_empty()).then_some(event))
            .collect())
    }

    /// A rank has died when the process that joined the job has, whatever its wrapper does.
    fn watch_wrapped_ranks(&mut self) {
        let now = Instant::now();
        if self.next_look.is_some_and(|due| now >= due) {
            let ranks = self.ranks.iter().enumerate();
            let watched = ranks.filter(|(number, rank)| {
                self.control.watch_wrapped(*number, rank.pid().as_raw_pid())
            });
            self.next_look = (watched.count() != 0).then_some(now + WRAPPER_PERIOD);
        }
    }

    fn stage_ends(&self) -> Option<Instant> {
        match self.stage {
            // Ending the rank that was lost first would lose the one message that explains the
            // failure.
            Stage::WindingDown { until } if self.awaits_first_lost() => Some(until + GRACE),
            Stage::WindingDown { until } | Stage::Signalled { until } => Some(until),
            Stage::Running | Stage::Killed => None,
        }
    }

    fn take_signals(&mut self) {
        while let Some(signal) = self.signals.take() {
            match signal {
                // The write that raised the signal has failed too.
                Signal::PIPE => {}
                Signal::TSTP => {
                    self.signal_ranks(Signal::TSTP);
                    self.signals.suspend();
                    self.signal_ranks(Signal::CONT);
                }
                _ => self.interrupt(signal),
            }
        }
    }

    fn interrupt(&mut self, signal: Signal) {
        match self.interrupted_at {
            None => {
                self.interrupted_at = Some(Instant::now());
                self.cause.get_or_insert(Cause::Interrupted(signal));
                self.ask_ranks_to_end(signal);
            }
            Some(first) if signal == Signal::INT && first.elapsed() > DUPLICATE_SIGNAL_TIME => {
                self.kill_ranks()
            }
            Some(_) => {}
        }
    }

    fn ranks_ended(&mut self, ends: &[(usize, End)]) {
        if ends.is_empty() {
            return;
        }
        // A failing rank leaves the job before its process ends, so the peers that it brings
        // down can end ahead of it.
        let first = ends.iter().find(|(rank, _)| Some(*rank) == self.control.first_lost());
        let blame = first.and_then(|first| self.cause_among(&[*first]));
        if self.keep_going && self.cause.is_none() && self.control.aborted().is_none() {
            self.outlived = blame.or(self.outlived).or_else(|| self.cause_among(ends));
            ends.iter().for_each(|&(rank, end)| self.report_outlived(rank, end));
        } else {
            let blame = blame.filter(|_| self.cause.is_none() || self.is_cause_open());
            self.cause = blame.or(self.cause).or_else(|| self.cause_among(ends));
        }
        for &(rank, _) in ends {
            self.control.rank_ended(rank);
        }
    }

    fn report_outlived(&mut self, rank: usize, end: End) {
        if end != End::Exited(0) {
            self.output.drain_rank(rank);
            Cause::Failed { rank, end }.report().inspect(|report| self.output.say(report));
        }
    }

    /// Whether a failure may yet turn out to be the consequence of another.
    fn is_cause_open(&self) -> bool {
        matches!(self.cause, Some(Cause::Failed { .. }))
            && matches!(self.stage, Stage::Running | Stage::WindingDown { .. })
            && !self.reported
    }

    /// Whether the likely culprit has left the job, and has yet to say why and exit.
    fn awaits_first_lost(&self) -> bool {
        let first = self.control.first_lost().and_then(|rank| self.ranks.get(rank));
        self.is_cause_open() && first.is_some_and(|rank| !rank.has_ended())
    }

    fn cause_among(&self, ends: &[(usize, End)]) -> Option<Cause> {
        if let Some((rank, status)) = self.control.aborted() {
            return Some(Cause::Aborted { rank, status });
        }
        // Among ends seen together, a crash is likelier to be the cause than an error exit.
        let failures = ends.iter().filter(|(_, end)| *end != End::Exited(0));
        let &(rank, end) = failures.min_by_key(|(_, end)| matches!(end, End::Exited(_)))?;
        Some(Cause::Failed { rank, end })
    }

    fn advance_stage(&mut self) {
        let now = Instant::now();
        let all_ended = self.all_ranks_ended();
        let is_due = self.stage_ends().is_some_and(|until| now >= until);
        match self.stage {
            Stage::Running if self.cause.is_some() || all_ended => {
                let until = now + WIND_DOWN;
                self.stage = Stage::WindingDown { until };
            }
            Stage::WindingDown { .. } if is_due => self.ask_ranks_to_end(Signal::TERM),
            Stage::Signalled { .. } if is_due => self.kill_ranks(),
            _ => {}
        }
        if all_ended && matches!(self.stage, Stage::Killed) {
            // Whoever still holds a pipe is out of our reach.
            self.output.close_sources();
        }
    }

    fn report_cause(&mut self) {
        let Some(cause) = self.cause.filter(|_| !self.reported) else {
            return;
        };
        if self.awaits_first_lost() {
            return;
        }
        if let Some(culprit) = cause.culprit() {
            // An abort can be seen while its rank is still writing.
            let rank = self.ranks.get(culprit);
            if rank.is_some_and(|rank| !rank.has_ended()) {
                return;
            }
            self.output.drain_rank(culprit);
        }
        if let Some(report) = cause.report() {
            self.output.say(&report);
        }
        self.reported = true;
    }

    fn flush_output(&mut self) {
        // A sink fails only once, and the other may then have the report to write.
        while let Err(error) = self.output.flush() {
            self.cause.get_or_insert(Cause::OutputFailed(error));
            self.report_cause();
            if matches!(self.stage, Stage::Running) {
                self.ask_ranks_to_end(Signal::TERM);
            }
        }
    }

    fn ask_ranks_to_end(&mut self, signal: Signal) {
        self.signal_ranks(signal);
        // A stopped rank cannot act on the signal.
        self.signal_ranks(Signal::CONT);
        if matches!(self.stage, Stage::Running | Stage::WindingDown { .. }) {
            let until = Instant::now() + GRACE;
            self.stage = Stage::Signalled { until };
        }
    }

    fn kill_ranks(&mut self) {
        self.ranks.iter_mut().for_each(Rank::kill);
        self.stage = Stage::Killed;
    }

    fn signal_ranks(&self, signal: Signal) {
        for rank in &self.ranks {
            rank.signal(signal);
        }
    }
}
