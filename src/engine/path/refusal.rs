//! Why a path is not answered, in words that tell the model what to write instead.

#[derive(Debug, Eq, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// Holds the path from about where it goes wrong.
    #[error(
        "That is no JSONPath (RFC 9535), near `{0}`. Start with $, and filter as in \
         [?@.a == 'x' && @['b c'] > 2] or [?search(@.a, 'regex')]. Counts and sums come unasked."
    )]
    Syntax(String),
    #[error(
        "A filter can test match(…) and search(…), and compare length(…), count(…) and \
         value(…). For one of several values, write @.a == 1 || @.a == 2."
    )]
    Function,
    #[error("That path is too long or too deeply nested. Split it into simpler ones.")]
    Size,
    #[error(
        "That regular expression is invalid or too complex. Use words, classes, | and *, without \
         large counts, \\b or look-around."
    )]
    Pattern,
    #[error(
        "That path takes too much work on this output. Name the keys in place of .. and *, use \
         fewer conditions, or take a slice such as [0:1000]."
    )]
    Work,
}
