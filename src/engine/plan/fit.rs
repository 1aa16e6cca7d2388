//! Shortening what a cut cannot remove. Outputs give way first, and the words of the user and the app last.

use super::cut::Cut;
use super::previews::{self, Outputs};
use super::{Costs, PlanInput};
use crate::engine::agents;
use crate::engine::overview::STUB_TOKENS;
use crate::engine::preview::{self, Spec};
use crate::model::{
    Counted, FRAME_TOKENS, Kind, Level, PartMeasure, Replacement, Replacements, Role, Spans,
};
use crate::text::tokens::{self, Tokens};

/// What a bare reference costs at most.
const BARE_TOKENS: Tokens = 14;
/// What each part keeps in a step that is carried over the cut only for something that it loads.
const CARRIED_PART_TOKENS: Tokens = 150;

// Shares of the room.

/// Outputs that together take no more than this stay whole while anything else can give.
const SMALL_OUTPUTS: f64 = 0.25;
/// Past this, the model's own text and arguments are the trouble, and the rest need not be stripped bare for them.
const LARGE_WORKING: f64 = 0.25;
/// What outputs, or the model's own text, keep while something else is the trouble.
const BYSTANDER: f64 = 0.1;
/// What the overview keeps while a user's message is the trouble.
const BYSTANDING_OVERVIEW: f64 = 0.05;
/// What a user's message keeps, once it has to be shortened and the turn has moved on.
const SHORTENED_REQUEST: f64 = 0.35;
/// What the notes on a message's dropped attachments may take.
const ATTACHMENT_NOTES: f64 = 0.1;

pub struct Draft {
    pub gone: Spans,
    pub replacements: Replacements,
    /// Those of them that the checkpoint has to keep.
    pub frozen: Replacements,
    pub overview_limit: Tokens,
    /// The part of that limit that is instructions and the user's own words.
    pub overview_core: Tokens,
    pub rounds_from: usize,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Class {
    Output,
    /// The model's own text, arguments and reasoning.
    Working,
    /// What the user or the app said.
    Request,
}

/// Something that gives way, until the whole is within a goal or it is down to a floor.
#[derive(Clone, Copy)]
enum Concession {
    Overview { floor: Tokens },
    Parts { class: Class, floor: Tokens },
    Attachments,
}

/// A part that can be shortened, at its current size.
#[derive(Clone, Copy)]
struct Slot<'a> {
    message: usize,
    position: usize,
    part: &'a PartMeasure,
    class: Class,
    tokens: Tokens,
}

struct Fitter<'a> {
    input: &'a PlanInput<'a>,
    draft: &'a mut Draft,
}

impl Draft {
    pub fn new(input: &PlanInput<'_>, cut: Cut, carried: &[usize]) -> Self {
        let gone = cut.gone(carried);
        let replacements = previews::replacements(input, &gone);
        let mut draft = Self {
            gone,
            replacements,
            frozen: Replacements::default(),
            overview_limit: 0,
            overview_core: 0,
            rounds_from: 0,
        };
        let mut fitter = Fitter {
            input,
            draft: &mut draft,
        };
        let mut slots = fitter.slots();
        slots.retain(|slot| slot.message < cut.resume && slot.class != Class::Request);
        fitter.cap(&slots, CARRIED_PART_TOKENS);
        draft
    }

    pub fn fit(&mut self, input: &PlanInput<'_>) {
        Fitter { input, draft: self }.fit();
    }

    /// Shortens the kept step to `limit`, and leaves the user's message alone.
    pub fn fit_step(&mut self, input: &PlanInput<'_>, limit: Tokens) {
        let mut fitter = Fitter { input, draft: self };
        fitter.concede(
            0,
            [Class::Output, Class::Working].map(|class| Concession::Parts {
                class,
                floor: limit,
            }),
        );
    }
}

