//! Previews of oversized tool outputs. A preview depends only on the output and on its [`Spec`].

mod code;
mod diff;
mod failing;
mod json;
mod log;
mod markup;
mod prose;
mod search;
mod sheet;
mod shorten;
mod table;

use sheet::Sheet;
pub use shorten::{shorten, shorten_arguments};

use crate::model::Reference;
use crate::text::counted;
use crate::text::tokens::{self, Tokens};

/// How many lines decide what kind of output it is.
const SAMPLE_LINES: usize = 400;

/// Makes a sheet of a text, if a sample of its lines shows it to be of one kind.
type Recognise = fn(&str, &[&str]) -> Option<Sheet>;

#[derive(Clone, Copy)]
pub struct Spec {
    pub reference: Reference,
    pub limit: Tokens,
    /// The model has weir's tools, so the text may point to them.
    pub recall: bool,
}

/// At most `spec.limit` tokens, or the bare reference where not even a heading fits.
pub fn preview(output: &str, spec: Spec) -> String {
    let plain = anstream::adapter::strip_str(output.trim_start_matches('\u{feff}')).to_string();
    let sheet = json::sheet(&plain).unwrap_or_else(|| text_sheet(&plain));
    let size = format!(
        "{}, {}",
        counted(output.lines().count(), "line"),
        counted(output.chars().count(), "character")
    );
    let hint = if spec.recall {
        " Read or search all of it with weir_read or weir_search."
    } else {
        ""
    };
    let heading = format!(
        "[Preview of {}: {}; {size}.{hint}]",
        spec.reference, sheet.kind
    );
    match spec.limit.checked_sub(tokens::count(&heading) + 1) {
        Some(left) => heading + &sheet.render(&plain, left),
        None => bare(spec.reference),
    }
}

pub fn bare(reference: Reference) -> String {
    format!("[left out: {reference}]")
}

/// Tries the kinds from the one with the surest signs to the one with the vaguest.
fn text_sheet(text: &str) -> Sheet {
    let step = text.lines().count().div_ceil(SAMPLE_LINES).max(1);
    let sample: Vec<&str> = text
        .lines()
        .step_by(step)
        .map(opening)
        .filter(|line| !line.trim().is_empty())
        .collect();
    let kinds: [Recognise; 10] = [
        markup::sheet,
        log::test_run,
        diff::sheet,
        search::sheet,
        table::delimited,
        log::stamped,
        code::sheet,
        prose::yaml,
        log::sheet,
        table::aligned,
    ];
    kinds
        .iter()
        .find_map(|kind| kind(text, &sample))
        .unwrap_or_else(|| prose::sheet(text))
}

/// As much of a line as any preview would show.
fn opening(line: &str) -> &str {
    &line[..line.floor_char_boundary(2000)]
}

/// The share of `lines` that `matches`.
fn share(lines: &[&str], matches: impl Fn(&str) -> bool) -> f64 {
    lines.iter().filter(|line| matches(line)).count() as f64 / lines.len().max(1) as f64
}
