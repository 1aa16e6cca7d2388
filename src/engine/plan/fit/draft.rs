//! A compaction while it is being fitted, and the ways to make it smaller.
//!
//! A method that takes a `goal` gives up only as much as brings the whole draft down to that size,
//! and never takes its own kind of text below the `floor`.

use super::shorten;
use super::slot::{Class, Slot};
use crate::engine::overview::STUB_TOKENS;
use crate::engine::plan::costs::{self, Costs};
use crate::engine::plan::cut::Cut;
use crate::engine::plan::input::PlanInput;
use crate::engine::plan::previews;
use crate::model::{Counted, Level, MESSAGE_OVERHEAD, Replacement, Replacements, Spans};
use crate::text::tokens::{self, Tokens};

/// The most that a bare reference costs. No part gets shorter than that.
const BARE_TOKENS: Tokens = 14;
/// Each part keeps this much in a step that is carried over the cut only for what it loads: enough
/// to show what the step was.
const CARRIED_PART_TOKENS: Tokens = 150;
/// The share of the room that the labels of a part's dropped attachments may take.
const ATTACHMENT_LABELS: f64 = 0.1;

pub struct Draft<'a> {
    pub input: &'a PlanInput<'a>,
    pub gone: Spans,
    pub replacements: Replacements,
    /// The replacements that fitting made. Unlike previews, a later request could not work them out
    /// again, so the checkpoint keeps them.
    pub frozen: Replacements,
    pub overview_limit: Tokens,
    /// The part of that limit that is standing text and the user's words.
    pub overview_core: Tokens,
    /// Hidden rounds before this message are not shown.
    pub rounds_from: usize,
}

impl<'a> Draft<'a> {
    pub fn new(input: &'a PlanInput<'a>, cut: Cut, carried: &[usize]) -> Self {
        let gone = cut.gone(carried);
        let mut draft = Self {
            input,
            replacements: previews::replacements(input, &gone),
            gone,
            frozen: Replacements::default(),
            overview_limit: 0,
            overview_core: 0,
            rounds_from: 0,
        };
        let mut carried_parts = draft.slots();
        carried_parts.retain(|slot| slot.message < cut.resume && slot.class != Class::Prompt);
        draft.cap(&carried_parts, CARRIED_PART_TOKENS);
        draft
    }

    pub(super) fn size(&self) -> Tokens {
        let costs = Costs {
            input: self.input,
            replacements: &self.replacements,
            rounds_from: self.rounds_from,
        };
        costs.kept(&self.gone) + self.overview_tokens()
    }

    /// The size with the overview down to its stub, and the parts of `classes` to bare references.
    pub(super) fn size_if_bare(&self, classes: &[Class]) -> Tokens {
        let from_parts: Tokens = self
            .slots()
            .iter()
            .filter(|slot| classes.contains(&slot.class))
            .map(|slot| slot.tokens.saturating_sub(BARE_TOKENS))
            .sum();
        let from_overview = self
            .overview_tokens()
            .saturating_sub(STUB_TOKENS + MESSAGE_OVERHEAD);
        self.size().saturating_sub(from_parts + from_overview)
    }

    pub(super) fn total(&self, class: Class) -> Tokens {
        total(&self.slots_of(class))
    }

    pub(super) fn drop_hidden_rounds(&mut self) {
        self.rounds_from = self.input.conversation().len();
    }

    pub(super) fn shrink_overview(&mut self, goal: Tokens, floor: Tokens) {
        let lowered = self.overview_limit.saturating_sub(self.excess(goal));
        self.overview_limit = lowered.max(floor).min(self.overview_limit);
    }

    /// Shortens the parts of one class, the longest first.
    pub(super) fn shrink(&mut self, class: Class, goal: Tokens, floor: Tokens) {
        let excess = self.excess(goal);
        if excess > 0 {
            let slots = self.slots_of(class);
            let limit = total(&slots).saturating_sub(excess).max(floor);
            self.cap(&slots, common_cap(&slots, limit));
        }
    }

