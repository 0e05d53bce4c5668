//! Jobs on two hosts, which are network namespaces joined by a veth pair, over UCX's TCP.
//!
//! It needs root, `ip` and `nft`. The ranks run on whichever UCX the dynamic linker finds.

mod aborts;
mod absence;
mod blocks;
mod closing;
mod cut;
mod finishing;
mod flushes;
mod killed;
mod large_jobs;
mod limits;
mod long_chunks;
mod model;
mod packets;
mod progress_thread;
mod settings;
mod signals;
mod sleep;
mod support;
mod traffic;
