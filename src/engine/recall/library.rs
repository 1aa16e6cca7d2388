//! Everything that a reference can name in one request: the parts of its messages, and the few
//! texts that only weir has.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use crate::engine::agents::{Outputs, speakers};
use crate::engine::state::{AnsweredCall, Checkpoint, HiddenRound};
use crate::model::{
    Attachment, Conversation, Digest, Kind, Level, Part, PartMeasure, Reference, Role, View,
};
use crate::text::{counted, defuse, one_line};

/// A tool's name is clipped to this many characters in a label.
const NAME_CHARACTERS: usize = 40;
/// The listing quotes this many characters of each item, enough to tell what it is.
const OPENING_CHARACTERS: usize = 60;
/// Of the speakers who said the very same, this many are named. More would crowd out the words.
const MOST_SPEAKERS: usize = 4;

pub struct Library<'a> {
    /// Oldest first.
    items: Vec<Item<'a>>,
    /// The overview's own reference names the listing.
    listing_reference: Reference,
    listing: OnceLock<Item<'a>>,
}

/// One text that the model can search or read.
pub struct Item<'a> {
    pub reference: Reference,
    /// Such as `output of Bash, message 12`.
    pub label: String,
    pub text: Cow<'a, str>,
    pub voice: Voice,
    /// In a group chat, the names of those who said it. Equal texts share a reference.
    pub names: String,
    /// For an attachment that is no text, the index of its message and its digest.
    pub attachment: Option<(usize, Digest)>,
    pub is_listing: bool,
    is_left_out: bool,
}

/// Whose own words an item is.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Voice {
    User,
    Assistant,
    Other,
}

impl<'a> Library<'a> {
    /// `inherited` is what weir had cut before the client's own compaction, the newest first.
    pub fn new(
        conversation: &'a Conversation,
        view: &View,
        checkpoint: Option<&Checkpoint>,
        earlier: &[Arc<HiddenRound>],
        inherited: &'a [(Reference, String)],
    ) -> Self {
        let mut items = Vec::new();
        for (reference, text) in inherited.iter().rev() {
            items.push(Item::new(
                *reference,
                "from before the summary".into(),
                &**text,
            ));
        }
        for (message, entry) in conversation.entries.iter().enumerate() {
            for (part, measure) in entry.parts() {
                let source = Source {
                    conversation,
                    message,
                    part,
                    measure,
                };
                source.add_items(view, &mut items);
            }
        }
        name_speakers(conversation, &mut items);
        for notes in checkpoint.iter().flat_map(|checkpoint| &checkpoint.notes) {
            for (title, reference, text) in notes.wholes() {
                items.push(Item::new(
                    reference,
                    format!("overview section {title}"),
                    text,
                ));
            }
        }
        let earlier_calls = earlier.iter().flat_map(|round| &round.calls);
        items.extend(earlier_calls.map(Item::of_hidden_call));
        let listing_reference = match checkpoint {
            Some(checkpoint) => checkpoint.reference,
            None => Digest::of(["listing"]).reference(),
        };
        Self {
            items,
            listing_reference,
            listing: OnceLock::new(),
        }
    }

    /// Where an attachment and a text share a reference, the attachment is meant.
    pub fn get(&self, reference: Reference) -> Option<&Item<'a>> {
        if reference == self.listing_reference {
            return Some(self.listing());
        }
        let named = self.items.iter().filter(|item| item.reference == reference);
        named.min_by_key(|item| item.attachment.is_none())
    }

    /// The items that the model cannot see, newest first, with each text once.
    pub fn left_out(&self) -> Vec<&Item<'a>> {
        let mut seen = foldhash::HashSet::default();
        let mut left_out = Vec::new();
        for item in self.items.iter().rev() {
            if item.is_left_out && seen.insert(item.reference) {
                left_out.push(item);
            }
        }
        left_out
    }

    /// A list of what is left out, as an item of its own, so that it can be read in pages.
    pub fn listing(&self) -> &Item<'a> {
        self.listing.get_or_init(|| {
            let lines: String = self
                .left_out()
                .into_iter()
                .map(Item::line_in_listing)
                .collect();
            let text = if lines.is_empty() {
                "Nothing has been left out of this conversation.".into()
            } else {
                format!("Left out, newest first:\n{}", defuse(&lines))
            };
            Item {
                is_listing: true,
                ..Item::new(self.listing_reference, "listing".into(), text)
            }
        })
    }
}

impl<'a> Item<'a> {
    /// Whether the user or the assistant said it.
    pub fn is_said(&self) -> bool {
        self.voice != Voice::Other
    }

    /// Who speaks from `byte` on, as an addition to a heading. Empty outside a group chat.
    pub fn attribution(&self, byte: usize) -> String {
        if !self.names.is_empty() {
            format!(", said by {}", self.names)
        } else if self.is_said()
            && let Some(label) = speakers::label_before(&self.text, byte)
        {
            format!(", under \"{}\"", speakers::harmless(label))
        } else {
            String::new()
        }
    }

