//! Telling a person's words from what their program sends in their name.

use std::borrow::Cow;

use crate::text::pattern;

#[derive(Debug, Eq, PartialEq)]
pub enum Piece<'a> {
    Typed(Cow<'a, str>),
    /// A rule file, a skill or the like, which stays in force. A later one with the same `topic` replaces it.
    Standing {
        topic: &'a str,
        text: &'a str,
    },
    /// A tool's output, from an agent that has no tool role.
    Observation,
    /// A notice of the program's own.
    Boilerplate(&'a str),
}

/// The pieces of a user's message, in order.
pub fn pieces(message: &str) -> Vec<Piece<'_>> {
    let opening = pattern!(
        r"(?mx) ^\#\ AGENTS\.md\ instructions.*\s+<(INSTRUCTIONS)>
        | <(system[-_]reminder|environment_context|environment_details|user_instructions|skill|turn_aborted|ide_opened_file|ide_selection
            |command-name|command-message|command-args|local-command-(?:caveat|stdout|stderr)|bash-stdout|bash-stderr|task-notification)(?:\ [^>\n]*)?>"
    );
    let (mut pieces, mut rest, mut unclosed) = (Vec::new(), message, Vec::new());
    let mut from = 0;
    while let Some(found) = opening.captures_at(rest, from) {
        let (whole, tag) = (found.get_match(), found.get(1).or(found.get(2)).map_or("", |tag| tag.as_str()));
        let closing = format!("</{tag}>");
        let Some(length) = (!unclosed.contains(&tag)).then(|| rest[whole.end()..].find(&closing)).flatten() else {
            unclosed.extend((!unclosed.contains(&tag)).then_some(tag));
            from = whole.end();
            continue;
        };
        let end = whole.end() + length + closing.len();
        pieces.extend(untagged(&rest[..whole.start()]));
        pieces.extend(tagged(tag, rest[whole.end()..][..length].trim(), &rest[whole.start()..end]));
        (rest, from) = (&rest[end..], 0);
    }
    pieces.extend(untagged(rest));
    pieces
}

/// What the person typed, and nothing else.
pub fn own_words(message: &str) -> String {
    let typed =
        pieces(message).into_iter().filter_map(|piece| if let Piece::Typed(text) = piece { Some(text) } else { None });
    typed.collect::<Vec<_>>().join("\n")
}

fn untagged(text: &str) -> Option<Piece<'_>> {
    let text = Some(text.trim()).filter(|text| !text.is_empty())?;
    let standing = pattern!(
        r"^(?:#+ *(?:AGENTS|CLAUDE|GEMINI)\.md|Contents of \S+\.md|Base directory for this skill:|This session is being continued from)"
    );
    let observation = pattern!(
        r"(?i)^(?:<(?:returncode|tool_response|tool_result|function_results|observation|output)>|observation:|\[\w+[^\]\n]*\] Result:)"
    );
    Some(if standing.is_match(text) {
        Piece::Standing { topic: text.lines().next().unwrap_or_default(), text }
    } else if observation.is_match(text) {
        Piece::Observation
    } else if pattern!(
        r"^(?:\[Request interrupted by user[\w ]*\]|Tool loaded\.|Caveat: The messages below were generated.*)$"
    )
    .is_match(text)
    {
        Piece::Boilerplate(text)
    } else {
        Piece::Typed(text.into())
    })
}

fn tagged<'a>(tag: &'a str, inner: &'a str, whole: &'a str) -> Option<Piece<'a>> {
    let first_line = |text: &'a str| text.lines().next().unwrap_or_default();
    Some(match tag {
        _ if inner.is_empty() => return None,
        "INSTRUCTIONS" => Piece::Standing { topic: first_line(whole), text: whole },
        "environment_context" | "user_instructions" => Piece::Standing { topic: tag, text: whole },
        "skill" => Piece::Standing { topic: whole, text: whole },
        "command-name" | "command-args" => Piece::Typed(inner.into()),
        "system-reminder" | "system_reminder" => reminder(inner),
        _ => Piece::Boilerplate(inner),
    })
}

fn reminder(text: &str) -> Piece<'_> {
    let relayed = pattern!(
        r"(?is)^(?:the\s+)?user\s+(?:has\s+|just\s+)?(?:sent|wrote|typed|said|says|added|replied|interrupted)\b[^:\n]{0,120}:\s*(.+)"
    );
    let afterword = pattern!(r"(?s)\n\s*(?:IMPORTANT: After completing|Please address this message).*");
    let holds_rules = pattern!(
        r"(?i)contents of \S+\.md|# claudeMd|\b(?:CLAUDE|AGENTS|SKILL)\.md|skills (?:are available|were invoked)|deferred tools are"
    );
    match relayed.captures(text).and_then(|found| found.get(1)) {
        Some(words) => Piece::Typed(afterword.replace(words.as_str(), "")),
        None if holds_rules.is_match(text) => Piece::Standing { topic: text, text },
        None if pattern!(r"(?i)^\W*(?:plan mode|exited plan mode|you have exited plan mode)").is_match(text) => {
            Piece::Standing { topic: "plan mode", text }
        }
        None => Piece::Boilerplate(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_a_person_typed_is_their_words() {
        for (message, words) in [
            ("<system-reminder>Use the todo tool.</system-reminder>\nFix it.", "Fix it."),
            (
                "<system-reminder>\nThe user sent a new message while you were working:\nStop.\n\nIMPORTANT: After completing it, go on.\n</system-reminder>",
                "Stop.",
            ),
            (
                "<command-name>/review</command-name><command-message>x</command-message><command-args>12</command-args>",
                "/review\n12",
            ),
            ("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe kind.\n</INSTRUCTIONS>\nHello.", "Hello."),
            ("Why does <system-reminder> show up here?", "Why does <system-reminder> show up here?"),
            ("<returncode>0</returncode>\n<output>a</output>", ""),
        ] {
            assert_eq!(own_words(message), words);
        }
    }
}
