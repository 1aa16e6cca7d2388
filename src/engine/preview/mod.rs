//! Previews of tool outputs that are too large to show whole.
//!
//! Each kind of output has a module that recognises it, and offers the lines worth showing to a
//! [`Sheet`](sheet::Sheet), each with a rank. The sheet then shows the best lines that fit. A
//! preview depends only on the output and its [`Spec`], so it is the same in every request, and the
//! provider's cache holds.
//!
//! The ranks, shares and lengths in these modules were chosen by judgement, on real outputs. The
//! snapshots of `tests.rs` show what a change to one does.

mod code;
mod csv;
mod diff;
mod example;
mod html;
mod json;
mod kinds;
mod log;
mod output;
mod prose;
mod search;
mod sheet;
mod shorten;
mod spec;
mod tallies;
mod test_run;
#[cfg(test)]
mod tests;
mod troubles;
mod xml;
mod yaml;

pub use json::guide;
pub use shorten::{shorten, shorten_arguments};
pub use spec::{Spec, bare};

use crate::engine::document;
use crate::text::allowance::Allowance;
use crate::text::{counted, tokens};

/// At most `spec.limit` tokens, or the bare reference where not even a heading fits.
pub fn preview(output: &str, spec: Spec) -> String {
    let plain = document::plain(output);
    let sheet = json::sheet(&plain).unwrap_or_else(|| kinds::sheet(&plain));
    let heading = heading(output, &sheet.kind, spec);
    let mut allowance = Allowance::new(spec.limit);
    // One token is spare, since texts may count for more when they are joined.
    if !allowance.try_spend(tokens::count(&heading) + 1) {
        return bare(spec.reference);
    }
    let mut shown = heading;
    // A clipped path would not work, so this line is no candidate of the sheet's.
    if spec.recall
        && let Some(path) = &sheet.example
    {
        let line = format!("\n{}", example::line(path));
        if allowance.try_spend(tokens::count(&line) + 1) {
            shown += &line;
        }
    }
    shown + &sheet.render(allowance.left())
}

fn heading(output: &str, kind: &str, spec: Spec) -> String {
    let reference = spec.reference;
    let lines = counted(output.lines().count(), "line");
    let characters = counted(output.chars().count(), "character");
    let hint = if spec.recall {
        " Read or search all of it with weir_read or weir_search."
    } else {
        ""
    };
    format!("[Preview of {reference}: {kind}; {lines}, {characters}.{hint}]")
}
