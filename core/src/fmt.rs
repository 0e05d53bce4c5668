//! Logging, through `log`, `defmt` or not at all.

pub const LOGS: bool = cfg!(any(feature = "log", feature = "defmt"));

/// Logs something that an operator should know. Arguments are integers or text.
macro_rules! warning {
    ($text:literal $(, $argument:expr)*) => {{
        #[cfg(feature = "log")]
        ::log::warn!($text $(, $argument)*);
        #[cfg(feature = "defmt")]
        ::defmt::warn!($text $(, $argument)*);
        $(let _ = &$argument;)*
    }};
}

pub(crate) use warning;
