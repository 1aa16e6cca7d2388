//! What a tool call did, and how it ended.

use foldhash::HashMap;
use serde_json::Value;

use super::habit;
use crate::model::{Conversation, Kind, Part, PartMeasure};
use crate::text::trouble::{self, Trouble};
use crate::text::{pattern, words};

/// An output says how it ended within this many lines of an end.
const EDGE_LINES: usize = 12;
/// A notice that a file is unchanged has at most this many tokens.
pub const NOTICE_TOKENS: usize = 80;

pub struct Step<'a> {
    /// The messages of the call and of its result.
    pub called_at: usize,
    pub answered_at: usize,
    pub call: (&'a Part, &'a PartMeasure),
    pub result: (&'a Part, &'a PartMeasure),
}

#[derive(Debug, Eq, PartialEq)]
pub enum Effect {
    /// It read the file at this path.
    Read(String),
    /// It looked for something, and changed nothing.
    Lookup,
    Edit(Vec<String>),
    /// It ran tests, a build or a linter.
    Check,
    Action,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Outcome {
    Done,
    Failed,
    Declined,
}

/// Every call that has a result, in the order of the results. An id may repeat, so a result answers the latest call.
pub fn steps(conversation: &Conversation) -> Vec<Step<'_>> {
    let (mut calls, mut steps) = (
        HashMap::<_, std::collections::VecDeque<(usize, _)>>::default(),
        Vec::new(),
    );
    for (index, entry) in conversation.entries.iter().enumerate() {
        for part in entry.parts() {
            match part.0.kind {
                Kind::Call => {
                    let open = calls.entry(&part.0.id).or_default();
                    if open
                        .front()
                        .is_some_and(|(called_at, _)| *called_at != index)
                    {
                        open.clear();
                    }
                    open.push_back((index, part));
                }
                Kind::Result => steps.extend(
                    calls
                        .get_mut(&part.0.id)
                        .and_then(|open| open.pop_front())
                        .map(|(called_at, call)| Step {
                            called_at,
                            answered_at: index,
                            call,
                            result: part,
                        }),
                ),
                _ => {}
            }
        }
    }
    steps
}

/// Whether a tool of this name does nothing but read files.
pub fn is_reader(tool: &str) -> bool {
    pattern!(r"(?i)^(?:.*[_.-])?(?:read|view|open|cat)(?:[_-]?(?:text_?)?file)?$").is_match(tool)
}

pub fn is_rule_file(path: &str) -> bool {
    habit!(r"(?:^|[/\\]){}\.md$", rule_files).is_match(path)
}

/// Whether a client answered a read by pointing to an earlier one.
pub fn is_unchanged_notice(output: &str) -> bool {
    output.len() < 600
        && pattern!(
            r"(?i)(?:unchanged|not changed|not been modified|no changes) since (?:\w+ ){0,3}read"
        )
        .is_match(output)
}

impl Effect {
    pub fn of(call: &Part) -> Self {
        let arguments = call.arguments().unwrap_or_default();
        let path = [
            "file_path",
            "filePath",
            "path",
            "file",
            "filename",
            "notebook_path",
            "target_file",
        ]
        .iter()
        .find_map(|key| arguments[key].as_str());
        let text = call.plain_text();
        let patched = pattern!(r"\*\*\* (?:Add|Update|Delete) File: ([^\n\\]+)")
            .captures_iter(&text)
            .map(|found| found[1].trim().to_owned());
        let patched: Vec<String> = patched.collect();
        let name_says = |pattern: &regex::Regex| pattern.is_match(&call.name);
        match (path, command(call, &arguments)) {
            _ if !patched.is_empty() => Self::Edit(patched),
            (Some(path), command)
                if is_reader(&call.name) || command.as_deref() == Some("view") =>
            {
                Self::Read(path.into())
            }
            (Some(path), _)
                if name_says(pattern!(
                    r"(?i)edit|write|create|replace|patch|insert|delete"
                )) =>
            {
                Self::Edit(vec![path.into()])
            }
            (_, Some(command)) => Self::of_command(&command),
            _ if name_says(pattern!(
                r"(?i)(?:^|[_.-])(?:read|get|list|ls|view|show|find|grep|glob|search|query|look_?up|describe|think|calculate)|(?:fetch|search)$"
            )) =>
            {
                Self::Lookup
            }
            _ => Self::Action,
        }
    }

