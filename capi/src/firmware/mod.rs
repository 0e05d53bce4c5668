//! Start-up on firmware: storage from C, and the functions of its port.

mod hooks;
mod open_windows;
mod port;
mod start;
