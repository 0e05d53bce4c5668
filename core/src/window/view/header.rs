//! What one side's header says.

use crate::blocks::sync::RELAXED;
use crate::error::Error;
use crate::protocol_set::Protocols;
use crate::transport::presence::Life;
use crate::window::format::{
    self, AGENT, Header, MAGIC, MESSAGES_ONLY, OLDEST_FORMAT, parameter, word,
};
use crate::window::handshake::{Seen, life_in};
use crate::window::lanes::Fault;
use crate::window::link::Local;
use crate::window::peer::parameters_in;

/// Why a header cannot be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoHeader {
    /// The view ends before it does.
    Cut,
    /// It starts with this word, and not with the magic.
    Unwritten(u32),
    Format(u32),
    /// It has the magic, and the rest is not valid.
    Damaged,
}

/// The words of a valid header. Those that its side or its format lacks are zero or `None`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct HeaderView {
    /// A host's is the oldest that it speaks.
    pub format: u32,
    pub epoch: u32,
    pub known: u32,
    pub fenced: u32,
    pub life: Life,
    pub beat: u32,
    pub contexts: usize,
    pub ring_slots: usize,
    pub ring_bytes: usize,
    pub medium: usize,
    /// The bytes of each segment, if both are in the window.
    pub mapped_segment: Option<u32>,
    pub teams: u32,
    pub scratch: u32,
    /// In milliseconds, or zero.
    pub heartbeat: u32,
    pub log_bytes: usize,
    pub record_bytes: usize,
    /// What made an agent give its host up, the last time that it parted from one.
    pub fault: Option<Error>,
    parameters: format::Parameters,
}

impl HeaderView {
    pub(super) fn read(header: &Header, rank: usize) -> Result<Self, NoHeader> {
        let seen = Seen::read(header, &Local).map_err(|error| match error {
            Error::WindowFormat { theirs, .. } => NoHeader::Format(theirs),
            _ => match header[0][word::MAGIC].load(RELAXED) {
                MAGIC => NoHeader::Damaged,
                other => NoHeader::Unwritten(other),
            },
        })?;
        let parameters = parameters_in(header);
        let size = |at: usize| parameters[at] as usize;
        let is_newer_agent = rank == AGENT && seen.format != OLDEST_FORMAT;
        let of_newer_agent = |at: usize| if is_newer_agent { parameters[at] } else { 0 };
        let is_mapped = parameters[parameter::MAPS_SEGMENTS] != 0;
        Ok(Self {
            format: seen.format,
            epoch: seen.epoch,
            known: seen.known,
            fenced: seen.fenced,
            life: life_in(seen.state),
            beat: header[0][word::BEAT].load(RELAXED),
            contexts: size(parameter::CONTEXTS),
            ring_slots: size(parameter::RING_SLOTS),
            ring_bytes: size(parameter::RING_BYTES),
            medium: size(parameter::MEDIUM),
            mapped_segment: is_mapped.then_some(parameters[parameter::SEGMENT]),
            teams: parameters[parameter::TEAMS],
            scratch: parameters[parameter::SCRATCH],
            heartbeat: format::heartbeat(parameters[parameter::HEARTBEAT]),
            log_bytes: of_newer_agent(parameter::LOG_BYTES) as usize,
            record_bytes: of_newer_agent(parameter::RECORD_BYTES) as usize,
            fault: Fault::from_code(of_newer_agent(parameter::FAULT)).map(Error::from),
            parameters,
        })
    }

    /// The protocols that this side serves, where a window of the agent's `format` says.
    pub fn protocols(&self, format: u32) -> Option<Protocols> {
        if format != OLDEST_FORMAT {
            return Some(Protocols::from_bits_truncate(self.parameters[parameter::PROTOCOLS]));
        }
        (self.parameters[parameter::HEARTBEAT] == MESSAGES_ONLY).then_some(Protocols::MESSAGES)
    }

    /// The bytes of this side's segment, in a window of the agent's `format`.
    pub fn segment(&self, format: u32) -> u32 {
        let at = if format == OLDEST_FORMAT { parameter::SEGMENT } else { parameter::OWN_SEGMENT };
        self.parameters[at]
    }
}
