//! Guessing what a tool call did, from the tool's name and its arguments.
//!
//! The guess decides how a step is listed in an overview, and whether a file arrives whole. A call
//! that matches nothing is taken to have had an effect.

use serde_json::Value;

use super::habit::habit;
use crate::json;
use crate::model::Part;
use crate::text::pattern;

/// The names that tools give to the argument with a file's path.
const PATH_KEYS: [&str; 7] = [
    "file_path",
    "filePath",
    "path",
    "file",
    "filename",
    "notebook_path",
    "target_file",
];

#[derive(Debug, Eq, PartialEq)]
pub enum Effect {
    /// The call read the file at this path.
    Read(String),
    /// The call looked for something, and changed nothing.
    Lookup,
    /// The call changed these files with an editing tool.
    Edit(Vec<String>),
    /// The call ran tests, a build or a linter.
    Check,
    /// Anything else.
    Action,
}

impl Effect {
    pub fn of(call: &Part) -> Self {
        let patched = patched_files(&call.plain_text());
        if !patched.is_empty() {
            return Self::Edit(patched);
        }
        let arguments = call.arguments().unwrap_or_default();
        let command = command(call, &arguments);
        if let Some(path) = PATH_KEYS.iter().find_map(|key| arguments[key].as_str()) {
            if is_reader(&call.name) || command.as_deref() == Some("view") {
                return Self::Read(path.into());
            }
            if is_editor(&call.name) {
                return Self::Edit(vec![path.into()]);
            }
        }
        match command {
            Some(command) => Self::of_command(&command),
            None if only_looks(&call.name) => Self::Lookup,
            None => Self::Action,
        }
    }

    /// The files that were read or edited.
    pub fn paths(&self) -> &[String] {
        match self {
            Self::Read(path) => std::slice::from_ref(path),
            Self::Edit(paths) => paths,
            Self::Lookup | Self::Check | Self::Action => &[],
        }
    }

    fn of_command(command: &str) -> Self {
        // A `|` or a `>` means nothing in quotes, or where it only silences a stream.
        let harmless = pattern!(r#"'[^']*'|"[^"$`]*"|[0-9&]?> *(?:/dev/null|&[12])"#);
        let bare = harmless.replace_all(command, "_");
        let mut programs = bare
            .split(['|', ';', '&', '\n'])
            .map(str::trim)
            .filter(|program| !program.is_empty() && !program.starts_with("cd "));
        if programs.clone().all(only_reads) {
            printed_file(command).map_or(Self::Lookup, Self::Read)
        } else if programs.all(|program| only_reads(program) || is_check(program)) {
            Self::Check
        } else {
            Self::Action
        }
    }
}

/// Whether a tool of this name does nothing but read files.
pub fn is_reader(tool: &str) -> bool {
    pattern!(r"(?i)^(?:.*[_.-])?(?:read|view|open|cat)(?:[_-]?(?:text_?)?file)?$").is_match(tool)
}

pub fn is_rule_file(path: &str) -> bool {
    habit!(r"(?:^|[/\\]){}\.md$", rule_files).is_match(path)
}

/// The last part of a path from any system.
pub fn file_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// The command line of a shell's call.
pub fn command(call: &Part, arguments: &Value) -> Option<String> {
    let given = match &arguments["command"] {
        Value::Null => &arguments["cmd"],
        command => command,
    };
    match given {
        Value::String(line) => Some(line.clone()),
        Value::Array(words) => {
            let words: Vec<&str> = words.iter().filter_map(Value::as_str).collect();
            match words[..] {
                [_shell, "-c" | "-lc", line] => Some(line.to_owned()),
                _ => shlex::try_join(words).ok(),
            }
        }
        _ => commands_in_script(&call.text),
    }
}

/// Codex wraps its commands in a script.
fn commands_in_script(script: &str) -> Option<String> {
    let commands: Vec<String> = pattern!(r#"\bcmd"?: *("(?:[^"\\]|\\.)*")"#)
        .captures_iter(script)
        .filter_map(|found| json::string(&found[1]))
        .collect();
    (!commands.is_empty()).then(|| commands.join("; "))
}

/// The files in a patch of the kind that `apply_patch` takes.
fn patched_files(text: &str) -> Vec<String> {
    pattern!(r"\*\*\* (?:Add|Update|Delete) File: ([^\n\\]+)")
        .captures_iter(text)
        .map(|found| found[1].trim().to_owned())
        .collect()
}

fn is_editor(tool: &str) -> bool {
    pattern!(r"(?i)edit|write|create|replace|patch|insert|delete").is_match(tool)
}

fn only_looks(tool: &str) -> bool {
    pattern!(
        r"(?ix) (?:^|[_.-]) (?: read | get | list | ls | view | show | find | grep | glob | search
                              | query | look_?up | describe | think | calculate )
              | (?:fetch|search)$"
    )
    .is_match(tool)
}

fn only_reads(program: &str) -> bool {
    let reads = pattern!(
        r"(?x)^(?: (?: cat|nl|head|tail|less|ls|tree|pwd|find|fd|grep|rg|wc|sort|uniq|cut|awk|jq
                     | echo|which|stat|file|diff|du|ps|true|sed\ -n )\b
                 | git\ (?: status|diff|log|show|blame|grep|rev-parse|ls-\w+|merge-base
                          | branch\ *(?:-[avr]|--show|$) )
                 | gh\ \w+\ (?:view|list|diff|checks)
                 | (?:kubectl|docker)\ (?:get|describe|logs|top|ps|inspect) )"
    );
    let writes = [">", "-delete", "-exec"]
        .iter()
        .any(|mark| program.contains(mark));
    reads.is_match(program) && !writes
}

/// Variables and up to three words, such as `uv run` or `cargo`, may stand before the check's name.
fn is_check(program: &str) -> bool {
    let checks = pattern!(
        r"(?x)^(?:\w+=\S+\ )* (?:\S+\ ){0,3}?
              (?:pytest|tsc|mypy|ruff|eslint|vitest|jest|clippy|test|lint|build|check|vet|fmt)\b"
    );
    checks.is_match(program) && !program.starts_with("rm ")
}

/// The one file that a command line ends by printing.
fn printed_file(command: &str) -> Option<String> {
    let last_pipeline = command.rsplit("&&").next()?;
    let source = last_pipeline.split('|').next()?;
    if source.contains([';', '<', '>', '&']) {
        return None;
    }
    let words = shlex::split(source)?;
    let without_flags = words.iter().filter(|word| !word.starts_with('-'));
    let words: Vec<&str> = without_flags.map(String::as_str).collect();
    match words[..] {
        ["cat" | "nl", file] | ["sed", _, file] => Some(file.to_owned()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
