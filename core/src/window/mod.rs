//! A client of two ranks that share one range of memory: a host, and an agent such as a
//! co-processor. It is a platform, and so sits beside the API, on top of the other layers.
//!
//! The two need have nothing else in common: no word size, no atomics across cores, no coherent
//! caches and no order of booting. `docs/window-format.md` gives the format.

mod caches;
mod copying;
mod direct;
mod echo;
mod hooks;
mod lanes;
mod layout;
mod liaison;
mod link;
mod sleep;
mod station;

pub use self::copying::Window;
pub use self::direct::DirectWindow;
pub use self::hooks::WindowHooks;
pub use self::layout::{AGENT, HOST, WINDOW_FORMAT, WindowSetup};
