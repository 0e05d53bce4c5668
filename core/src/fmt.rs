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

/// As `warning`, for something that must not go unsaid in a program that has no logger. The topic is
/// that of [`Setup::without_logger`](crate::engine::setup::Setup).
macro_rules! alert {
    ($setup:expr, $topic:expr, $text:literal $(, $argument:expr)*) => {{
        let _: (&$crate::engine::setup::Setup, Option<&str>) = ($setup, $topic);
        $crate::fmt::warning!($text $(, $argument)*);
        #[cfg(feature = "log")]
        if let (Some(say), ::log::LevelFilter::Off) = ($setup.without_logger, ::log::max_level()) {
            say($topic, format_args!($text $(, $argument)*));
        }
    }};
}

pub(crate) use {alert, warning};
