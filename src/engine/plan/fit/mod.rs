//! Shortening what a cut cannot remove. Outputs give way first, and the words of the user and the
//! app last.
//!
//! This file has the order in which things give way. `draft` does the shrinking, and `shorten`
//! writes the shorter text of one part.

mod draft;
mod shorten;
mod slot;

pub use draft::Draft;
use slot::Class;

use crate::engine::overview::STUB_TOKENS;
use crate::model::Role;
use crate::text::tokens::Tokens;

// Shares of the room. Each protects one kind of text at the cost of the others.

/// Outputs that together take no more than this stay whole while anything else can give.
const SMALL_OUTPUTS: f64 = 0.25;
/// Past this, the model's own text is the trouble, and the rest is not stripped bare for it.
const LARGE_MODEL_TEXT: f64 = 0.25;
/// Outputs, or the model's own text, keep this much while something else is the trouble.
const SPARED: f64 = 0.1;
/// The overview keeps this much while a user's message is the trouble.
const SPARED_OVERVIEW: f64 = 0.05;
/// A user's message keeps this much, once it has to be shortened and the turn has moved on.
const SHORTENED_PROMPT: f64 = 0.35;

/// A goal that is never met, so that a kind of text goes all the way down to its floor.
const TO_THE_FLOOR: Tokens = 0;

/// How the outputs stood before anything gave way.
#[derive(Clone, Copy, Eq, PartialEq)]
enum Outputs {
    /// All are whole, and within [`SMALL_OUTPUTS`].
    Small,
    /// All are whole although they are large: they are exempt from previews, or were asked for.
    Whole,
    /// Something is previewed or shortened already.
    Previewed,
}

/// Shortens `draft` until it fits the room.
pub fn fit(draft: &mut Draft<'_>) {
    let input = draft.input;
    draft.drop_surplus_attachments();
    if !input.recall && input.limit_without_recall() < input.room {
        draft.shrink_older_outputs(input.limit_without_recall());
    }
    // Recall needs room for a page. Without it, all that fits is worth keeping.
    let mut goal = if input.recall {
        input.settings.compaction.trigger.of(input.room)
    } else {
        input.room
    };
    if draft.size() <= goal {
        return;
    }

    draft.drop_hidden_rounds();
    let outputs = Outputs::of(draft);
    let least = match outputs {
        Outputs::Small => draft.size_if_bare(&[Class::ModelText]),
        _ => draft.size_if_bare(&[Class::ModelText, Class::Output]),
    };
    if least > input.room {
        shorten_oversized_prompt(draft, goal);
    } else if least + overview_floor(draft) > goal {
        // The user's words matter more than the room for a page.
        goal = input.room;
    }
    shorten_the_work(draft, goal, outputs);
    shorten_anything(draft);
}

/// Shortens the outputs and the model's text to `limit` each, and leaves the user's message alone.
pub fn fit_newest_step(draft: &mut Draft<'_>, limit: Tokens) {
    draft.shrink(Class::Output, TO_THE_FLOOR, limit);
    draft.shrink(Class::ModelText, TO_THE_FLOOR, limit);
}

/// A user's message has to give whatever else does, so the rest only makes some room for it.
fn shorten_oversized_prompt(draft: &mut Draft<'_>, goal: Tokens) {
    let input = draft.input;
    let for_outputs = input.share_of_room(SMALL_OUTPUTS);
    let for_overview = overview_floor(draft)
        .min(for_outputs)
        .max(input.share_of_room(SPARED_OVERVIEW));
    draft.shrink_overview(TO_THE_FLOOR, for_overview);
    draft.shrink(Class::Output, TO_THE_FLOOR, for_outputs);
    draft.shrink(Class::ModelText, TO_THE_FLOOR, input.share_of_room(SPARED));

    let for_prompt = input.share_of_room(SHORTENED_PROMPT);
    let last = input.entries().last();
    let has_moved_on = last.is_some_and(|last| last.role() != Role::User);
    if has_moved_on {
        draft.shrink(Class::Prompt, TO_THE_FLOOR, for_prompt);
    }
    // Attachments go only if the text, down to its share, would still leave no room for them.
    let text_can_give = draft.total(Class::Prompt).saturating_sub(for_prompt);
    draft.drop_attachments(goal + text_can_give);
    draft.shrink(Class::Prompt, goal, 0);
}

/// Shortens the outputs, then the overview's record, and then the model's own text.
fn shorten_the_work(draft: &mut Draft<'_>, goal: Tokens, outputs: Outputs) {
    let input = draft.input;
    let core = overview_floor(draft);
    let half_the_record = core.max((core + draft.overview_limit) / 2);
    let is_model_text_large = draft.total(Class::ModelText) > input.share_of_room(LARGE_MODEL_TEXT);

    if outputs != Outputs::Small {
        // An output that cannot be read back, or that is meant to be whole, is worth more.
        if !input.recall || outputs == Outputs::Whole {
            draft.shrink_overview(goal, half_the_record);
        }
        let floor = if is_model_text_large {
            input.share_of_room(SPARED)
        } else {
            0
        };
        draft.shrink(Class::Output, goal, floor);
    }
    let floor = if is_model_text_large {
        half_the_record
    } else {
        core
    };
    draft.shrink_overview(goal, floor);
    draft.shrink(Class::ModelText, goal, 0);
    draft.shrink_overview(goal, core);
}

/// The last resorts, which keep the promise that a request fits.
fn shorten_anything(draft: &mut Draft<'_>) {
    let room = draft.input.room;
    draft.shrink_overview(room, STUB_TOKENS);
    draft.drop_attachments(room);
    draft.shrink(Class::Output, room, 0);
    draft.shrink(Class::Prompt, room, 0);
}

/// The overview keeps its standing text and the user's words until the last resorts.
fn overview_floor(draft: &Draft<'_>) -> Tokens {
    draft.overview_core.max(STUB_TOKENS)
}

impl Outputs {
    fn of(draft: &Draft<'_>) -> Self {
        let mut replacements = draft.replacements.iter();
        if replacements.any(|replacement| replacement.level.text().is_some()) {
            Self::Previewed
        } else if draft.total(Class::Output) <= draft.input.share_of_room(SMALL_OUTPUTS) {
            Self::Small
        } else {
            Self::Whole
        }
    }
}
