//! Ranks whose ordinary memory a copy can reach.
#![allow(unsafe_code)]

use core::ptr::NonNull;

/// How a copy gets at a rank's exposed memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reach {
    /// It does not, or another path is quicker.
    None,
    /// The rank has our address space.
    Pointers,
    /// Through [`Neighbours::write`] and [`Neighbours::read`].
    Attach,
}

/// The ranks on this host. Each has a registration table, in which it lists what it has exposed.
///
/// # Safety
/// - A registration table is
///   [`Limits::registration_table_bytes`](crate::Limits::registration_table_bytes) long, aligned to
///   64 bytes, starts out zeroed, and stays mapped for as long as the platform exists. A new epoch
///   gets a new one.
/// - A rank that can reach another's memory sees that rank's registration table, and is seen by it.
/// - `reach` and `has_ended` tell the truth.
pub unsafe trait Neighbours: Sync {
    /// Where a rank's registration table is mapped, if it is.
    fn registration_table(&self, rank: usize) -> Option<NonNull<u8>>;

    /// The lowest rank on the same host as any rank of the job. Every rank gives the same answers.
    fn first_on_host(&self, rank: usize) -> usize;

    /// How to copy `len` bytes to or from another rank.
    fn reach(&self, rank: usize, len: u64) -> Reach;

    /// Whether a rank is sure never to access memory again. It may be lost and still run.
    fn has_ended(&self, rank: usize) -> bool;

    /// Copies to a rank's address space, and says whether all of it arrived.
    ///
    /// # Safety
    /// That rank has exposed the range for writing, and cannot withdraw it meanwhile.
    unsafe fn write(&self, rank: usize, address: u64, data: &[u8]) -> bool;

    /// Copies from a rank's address space, and says whether all of it came.
    ///
    /// # Safety
    /// That rank has exposed the range, and cannot withdraw it meanwhile.
    unsafe fn read(&self, rank: usize, address: u64, into: &mut [u8]) -> bool;
}
