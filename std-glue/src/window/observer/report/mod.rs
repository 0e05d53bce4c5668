//! [`Report`]: a window's state in words.

mod lanes;
mod sides;

use std::time::Duration;
use std::{fmt, thread};

use standpipe_core::internal::window_view::{HEADERS, HeaderView, NoCrash, NoHeader, Plan, View};
use standpipe_core::port::{AGENT, HOST, WINDOW_FORMAT};

use super::Crash;
use super::memory::Memory;
use super::text::counted;

/// A live window changes while it is read, so damage counts only if several looks agree on it.
const LOOKS: usize = 3;
const BETWEEN_LOOKS: Duration = Duration::from_millis(2);
/// A list that is longer ends in a count.
const LONGEST_LIST: usize = 16;

const SIDES: [&str; 2] = ["host", "agent"];

/// A window's format, epochs, limits and lanes, who is waiting for whom, and the last crash. It
/// displays as text for people, whose wording may change.
#[derive(Clone, Debug, Default)]
pub struct Report {
    lines: Vec<String>,
    waits: Vec<String>,
    problems: Vec<String>,
}

impl Report {
    /// What is damaged or missing, a sentence each. It is empty for a sound window.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    pub(super) fn settled(memory: &Memory) -> Self {
        let mut report = Self::of(memory);
        for _ in 1..LOOKS {
            if !report.problems.is_empty() && memory.file().is_some() {
                thread::sleep(BETWEEN_LOOKS);
                let earlier = std::mem::replace(&mut report, Self::of(memory));
                report.problems.retain(|problem| earlier.problems.contains(problem));
            }
        }
        shorten(&mut report.problems);
        report
    }

    fn of(memory: &Memory) -> Self {
        let (view, mut report) = (memory.view(), Self::default());
        let found = [HOST, AGENT].map(|rank| view.header(rank));
        report.problems = header_problems(view, &found);
        let headers = found.map(Result::ok);
        let Some(shaper) = headers[AGENT].or(headers[HOST]) else { return report };
        let plan = Plan::of(&shaper);
        report.describe_limits(&shaper, headers[AGENT].is_some(), plan.as_ref());
        report.describe_sides(&headers, memory.file());
        if let Some(plan) = &plan {
            report.problems.extend(shortness(view, plan));
            if let [Some(host), Some(agent)] = &headers
                && report.check_meeting(host, agent, plan)
            {
                report.describe_lanes(view, plan, host, agent);
            }
        }
        report.describe_waits(&headers);
        if let (Some(plan), Some(_)) = (&plan, headers[AGENT]) {
            report.describe_log(view, plan);
        }
        report
    }

    fn heading(&mut self, text: &str) {
        if !self.lines.is_empty() {
            self.lines.push(String::new());
        }
        self.lines.push(text.into());
    }

    fn row(&mut self, name: &str, value: impl fmt::Display) {
        self.lines.push(format!("  {name:<16} {value}"));
    }

    fn describe_limits(&mut self, header: &HeaderView, is_agents: bool, plan: Option<&Plan>) {
        self.heading("Window");
        match is_agents {
            true => self.row("format", header.format),
            false => {
                self.row("format", "unknown until an agent starts: these limits are the host's")
            }
        }
        if let Some(plan) = plan {
            self.row("bytes in use", plan.bytes());
        }
        self.row("contexts", header.contexts);
        self.row("ring_slots", header.ring_slots);
        self.row("ring_bytes", header.ring_bytes);
        self.row("medium", header.medium);
        self.row("teams, scratch", format_args!("{}, {}", header.teams, header.scratch));
        let place =
            if header.mapped_segment.is_some() { "the window" } else { "each side's memory" };
        self.row("segments", format_args!("in {place}"));
    }

    fn describe_waits(&mut self, headers: &[Option<HeaderView>; 2]) {
        match headers {
            [None, _] => self.waits.push("The agent is waiting for a host.".into()),
            [_, None] => self.waits.push("The host is waiting for an agent.".into()),
            _ => {}
        }
        if self.waits.is_empty() && !self.problems.is_empty() {
            return;
        }
        if self.waits.is_empty() {
            self.waits.push("Neither side holds the other up.".into());
        }
        self.heading("Waiting");
        shorten(&mut self.waits);
        self.lines.extend(self.waits.drain(..).map(|wait| format!("  {wait}")));
    }

    fn describe_log(&mut self, view: View<'_>, plan: &Plan) {
        let Some((ring, record)) = view.log(plan) else { return };
        self.heading("Log");
        let written = ring.newest().map_or(0, |newest| u64::from(newest) + 1);
        match ring.slots() {
            0 => self.row("ring", "none"),
            slots => {
                self.row("ring", format_args!("{}, and {written} written", counted(slots, "slot")))
            }
        }
        match Crash::read(record) {
            _ if plan.record_bytes == 0 => self.row("last crash", "the agent keeps no record"),
            Err(NoCrash::Empty) => self.row("last crash", "none"),
            Err(NoCrash::Damaged) => {
                self.problems.push("the crash record fails its checksum".into())
            }
            Ok(crash) => {
                let start =
                    crash.epoch.map_or("before a wipe".into(), |it| format!("in epoch {it}"));
                self.row("last crash", format_args!("number {}, {start}", crash.count));
                self.lines.extend(crash.to_string().lines().map(|line| format!("    {line}")));
            }
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(formatter, "{line}"))
    }
}

