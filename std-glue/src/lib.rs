//! Standpipe on Linux.
