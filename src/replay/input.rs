//! Recorded requests, as people keep them: one body, a list of messages, or a log with a body on each line.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::value::RawValue;

use crate::json::{self, Object};
use crate::model::{Api, View};
use crate::text::counted;
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;
use crate::wire::write::{self, Options};

const LARGEST_FILE: u64 = 1 << 30;

pub struct Recording {
    pub name: String,
    bodies: Vec<Parsed>,
    /// For each request: its body, and how many of that body's messages it has.
    requests: Vec<(usize, usize)>,
}

impl Recording {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    /// Each request's format and body.
    pub fn requests(&self) -> impl Iterator<Item = (&Parsed, String)> {
        self.requests.iter().map(|(body, length)| {
            let parsed = &self.bodies[*body];
            (parsed, write::write(parsed, &View::default(), Options { until: Some(*length), ..Options::default() }))
        })
    }
}

pub fn read(file: &Path) -> Result<Recording> {
    let load = || {
        let source = std::fs::File::open(file)?;
        let is_packed = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"));
        let source: Box<dyn Read> =
            if is_packed { Box::new(flate2::read::MultiGzDecoder::new(source)) } else { Box::new(source) };
        let mut bytes = Vec::new();
        source.take(LARGEST_FILE + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= LARGEST_FILE, "it is over 1 GiB; split it");
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_damaged, "it is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzipped");
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        parse(name.trim_end_matches(".gz").trim_end_matches(".json").trim_end_matches(".jsonl").to_owned(), &text)
    };
    load().with_context(|| format!("cannot replay {}", file.display()))
}

pub fn parse(name: String, text: &str) -> Result<Recording> {
    let values =
        serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().map(|value| value.map(RawValue::get));
    let values: Vec<&str> = values.collect::<Result<_, _>>().map_err(|error| anyhow!("it is not JSON: {error}"))?;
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
    let bodies: Vec<Parsed> = values.iter().enumerate().map(read).collect::<Result<_>>()?;
    let mut requests = Vec::new();
    let mut seen = foldhash::HashSet::default();
    for (index, body) in bodies.iter().enumerate() {
        let (conversation, chain) = (&body.request.conversation, body.request.conversation.chain(Default::default()));
        let ends_on_reply =
            conversation.entries.last().is_some_and(|last| last.role() == crate::model::Role::Assistant);
        let mut lengths: Vec<usize> =
            conversation.request_lengths().filter(|length| *length < conversation.len() || !ends_on_reply).collect();
        lengths.reverse();
        // In a log, the earlier requests of a conversation have their own lines.
        lengths.retain(|length| seen.insert(chain[*length]) || *length == conversation.len());
        requests.extend(lengths.into_iter().map(|length| (index, length)));
    }
    ensure!(!requests.is_empty(), "it holds no request: the model speaks first and last");
    Ok(Recording { name, bodies, requests })
}
