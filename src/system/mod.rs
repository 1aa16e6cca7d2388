//! All that differs between operating systems. Each one's module has the same names.

#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

#[cfg(unix)]
pub use unix::*;
#[cfg(windows)]
pub use windows::*;

/// What an operator asks of a running weir.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Order {
    Reload,
    Stop,
    /// Ctrl-C.
    Interrupt,
}
