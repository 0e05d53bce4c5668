//! A client, together with the memory that it borrows.
#![allow(unsafe_code)]

use std::ops::Deref;
use std::slice;
use std::sync::Arc;

use standpipe_core::Client;
use standpipe_core::port::Suite;

use crate::shm::{Host, Mapping};
use crate::{JobError, Result};

/// This rank's place in a job. It is a [`Client`]: register handlers on it, then open contexts.
///
/// Dropping it frees the rank's memory. If the rank has not finished, its peers hear that it is lost.
pub struct Job {
    // Declared first, so that it is dropped before the two that it borrows.
    client: Client<'static>,
    _storage: Mapping,
    _host: Arc<Host>,
}

impl Job {
    pub(crate) fn new(host: Host) -> Result<Self> {
        let host = Arc::new(host);
        let bytes = Client::storage_bytes(host.setup(), Suite::FULL);
        let storage = Mapping::private(bytes)
            .map_err(JobError::system(format_args!("map {bytes} bytes for a rank's tables")))?;
        // SAFETY: neither moves with the job, both outlive the client, and nothing else uses the
        // storage. No method of a client lends anything for longer than the client is borrowed.
        let (memory, platform) = unsafe {
            (slice::from_raw_parts_mut(storage.at(0).as_ptr().cast(), bytes), &*Arc::as_ptr(&host))
        };
        // SAFETY: the host laid out its memory from this set-up, and has joined as its rank once.
        let client = unsafe { Client::new(platform.setup(), Suite::FULL, memory, platform) }?;
        Ok(Self { client, _storage: storage, _host: host })
    }
}

impl Deref for Job {
    type Target = Client<'static>;

    fn deref(&self) -> &Self::Target {
        &self.client
    }
}
