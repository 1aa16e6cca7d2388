//! A run as a row of requests, each with what its log says of it.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::agents::log::{Call, Log, Thread};
use crate::json;
use crate::model::{Api, Entry, Role};
use crate::text::counted;
use crate::text::tokens::{self, Tokens};
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;

/// A larger figure in a log is no prompt's size.
const LARGEST_FIXED_PART: Tokens = 400_000;
/// Less growth than this says nothing of how a provider counts.
const LEAST_GROWTH: Tokens = 2000;

pub struct Recording {
    pub name: String,
    /// The command of the agent whose log it is.
    pub agent: Option<&'static str>,
    pub histories: Vec<History>,
    /// What of its file could not be read.
    pub damage: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the log has no reply of a model")]
pub struct NoReply;

/// One body, and the requests that are openings of it.
pub struct History {
    pub source: Parsed,
    pub requests: Vec<Recorded>,
    /// The provider's count for each token of weir's.
    pub scale: f64,
    /// The agent's own, in order.
    pub compactions: Vec<OwnCompaction>,
}

pub struct Recorded {
    /// How many of the body's messages it has.
    pub length: usize,
    pub call: Call,
}

pub struct OwnCompaction {
    /// The messages that it replaced, and what they cost beyond their replacement.
    pub replaced: Range<usize>,
    pub dropped: Tokens,
    pub replacement: String,
    pub summary_tokens: Tokens,
}

impl History {
    /// The latest before a request of this length.
    pub fn own_compaction(&self, length: usize) -> Option<&OwnCompaction> {
        self.compactions
            .iter()
            .rfind(|compaction| compaction.replaced.end <= length)
    }

    /// Behind weir an agent's context stays small, so it never compacts itself: weir gets the whole history.
    fn of_thread(api: Api, thread: &Thread, measures: &Measures) -> Option<Self> {
        let body = |fixed: Tokens, messages: &[Value]| {
            let prompt_field = api.requests().names().system;
            let tools = [json!({"type": "custom", "name": "stand_in"})];
            let body = json!({prompt_field: " word".repeat(fixed), "tools": tools, api.requests().names().history: messages});
            Parsed::from_bytes(api, body.to_string().into(), measures)
        };
        let bare = body(0, &thread.messages)?;
        let conversation = &bare.request.conversation;
        // Some formats join several of a log's messages into one.
        let items =
            |entry: &Entry| json::items(&format!("[{}]", entry.raw)).map_or(1, |items| items.len());
        let mut starts = vec![bare.system.iter().map(items).sum::<usize>()];
        let mut sizes = vec![bare.request.tokens - conversation.tokens(0..conversation.len())];
        for entry in &conversation.entries {
            starts.push(starts[starts.len() - 1] + items(entry));
            sizes.push(sizes[sizes.len() - 1] + entry.measure.tokens);
        }
        let length_at = |at: usize| {
            starts
                .partition_point(|start| *start < at)
                .min(conversation.len())
        };
        let compactions = thread.compactions.iter().map(|compaction| {
            let (end, kept) = (
                length_at(compaction.at),
                body(0, &compaction.replacement).map_or(0, |kept| kept.request.tokens),
            );
            let replacement = json!(compaction.replacement).to_string();
            OwnCompaction {
                replaced: 0..end,
                dropped: sizes[end].saturating_sub(kept),
                replacement,
                summary_tokens: tokens::count(&compaction.summary),
            }
        });
        let calls = thread.calls.iter().map(|call| Recorded {
            length: length_at(call.at),
            call: call.clone(),
        });
        let mut requests: Vec<Recorded> = calls
            .filter(|request| (1..conversation.len()).contains(&request.length))
            .collect();
        if thread.calls.is_empty() {
            let lengths =
                (1..conversation.len()).filter(|length| conversation.reply_starts_at(*length));
            requests.extend(lengths.map(|length| Recorded {
                length,
                call: Call::default(),
            }));
        }
        let mut history = Self {
            compactions: compactions.collect(),
            requests,
            scale: 1.0,
            source: bare,
        };
        let counts = history.requests.iter().filter_map(|request| {
            let dropped = history
                .own_compaction(request.length)
                .map_or(0, |compaction| compaction.dropped);
            Some((
                sizes[request.length].saturating_sub(dropped),
                request.call.usage?.input,
            ))
        });
        let counts: Vec<(Tokens, Tokens)> = counts.collect();
        let growth = counts.windows(2).filter_map(|pair| {
            Some((
                pair[1].0.checked_sub(pair[0].0)?,
                pair[1].1.checked_sub(pair[0].1)?,
            ))
        });
        // A step that grew by far more holds something that the log lacks.
        let growth = growth.filter(|(counted, reported)| *reported <= 3 * counted + LEAST_GROWTH);
        let (counted, reported) =
            growth.fold((0, 0), |sums, step| (sums.0 + step.0, sums.1 + step.1));
        if counted >= LEAST_GROWTH {
            history.scale = (reported as f64 / counted as f64).clamp(1.0, 2.0);
        }
        // A log lacks the system prompt and the tools. They took what its first usage has beyond its messages.
        let fixed = counts.first().map_or(0, |(counted, reported)| {
            ((*reported as f64 / history.scale) as Tokens).saturating_sub(*counted)
        });
        history.source = body(fixed.min(LARGEST_FIXED_PART), &thread.messages)?;
        Some(history)
    }
}

impl Recording {
    pub fn len(&self) -> usize {
        self.histories
            .iter()
            .map(|history| history.requests.len())
            .sum()
    }

