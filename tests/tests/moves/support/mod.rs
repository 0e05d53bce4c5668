pub mod memory;
pub mod outcomes;
pub mod plans;
pub mod scene;
