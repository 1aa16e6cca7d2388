//! Tells which kind of text an output is. JSON is tried before these, since it may wrap any of
//! them.

use super::output::Output;
use super::sheet::Sheet;
use super::{code, csv, diff, html, log, prose, search, test_run, xml, yaml};

/// Makes a sheet of an output, if the output is of one kind.
type Recognise = fn(&Output<'_>) -> Option<Sheet>;

/// From the kind with the surest signs to the one with the vaguest.
const KINDS: [Recognise; 8] = [
    markup,
    test_run::sheet,
    diff::sheet,
    search::sheet,
    csv::sheet,
    code::sheet,
    yaml::sheet,
    log::sheet,
];

pub fn sheet(text: &str) -> Sheet {
    let output = Output::new(text);
    let recognised = KINDS.iter().find_map(|recognise| recognise(&output));
    recognised.unwrap_or_else(|| prose::sheet(text))
}

fn markup(output: &Output<'_>) -> Option<Sheet> {
    let text = output.text;
    if !text.trim_start().starts_with('<') {
        return None;
    }
    // Tools wrap plain output in a tag or two; markup has many.
    let tags = text.bytes().filter(|byte| *byte == b'<').count();
    if tags < 8 + text.lines().count() / 4 {
        None
    } else if html::is_page(text) {
        Some(html::sheet(text))
    } else {
        Some(xml::sheet(text))
    }
}
