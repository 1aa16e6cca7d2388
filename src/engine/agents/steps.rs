//! One call with its result: what was asked, and how it ended.

use std::borrow::Cow;
use std::cell::OnceCell;

use super::effect::{self, Effect};
use super::habit::habit;
use super::messages;
use super::step_index::StepIndex;
use crate::model::{Conversation, Part, PartMeasure, Reference};
use crate::text::tokens::Tokens;
use crate::text::trouble::{self, Trouble};
use crate::text::{one_line, pattern, words};

// These were chosen by judgement. Larger values catch more, and mistake more ordinary output.

/// A notice that a file is unchanged has at most this many tokens, and fewer than this many bytes.
pub const NOTICE_TOKENS: Tokens = 80;
const NOTICE_BYTES: usize = 600;
/// An output says how it ended within this many lines of an end.
const EDGE_LINES: usize = 12;
/// A client says within this many bytes that a call was declined.
const DECLINE_BYTES: usize = 400;
/// A line of this many bytes is data, and no message for a reader.
const LONG_LINE_BYTES: usize = 1000;
/// An error is looked for in this many lines, which bounds the work on a huge log.
const SEARCHED_LINES: usize = 2000;
/// The longest name of a tool that providers take.
const TOOL_NAME_LENGTH: usize = 64;

pub struct Step<'a> {
    /// The messages of the call and of its result.
    pub called_at: usize,
    pub answered_at: usize,
    pub call: (&'a Part, &'a PartMeasure),
    result: &'a Part,
    result_measure: &'a PartMeasure,
    effect: OnceCell<Effect>,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Done,
    Failed,
    /// The user, or a rule of theirs, did not let the call run.
    Declined,
}

/// Every call that has a result, for a caller that has no [`StepIndex`].
pub fn steps(conversation: &Conversation) -> Vec<Step<'_>> {
    Step::all(conversation, &StepIndex::of(conversation))
}

/// Whether a client answered a read by pointing to an earlier one.
pub fn is_unchanged_notice(output: &str) -> bool {
    let notice = pattern!(
        r"(?i)(?:unchanged|not changed|not been modified|no changes) since (?:\w+ ){0,3}read"
    );
    output.len() < NOTICE_BYTES && notice.is_match(output)
}

impl<'a> Step<'a> {
    /// Every call that has a result, in the order of the results.
    pub fn all(conversation: &'a Conversation, index: &StepIndex) -> Vec<Self> {
        let steps = index.pairs().iter().filter_map(|pair| {
            let calling = &conversation.entries[pair.call.message];
            let answering = &conversation.entries[pair.result.message];
            let (result, result_measure) = answering.parts().nth(pair.result.position)?;
            Some(Self {
                called_at: pair.call.message,
                answered_at: pair.result.message,
                call: calling.parts().nth(pair.call.position)?,
                result,
                result_measure,
                effect: OnceCell::new(),
            })
        });
        steps.collect()
    }

