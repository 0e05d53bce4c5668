//! Whether a rank is there.

/// Whether a rank is still part of the job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
#[repr(u32)]
pub enum Life {
    /// Running, or yet to start.
    #[default]
    Alive,
    /// It completed `finish`, which is no failure.
    Finished,
    /// It died, or left without finishing.
    Lost,
}

/// A rank's life, and which start of it that is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub struct Presence {
    /// Whether the rank is running.
    pub life: Life,
    /// Zero at first. A rank that restarts takes an epoch above every other in the job.
    pub epoch: u32,
}
