//! Shortening what a cut cannot remove. Outputs give way first and a user's words last.

use super::previews::{self, Outputs};
use super::{Change, Costs, Cut, Edit, Situation, edits_of, overlay};
use crate::engine::overview::STUB_TOKENS;
use crate::engine::preview::{self, Spec};
use crate::model::{FRAME_TOKENS, Kind, Role, StandIn};
use crate::text::tokens::{self, Tokens};

/// What a bare reference costs at most.
const BARE_TOKENS: Tokens = 14;
/// Outputs that together take no more than this share of the room stay whole while anything else can give.
const SMALL_OUTPUTS: f64 = 0.25;
/// What a user message keeps, once it has to be shortened and the turn has moved on.
const SHORTENED_REQUEST: f64 = 0.35;

pub struct Draft {
    pub cut: Cut,
    pub edits: Vec<Edit>,
    pub overview_limit: Tokens,
    pub rounds_from: usize,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Class {
    Output,
    /// The model's own text, arguments and reasoning, and system messages in the history.
    Working,
    Request,
}

/// A part that can be shortened, at its current size.
struct Slot {
    message: usize,
    part: usize,
    tokens: Tokens,
}

struct Fitter<'a> {
    situation: &'a Situation<'a>,
    draft: &'a mut Draft,
    frozen: Vec<Edit>,
}

impl Draft {
    /// Returns the edits that the checkpoint has to keep.
    pub fn fit(&mut self, situation: &Situation<'_>) -> Vec<Edit> {
        let mut fitter = Fitter { situation, draft: self, frozen: Vec::new() };
        fitter.fit();
        fitter.frozen
    }

    /// Shortens the kept step to `limit`, and leaves the user's message alone.
    pub fn fit_step(&mut self, situation: &Situation<'_>, limit: Tokens) -> Vec<Edit> {
        let mut fitter = Fitter { situation, draft: self, frozen: Vec::new() };
        for class in [Class::Output, Class::Working] {
            fitter.shrink_to(class, limit);
        }
        fitter.frozen
    }
}

