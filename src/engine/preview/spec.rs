//! The terms on which a text is previewed or shortened.

use crate::model::Reference;
use crate::text::tokens::Tokens;

#[derive(Clone, Copy)]
pub struct Spec {
    /// Names the original.
    pub reference: Reference,
    pub limit: Tokens,
    /// The model has weir's tools, so the text may point to them.
    pub recall: bool,
}

/// The least that can stand for a text: only its reference.
pub fn bare(reference: Reference) -> String {
    format!("[left out: {reference}]")
}
