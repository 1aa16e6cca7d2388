//! Why an upstream would not take a request.

use crate::text::tokens::Tokens;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Refusal {
    /// The request has more tokens than the model's window.
    Overflow(Overflow),
    /// The body has too many bytes, whatever its tokens.
    TooLarge,
    /// Signed reasoning no longer matches what precedes it.
    StaleReasoning,
    /// The model wants back the reasoning that was dropped as stale.
    MissingReasoning,
    /// The model takes no system messages.
    NoSystemRole,
    /// The upstream says that it takes no tools.
    NoTools,
    /// The model garbled a call, which says nothing about the request.
    GarbledCall,
    /// Any other complaint about the request itself.
    BadRequest,
}

/// The numbers that an overflow error states, if any.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Overflow {
    pub window: Option<Tokens>,
    /// The request's input as the upstream counted it.
    pub input: Option<Tokens>,
}