    /// A text that is left out, and is nobody's own words.
    fn new(reference: Reference, label: String, text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            reference,
            label,
            text: text.into(),
            voice: Voice::Other,
            names: String::new(),
            attachment: None,
            is_listing: false,
            is_left_out: true,
        }
    }

    fn of_hidden_call(call: &AnsweredCall) -> Self {
        let text = format!("{} {}\n{}", call.tool, call.arguments, call.result);
        let label = format!("earlier {}", one_line(&call.tool, NAME_CHARACTERS));
        Self::new(Digest::of([&text]).reference(), label, text)
    }

    fn line_in_listing(&self) -> String {
        let size = counted(self.text.chars().count(), "character");
        let opening = one_line(&self.text, OPENING_CHARACTERS);
        let label = format!("{}{}", self.label, self.attribution(0));
        format!("{} ({label}; {size}): {opening}\n", self.reference)
    }
}

fn name_speakers(conversation: &Conversation, items: &mut [Item<'_>]) {
    let mut by_text: HashMap<Reference, BTreeSet<&str>> = HashMap::default();
    for entry in &conversation.entries {
        let Some(name) = &entry.message().speaker else {
            continue;
        };
        let parts = entry.measure.parts.iter();
        for text in parts.filter(|part| part.kind == Kind::Text) {
            by_text.entry(text.reference()).or_default().insert(name);
        }
    }
    for item in items {
        if let Some(names) = by_text.get(&item.reference) {
            let mut shown: Vec<&str> = names.iter().copied().take(MOST_SPEAKERS).collect();
            if names.len() > MOST_SPEAKERS {
                shown.push("others");
            }
            item.names = speakers::harmless(&shown.join(" and "));
        }
    }
}

/// A part of a message, which gives one item or more.
struct Source<'a> {
    conversation: &'a Conversation,
    message: usize,
    part: &'a Part,
    measure: &'a PartMeasure,
}

impl<'a> Source<'a> {
    fn add_items(&self, view: &View, items: &mut Vec<Item<'a>>) {
        let part = self.part;
        let level = view.replacements.level(self.message, self.measure);
        let is_left_out = view.gone.contains(self.message) || level.is_some();
        let label = format!("{}, message {}", self.description(), self.message + 1);
        // Escapes in arguments would hide their words from a search.
        if part.kind == Kind::Call && (part.text.contains("\\u") || part.text.contains("\\/")) {
            let reference = self.measure.content.with("decoded").reference();
            items.push(Item {
                is_left_out,
                ..Item::new(reference, format!("{label}, unescaped"), part.plain_text())
            });
        }
        let keeps_attachments = matches!(level, Some(Level::Shortened(_)));
        for attachment in &part.attachments {
            items.push(Item {
                is_left_out: is_left_out && !keeps_attachments,
                ..self.attachment_item(attachment, &label)
            });
        }
        items.push(Item {
            voice: self.voice(),
            is_left_out: is_left_out && !part.text.is_empty(),
            ..Item::new(self.measure.reference(), label, &*part.text)
        });
    }

    fn attachment_item(&self, attachment: &'a Attachment, part_label: &str) -> Item<'a> {
        let text: Cow<'a, str> = match &attachment.text {
            Some(text) => text.into(),
            None => {
                let label = &attachment.label;
                format!("This was an attachment: {label}. weir_read shows it again.").into()
            }
        };
        let label = format!("attachment of {part_label}");
        Item {
            voice: self.voice(),
            attachment: attachment
                .text
                .is_none()
                .then_some((self.message, attachment.digest)),
            ..Item::new(attachment.digest.reference(), label, text)
        }
    }

    fn role(&self) -> Role {
        self.conversation.entries[self.message].role()
    }

    fn is_output(&self) -> bool {
        Outputs::by_marks(self.conversation).holds_output(self.message, self.part.kind)
    }

    fn voice(&self) -> Voice {
        match (self.part.kind, self.role()) {
            _ if self.is_output() => Voice::Other,
            (Kind::Text, Role::User) => Voice::User,
            (Kind::Text, Role::Assistant) => Voice::Assistant,
            _ => Voice::Other,
        }
    }

    fn description(&self) -> String {
        match (self.part.kind, self.role()) {
            (Kind::Call, _) => format!("call of {}", one_line(&self.part.name, NAME_CHARACTERS)),
            _ if self.is_output() => {
                let tool = self.conversation.tool_name(self.message, &self.part.id);
                format!(
                    "output of {}",
                    one_line(tool.unwrap_or("a tool"), NAME_CHARACTERS)
                )
            }
            (kind, _) if kind.is_reasoning() => "reasoning".into(),
            (_, Role::User) => "user".into(),
            (_, Role::Assistant) => "assistant".into(),
            _ => "note".into(),
        }
    }
}
