//! The engine's decisions, without a server or a wire format, on a made-up clock.

mod decisions;
mod economy;
mod machines;

use std::sync::Arc;

use super::limits::{Limits, ModelProfile, RetryLimits};
use super::overview::Notes;
use super::policy::Policy;
use super::settings::Settings;
use super::state::{Snapshot, StoredNotes};
use super::{Decision, decide};
use crate::cost::Terms;
use crate::model::{Api, Conversation, Digest, Envelope, Kind, Message, Part, Request, Role};

/// A client, and the state that its accepted requests have left.
struct Rig {
    settings: Settings,
    model: ModelProfile,
    retry: RetryLimits,
    terms: Terms,
    messages: Vec<Message>,
    /// What the system prompt and the tools cost.
    fixed: usize,
    notes: Option<Notes>,
    snapshot: Snapshot,
    clock: i64,
}

impl Rig {
    fn new(budget: usize) -> Self {
        Self {
            settings: Settings {
                policy: Policy::Limit {
                    budget: Some(budget),
                    history: None,
                },
                ..Settings::default()
            },
            model: ModelProfile::default(),
            retry: RetryLimits::default(),
            terms: Terms::USUAL,
            messages: Vec::new(),
            fixed: 100,
            notes: None,
            snapshot: Snapshot::default(),
            clock: 0,
        }
    }

    fn say(&mut self, role: Role, text: &str) -> &mut Self {
        self.messages.push(Message {
            role,
            parts: vec![Part::new(Kind::Text, text.into())],
            ..Message::default()
        });
        self
    }

    fn step(&mut self, tool: &str, arguments: &str, output: &str) -> &mut Self {
        let id = format!("call{}", self.messages.len());
        let call = Part::call(id.clone(), tool.into(), arguments.into());
        let result = Part {
            id,
            ..Part::new(Kind::Result, output.into())
        };
        let messages = [(Role::Assistant, call), (Role::Tool, result)];
        self.messages.extend(messages.map(|(role, part)| Message {
            role,
            parts: vec![part],
            ..Message::default()
        }));
        self
    }

    /// Steps that each read about 200 tokens.
    fn work(&mut self, steps: usize) -> &mut Self {
        for _ in 0..steps {
            let nth = self.messages.len();
            self.step(
                "read",
                &format!(r#"{{"path":"src/part{nth}.rs"}}"#),
                &words(nth, 200),
            );
        }
        self
    }

    fn request(&self) -> Request {
        let conversation = Conversation {
            entries: self.messages.iter().cloned().map(Into::into).collect(),
        };
        let fixed_messages = conversation.fixed();
        let inside: usize = fixed_messages
            .iter()
            .map(|index| conversation.entries[*index].measure.tokens)
            .sum();
        Request {
            tools_digest: Default::default(),
            tools_tokens: 0,
            catalog: None,
            api: Api::Chat,
            envelope: Envelope {
                tools: vec!["read".into()],
                ..Envelope::default()
            },
            tokens: self.fixed + conversation.tokens(0..conversation.len()),
            conversation,
            fixed_messages,
            leading_messages: 0,
            cache: Default::default(),
            fixed_tokens: self.fixed + inside,
            system_digest: Digest::default(),
            fixed_digest: Digest::default(),
        }
    }

    /// Decides a second later, and keeps the state as if the upstream had accepted.
    fn send(&mut self) -> Decision {
        let (request, snapshot) = (self.request(), &mut self.snapshot);
        snapshot.chain = request.conversation.chain(Digest::default()).into();
        snapshot
            .checkpoint
            .take_if(|checkpoint| !checkpoint.serves(&request, &snapshot.chain));
        snapshot.notes = StoredNotes::Fetched(self.notes.clone().map(Arc::new));
        self.clock += 1000;
        let limits = Limits {
            retry: self.retry,
            terms: self.terms,
            ..Limits::new(&self.settings, self.model)
        };
        let decision = decide(&request, snapshot, &limits, self.clock).unwrap();
        (snapshot.prefix, snapshot.checkpoint) =
            (Some(decision.prefix), decision.checkpoint.clone());
        decision
    }
}

/// About `tokens` tokens, different for each seed.
fn words(seed: usize, tokens: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let word = |_| {
        [
            "river ", "stone ", "water ", "light ", "house ", "green ", "north ", "paper ",
        ][random.usize(..8)]
    };
    (0..tokens).map(word).collect()
}
