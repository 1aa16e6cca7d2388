//! Telling tools' outputs from what a person said, also for an agent that has no tool role and
//! sends them as user messages. Such a message is an *observation*.

use std::sync::LazyLock;

use regex::Regex;

use super::habit::habit;
use crate::agents::all_habits;
use crate::engine::settings::Settings;
use crate::model::{Conversation, Entry, Kind, Marks, Role};

#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    conversation: &'a Conversation,
    /// The route says that every user message after this one is an observation.
    all_after: Option<usize>,
}

impl<'a> Outputs<'a> {
    /// Goes by the marks of known agents, and by the route's `user_messages`.
    pub fn of(conversation: &'a Conversation, settings: &Settings) -> Self {
        let mut outputs = Self::by_marks(conversation);
        if settings.observations {
            outputs.all_after = conversation.first_reply();
        }
        outputs
    }

    pub fn by_marks(conversation: &'a Conversation) -> Self {
        Self {
            conversation,
            all_after: None,
        }
    }

    /// Whether the part of this `kind` in the message at `index` is an output and nothing else.
    pub fn is_output(self, index: usize, kind: Kind) -> bool {
        match kind {
            Kind::Result => true,
            Kind::Text => self.is_observation(index) && !self.joins_request(index),
            _ => false,
        }
    }

    /// Like [`Self::is_output`], but also where a request is joined to it. A tool could have made
    /// that up,
    /// so it must not pass for the user's words.
    pub fn holds_output(self, index: usize, kind: Kind) -> bool {
        kind == Kind::Result || (kind == Kind::Text && self.is_observation(index))
    }

    pub fn is_observation(self, index: usize) -> bool {
        let is_by_route = self.all_after.is_some_and(|after| index > after);
        self.conversation.entries[index].role() == Role::User
            && (is_by_route || self.is_marked(index))
    }

    /// The request with which the observation at `index` ends, if it does.
    pub fn joined_request(self, index: usize) -> Option<&'a str> {
        if !self.joins_request(index) {
            return None;
        }
        joined_request(self.conversation.entries[index].message().text())
    }

    fn joins_request(self, index: usize) -> bool {
        self.is_marked(index) && marks(&self.conversation.entries[index]).joins_request
    }

    /// The message has to open like an output, and follow a reply that asked for one in that form.
    fn is_marked(self, index: usize) -> bool {
        let [.., reply, message] = &self.conversation.entries[..=index] else {
            return false;
        };
        // An agent that makes real calls has a tool role, so its messages are not even decoded.
        let may_ask_in_text = reply.role() == Role::Assistant && !reply.measure.has(Kind::Call);
        if !may_ask_in_text || message.role() != Role::User {
            return false;
        }
        let forms = marks(message).forms;
        forms != 0 && forms & marks(reply).forms != 0
    }
}

/// How one kind of agent writes a call in a reply, and how the output then opens.
struct Form {
    call: Regex,
    output: Regex,
}

static FORMS: LazyLock<Vec<Form>> = LazyLock::new(|| {
    all_habits()
        .flat_map(|habits| habits.observations)
        .map(|(output, call)| Form {
            call: Regex::new(call).expect("a habit is valid"),
            output: Regex::new(&format!(r"(?i)^\s*{output}")).expect("a habit is valid"),
        })
        .collect()
});

fn marks(entry: &Entry) -> Marks {
    *entry.measure.marks.get_or_init(|| find_marks(entry))
}

fn find_marks(entry: &Entry) -> Marks {
    let text = entry.message().text();
    let is_reply = entry.role() == Role::Assistant;
    let mut forms = 0;
    for (bit, form) in (0..u64::BITS).zip(&*FORMS) {
        let mark = if is_reply { &form.call } else { &form.output };
        if mark.is_match(text) {
            forms |= 1 << bit;
        }
    }
    Marks {
        forms,
        joins_request: !is_reply && forms != 0 && joined_request(text).is_some(),
    }
}

fn joined_request(observation: &str) -> Option<&str> {
    let opening = habit!(r"\n{}", joined_requests).find(observation)?;
    Some(observation[opening.start()..].trim())
}