    fn of_command(command: &str) -> Self {
        let quiet = pattern!(r#"'[^']*'|"[^"$`]*"|[0-9&]?> *(?:/dev/null|&[12])"#)
            .replace_all(command, "_");
        let parts: Vec<&str> = quiet
            .split(['|', ';', '&', '\n'])
            .map(str::trim)
            .filter(|part| !part.is_empty() && !part.starts_with("cd "))
            .collect();
        let reads = pattern!(
            r"(?x)^(?:(?:cat|nl|head|tail|less|ls|tree|pwd|find|fd|grep|rg|wc|sort|uniq|cut|awk|jq|echo|which|stat|file|diff|du|ps|true|sed\ -n)\b
            | git\ (?:status|diff|log|show|blame|grep|rev-parse|ls-\w+|merge-base|branch\ *(?:-[avr]|--show|$)) | gh\ \w+\ (?:view|list|diff|checks)
            | (?:kubectl|docker)\ (?:get|describe|logs|top|ps|inspect))"
        );
        let checks = pattern!(
            r"^(?:\w+=\S+ )*(?:\S+ ){0,3}?(?:pytest|tsc|mypy|ruff|eslint|vitest|jest|clippy|test|lint|build|check|vet|fmt)\b"
        );
        let only_reads =
            |part: &&str| reads.is_match(part) && !pattern!(r">|-delete|-exec").is_match(part);
        if parts.iter().all(only_reads) {
            let first_of_last = command
                .rsplit("&&")
                .next()
                .and_then(|last| last.split('|').next());
            let mut words = first_of_last
                .filter(|line| !line.contains([';', '<', '>', '&']))
                .and_then(shlex::split)
                .unwrap_or_default();
            words.retain(|word| !word.starts_with('-'));
            match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
                ["cat" | "nl", file] | ["sed", _, file] => Self::Read((*file).into()),
                _ => Self::Lookup,
            }
        } else if parts
            .iter()
            .all(|part| only_reads(part) || (checks.is_match(part) && !part.starts_with("rm ")))
        {
            Self::Check
        } else {
            Self::Action
        }
    }
}

