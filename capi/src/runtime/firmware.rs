//! A window, in storage from C.

use standpipe_core::Client;
use standpipe_core::port::Window;

use crate::failure::Outcome;

pub(crate) type Table<T> = &'static [T];

pub(crate) struct Runtime {
    pub client: Client<'static>,
    pub window: &'static Window<'static>,
}

impl Runtime {
    pub(crate) fn client(&self) -> &Client<'static> {
        &self.client
    }

    pub(crate) fn link_status(&self) -> Outcome {
        Ok(self.window.status()?)
    }
}
