//! Recordings, as people keep them: an agent's log, one body, a list of messages, or a body on each line.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::value::RawValue;

use super::recording::Recording;
use crate::agents::log;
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
        if entry.path().is_file() && [".json", ".jsonl"].iter().any(|end| name.trim_end_matches(".gz").ends_with(end)) {
            files.push(entry.into_path());
        }
    }
    ensure!(!files.is_empty(), "{} has no .json or .jsonl file", folder.display());
    Ok(files)
}

pub fn read(file: &Path) -> Result<Recording> {
    let load = || {
        let source = std::fs::File::open(file)?;
        let is_packed = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let source: Box<dyn Read> =
            if is_packed { Box::new(flate2::read::MultiGzDecoder::new(source)) } else { Box::new(source) };
        let mut bytes = Vec::new();
        let is_cut_off = match source.take(LARGEST_FILE + 1).read_to_end(&mut bytes) {
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => true,
            Err(error) if is_packed => bail!("it is damaged: {error}"),
            read => read.map(|_| false)?,
        };
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is over 1 GiB; split it");
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let name = name.trim_end_matches(".gz").trim_end_matches(".json").trim_end_matches(".jsonl");
        let mut recording = parse(name.to_owned(), &encoding_rs::UTF_8.decode(&bytes).0)?;
        recording.damage = is_cut_off.then(|| "it is cut off, and was read up to there".into()).or(recording.damage);
        Ok(recording)
    };
    load().with_context(|| format!("cannot replay {}", file.display()))
}

pub fn parse(name: String, text: &str) -> Result<Recording> {
    if let Some(log) = log::read(text) {
        return Recording::of_log(name, &log);
    }
    let mut values = Vec::new();
    for value in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
        match value {
            Ok(value) => values.push(value.get()),
            // Its last line was cut off.
            Err(error) if !values.is_empty() && error.line() >= text.trim_end().lines().count() => break,
            Err(error) => bail!("it is not JSON: {error}"),
        }
    }
    let values: Vec<&str> = values.into_iter().flat_map(|value| json::items(value).unwrap_or(vec![value])).collect();
    let listed;
    let values = match values.first() {
        None => bail!("it holds no request"),
        Some(first) if Object::of(first).has("role") => {
            listed = Object::default().with("messages", json::array(values)).json();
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
        let request = Parsed::from_bytes(Api::of_body(&Object::of(body)), body.to_owned().into(), &measures);
        request.filter(|parsed| parsed.request.conversation.len() > 0).with_context(|| {
            format!(
                "entry {} of {} is no request body: it needs `messages` or `input`, and on each message a `role` such as \"user\"",
                index + 1,
                counted(values.len(), "value")
            )
        })
    };
    Recording::of_bodies(name, values.iter().enumerate().map(read).collect::<Result<_>>()?)
}
