//! Logging, through `log`, `defmt` or not at all.

/// Logs something that an operator should know. Arguments are integers.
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
