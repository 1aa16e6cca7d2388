//! All that differs between operating systems. Each one's module has the same names.

mod order;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub use order::Order;
#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;