    /// Shortens the outputs before the newest step, though none below the size of a preview.
    pub(super) fn shrink_older_outputs(&mut self, goal: Tokens) {
        let newest = self.input.conversation().settled();
        let mut slots = self.slots_of(Class::Output);
        slots.retain(|slot| slot.message < newest);
        let limit = total(&slots).saturating_sub(self.excess(goal));
        let cap = common_cap(&slots, limit).max(previews::size(self.input));
        self.cap(&slots, cap);
    }

    pub(super) fn drop_attachments(&mut self, goal: Tokens) {
        self.drop_oldest_attachments(self.excess(goal), |slot, stub| {
            (slot.tokens + slot.measure.attachment_tokens).saturating_sub(stub.tokens)
        });
    }

    /// Keeps the number of attachments within what the upstream is known to take.
    pub(super) fn drop_surplus_attachments(&mut self) {
        if let Some(most) = self.input.most_attachments {
            let in_view = costs::attachments(self.input.request, &self.gone, &self.replacements);
            let surplus = in_view.saturating_sub(most);
            self.drop_oldest_attachments(surplus, |slot, _| slot.measure.attachments);
        }
    }

    /// Replaces attachments by their references until the `saving` of the stubs covers `needed`.
    fn drop_oldest_attachments(&mut self, needed: usize, saving: fn(&Slot<'_>, &Counted) -> usize) {
        let for_labels = self.input.share_of_room(ATTACHMENT_LABELS);
        let mut stubs = Vec::new();
        let mut saved = 0;
        for slot in self.slots() {
            if saved >= needed {
                break;
            }
            if slot.measure.attachments > 0 && !slot.is_stub {
                let limit = slot.tokens + slot.measure.attachment_tokens.min(for_labels);
                let stub = shorten::stub(self.input, &slot, limit);
                saved += saving(&slot, &stub);
                stubs.push(slot.replaced_by(Level::Stub(stub)));
            }
        }
        self.apply(stubs);
    }

    /// Shortens each of `slots` that is longer than `cap`.
    fn cap(&mut self, slots: &[Slot<'a>], cap: Tokens) {
        let mut shortened = Vec::new();
        for slot in slots
            .iter()
            .filter(|slot| slot.tokens > cap.max(BARE_TOKENS))
        {
            let level = if slot.is_stub {
                Level::Stub(shorten::stub(self.input, slot, cap))
            } else {
                Level::Shortened(shorten::text(self.input, slot, cap).into())
            };
            shortened.push(slot.replaced_by(level));
        }
        self.apply(shortened);
    }

    fn apply(&mut self, replacements: Vec<Replacement>) {
        let replacements = Replacements::from_iter(replacements);
        self.replacements = self.replacements.overlaid(&replacements);
        self.frozen = self.frozen.overlaid(&replacements);
    }

    fn excess(&self, goal: Tokens) -> Tokens {
        self.size().saturating_sub(goal)
    }

    fn overview_tokens(&self) -> Tokens {
        if self.gone.is_empty() {
            0
        } else {
            self.overview_limit.max(STUB_TOKENS) + MESSAGE_OVERHEAD
        }
    }

    fn slots(&self) -> Vec<Slot<'a>> {
        Slot::all(self.input, &self.gone, &self.replacements)
    }

    fn slots_of(&self, class: Class) -> Vec<Slot<'a>> {
        let mut slots = self.slots();
        slots.retain(|slot| slot.class == class);
        slots
    }
}

fn total(slots: &[Slot<'_>]) -> Tokens {
    slots.iter().map(|slot| slot.tokens).sum()
}

/// The largest size for each of `slots` that keeps them within `limit` together.
fn common_cap(slots: &[Slot<'_>], limit: Tokens) -> Tokens {
    let largest = slots.iter().map(|slot| slot.tokens).max().unwrap_or(0);
    tokens::largest(largest, |cap| {
        let capped = slots.iter().map(|slot| slot.tokens.min(cap));
        capped.sum::<Tokens>() <= limit
    })
}
