//! OpenSHMEM: its generated routines, and their installation.

mod generate;
pub mod install;
mod routines;
