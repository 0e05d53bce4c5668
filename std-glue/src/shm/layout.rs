//! Where registration tables, rings and segments are in a host's file. Ranks have their indices
//! here, and endpoints their local numbers.

use standpipe_core::port::Setup;

use super::Control;
use crate::advice::{self, Variable};
use crate::{JobError, Result};

/// Rings and segments start on pages of their own, so that an unused one touches none.
pub struct FileLayout {
    tables: usize,
    table_stride: usize,
    rings: usize,
    half_stride: usize,
    segments: usize,
    segment_stride: usize,
    pub bytes: usize,
}

impl FileLayout {
    pub fn new(setup: &Setup, control: &Control) -> Result<Self> {
        let pages = |bytes: u64| bytes.next_multiple_of(rustix::param::page_size() as u64);
        let (tables, ranks) = (pages(control.bytes() as u64), control.local().count() as u64);
        let table_stride = setup.limits.registration_table_bytes().next_multiple_of(128) as u64;
        let rings = pages(tables + ranks * table_stride);
        let half_stride = pages(setup.limits.geometry()?.half_bytes() as u64);
        let segments = rings + (ranks * setup.limits.contexts as u64).pow(2) * half_stride;
        let segment_stride = pages(setup.limits.segment);
        let bytes = segments + ranks * segment_stride;
        let most = isize::MAX as u64;
        if bytes > most {
            return Err(JobError::Memory { bytes, limit: "the address space", most });
        }
        let [tables, table_stride, rings, half_stride, segments, segment_stride, bytes] =
            [tables, table_stride, rings, half_stride, segments, segment_stride, bytes]
                .map(|size| size as usize);
        Ok(Self { tables, table_stride, rings, half_stride, segments, segment_stride, bytes })
    }

    /// The two halves of a pair are neighbours, so that they share page tables.
    pub fn half(&self, from: usize, to: usize) -> usize {
        let (low, high) = (from.min(to), from.max(to));
        self.rings + (high * high + 2 * low + usize::from(from > to)) * self.half_stride
    }

    /// Describes what the file's bytes are for, and the settings that change them.
    pub fn explain(&self) -> String {
        format!(
            "{} bytes for segments{} and {} for rings{}",
            self.bytes - self.segments,
            advice::names(&[Variable::Segment]),
            self.segments - self.rings,
            advice::names(&[Variable::Medium, Variable::RingBytes, Variable::RingSlots]),
        )
    }

    pub fn registration_table(&self, index: usize) -> usize {
        self.tables + index * self.table_stride
    }

    pub fn segment(&self, index: usize) -> usize {
        self.segments + index * self.segment_stride
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    #[test]
    fn halves_fill_the_ring_area_without_overlap() {
        let setup = Setup::new(0, 7, Config::default().limits);
        let layout = FileLayout::new(&setup, &Control::create(7).unwrap()).unwrap();
        let mut starts: Vec<_> = (0..49).map(|pair| layout.half(pair / 7, pair % 7)).collect();
        starts.sort_unstable();
        let expected = (layout.rings..layout.segment(0)).step_by(layout.half_stride);
        assert_eq!(starts, expected.collect::<Vec<_>>());
    }
}
