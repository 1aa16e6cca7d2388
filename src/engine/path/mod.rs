//! JSONPath (RFC 9535), within bounds that hold for any path a model may write.
//!
//! The crate `jsonpath-rust` parses a path. Its evaluator cannot be stopped once it runs, and a
//! path as short as `$..*..*..*..*` would keep it busy for hours. So `select` walks the crate's
//! syntax tree, and pays for each step from a bounded amount of [work](work::Work). Values stay
//! slices of the document's text, which keeps numbers exact and nesting off the stack.

mod children;
mod compare;
mod numbers;
mod patterns;
mod refusal;
mod select;
mod syntax;
#[cfg(test)]
mod tests;
mod work;

pub use numbers::{Number, totals};
pub use refusal::Refusal;
pub use syntax::{member, quoted};

/// The values that `path` selects from the list or object `json`, as JSON text.
pub fn select<'a>(path: &str, json: &'a str) -> Result<Vec<&'a str>, Refusal> {
    select::values(&syntax::parse(path)?, json)
}
