//! Gives a context the link and the card that its platform has for it.
#![allow(unsafe_code)]

use super::Engine;
use super::frame::Tag;
use super::pins::queue::Queue;
use crate::blocks::storage::Carver;
use crate::fmt::warning;
use crate::transport::link::Envelope;
use crate::transport::network::Ports;

impl Envelope {
    /// Whether it carries a user's message, which is protocol 0. The other protocols have answers of
    /// their own, so a flush need not ask the link about them.
    #[doc(hidden)]
    pub const fn is_message(&self) -> bool {
        Tag(self.tag).protocol() == 0
    }
}

impl Engine<'_> {
    /// Once, as the context opens.
    pub fn join_network(&mut self) {
        let ports = self.shared.platform.network().and_then(|network| network.open(self.context));
        let Some(Ports { mut link, mut frame, card, mut card_storage }) = ports else { return };
        // SAFETY: `Network` promises them to this context alone, while the platform exists.
        unsafe { self.attach_link(link.as_mut(), frame.as_mut()) };
        let Some((mut card, pins)) = card.zip(self.pins.as_deref_mut()) else { return };
        // SAFETY: as above, and the card stops before its storage goes.
        let queue = unsafe {
            Queue::open(card.as_mut(), self.ranks, &mut pins.holder, Carver(card_storage.as_mut()))
        };
        if queue.is_err() {
            warning!(
                "context {} cannot pin its bounce buffers, so transfers go by messages",
                self.context
            );
        }
        pins.queue = queue.ok();
    }
}
