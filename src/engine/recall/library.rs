//! Everything that a reference can name in one request.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};

use crate::engine::state::{Checkpoint, HiddenRound};
use crate::model::{Conversation, Digest, Kind, Level, Part, Reference, Role, View};
use crate::text::{counted, defuse, one_line};

/// Whose own words an item is.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Voice {
    User,
    Assistant,
    Other,
}

pub struct Item<'a> {
    pub reference: Reference,
    /// Such as `output of Bash, message 12`.
    pub label: String,
    pub text: Cow<'a, str>,
    pub voice: Voice,
    /// For an attachment that is no text, the index of its message and its digest.
    pub attachment: Option<(usize, Digest)>,
    pub is_listing: bool,
    is_left_out: bool,
}

impl<'a> Item<'a> {
    /// Something that only weir has, such as an earlier hidden round.
    fn aside(reference: Reference, label: String, text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            reference,
            label,
            text: text.into(),
            voice: Voice::Other,
            attachment: None,
            is_listing: false,
            is_left_out: true,
        }
    }

    pub fn is_said(&self) -> bool {
        self.voice != Voice::Other
    }
}

pub struct Library<'a> {
    items: Vec<Item<'a>>,
    /// The overview's own reference names the listing.
    listing_reference: Reference,
    listing: OnceLock<Item<'a>>,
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
        let before = |(reference, text): &'a (Reference, String)| {
            Item::aside(*reference, "from before the summary".into(), &**text)
        };
        let mut items: Vec<Item<'a>> = inherited.iter().rev().map(before).collect();
        for (index, entry) in conversation.entries.iter().enumerate() {
            for (part, measure) in entry.parts() {
                let level = view.replacements.level(index, measure);
                let label = format!(
                    "{}, message {}",
                    describe(conversation, index, part),
                    index + 1
                );
                let item = |reference: Reference,
                            label: String,
                            text: Cow<'a, str>,
                            is_left_out: bool| Item {
                    voice: match (part.kind, entry.role()) {
                        (Kind::Text, Role::User) => Voice::User,
                        (Kind::Text, Role::Assistant) => Voice::Assistant,
                        _ => Voice::Other,
                    },
                    is_left_out,
                    ..Item::aside(reference, label, text)
                };
                let is_left_out = view.gone.contains(index) || level.is_some();
                // Escapes in arguments would hide their words from a search.
                if part.kind == Kind::Call
                    && (part.text.contains("\\u") || part.text.contains("\\/"))
                {
                    let reference = measure.content.with("decoded").reference();
                    items.push(item(
                        reference,
                        format!("{label}, unescaped"),
                        part.plain_text(),
                        is_left_out,
                    ));
                }
                for attachment in &part.attachments {
                    let shown = attachment
                        .text
                        .is_none()
                        .then_some((index, attachment.digest));
                    let stand_in = || {
                        format!(
                            "This was an attachment: {}. weir_read shows it again.",
                            attachment.label
                        )
                        .into()
                    };
                    let text = attachment
                        .text
                        .as_deref()
                        .map_or_else(stand_in, Cow::Borrowed);
                    let is_left_out = is_left_out && !matches!(level, Some(Level::Shortened(_)));
                    let label = format!("attachment of {label}");
                    items.push(Item {
                        attachment: shown,
                        ..item(attachment.digest.reference(), label, text, is_left_out)
                    });
                }
                items.push(item(
                    measure.reference(),
                    label,
                    Cow::Borrowed(&part.text),
                    is_left_out && !part.text.is_empty(),
                ));
            }
        }
        let written = checkpoint
            .iter()
            .flat_map(|checkpoint| &checkpoint.notes)
            .flat_map(|written| written.wholes());
        items.extend(written.map(|(title, reference, text)| {
            Item::aside(reference, format!("overview section {title}"), text)
        }));
        items.extend(earlier.iter().flat_map(|round| &round.calls).map(|call| {
            let text = format!("{} {}\n{}", call.tool, call.arguments, call.result);
            Item::aside(
                Digest::of([&text]).reference(),
                format!("earlier {}", one_line(&call.tool, 40)),
                text,
            )
        }));
        let listing_reference = checkpoint.map_or_else(
            || Digest::of(["listing"]).reference(),
            |checkpoint| checkpoint.reference,
        );
        Self {
            items,
            listing_reference,
            listing: OnceLock::new(),
        }
    }

    pub fn get(&self, reference: Reference) -> Option<&Item<'a>> {
        match reference == self.listing_reference {
            true => Some(self.listing()),
            false => self
                .items
                .iter()
                .filter(|item| item.reference == reference)
                .min_by_key(|item| item.attachment.is_none()),
        }
    }

    /// What the model cannot see, newest first, with each text once.
    pub fn left_out(&self) -> impl Iterator<Item = &Item<'a>> {
        let mut seen = foldhash::HashSet::default();
        self.items
            .iter()
            .rev()
            .filter(move |item| item.is_left_out && seen.insert(item.reference))
    }

    pub fn listing(&self) -> &Item<'a> {
        self.listing.get_or_init(|| {
            let line = |item: &Item<'_>| {
                format!(
                    "{} ({}; {}): {}\n",
                    item.reference,
                    item.label,
                    counted(item.text.chars().count(), "character"),
                    one_line(&item.text, 60)
                )
            };
            let lines: String = self.left_out().map(line).collect();
            let text = if lines.is_empty() {
                "Nothing has been left out of this conversation.".into()
            } else {
                format!("Left out, newest first:\n{}", defuse(&lines))
            };
            Item {
                is_listing: true,
                ..Item::aside(self.listing_reference, "listing".into(), text)
            }
        })
    }
}

fn describe(conversation: &Conversation, index: usize, part: &Part) -> String {
    match (part.kind, conversation.entries[index].role()) {
        (Kind::Call, _) => format!("call of {}", one_line(&part.name, 40)),
        (Kind::Result, _) => {
            format!(
                "output of {}",
                one_line(
                    conversation.tool_name(index, &part.id).unwrap_or("a tool"),
                    40
                )
            )
        }
        (kind, _) if kind.is_reasoning() => "reasoning".into(),
        (_, Role::User) => "user".into(),
        (_, Role::Assistant) => "assistant".into(),
        _ => "note".into(),
    }
}
