//! Recordings, as people keep them: an agent's log, one body, a list of messages, or a body on each line.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;

use super::recording::{NoReply, Recording};
use crate::agents::{self, log};
use crate::json::{self, Object};
use crate::model::Api;
use crate::text::counted;
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;

const LARGEST_FILE: u64 = 1 << 30;

/// The files in a folder and below it that may be recordings, by name.
pub fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name() {
        let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if entry.path().is_file()
            && [".json", ".jsonl", ".db"]
                .iter()
                .any(|end| unpacked_name(&name).ends_with(end))
        {
            files.push(entry.into_path());
        }
    }
    ensure!(
        !files.is_empty(),
        "{} has no .json or .jsonl file",
        folder.display()
    );
    Ok(files)
}

fn unpacked_name(name: &str) -> &str {
    name.trim_end_matches(".gz").trim_end_matches(".zst")
}

/// Its text, and whether it is cut off.
fn text_of(file: &Path) -> Result<(String, bool)> {
    let extension = file
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let source = std::fs::File::open(file)?;
    let source: Box<dyn Read> = match &*extension {
        "db" => return Ok((rows_of(file)?, false)),
        "gz" => Box::new(flate2::read::MultiGzDecoder::new(source)),
        "zst" => Box::new(zstd::Decoder::new(source)?),
        _ => Box::new(source),
    };
    let mut bytes = Vec::new();
    let is_cut_off = match source.take(LARGEST_FILE + 1).read_to_end(&mut bytes) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
        Err(error) if matches!(&*extension, "gz" | "zst") => bail!("it is damaged: {error}"),
        read => read.map(|_| false)?,
    };
    ensure!(
        bytes.len() as u64 <= LARGEST_FILE,
        "it is over 1 GiB; split it"
    );
    Ok((encoding_rs::UTF_8.decode(&bytes).0.into_owned(), is_cut_off))
}

/// An agent's database, as the lines of a log.
fn rows_of(file: &Path) -> Result<String> {
    let database =
        rusqlite::Connection::open_with_flags(file, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut query = agents::KNOWN
        .into_iter()
        .find_map(|agent| database.prepare(agent.logs.query?).ok())
        .context("it is no agent's database")?;
    let mut text = String::new();
    for row in query.query_map([], |row| row.get::<_, String>(0))? {
        text.extend([&row?, "\n"]);
        ensure!(
            text.len() as u64 <= LARGEST_FILE,
            "it holds over 1 GiB of logs"
        );
    }
    ensure!(!text.is_empty(), NoReply);
    Ok(text)
}

/// A fork's log may go on from one of `others`.
pub fn read(file: &Path, others: &[&Path]) -> Result<Recording> {
    let load = || {
        let ((text, is_cut_off), name) = (
            text_of(file)?,
            file.file_name().unwrap_or_default().to_string_lossy(),
        );
        let sibling = |id: &str| {
            let is_named = |other: &&&Path| {
                **other != file
                    && other
                        .file_name()
                        .is_some_and(|name| name.to_string_lossy().contains(id))
            };
            Some(text_of(others.iter().find(is_named)?).ok()?.0)
        };
        let name = unpacked_name(&name)
            .trim_end_matches(".json")
            .trim_end_matches(".jsonl")
            .to_owned();
        let mut recording = parse(name, &text, &sibling)?;
        recording.damage = is_cut_off
            .then(|| "it is cut off, and was read up to there".into())
            .or(recording.damage);
        anyhow::Ok(recording)
    };
    load().with_context(|| format!("cannot replay {}", file.display()))
}

pub fn parse(name: String, text: &str, siblings: log::Siblings<'_>) -> Result<Recording> {
    if let Some(log) = log::read(text, siblings) {
        return Recording::of_log(name, &log);
    }
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        match value {
            Ok(value) => values.push(value.get()),
            // Its last line was cut off.
            Err(error) if !values.is_empty() && error.line() >= text.trim_end().lines().count() => {
                break;
            }
            Err(error) => bail!("it is not JSON: {error}"),
        }
    }
    let values: Vec<&str> = values
        .into_iter()
        .flat_map(|value| json::items(value).unwrap_or(vec![value]))
        .collect();
    let listed;
    let values = match values.first() {
        None => bail!("it holds no request"),
        Some(first) if Object::of(first).has("role") => {
            listed = Object::default()
                .with("messages", json::array(values))
                .json();
            vec![listed.as_str()]
        }
        Some(_) => values,
    };
    let measures = Measures::default();
    let read = |(index, value): (usize, &&str)| {
        let outer = Object::of(value);
        // A batch file or a log wraps each body.
        let body = ["body", "request", "params"]
            .iter()
            .find_map(|key| outer.get(key).filter(|inner| inner.starts_with('{')))
            .unwrap_or(value);
        let request = Parsed::from_bytes(
            Api::of_body(&Object::of(body)),
            body.to_owned().into(),
            &measures,
        );
        request.filter(|parsed| parsed.request.conversation.len() > 0).with_context(|| {
            format!(
                "entry {} of {} is no request body: it needs `messages` or `input`, and on each message a `role` such as \"user\"",
                index + 1,
                counted(values.len(), "value")
            )
        })
    };
    Recording::of_bodies(
        name,
        values.iter().enumerate().map(read).collect::<Result<_>>()?,
    )
}