impl Fitter<'_> {
    fn fit(&mut self) {
        let Situation { room, recall, conversation, .. } = *self.situation;
        let share = |share: f64| (room as f64 * share) as Tokens;
        // Recall needs room for a page. Without it, all that fits is worth keeping.
        let mut goal = if recall { self.situation.policy.compaction.trigger.of(room) } else { room };
        if self.size() <= goal {
            return;
        }
        self.draft.rounds_from = conversation.len();
        let outputs = self.total(Class::Output);
        let is_untouched = self.draft.edits.iter().all(|edit| matches!(edit.change, Change::Remove));
        let keeps_outputs = is_untouched && outputs <= share(SMALL_OUTPUTS);
        let spare =
            |class| self.slots(class).iter().map(|slot| slot.tokens.saturating_sub(BARE_TOKENS)).sum::<Tokens>();
        let spare_overview = self.overview_tokens().saturating_sub(STUB_TOKENS + FRAME_TOKENS);
        let least =
            self.size() - spare(Class::Working) - spare_overview - if keeps_outputs { 0 } else { spare(Class::Output) };

        if least > room {
            // The user's message has to give, so the rest need not be stripped bare on its behalf.
            self.draft.overview_limit = self.draft.overview_limit.min(share(0.05)).max(STUB_TOKENS);
            self.shrink_to(Class::Output, share(SMALL_OUTPUTS));
            self.shrink_to(Class::Working, share(0.1));
            let has_moved_on = conversation.entries.last().is_some_and(|last| last.role() != Role::User);
            if has_moved_on {
                self.shrink_to(Class::Request, share(SHORTENED_REQUEST));
            }
            self.drop_attachments(goal + self.total(Class::Request).saturating_sub(share(SHORTENED_REQUEST)));
            self.shrink(Class::Request, goal);
        } else if least > goal {
            goal = room;
        }

        if !keeps_outputs {
            // An output that cannot be read back, or that is exempt, goes only after the overview has given half.
            if !recall || is_untouched {
                self.shrink_overview(goal, self.draft.overview_limit / 2);
            }
            let others = self.size() - self.total(Class::Output);
            let least_outputs = if self.total(Class::Working) > share(SMALL_OUTPUTS) { share(0.1) } else { 0 };
            self.shrink_to(Class::Output, goal.saturating_sub(others).max(least_outputs));
        }
        let is_working_large = self.total(Class::Working) > share(0.5);
        self.shrink_overview(goal, if is_working_large { self.draft.overview_limit / 2 } else { STUB_TOKENS });
        self.shrink(Class::Working, goal);
        self.shrink_overview(goal, STUB_TOKENS);
        self.drop_attachments(room);
        for class in [Class::Output, Class::Request] {
            self.shrink(class, room);
        }
    }

    fn size(&self) -> Tokens {
        let costs = Costs { situation: self.situation, edits: &self.draft.edits, rounds_from: self.draft.rounds_from };
        costs.kept(self.draft.cut) + self.overview_tokens()
    }

    fn overview_tokens(&self) -> Tokens {
        if self.draft.cut.removes_any() { self.draft.overview_limit.max(STUB_TOKENS) + FRAME_TOKENS } else { 0 }
    }

    fn shrink_overview(&mut self, goal: Tokens, floor: Tokens) {
        self.draft.overview_limit =
            self.draft.overview_limit.saturating_sub(self.size().saturating_sub(goal)).max(floor);
    }

    fn total(&self, class: Class) -> Tokens {
        self.slots(class).iter().map(|slot| slot.tokens).sum()
    }

    fn slots(&self, class: Class) -> Vec<Slot> {
        let conversation = self.situation.conversation;
        let outputs = Outputs::new(self.situation);
        let mut slots = Vec::new();
        for message in self.draft.cut.kept(conversation.len()) {
            let entry = &conversation.entries[message];
            for (part, measure) in entry.measure.parts.iter().enumerate() {
                let own_class = match measure.kind {
                    kind if outputs.is_output(message, entry.role(), kind) => Class::Output,
                    Kind::Text if entry.role() == Role::User => Class::Request,
                    Kind::Text | Kind::Call | Kind::Reasoning => Class::Working,
                    _ => continue,
                };
                let tokens = match self.change(message, part) {
                    Some(Change::Remove) => continue,
                    Some(Change::Text(stand_in) | Change::Whole(stand_in)) => stand_in.tokens,
                    None => measure.text_tokens,
                };
                if own_class == class {
                    slots.push(Slot { message, part, tokens });
                }
            }
        }
        slots
    }

    fn change(&self, message: usize, part: usize) -> Option<&Change> {
        let edits = edits_of(&self.draft.edits, message);
        edits.binary_search_by_key(&part, |edit| edit.part).ok().map(|index| &edits[index].change)
    }

    /// Takes from one class what the whole is over `goal`.
    fn shrink(&mut self, class: Class, goal: Tokens) {
        self.shrink_to(class, self.total(class).saturating_sub(self.size().saturating_sub(goal)));
    }

    /// Lowers one cap on all parts of a class until together they are within `total`.
    fn shrink_to(&mut self, class: Class, total: Tokens) {
        let slots = self.slots(class);
        let largest = slots.iter().map(|slot| slot.tokens).max().unwrap_or(0);
        let cap =
            tokens::largest(largest, |cap| slots.iter().map(|slot| slot.tokens.min(cap)).sum::<Tokens>() <= total);
        let shortened = slots.iter().filter(|slot| slot.tokens > cap.max(BARE_TOKENS)).map(|slot| {
            let Slot { message, part, .. } = *slot;
            let change = match self.change(message, part) {
                Some(Change::Whole(_)) => Change::Whole(self.without_attachments(message, part, class, cap)),
                _ => Change::Text(self.shortened(message, part, class, cap).into()),
            };
            Edit { message, part, change }
        });
        self.apply(shortened.collect());
    }

    fn shortened(&self, message: usize, part: usize, class: Class, limit: Tokens) -> String {
        let entry = &self.situation.conversation.entries[message];
        let (text, measure) = (&entry.message().parts[part].text, &entry.measure.parts[part]);
        let spec = Spec { reference: measure.reference(), limit, recall: self.situation.recall };
        let preview_size = previews::size(self.situation);
        match (measure.kind, class) {
            _ if measure.text_tokens <= limit => text.clone(),
            (Kind::Call, _) => preview::shorten_arguments(text, spec),
            (_, Class::Output) if limit <= 2 * preview_size => preview::preview(text, spec),
            (_, Class::Output) => {
                let ends = preview::shorten(text, Spec { limit: limit.saturating_sub(preview_size + 12), ..spec });
                format!(
                    "{}\n[Its start and end:]\n{ends}",
                    preview::preview(text, Spec { limit: preview_size, ..spec })
                )
            }
            _ => preview::shorten(text, spec),
        }
    }

    /// Replaces attachments by their references, oldest first, until the whole is within `goal`.
    fn drop_attachments(&mut self, goal: Tokens) {
        let mut excess = self.size().saturating_sub(goal);
        let mut edits = Vec::new();
        for class in [Class::Output, Class::Working, Class::Request] {
            for Slot { message, part, tokens } in self.slots(class) {
                let attached = self.situation.conversation.entries[message].measure.parts[part].attachment_tokens;
                if excess > 0 && attached > 0 && !matches!(self.change(message, part), Some(Change::Whole(_))) {
                    let stand_in =
                        self.without_attachments(message, part, class, tokens + attached.min(self.situation.room / 10));
                    excess = excess.saturating_sub((tokens + attached).saturating_sub(stand_in.tokens));
                    edits.push(Edit { message, part, change: Change::Whole(stand_in) });
                }
            }
        }
        self.apply(edits);
    }

    fn without_attachments(&self, message: usize, part: usize, class: Class, limit: Tokens) -> StandIn {
        let entry = &self.situation.conversation.entries[message];
        let attachments = &entry.message().parts[part].attachments;
        let notes: String = attachments
            .iter()
            .map(|attachment| format!("\n[{} left out: {}]", attachment.label, attachment.digest.reference()))
            .collect();
        let text_tokens = entry.measure.parts[part].text_tokens;
        let notes_limit = limit.saturating_sub(text_tokens + 1).max(limit / 4);
        let notes = tokens::head(&notes, notes_limit).trim_end_matches(|c| c != ']');
        let text = self.shortened(message, part, class, limit.saturating_sub(tokens::count(notes) + 1));
        match attachments.first().filter(|_| notes.is_empty() && !text.contains("weir:")) {
            Some(first) => format!("{text}\n{}", preview::bare(first.digest.reference())).into(),
            None => format!("{text}{notes}").into(),
        }
    }

    fn apply(&mut self, edits: Vec<Edit>) {
        self.draft.edits = overlay(std::mem::take(&mut self.draft.edits), &edits);
        self.frozen = overlay(std::mem::take(&mut self.frozen), &edits);
    }
}
