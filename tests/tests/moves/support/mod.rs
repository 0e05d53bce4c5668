pub mod memory;
pub mod plans;
pub mod scene;

pub use standpipe_tests::outcomes;
