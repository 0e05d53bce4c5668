//! Where registration tables, cells, rings and segments are in a host's file. Ranks have their indices
//! here, and endpoints their local numbers.

use standpipe_core::port::Setup;

use super::Control;
use super::lanes::LaneLayout;
use crate::advice::{self, Variable};
use crate::{JobError, Result};

/// Rings and segments start on pages of their own, so that an unused one touches none.
pub struct FileLayout {
    tables: usize,
    table_stride: usize,
    cells: usize,
    cell_stride: usize,
    ranks: usize,
    pub lanes: LaneLayout,
    segments: usize,
    segment_stride: usize,
    pub bytes: usize,
}

impl FileLayout {
    pub fn new(setup: &Setup, control: &Control) -> Result<Self> {
        let pages = |bytes: u64| bytes.next_multiple_of(rustix::param::page_size() as u64);
        let (tables, ranks) = (pages(control.bytes() as u64), control.local().count() as u64);
        let table_stride = setup.limits.registration_table_bytes().next_multiple_of(128) as u64;
        let cells = pages(tables + ranks * table_stride);
        let cell_stride = pages(4 * setup.cell_words() as u64);
        let rings = cells + setup.limits.teams as u64 * ranks * cell_stride;
        let endpoints = ranks as usize * setup.limits.contexts;
        let lanes = LaneLayout::new(rings, endpoints, &setup.limits)?;
        let segments = lanes.end;
        let segment_stride = pages(setup.limits.segment);
        let bytes = segments + ranks * segment_stride;
        let most = isize::MAX as u64;
        if bytes > most {
            return Err(JobError::Memory { bytes, limit: "the address space", most });
        }
        let [tables, table_stride, segments, segment_stride, bytes] =
            [tables, table_stride, segments, segment_stride, bytes].map(|size| size as usize);
        let [cells, cell_stride, ranks] = [cells, cell_stride, ranks].map(|size| size as usize);
        Ok(Self {
            tables,
            table_stride,
            cells,
            cell_stride,
            ranks,
            lanes,
            segments,
            segment_stride,
            bytes,
        })
    }

    /// Describes what the file's bytes are for, and the settings that change them.
    pub fn explain(&self) -> String {
        format!(
            "{} bytes for segments{} and {} for rings{}",
            self.bytes - self.segments,
            advice::names(&[Variable::Segment]),
            self.lanes.end - self.lanes.start,
            advice::names(&[Variable::Medium, Variable::RingBytes, Variable::RingSlots]),
        )
    }

    pub fn registration_table(&self, index: usize) -> usize {
        self.tables + index * self.table_stride
    }

    /// The ranks' blocks for one slot are side by side, so that a team takes few page tables.
    pub fn cells(&self, index: usize, slot: usize) -> usize {
        self.cells + (slot * self.ranks + index) * self.cell_stride
    }

    pub fn segment(&self, index: usize) -> usize {
        self.segments + index * self.segment_stride
    }
}
