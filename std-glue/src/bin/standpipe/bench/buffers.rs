//! The memory that timed transfers and copies read and write.
#![allow(unsafe_code)]

use anyhow::Result;
use standpipe::{Exposed, Pod, Remote};

use super::tally::Cx;
use super::timing::Bench;

const PAGE: usize = 4096;

/// Private bytes that start on a page, as a segment's do, so that every case copies alike.
pub struct Pages(Vec<u8>);

impl Pages {
    pub fn new(contents: &[u8]) -> Self {
        let mut pages = Self(vec![0; contents.len() + PAGE]);
        pages.bytes().copy_from_slice(contents);
        pages
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        let (skip, len) = (self.0.as_ptr().align_offset(PAGE), self.0.len() - PAGE);
        &mut self.0[skip..skip + len]
    }
}

impl AsMut<[u8]> for Pages {
    fn as_mut(&mut self) -> &mut [u8] {
        self.bytes()
    }
}

/// Which of rank 1's memory a transfer goes to.
#[derive(Clone, Copy)]
pub enum Target {
    Segment,
    Exposed,
}

impl Target {
    /// Gives both ranks a pointer to that many zeroed bytes, for as long as `measure` runs.
    pub fn lend(
        self,
        bench: &mut Bench<'_>,
        len: usize,
        measure: impl FnOnce(&mut Bench<'_>, Remote<u8>) -> Result<f64>,
    ) -> Result<f64> {
        match self {
            Self::Segment => {
                let memory = bench.cx.alloc::<u8>(len)?;
                let time = measure(bench, memory.on(1))?;
                bench.cx.free(memory)?;
                Ok(time)
            }
            Self::Exposed => {
                let client = bench.cx.client();
                let expose = || client.expose(Pages::new(&vec![0; len])).map_err(|it| it.error);
                let exposed = (client.rank() == 1).then(expose).transpose()?;
                let remote = share(&mut bench.cx, exposed.as_ref().map(Exposed::remote))?;
                measure(bench, remote)
            }
        }
    }
}

/// Rank 1's pointer, on both ranks.
fn share(cx: &mut Cx<'_>, own: Option<Remote<u8>>) -> Result<Remote<u8>> {
    let cell = cx.alloc(1)?;
    if let Some(own) = own {
        cx.put_value(cell.on(1), own)?;
    }
    cx.world().barrier()?;
    let remote = cx.get_value(cell.on(1))?;
    cx.free(cell)?;
    Ok(remote)
}

/// Lends a plain loop zeroed elements of this rank's segment, which has the pages that a put meets.
pub fn with_own_segment<T: Pod>(
    bench: &mut Bench<'_>,
    len: usize,
    measure: impl FnOnce(&mut Bench<'_>, &mut [T]) -> Result<f64>,
) -> Result<f64> {
    let memory = bench.cx.alloc::<T>(len)?;
    // SAFETY: each rank takes its own copy, and `measure` has no other way to it.
    let own = unsafe { bench.cx.view_mut(memory.on(bench.cx.rank())) }?;
    let time = measure(bench, own)?;
    bench.cx.free(memory)?;
    Ok(time)
}
