//! Source code: an outline of its declarations, with line numbers.

use super::output::Output;
use super::sheet::{Ranks, Sheet, Style};
use crate::text::pattern;

/// With more declarations than this, their parameters go, so that more names fit.
const FEW: usize = 24;
/// The lines at the top, with a file's imports and its comment, fill the room that is left.
const TOP_LINES: usize = 40;
/// Declarations that are indented further rank alike.
const DEEPEST_INDENT: usize = 12;

const FIRST_LINE_RANK: usize = 1;
/// By indentation, so that the outer declarations go first.
const DECLARATION_RANKS: Ranks = Ranks { first: 2, step: 8 };
const TOP_RANKS: Ranks = Ranks {
    first: 200,
    step: 1,
};

pub fn sheet(output: &Output<'_>) -> Option<Sheet> {
    if output.share(looks_like_code) < 0.3 {
        return None;
    }
    let declarations = output
        .lines()
        .filter(|line| is_declaration(split_number(line).1))
        .count();
    if declarations == 0 {
        return None;
    }
    let mut sheet = Sheet::new("source code, in outline", Style::Summary);
    for (place, line) in output.lines().enumerate() {
        let (number, code) = split_number(line);
        let (rank, shown) = if is_declaration(code) {
            let indent = (code.len() - code.trim_start().len()).min(DEEPEST_INDENT);
            let signature = if declarations > FEW {
                without_parameters(code)
            } else {
                code
            };
            (
                DECLARATION_RANKS.nth(indent),
                signature.trim_end_matches([' ', '{']),
            )
        } else if place >= TOP_LINES || code.trim().is_empty() {
            continue;
        } else if place == 0 {
            (FIRST_LINE_RANK, code)
        } else {
            (TOP_RANKS.nth(place), code)
        };
        let number = number.map_or_else(|| (place + 1).to_string(), str::to_owned);
        sheet.put(place, rank, &format!("{number}: {shown}"));
    }
    Some(sheet)
}

/// Splits off the line number that a file reader put before a line.
fn split_number(line: &str) -> (Option<&str>, &str) {
    let Some(prefix) = pattern!(r"^ *[0-9]+(?:\t|→|: ?| ?\| ?)").find(line) else {
        return (None, line);
    };
    let number = prefix.as_str().trim_matches(|c: char| !c.is_ascii_digit());
    (Some(number), &line[prefix.end()..])
}

fn without_parameters(declaration: &str) -> &str {
    match pattern!(r"\w[(<]").find(declaration) {
        Some(found) => &declaration[..found.end() - 1],
        None => declaration,
    }
}

fn looks_like_code(line: &str) -> bool {
    let syntax = pattern!(
        r"(?x) [;{}(,]\s*$ | \):\s*$                                       # how a line ends
        | ^\s*(?: // | /\* | \*\x20 | @\w | self\. | from\ \S+\ import     # how it opens
                | (?:import|return|if|for)\x20 )
        | \ :?=\x20                                                        # an assignment
        "
    );
    let (_, code) = split_number(line);
    syntax.is_match(code) || is_declaration(code)
}

fn is_declaration(code: &str) -> bool {
    pattern!(
        r"(?x-u) ^\s*
          (?:(?:pub(?:\(\w+\))?|export|default|async|unsafe|static|abstract|final
              |public|private|protected|internal|override|data|sealed)\ )*
          (?:fn|def|func|fun|function\*?|class|struct|enum|trait|impl|interface
              |mod|module|namespace|macro_rules!|CREATE\ \w+)[\ <]
        | ^(?:export\ |pub\ )?(?:type|const|package)\ \w
        | ^\s*(?:public|private|protected)\ [\w<>\[\],?\ ]+\(              # a method in Java
        | ^(?:\w+[\ *]+){1,4}[\w:]+\([\w\s,*&:<>\[\]]*\)\s*\{?\s*$         # a function in C
        | ^\s*(?:describe|it|test)\(                                       # a test in JavaScript
        "
    )
    .is_match(code)
}