impl<'a> Fitter<'a> {
    fn fit(&mut self) {
        use Concession::{Attachments, Overview, Parts};
        let input = self.input;
        let parts = |class: Class, share: f64| Parts {
            class,
            floor: input.share(share),
        };
        if let Some(most) = input.most_attachments {
            let surplus =
                super::attachments(input.request, &self.draft.gone, &self.draft.replacements)
                    .saturating_sub(most);
            self.drop_attachments(surplus, |slot, _| slot.part.attachments);
        }
        if !input.recall && input.fill() < input.room {
            self.make_room_to_grow();
        }
        // Recall needs room for a page. Without it, all that fits is worth keeping.
        let mut goal = if input.recall {
            input.settings.compaction.trigger.of(input.room)
        } else {
            input.room
        };
        if self.size() <= goal {
            return;
        }
        self.draft.rounds_from = input.request.conversation.len();
        let core = self.draft.overview_core.max(STUB_TOKENS);
        let is_untouched = self
            .draft
            .replacements
            .iter()
            .all(|replacement| replacement.level == Level::Gone);
        let keeps_outputs = is_untouched && self.total(Class::Output) <= input.share(SMALL_OUTPUTS);

        let least = self.least_beside_requests(keeps_outputs);
        if least > input.room {
            // A user's message has to give whatever else does, so the rest only makes some room for it.
            let floor = core
                .min(input.share(SMALL_OUTPUTS))
                .max(input.share(BYSTANDING_OVERVIEW));
            self.concede(
                0,
                [
                    Overview { floor },
                    parts(Class::Output, SMALL_OUTPUTS),
                    parts(Class::Working, BYSTANDER),
                ],
            );
            if input
                .request
                .conversation
                .entries
                .last()
                .is_some_and(|last| last.role() != Role::User)
            {
                self.concede(0, [parts(Class::Request, SHORTENED_REQUEST)]);
            }
            let beyond_its_share = self
                .total(Class::Request)
                .saturating_sub(input.share(SHORTENED_REQUEST));
            self.concede(goal + beyond_its_share, [Attachments]);
            self.concede(goal, [parts(Class::Request, 0.0)]);
        } else if least + core > goal {
            goal = input.room;
        }

        let half_overview = Overview {
            floor: core.max((core + self.draft.overview_limit) / 2),
        };
        let is_working_large = self.total(Class::Working) > input.share(LARGE_WORKING);
        if !keeps_outputs {
            // An output that cannot be read back, or that is exempt, goes only after the overview has given half.
            self.concede(
                goal,
                (!input.recall || is_untouched).then_some(half_overview),
            );
            self.concede(
                goal,
                [parts(
                    Class::Output,
                    if is_working_large { BYSTANDER } else { 0.0 },
                )],
            );
        }
        let overview = if is_working_large {
            half_overview
        } else {
            Overview { floor: core }
        };
        self.concede(
            goal,
            [
                overview,
                parts(Class::Working, 0.0),
                Overview { floor: core },
            ],
        );
        let last_resorts = [
            Overview { floor: STUB_TOKENS },
            Attachments,
            parts(Class::Output, 0.0),
            parts(Class::Request, 0.0),
        ];
        self.concede(input.room, last_resorts);
    }

    /// Shortens the outputs of earlier steps until the whole is within [`PlanInput::fill`], though not below a preview.
    fn make_room_to_grow(&mut self) {
        let newest = self.input.request.conversation.settled();
        let mut slots = self.slots();
        slots.retain(|slot| slot.class == Class::Output && slot.message < newest);
        let total: Tokens = slots.iter().map(|slot| slot.tokens).sum();
        let excess = self.size().saturating_sub(self.input.fill());
        let cap = common_cap(&slots, total.saturating_sub(excess));
        self.cap(&slots, cap.max(previews::size(self.input)));
    }

