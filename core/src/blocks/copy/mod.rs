//! Copies and atomic updates on memory that peers can write, and the fences that order them.

#[cfg(aarch64_kernels)]
pub mod aarch64;
mod fences;
mod rows;
mod shared_bytes;
#[cfg(vector_kernels)]
mod tiles;
mod word;
#[cfg(all(target_arch = "x86_64", not(loom)))]
pub(super) mod x86_64;

pub use self::fences::Fences;
pub use self::rows::{ROW_PAIRS, Row, RowSums};
pub use self::shared_bytes::{Block, HAS_WHOLE_VALUES, Private, SharedBytes, Walk, WordRange};
pub use self::word::{Change, Update};