    pub fn tool(&self) -> &'a str {
        &self.call.0.name
    }

    /// The tool's name as it may stand in a line.
    pub fn short_tool(&self) -> String {
        one_line(self.tool(), TOOL_NAME_LENGTH)
    }

    /// The tool's name as it may stand in one of weir's tags.
    pub fn tool_for_a_tag(&self) -> String {
        one_line(&self.tool().replace(['"', '<', '>'], ""), TOOL_NAME_LENGTH)
    }

    pub fn call_measure(&self) -> &'a PartMeasure {
        self.call.1
    }

    /// The values of the arguments, one to a line.
    pub fn arguments_as_text(&self) -> Cow<'a, str> {
        self.call.0.plain_text()
    }

    /// The call in short: a command line, or else the values of the arguments.
    pub fn subject(&self) -> String {
        self.command()
            .unwrap_or_else(|| self.arguments_as_text().into_owned())
    }

    pub fn effect(&self) -> &Effect {
        self.effect.get_or_init(|| Effect::of(self.call.0))
    }

    /// The files of an edit that went through.
    pub fn files_changed(&self) -> &[String] {
        match self.effect() {
            Effect::Edit(paths) if self.has_succeeded() => paths,
            _ => &[],
        }
    }

    pub fn output(&self) -> &'a str {
        &self.result.text
    }

    pub fn output_tokens(&self) -> Tokens {
        self.result_measure.text_tokens
    }

    /// The reference under which the model can read the output.
    pub fn reference(&self) -> Reference {
        self.result_measure.reference()
    }

    /// Whether the client marked the result as a failure.
    pub fn is_flagged_as_error(&self) -> bool {
        self.result.is_error
    }

    /// The exit status of a command, where the result states one.
    pub fn exit_status(&self) -> Option<i32> {
        self.command()?;
        let exit = pattern!(
            r#"(?i)(?:exit(?:ed with)?[ _]?(?:code|status)|returncode)["':>= ]*(-?[0-9]+)"#
        );
        edges(self.output().trim()).find_map(|line| exit.captures(line)?[1].parse().ok())
    }

    /// A guess, which decides what is worth showing. The model is never told it.
    pub fn outcome(&self, effect: &Effect) -> Outcome {
        if self.is_declined() {
            Outcome::Declined
        } else if self.looks_failed(effect) {
            Outcome::Failed
        } else {
            Outcome::Done
        }
    }

    pub fn has_succeeded(&self) -> bool {
        self.outcome(self.effect()) == Outcome::Done
    }

    pub fn is_declined(&self) -> bool {
        let declined = habit!(r"(?i)^\W*(?:<\w+>\s*|\w+>\s*)?(?:error:\s*)?{}", declines);
        let output = self.output();
        declined.is_match(&output[..output.floor_char_boundary(DECLINE_BYTES)])
    }

    /// The line that says best what went wrong.
    pub fn error_line(&self) -> Option<&'a str> {
        let lines = self.output().lines().take(SEARCHED_LINES).map(str::trim);
        let mut readable = lines.filter(|line| line.len() < LONG_LINE_BYTES && has_words(line));
        let mut errors = readable.clone().filter(|line| is_error_line(line));
        let with_a_cause = errors.clone().find(|line| gives_a_cause(line));
        with_a_cause
            .or_else(|| errors.next())
            .or_else(|| readable.next())
    }

    /// The user's own words in the result: a reason for declining, answers to questions, or a
    /// message that was typed meanwhile.
    pub fn relayed_words(&self) -> Option<String> {
        let output = self.output().trim();
        let said = if self.is_declined() {
            reason_for_declining(output)?
        } else if habit!("(?i)^{}$", question_tools).is_match(self.tool()) {
            output.to_owned()
        } else if output.ends_with("</system-reminder>") {
            messages::typed(&output[output.rfind("<system-reminder>")?..])
        } else {
            return None;
        };
        (!words::bare(&said).is_empty()).then_some(said)
    }

    fn command(&self) -> Option<String> {
        let (call, _) = self.call;
        effect::command(call, &call.arguments().unwrap_or_default())
    }

    fn looks_failed(&self, effect: &Effect) -> bool {
        let output = self.output().trim();
        let opens_on_error = pattern!(
            r#"(?i)^(?:<tool_use_error>|error\b|failed\b|could not\b|\{\s*"error"\s*:\s*["{])"#
        );
        if self.is_flagged_as_error() || opens_on_error.is_match(output) {
            return true;
        }
        match self.exit_status() {
            Some(status) => status != 0,
            // An error in a file or in a search's hits is not the step's own.
            None => {
                matches!(effect, Effect::Check | Effect::Action) && edges(output).any(is_error_line)
            }
        }
    }
}

fn reason_for_declining(output: &str) -> Option<String> {
    let reason = pattern!(
        r"(?isx) (?: said | says | wrote | feedback | reason | message | instead
                   | (?:rejected|denied)\ by\ (?:the\ )?user ) \s*:\s* (.+)"
    );
    Some(reason.captures(output)?[1].trim().to_owned())
}

/// The last lines of an output, and then its first.
fn edges(output: &str) -> impl Iterator<Item = &str> {
    let last = output.lines().rev().take(EDGE_LINES);
    let first = output.lines().take(EDGE_LINES);
    last.chain(first)
        .filter(|line| line.len() < LONG_LINE_BYTES)
}

/// A line of quoted code or of a diff that only mentions an error does not count.
fn is_error_line(line: &str) -> bool {
    let is_quoted = pattern!(r"^\s*[0-9]+[\t→]|^[+-][^-]|^\S+:[0-9]+:\s{2,}").is_match(line);
    !is_quoted && trouble::of(line) == Some(Trouble::Error)
}

/// Whether a line has three words of some length, as a rule of dashes or a bare "FAILED" has not.
fn has_words(line: &str) -> bool {
    let words = line.split(|c: char| !c.is_alphabetic());
    words.filter(|word| word.len() > 2).count() >= 3
}

/// Whether a line reads like `error: no such file`, and not like a banner.
fn gives_a_cause(line: &str) -> bool {
    line.contains(": ") && !line.starts_with(['-', '='])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    #[test]
    fn only_an_agents_own_words_say_that_a_call_was_declined() {
        for (output, outcome) in [
            (
                "The user doesn't want to proceed with this tool use.",
                Outcome::Declined,
            ),
            ("exec command rejected by user", Outcome::Declined),
            ("Order cancelled by user", Outcome::Done),
            ("User declined the invitation.", Outcome::Done),
        ] {
            let parts = vec![
                Part::call("a".into(), "shop".into(), "{}".into()),
                Part {
                    id: "a".into(),
                    ..Part::new(Kind::Result, output.into())
                },
            ];
            let conversation = Conversation {
                entries: vec![
                    crate::model::Message {
                        parts,
                        ..Default::default()
                    }
                    .into(),
                ],
            };
            assert_eq!(
                steps(&conversation)[0].outcome(&Effect::Action),
                outcome,
                "{output}"
            );
        }
    }
}
