//! Whether a rank is there.

/// A peer's state: whether a rank is still part of the job.
#[doc(alias("peer state", "liveness"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[repr(u32)]
pub enum Life {
    /// Running, or yet to start.
    #[default]
    Alive,
    /// The rank completed `finish`, which is no failure.
    Finished,
    /// The rank died, or left without finishing.
    Lost,
}

/// A peer's state and incarnation: a rank's life, and which start of the rank that is.
#[doc(alias("peer state", "incarnation"))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Presence {
    /// Whether the rank is running.
    pub life: Life,
    /// Zero at first. A rank that restarts takes an epoch above every other in the job.
    pub epoch: u32,
}