/// The command line of a shell's call.
fn command(call: &Part, arguments: &Value) -> Option<String> {
    match ["command", "cmd"]
        .iter()
        .map(|key| &arguments[key])
        .find(|value| !value.is_null())
    {
        Some(Value::String(line)) => Some(line.clone()),
        Some(Value::Array(words)) => {
            let words: Vec<&str> = words.iter().filter_map(Value::as_str).collect();
            Some(if let [_, "-c" | "-lc", line] = words[..] {
                line.to_owned()
            } else {
                shlex::try_join(words).ok()?
            })
        }
        // Codex wraps its commands in a script.
        _ => {
            let mut quoted = pattern!(r#"\bcmd"?: *("(?:[^"\\]|\\.)*")"#)
                .captures_iter(&call.text)
                .filter_map(|found| crate::json::string(&found[1]));
            quoted
                .next()
                .map(|first| quoted.fold(first, |all, next| format!("{all}; {next}")))
        }
    }
}

impl Step<'_> {
    /// What was asked for, in short: a command line, or the values of the arguments.
    pub fn subject(&self) -> String {
        let call = self.call.0;
        command(call, &call.arguments().unwrap_or_default())
            .unwrap_or_else(|| call.plain_text().into_owned())
    }

    /// Where the result states one.
    pub fn exit_status(&self) -> Option<i32> {
        let exit = pattern!(
            r#"(?i)(?:exit(?:ed with)?[ _]?(?:code|status)|returncode)["':>= ]*(-?[0-9]+)"#
        );
        let call = self.call.0;
        command(call, &call.arguments().unwrap_or_default())?;
        edges(self.result.0.text.trim()).find_map(|line| exit.captures(line)?[1].parse().ok())
    }

    /// A guess, which decides what is worth showing. The model is never told it.
    pub fn outcome(&self, effect: &Effect) -> Outcome {
        let output = self.result.0.text.trim();
        let code = self.exit_status().map(|status| status != 0);
        let opens_on_error = pattern!(
            r#"(?i)^(?:<tool_use_error>|error\b|failed\b|could not\b|\{\s*"error"\s*:\s*["{])"#
        )
        .is_match(output);
        let shows_error =
            || matches!(effect, Effect::Check | Effect::Action) && edges(output).any(is_error_line);
        if self.is_declined() {
            Outcome::Declined
        } else if self.result.0.is_error || opens_on_error || code.unwrap_or_else(shows_error) {
            Outcome::Failed
        } else {
            Outcome::Done
        }
    }

    /// The line that says best what went wrong.
    pub fn error_line(&self) -> Option<&str> {
        /// Bounds the work on a huge log.
        const SEARCHED_LINES: usize = 2000;
        let lines = || {
            self.result
                .0
                .text
                .lines()
                .take(SEARCHED_LINES)
                .map(str::trim)
        };
        let has_meaning = |line: &&str| {
            line.split(|c: char| !c.is_alphabetic())
                .filter(|word| word.len() > 2)
                .count()
                >= 3
        };
        let says_why = |line: &&str| line.contains(": ") && !line.starts_with(['-', '=']);
        let errors = || {
            lines()
                .filter(|line| is_error_line(line))
                .filter(has_meaning)
        };
        errors()
            .find(says_why)
            .or_else(|| errors().next())
            .or_else(|| lines().filter(|line| line.len() < 1000).find(has_meaning))
    }

    /// What the result passes on of the user's own words: a reason for declining, answers to questions, or a message typed meanwhile.
    pub fn relayed_words(&self) -> Option<String> {
        let output = self.result.0.text.trim();
        let reason = pattern!(
            r"(?is)(?:said|says|wrote|feedback|reason|message|instead|rejected by (?:the )?user|denied by (?:the )?user)\s*:\s*(.+)"
        );
        let asks_user = habit!("(?i)^{}$", question_tools).is_match(&self.call.0.name);
        if self.is_declined() {
            reason
                .captures(output)
                .map(|found| found[1].trim().to_owned())
        } else if asks_user {
            Some(output.to_owned())
        } else {
            let appended = output
                .ends_with("</system-reminder>")
                .then(|| output.rfind("<system-reminder>"))
                .flatten()?;
            Some(super::messages::typed(&output[appended..]))
        }
        .filter(|said| !words::bare(said).is_empty())
    }

    fn is_declined(&self) -> bool {
        let declined = habit!(r"(?i)^\W*(?:<\w+>\s*|\w+>\s*)?(?:error:\s*)?{}", declines);
        let output = &self.result.0.text;
        declined.is_match(&output[..output.floor_char_boundary(400)])
    }
}

fn edges(output: &str) -> impl Iterator<Item = &str> {
    output
        .lines()
        .rev()
        .take(EDGE_LINES)
        .chain(output.lines().take(EDGE_LINES))
        .filter(|line| line.len() < 1000)
}

/// Not a line of quoted code or of a diff that only mentions an error.
fn is_error_line(line: &str) -> bool {
    let is_quoted = pattern!(r"^\s*[0-9]+[\t→]|^[+-][^-]|^\S+:[0-9]+:\s{2,}").is_match(line);
    line.len() < 1000 && !is_quoted && trouble::of(line) == Some(Trouble::Error)
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn a_command_is_a_read_only_if_all_of_it_is() {
        for (command, effect) in [
            ("cd src && cat -n main.rs", Effect::Read("main.rs".into())),
            (
                "git status; grep -rn 'a > b' . 2>/dev/null | head",
                Effect::Lookup,
            ),
            ("cat a > b", Effect::Action),
            ("ls && rm -r build", Effect::Action),
            ("find . -name x -delete", Effect::Action),
            ("go test ./... 2>&1 | tail", Effect::Check),
            ("cargo test && git push", Effect::Action),
        ] {
            assert_eq!(Effect::of_command(command), effect, "{command}");
        }
    }
}