fn shorten(sentences: &mut Vec<String>) {
    if let Some(more @ 1..) = sentences.len().checked_sub(LONGEST_LIST) {
        sentences.truncate(LONGEST_LIST);
        sentences.push(format!("and {more} more"));
    }
}

/// What is wrong with the headers. A side that has yet to start is not.
fn header_problems(view: View<'_>, headers: &[Result<HeaderView, NoHeader>; 2]) -> Vec<String> {
    let problem = match *headers {
        [_, Err(NoHeader::Cut)] => {
            format!("too short for a window: its two headers alone take {HEADERS} bytes")
        }
        [Err(NoHeader::Unwritten(host)), Err(NoHeader::Unwritten(agent))] => format!(
            "no window starts here: the headers begin with {host:#010x} and {agent:#010x}, and not \
             with the bytes `Stnd`. Neither side has started, the offset is wrong, or these {} bytes \
             are no raw copy of the memory",
            size_of_val(view.0)
        ),
        _ => return Vec::from_iter([HOST, AGENT].into_iter().filter_map(|it| damage(headers, it))),
    };
    vec![problem]
}

fn damage(headers: &[Result<HeaderView, NoHeader>; 2], rank: usize) -> Option<String> {
    let side = SIDES[rank];
    match (headers[rank], headers[1 - rank]) {
        (Ok(header), _) if Plan::of(&header).is_none() => {
            Some(format!("the {side}'s header is damaged: no {side} has such limits or sizes"))
        }
        (Err(NoHeader::Format(format)), _) => Some(format!(
            "the {side}'s header has format {format}, and this program reads 1 to {WINDOW_FORMAT}"
        )),
        (Err(NoHeader::Damaged), _) => {
            Some(format!("the {side}'s header is damaged: its epoch or its contexts are not valid"))
        }
        (Err(NoHeader::Unwritten(_)), Ok(other)) if other.known != 0 => Some(format!(
            "the {side}'s header has been wiped or overwritten since its epoch {}",
            other.known
        )),
        _ => None,
    }
}

fn shortness(view: View<'_>, plan: &Plan) -> Option<String> {
    let (there, needed) = (size_of_val(view.0) as u64, plan.bytes());
    (there < needed).then(|| format!("the window takes {needed} bytes, and only {there} are here"))
}

/// Says why a window has no log ring to read.
pub fn why_no_log(memory: &Memory) -> String {
    let view = memory.view();
    let headers = [HOST, AGENT].map(|rank| view.header(rank));
    let Some((agent, plan)) = headers[AGENT].ok().and_then(|it| Some((it, Plan::of(&it)?))) else {
        return header_problems(view, &headers).pop().unwrap_or("no agent has started".into());
    };
    match shortness(view, &plan) {
        Some(problem) if plan.log_bytes != 0 => problem,
        _ if agent.format < WINDOW_FORMAT => {
            format!("a window of format {} has no log", agent.format)
        }
        _ => "the agent has attached no log ring".into(),
    }
}