    /// A body with a whole conversation stands for each request that led to it, unless an earlier body did.
    pub fn of_bodies(name: String, bodies: Vec<Parsed>) -> Result<Self> {
        let mut seen = foldhash::HashSet::default();
        let history = |source: Parsed| {
            let (conversation, chain) = (
                &source.request.conversation,
                source.request.conversation.chain(Default::default()),
            );
            let ends_on_reply = conversation
                .entries
                .last()
                .is_some_and(|last| last.role() == Role::Assistant);
            let mut lengths: Vec<usize> = conversation
                .request_lengths()
                .filter(|length| *length < conversation.len() || !ends_on_reply)
                .collect();
            lengths.reverse();
            lengths.retain(|length| seen.insert(chain[*length]) || *length == conversation.len());
            let requests = lengths
                .into_iter()
                .map(|length| Recorded {
                    length,
                    call: Call::default(),
                })
                .collect();
            History {
                source,
                requests,
                scale: 1.0,
                compactions: Vec::new(),
            }
        };
        let recording = Self {
            name,
            agent: None,
            histories: bodies.into_iter().map(history).collect(),
            damage: None,
        };
        ensure!(
            recording.len() > 0,
            "it holds no request: the model speaks first and last"
        );
        Ok(recording)
    }

    pub fn of_log(name: String, log: &Log) -> Result<Self> {
        ensure!(
            log.threads.iter().all(|thread| !thread.lacks_its_start),
            "it is a fork, and the log that it goes on from is not among the files"
        );
        let measures = Measures::default();
        let threads = log
            .threads
            .iter()
            .filter(|thread| thread.messages.len() > 1);
        let histories = threads
            .map(|thread| History::of_thread(log.api, thread, &measures))
            .collect::<Option<_>>();
        let histories = histories.context("the log has a message that weir cannot read")?;
        let damage = (log.damaged_lines > 0).then(|| {
            format!(
                "passed over {} with no JSON",
                counted(log.damaged_lines, "line")
            )
        });
        let recording = Self {
            name,
            agent: Some(log.agent),
            histories,
            damage,
        };
        ensure!(recording.len() > 0, NoReply);
        Ok(recording)
    }
}
