//! Makes a client's state from its table of protocols, and takes it down.

use super::{Bytes, ClientState, OperationSlots, Table, unopened};
use crate::blocks::storage::{Carver, Shares};
use crate::engine::Engine;
use crate::engine::progress;
use crate::engine::setup::Setup;
use crate::engine::shared::Shared;

use crate::protocols::messages::Handlers;
use crate::transport::platform::System;
use crate::transport::presence::Life;
use crate::transport::ring::Geometry;

impl<'s> ClientState<'s> {
    /// The storage of a client that has only messages.
    pub const fn least_bytes(setup: &Setup) -> Bytes {
        Bytes {
            client: Shared::room_for(setup) + Handlers::room_for(&setup.limits),
            each_context: Engine::room_for(setup) + unopened::room_for(setup),
            first_context: 0,
        }
    }

    /// The storage of one that has these protocols too.
    pub fn bytes(setup: &Setup, geometry: Geometry, table: &Table) -> Bytes {
        let each = table.each().filter_map(|it| it.bytes);
        each.fold(Self::least_bytes(setup), |sum, bytes| sum.plus(bytes(setup, geometry)))
    }

    /// `None` means that the storage is shorter than [`ClientState::bytes`].
    #[inline]
    pub fn new(system: System<'s>, table: &Table, carver: &mut Carver<'s>) -> Option<Self> {
        let (setup, geometry) = (system.setup, system.geometry);
        let bytes = Self::bytes(setup, geometry, table);
        let mut client = Self {
            shared: Shared::new(system, bytes.each_context, carver)?,
            table: *table,
            handlers: Handlers::carve(&setup.limits, carver)?,
            descriptors: None,
            posts: None,
            exposures: None,
            pinning: None,
            pin_cache: None,
            hosts: None,
            backlog: None,
            slots: OperationSlots::default(),
            poll_rings: None,
            first_context: Shares::carve(carver, 1, bytes.first_context)?,
        };
        table.each().filter_map(|it| it.share).try_for_each(|share| share(&mut client, carver))?;
        Some(client)
    }

    /// Lets the platform route peers over rings.
    pub fn use_rings(&mut self) {
        self.shared.use_rings();
        self.poll_rings = Some(|worker, state, budget| progress::poll_rings(worker, state, budget));
    }

    /// Leaves the job, and lets go of what users have handed over. No context is open.
    pub fn discard(&mut self) {
        self.shared.leave(Life::Lost);
        if let Some(network) = self.shared.platform.network() {
            network.stop();
        }
        let table = self.table;
        table.each().rev().filter_map(|it| it.discard).for_each(|discard| discard(self));
    }
}
