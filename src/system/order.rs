//! The meanings of the signals that a running weir acts on.

/// An operator's request to a running weir.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Order {
    Reload,
    Stop,
    /// Ctrl-C.
    Interrupt,
}
