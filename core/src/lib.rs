//! The core of Standpipe.
#![no_std]