    fn concede(&mut self, goal: Tokens, concessions: impl IntoIterator<Item = Concession>) {
        for concession in concessions {
            let excess = self.size().saturating_sub(goal);
            match concession {
                _ if excess == 0 => return,
                Concession::Overview { floor } => {
                    let limit = self.draft.overview_limit;
                    self.draft.overview_limit = limit.saturating_sub(excess).max(floor.min(limit));
                }
                Concession::Parts { class, floor } => {
                    self.shrink(class, self.total(class).saturating_sub(excess).max(floor))
                }
                Concession::Attachments => self.drop_attachments(excess, |slot, stub| {
                    (slot.tokens + slot.part.attachment_tokens).saturating_sub(stub.tokens)
                }),
            }
        }
    }

    /// The size with all but the requests, and perhaps the outputs, down to bare references.
    fn least_beside_requests(&self, keeps_outputs: bool) -> Tokens {
        let can_give = |slot: &Slot<'_>| {
            slot.class == Class::Working || (slot.class == Class::Output && !keeps_outputs)
        };
        let spare: Tokens = self
            .slots()
            .into_iter()
            .filter(can_give)
            .map(|slot| slot.tokens.saturating_sub(BARE_TOKENS))
            .sum();
        self.size().saturating_sub(
            spare
                + self
                    .overview_tokens()
                    .saturating_sub(STUB_TOKENS + FRAME_TOKENS),
        )
    }

    fn size(&self) -> Tokens {
        let costs = Costs {
            input: self.input,
            replacements: &self.draft.replacements,
            rounds_from: self.draft.rounds_from,
        };
        costs.kept(&self.draft.gone) + self.overview_tokens()
    }

    fn overview_tokens(&self) -> Tokens {
        if self.draft.gone.is_empty() {
            0
        } else {
            self.draft.overview_limit.max(STUB_TOKENS) + FRAME_TOKENS
        }
    }

    fn total(&self, class: Class) -> Tokens {
        self.slots()
            .iter()
            .filter(|slot| slot.class == class)
            .map(|slot| slot.tokens)
            .sum()
    }

    fn slots(&self) -> Vec<Slot<'a>> {
        let (request, outputs) = (self.input.request, Outputs::new(self.input));
        let mut slots = Vec::new();
        for message in self
            .draft
            .gone
            .others(self.input.whole_from)
            .filter(|index| !request.is_fixed(*index))
        {
            let entry = &request.conversation.entries[message];
            for (position, part) in entry.measure.parts.iter().enumerate() {
                let class = match part.kind {
                    kind if outputs.is_output(message, entry.role(), kind) => Class::Output,
                    Kind::Text if matches!(entry.role(), Role::User | Role::System) => {
                        Class::Request
                    }
                    Kind::Text | Kind::Call | Kind::Reasoning => Class::Working,
                    _ => continue,
                };
                let tokens = match self.draft.replacements.level(message, part) {
                    Some(level) => level.text().map(|text| text.tokens),
                    None => Some(part.text_tokens),
                };
                slots.extend(tokens.map(|tokens| Slot {
                    message,
                    position,
                    part,
                    class,
                    tokens,
                }));
            }
        }
        slots
    }

    /// Lowers one cap on all parts of a class until together they are within `total`.
    fn shrink(&mut self, class: Class, total: Tokens) {
        let mut slots = self.slots();
        slots.retain(|slot| slot.class == class);
        self.cap(&slots, common_cap(&slots, total));
    }

    fn cap(&mut self, slots: &[Slot<'_>], cap: Tokens) {
        let capped = slots
            .iter()
            .filter(|slot| slot.tokens > cap.max(BARE_TOKENS))
            .map(|slot| {
                let level = match self.is_stub(slot) {
                    true => Level::Stub(self.stub(slot, cap)),
                    false => Level::Shortened(self.shortened(slot, cap).into()),
                };
                Replacement {
                    message: slot.message,
                    part: slot.part.identity,
                    level,
                }
            });
        self.apply(&capped.collect());
    }

    fn is_stub(&self, slot: &Slot<'_>) -> bool {
        matches!(
            self.draft.replacements.level(slot.message, slot.part),
            Some(Level::Stub(_))
        )
    }

    fn shortened(&self, slot: &Slot<'_>, limit: Tokens) -> String {
        let text = &self.input.request.conversation.entries[slot.message]
            .message()
            .parts[slot.position]
            .text;
        let spec = Spec {
            reference: slot.part.reference(),
            limit,
            recall: self.input.recall,
        };
        let preview_size = previews::size(self.input);
        match (slot.part.kind, slot.class) {
            _ if slot.part.text_tokens <= limit => text.clone(),
            (Kind::Call, _) => preview::shorten_arguments(text, spec),
            (_, Class::Output) if limit <= 2 * preview_size => preview::preview(text, spec),
            (_, Class::Output) => {
                let ends = preview::shorten(
                    text,
                    Spec {
                        limit: limit.saturating_sub(preview_size + 12),
                        ..spec
                    },
                );
                format!(
                    "{}\n[Its start and end:]\n{ends}",
                    preview::preview(
                        text,
                        Spec {
                            limit: preview_size,
                            ..spec
                        }
                    )
                )
            }
            (_, Class::Request) => {
                let kept: String =
                    agents::kept_texts(&self.input.request.conversation, slot.message)
                        .iter()
                        .map(|text| format!("\n{text}"))
                        .collect();
                let kept = tokens::head(&kept, limit * 3 / 4);
                preview::shorten(
                    text,
                    Spec {
                        limit: limit
                            .saturating_sub(tokens::count(kept) + usize::from(!kept.is_empty())),
                        ..spec
                    },
                ) + kept
            }
            _ => preview::shorten(text, spec),
        }
    }

    /// Replaces attachments by their references, oldest first, until what that `saves` covers `excess`.
    fn drop_attachments(
        &mut self,
        mut excess: usize,
        saves: impl Fn(&Slot<'_>, &Counted) -> usize,
    ) {
        let mut stubs = Vec::new();
        for slot in self
            .slots()
            .iter()
            .filter(|slot| slot.part.attachments > 0 && !self.is_stub(slot))
        {
            if excess > 0 {
                let stub = self.stub(
                    slot,
                    slot.tokens
                        + slot
                            .part
                            .attachment_tokens
                            .min(self.input.share(ATTACHMENT_NOTES)),
                );
                excess = excess.saturating_sub(saves(slot, &stub));
                stubs.push(Replacement {
                    message: slot.message,
                    part: slot.part.identity,
                    level: Level::Stub(stub),
                });
            }
        }
        self.apply(&stubs.into_iter().collect());
    }

    fn stub(&self, slot: &Slot<'_>, limit: Tokens) -> Counted {
        let attachments = &self.input.request.conversation.entries[slot.message]
            .message()
            .parts[slot.position]
            .attachments;
        let notes: String = attachments
            .iter()
            .map(|attachment| {
                format!(
                    "\n[{} left out: {}]",
                    attachment.label,
                    attachment.digest.reference()
                )
            })
            .collect();
        let notes_limit = limit
            .saturating_sub(slot.part.text_tokens + 1)
            .max(limit / 4);
        let notes = tokens::head(&notes, notes_limit).trim_end_matches(|c| c != ']');
        let text = self.shortened(slot, limit.saturating_sub(tokens::count(notes) + 1));
        match attachments
            .first()
            .filter(|_| notes.is_empty() && !text.contains("weir:"))
        {
            Some(first) => format!("{text}\n{}", preview::bare(first.digest.reference())).into(),
            None => format!("{text}{notes}").into(),
        }
    }

    fn apply(&mut self, replacements: &Replacements) {
        self.draft.replacements = self.draft.replacements.overlaid(replacements);
        self.draft.frozen = self.draft.frozen.overlaid(replacements);
    }
}

/// The largest size for each of `slots` that keeps them within `total` together.
fn common_cap(slots: &[Slot<'_>], total: Tokens) -> Tokens {
    let largest = slots.iter().map(|slot| slot.tokens).max().unwrap_or(0);
    tokens::largest(largest, |cap| {
        slots
            .iter()
            .map(|slot| slot.tokens.min(cap))
            .sum::<Tokens>()
            <= total
    })
}
