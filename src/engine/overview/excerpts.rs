//! Gathering all that an overview could quote, and working out how much room it wants.

use super::dialogue::Dialogue;
use super::layout::part_of;
use super::notes::Notes;
use super::quotes::{self, Quote};
use super::standing;
use crate::engine::agents::{self, Effect, Step, StepIndex, Unfinished};
use crate::engine::settings::{Compaction, Settings};
use crate::model::{Request, Spans};
use crate::text::tokens::Tokens;

/// The most that the tags and the sentences that explain them cost.
pub const FRAME_TOKENS: Tokens = 150;

// Shares of the room. The core takes them from the newest steps.
const STANDING: f64 = 1.0 / 3.0;
/// The open task stays whole while it and the standing text take no more.
const STANDING_AND_TASK: f64 = 0.55;

// Shares of the base.
pub const USERS_WORDS: f64 = 0.25;
/// The user's other words keep this much, however long the open task is.
const BESIDE_THE_TASK: f64 = 0.1;
/// Routine wrappings are mostly sources, so they get what the words leave, within these two shares.
/// The least holds a few sentences. Both are chosen by judgement.
const ROUTINE_WRAPPINGS: f64 = 0.1;
const LEAST_ROUTINE_WRAPPINGS: f64 = 0.02;

// Shares of `record_limit`.
/// Longer notes leave less for the step list and the conclusions.
const NOTES: f64 = 0.6;
/// The user's words come out of the record's limit, but the record keeps this much of it.
const LEAST_RECORD: f64 = 0.7;

/// All in a history that an overview could quote, wherever the cut falls.
pub struct Excerpts<'a> {
    pub(super) standing: Vec<Quote>,
    pub(super) dialogue: Dialogue,
    /// Without the steps that are quoted as standing text.
    pub(super) steps: Vec<Step<'a>>,
    pub(super) unfinished: Vec<Unfinished>,
    pub(super) notes: Option<&'a Notes>,
    pub(super) settings: &'a Compaction,
    pub(super) base: Tokens,
    room: Tokens,
}

/// The room that an overview asks for.
#[derive(Clone, Copy)]
pub struct Size {
    /// For standing text and the user's words, which give way last.
    pub core: Tokens,
    /// For the core and the record together.
    pub whole: Tokens,
}

/// How the core's room is divided.
pub struct Core<'a> {
    pub standing: Tokens,
    /// The open task, where it is gone and can stay whole.
    pub task: Option<&'a Quote>,
    pub other_words: Tokens,
    pub routine_wrappings: Tokens,
}

impl<'a> Excerpts<'a> {
    pub fn gather(
        request: &'a Request,
        index: &StepIndex,
        notes: Option<&'a Notes>,
        settings: &'a Settings,
        room: Tokens,
        base: Tokens,
    ) -> Self {
        let conversation = &request.conversation;
        let mut steps = Step::all(conversation, index);
        let standing = standing::gather(request, &steps, settings);
        let dialogue = Dialogue::gather(conversation, &steps, settings);
        let unfinished = agents::unfinished(conversation, &steps);
        steps.retain(|step| !(*step.effect() == Effect::Action && settings.keeps(step.tool())));
        Self {
            standing,
            dialogue,
            steps,
            unfinished,
            notes,
            settings: &settings.compaction,
            base,
            room,
        }
    }

    /// The room that the overview of the messages that are `gone` would like to have.
    pub fn size_wanted(&self, gone: &Spans) -> Size {
        let shares = self.core(gone);
        let task = shares.task.map_or(0, Quote::tokens);
        let words = task + shares.other_words + shares.routine_wrappings + FRAME_TOKENS;
        let core = shares.standing + words;

        let limit = record_limit(self.settings, self.base);
        let notes = self.notes.map_or(0, Notes::tokens);
        let notes = notes.min(notes_limit(self.settings, self.base));
        // Notes come half out of the rest of the record, and half on top.
        let record = limit
            .saturating_sub(words)
            .max(part_of(limit, LEAST_RECORD))
            + notes / 2;
        // Where the core crowds the room, a lean record is what lets a cut go deep.
        let lean_record = notes + limit / 4;
        let beside_the_core = self.settings.target.of(self.room).saturating_sub(core);
        Size {
            core,
            whole: core + record.min(beside_the_core.max(lean_record)),
        }
    }

    pub(super) fn core(&self, gone: &Spans) -> Core<'_> {
        let standing = quotes::total(quotes::among(&self.standing, gone));
        let standing = standing.min(part_of(self.room, STANDING));
        let for_task = part_of(self.room, STANDING_AND_TASK) - standing;
        let task = self.dialogue.open_task(for_task);
        let task = task.filter(|task| gone.contains(task.at));
        let task_tokens = task.map_or(0, Quote::tokens);

        let other_words = quotes::total(quotes::among(&self.dialogue.user, gone)) - task_tokens;
        let for_other_words = part_of(self.base, USERS_WORDS)
            .saturating_sub(task_tokens)
            .max(part_of(self.base, BESIDE_THE_TASK));
        let for_routine = for_other_words.saturating_sub(other_words).clamp(
            part_of(self.base, LEAST_ROUTINE_WRAPPINGS),
            part_of(self.base, ROUTINE_WRAPPINGS),
        );
        let routine_wrappings =
            quotes::total(quotes::among(&self.dialogue.routine, gone)).min(for_routine);
        Core {
            standing,
            task,
            other_words: other_words.min(for_other_words),
            routine_wrappings,
        }
    }
}

/// The most that written notes may take.
pub fn notes_limit(settings: &Compaction, base: Tokens) -> Tokens {
    part_of(record_limit(settings, base), NOTES)
}

/// The most that an overview takes beside standing text, unless the user has said much.
pub fn record_limit(settings: &Compaction, base: Tokens) -> Tokens {
    settings.overview.of(base).min(settings.overview_limit.0)
}
