//! Reads a window from outside, for tools. It only makes relaxed loads of single words, so the
//! memory can be read-only or a device's. Nothing that the window holds is trusted.

mod header;
mod lanes;

pub use self::header::{HeaderView, NoHeader};
pub use self::lanes::{HalfView, LaneDamage, LaneView, Wakes};
use super::format::{HEADERS_BYTES, Header, LINE_BYTES, lanes_end};
use super::log::are_sizes_valid;
pub use super::log::record::{CrashFields, CrashRecord, NoCrash};
pub use super::log::slots::{LogRing, SLOT_BYTES, Slot, is_newer};
use super::memory::Half;
use crate::blocks::sync::AtomicU32;
use crate::engine::setup::MAX_CONTEXTS;
use crate::transport::ring::{Geometry, Line};

/// The bytes of both headers.
pub const HEADERS: usize = HEADERS_BYTES;

/// Where the parts of a window are, by one side's header.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Plan {
    pub contexts: usize,
    geometry: Geometry,
    /// Where the lanes and any mapped segments end.
    log_start: u64,
    pub log_bytes: usize,
    pub record_bytes: usize,
}

impl Plan {
    /// `None` means that no side has such limits.
    pub fn of(header: &HeaderView) -> Option<Self> {
        let &HeaderView { contexts, log_bytes, record_bytes, mapped_segment, .. } = header;
        let geometry =
            Geometry::new(header.ring_slots, header.medium)?.with_area(header.ring_bytes)?;
        if !(1..=MAX_CONTEXTS).contains(&contexts) || !are_sizes_valid(log_bytes, record_bytes) {
            return None;
        }
        let segment = u64::from(mapped_segment.unwrap_or(0)).next_multiple_of(LINE_BYTES as u64);
        let log_start = lanes_end(contexts, geometry) + 2 * segment;
        Some(Self { contexts, geometry, log_start, log_bytes, record_bytes })
    }

    /// The bytes of the whole window.
    pub fn bytes(&self) -> u64 {
        self.log_start + (self.log_bytes + self.record_bytes) as u64
    }

    /// Whether two sides with these plans put their lanes and segments in the same places.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.contexts, self.geometry, self.log_start)
            == (other.contexts, other.geometry, other.log_start)
    }
}

/// The words of a window, or the first of them.
#[derive(Clone, Copy)]
pub struct View<'a>(pub &'a [AtomicU32]);

impl<'a> View<'a> {
    fn lines(self, offset: u64, bytes: usize) -> Option<&'a [Line]> {
        let first = usize::try_from(offset / LINE_BYTES as u64).ok()?;
        self.0.as_chunks().0.get(first..)?.get(..bytes / LINE_BYTES)
    }

    pub fn header(self, rank: usize) -> Result<HeaderView, NoHeader> {
        let lines = self.lines((rank * size_of::<Header>()) as u64, size_of::<Header>());
        HeaderView::read(lines.and_then(<[Line]>::first_chunk).ok_or(NoHeader::Cut)?, rank)
    }

    /// The half from one endpoint to another, unless the view ends before it does. `format` is the
    /// agent's.
    pub fn half(self, plan: &Plan, format: u32, from: usize, to: usize) -> Option<HalfView> {
        let halves = self.0.get(HEADERS_BYTES / 4..)?;
        let half = Half::within(halves, plan.geometry, Half::index(plan.contexts, from, to))?;
        Some(HalfView::read(half, format))
    }

    /// The log ring and the crash record, unless the view ends before they do.
    pub fn log(self, plan: &Plan) -> Option<(LogRing<'a>, CrashRecord<'a>)> {
        let ring = self.lines(plan.log_start, plan.log_bytes)?;
        let record = self.lines(plan.log_start + plan.log_bytes as u64, plan.record_bytes)?;
        Some((LogRing(ring), CrashRecord(record)))
    }
}
