//! A run as a row of requests: those that go through weir, and those that were sent without it.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::agents::log::Log;
use crate::model::{Api, Entry, Role, View};
use crate::text::counted;
use crate::text::tokens::{self, Tokens};
use crate::wire::measures::Measures;
use crate::wire::read::Parsed;
use crate::wire::write::{self, Extras};

/// A larger figure in a log is no prompt's size.
const LARGEST_FIXED_PART: Tokens = 400_000;

pub struct Recording {
    pub name: String,
    /// The command of the agent whose log it is.
    pub agent: Option<&'static str>,
    pub requests: Requests,
    /// Where the agent compacted itself: what it really sent, and the size of each summary that it asked for.
    pub own: Option<(Requests, Vec<Tokens>)>,
    /// What of its file could not be read.
    pub damage: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("the log has no reply of a model")]
pub struct NoReply;

pub struct Requests {
    bodies: Vec<Parsed>,
    /// For each request: its body, and how many of that body's messages it has.
    lengths: Vec<(usize, usize)>,
}

pub struct Recorded<'a> {
    pub source: &'a Parsed,
    /// Counts the bodies. In a log, a new one begins after each of the agent's compactions.
    pub body_number: usize,
    pub body: String,
    /// Empty where the recording lacks it.
    pub reply: &'a [Entry],
}

impl Requests {
    /// A body with a whole conversation stands for each request that led to it, unless an earlier body did.
    pub fn of(bodies: Vec<Parsed>) -> Self {
        let (mut lengths, mut seen) = (Vec::new(), foldhash::HashSet::default());
        for (index, body) in bodies.iter().enumerate() {
            let (conversation, chain) =
                (&body.request.conversation, body.request.conversation.chain(Default::default()));
            let ends_on_reply = conversation.entries.last().is_some_and(|last| last.role() == Role::Assistant);
            let mut own: Vec<usize> = conversation
                .request_lengths()
                .filter(|length| *length < conversation.len() || !ends_on_reply)
                .collect();
            own.reverse();
            own.retain(|length| seen.insert(chain[*length]) || *length == conversation.len());
            lengths.extend(own.into_iter().map(|length| (index, length)));
        }
        Self { bodies, lengths }
    }

    pub fn len(&self) -> usize {
        self.lengths.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Recorded<'_>> {
        self.lengths.iter().map(|(body_number, length)| {
            let source = &self.bodies[*body_number];
            // In a log of requests, the reply is in the next one.
            let next = self.bodies.get(body_number + 1).filter(|_| *length == source.request.conversation.len());
            let conversation = &next.unwrap_or(source).request.conversation;
            Recorded {
                source,
                body_number: *body_number,
                body: write::write(source, &View::default(), Extras { until: Some(*length), ..Extras::default() }),
                reply: if conversation.reply_starts_at(*length) { conversation.reply_at(*length) } else { &[] },
            }
        })
    }
}

impl Recording {
    pub fn of_bodies(name: String, bodies: Vec<Parsed>) -> Result<Self> {
        let requests = Requests::of(bodies);
        ensure!(requests.len() > 0, "it holds no request: the model speaks first and last");
        Ok(Self { name, agent: None, requests, own: None, damage: None })
    }

    /// Behind weir an agent's context stays small, so it never compacts itself: weir gets the whole history.
    pub fn of_log(name: String, log: &Log) -> Result<Self> {
        let measures = Measures::default();
        let body = |fixed: Tokens, messages: Vec<&Value>| {
            let prompt_field = if log.api == Api::Messages { "system" } else { "instructions" };
            let tools = [json!({"type": "custom", "name": "stand_in"})];
            let body = json!({"model": log.model(), prompt_field: " word".repeat(fixed), "tools": tools, log.api.requests().names().history: messages});
            Parsed::from_bytes(log.api, body.to_string().into(), &measures)
        };
        // A log lacks the system prompt and the tools. They took what its first usage has beyond its messages.
        let fixed = log.first_usage.map_or(0, |(length, reported)| {
            let opening = body(0, log.messages.iter().take(length).collect());
            reported.saturating_sub(opening.map_or(0, |opening| opening.request.tokens)).min(LARGEST_FIXED_PART)
        });
        let answered = |bodies: Vec<Parsed>, keep: &dyn Fn(usize, usize) -> bool| {
            let mut requests = Requests::of(bodies);
            let Requests { bodies, lengths } = &mut requests;
            lengths.retain(|(body, length)| {
                *length < bodies[*body].request.conversation.len()
                    && keep(*body, bodies[*body].request.leading_messages + length)
            });
            requests
        };
        let whole = body(fixed, log.messages.iter().collect());
        ensure!(!log.messages.is_empty(), NoReply);
        let whole = whole.context("the log has a message that weir cannot read")?;
        let requests = answered(vec![whole], &|_, _| true);
        ensure!(requests.len() > 0, NoReply);

        let starts = [(0, &[][..])]
            .into_iter()
            .chain(log.compactions.iter().map(|compaction| (compaction.at, &*compaction.replacement)));
        let ends = log.compactions.iter().map(|compaction| compaction.at).chain([log.messages.len()]);
        let stretches =
            starts.zip(ends).filter(|_| !log.compactions.is_empty()).filter_map(|((start, opening), end)| {
                Some((body(fixed, opening.iter().chain(log.messages.get(start..end)?).collect())?, opening.len()))
            });
        let (bodies, openings): (Vec<Parsed>, Vec<usize>) = stretches.unzip();
        let summaries = log.compactions.iter().map(|compaction| tokens::count(&compaction.summary)).collect();
        let own = (!bodies.is_empty()).then(|| (answered(bodies, &|body, length| length >= openings[body]), summaries));
        let damage =
            (log.damaged_lines > 0).then(|| format!("passed over {} with no JSON", counted(log.damaged_lines, "line")));
        Ok(Self { name, agent: Some(log.agent), requests, own, damage })
    }
}
