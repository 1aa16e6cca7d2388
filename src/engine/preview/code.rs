//! Source code: an outline with line numbers.

use super::{Sheet, opening, share};
use crate::text::pattern;

pub fn sheet(text: &str, sample: &[&str]) -> Option<Sheet> {
    let syntax = pattern!(
        r"[;{}(,]\s*$|\):\s*$|^\s*(?://|/\*|\* |import |from \S+ import|return |if |for |self\.|@\w)| :?= "
    );
    let is_code =
        |line: &str| syntax.is_match(numbered(line).1) || is_declaration(numbered(line).1);
    if share(sample, is_code) < 0.3
        || !text
            .lines()
            .any(|line| is_declaration(numbered(opening(line)).1))
    {
        return None;
    }
    let mut sheet = Sheet::new("source code, in outline").with_names(0.0);
    let lines = || {
        text.lines()
            .map(opening)
            .enumerate()
            .map(|(place, line)| (place, numbered(line)))
    };
    let total = lines()
        .filter(|(_, (_, code))| is_declaration(code))
        .count();
    // Parameters are the first thing to go when there is much to list.
    let is_crowded = total > 24;
    let mut nth = 0;
    for (place, (number, code)) in lines() {
        let number = number.map_or_else(|| (place + 1).to_string(), str::to_owned);
        if is_declaration(code) {
            let name_end = pattern!(r"\w[(<]")
                .find(code)
                .filter(|_| is_crowded)
                .map_or(code.len(), |found| found.end() - 1);
            let depth = (code.len() - code.trim_start().len()).min(12);
            // Within a level, every fourth first, so that a partial outline spans the file.
            let rank = 2 + depth * 8 + [0, 4, 2, 6][nth % 4] + nth / 64;
            sheet.put(
                place,
                rank,
                &format!(
                    "{number}: {}",
                    code[..name_end].trim_end_matches([' ', '{'])
                ),
            );
            nth += 1;
        } else if place < 40 && !code.trim().is_empty() {
            sheet.put(
                place,
                if place == 0 { 1 } else { 200 + place },
                &format!("{number}: {code}"),
            );
        }
    }
    Some(sheet)
}

/// Splits off the line number that a file reader put before a line.
fn numbered(line: &str) -> (Option<&str>, &str) {
    match pattern!(r"^ *[0-9]+(?:\t|→|: ?| ?\| ?)").find(line) {
        Some(prefix) => (
            Some(prefix.as_str().trim_matches(|c: char| !c.is_ascii_digit())),
            &line[prefix.end()..],
        ),
        None => (None, line),
    }
}

fn is_declaration(code: &str) -> bool {
    pattern!(
        r"(?x-u) ^\s*(?:(?:pub(?:\(\w+\))?|export|default|async|unsafe|static|abstract|final|public|private|protected|internal|override|data|sealed)\ )*
          (?:fn|def|func|fun|function\*?|class|struct|enum|trait|impl|interface|mod|module|namespace|macro_rules!|CREATE\ \w+)[\ <]
        | ^(?:export\ |pub\ )?(?:type|const|package)\ \w
        | ^\s*(?:public|private|protected)\ [\w<>\[\],?\ ]+\(
        | ^(?:\w+[\ *]+){1,4}[\w:]+\([\w\s,*&:<>\[\]]*\)\s*\{?\s*$
        | ^\s*(?:describe|it|test)\("
    )
    .is_match(code)
}
