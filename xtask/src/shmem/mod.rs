//! OpenSHMEM: its generated routines, their installation and their checks.

pub mod checks;
mod generate;
pub mod install;
mod routines;
