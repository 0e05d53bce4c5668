//! The executable's global and static variables, which are symmetric.
//!
//! Moving a variable loses a write that comes between the copy and the new mapping. So variables move
//! into a file of shared memory only while nothing else runs, usually before `main`, and they never
//! move back. The PEs of a host map each other's files. Where variables have not moved, or a file
//! cannot be opened, peers reach them as exposed memory, as do the PEs of other hosts.

mod file;
mod fork;
mod image;
mod loading;
mod mapping;

use std::ops::Range;
use std::ptr;

use standpipe::{Context, Error, Exposed, Job, Remote};

use self::file::SharedFile;
pub use self::image::Image;
pub use self::loading::{obstacle, share_if_alone};
use self::mapping::Mapping;
use crate::bytes::Bytes;
use crate::call::Call;
use crate::ending;

/// One range of variables, on every PE.
pub struct Variables {
    /// This PE's addresses.
    pub range: Range<usize>,
    /// By PE. It is empty for one whose variables are not mapped here.
    pub mapped: Vec<Bytes>,
    pub exposed: Vec<Remote<u8>>,
}

/// Keeps this PE's variables open to its peers, and theirs mapped here.
pub struct Access<'j> {
    _exposures: Vec<Exposed<'j, u8, Bytes>>,
    _mappings: Vec<Mapping>,
}

/// Tells all PEs where each other's variables are. Those are valid until the `Access` is dropped.
pub fn exchange<'j>(
    call: &Call,
    job: &'j Job,
    cx: &mut Context<'_, ()>,
) -> Result<(Vec<Variables>, Access<'j>), Error> {
    let (image, me) = (Image::of_executable(), cx.rank());
    let fingerprints = all_gather(cx, image.fingerprint())?;
    if let Some(other) = fingerprints.iter().position(|&it| it != fingerprints[me]) {
        call.say(format_args!(
            "PE {me} and PE {other} run different executables, so their variables are not symmetric"
        ));
        // The first exit ends the job, so it waits until each PE has spoken.
        cx.world().barrier()?;
        ending::end_job(1);
    }
    let files = all_gather(cx, SharedFile::own().unwrap_or_default())?;
    let mappings = Vec::from_iter(files.iter().enumerate().map(|(pe, file)| {
        let is_neighbour = pe != me && cx.segment(pe).and_then(|it| cx.address(it)).is_ok();
        is_neighbour.then(|| file.map(image.variable_bytes()).ok())?
    }));
    let (mut all, mut exposures) = (Vec::new(), Vec::new());
    for section in &image.variables {
        let (range, len) = (section.range.clone(), section.range.len());
        // SAFETY: the executable stays loaded.
        let own = unsafe { Bytes::new(ptr::with_exposed_provenance(range.start), len) };
        let mut mapped = Vec::from_iter(mappings.iter().map(|mapping| {
            // SAFETY: the file has every section, and `Access` keeps it mapped.
            let view = |it: &Mapping| unsafe { Bytes::new(it.at(section.offset).cast(), len) };
            mapping.as_ref().map_or(Bytes::EMPTY, view)
        }));
        mapped[me] = own;
        let exposure = job.expose(own)?;
        all.push(Variables { range, mapped, exposed: all_gather(cx, exposure.remote())? });
        exposures.push(exposure);
    }
    let mappings = Vec::from_iter(mappings.into_iter().flatten());
    Ok((all, Access { _exposures: exposures, _mappings: mappings }))
}

fn all_gather<T: bytemuck::Pod>(cx: &mut Context<'_, ()>, own: T) -> Result<Vec<T>, Error> {
    let mut all = vec![own; cx.ranks()];
    cx.world().all_gather(&mut all).map(|()| all)
}
