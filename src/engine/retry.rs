//! Asking again differently where the upstream's refusal says how. A call that was not refused is never repeated.

use super::limits::{Lesson, ModelProfile, RetryLimits};
use super::tools::MOST_REFUSALS;
use crate::model::{Api, Refusal};
use crate::text::tokens::Tokens;

/// What is left of a request after an overflow whose error does not say by how much.
const SHRINK: f64 = 0.7;

/// What a call was like, as far as a refusal can be about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Attempt {
    pub api: Api,
    pub input: Tokens,
    pub max_output: Tokens,
    pub attachments: usize,
    /// It was all text, so the upstream's count of it says how the upstream counts.
    pub is_scale_sample: bool,
    /// It had weir's tools, and could do without.
    pub can_drop_tools: bool,
    pub has_client_tools: bool,
    pub has_dropped_reasoning: bool,
    /// weir gave it a system prompt, for the facts.
    pub has_added_system: bool,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Remedy {
    Smaller,
    FewerAttachments,
    MendedReasoning,
    WithoutFacts,
    SameAgain,
    WithoutTools,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Sending,
    /// The overflow's own figures have been applied; they may not have been enough.
    Shrinking(Attempt),
    /// They were not, so the input is capped blindly.
    Capping(Attempt),
}

/// What to do with the request as it has been decided again.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Verdict {
    Send,
    /// The limits are tighter now.
    DecideAgain,
    /// The refusal goes to the client.
    Stop,
}

#[derive(Debug, Default)]
pub struct Retry {
    state: State,
    tried: Vec<Remedy>,
    /// They count only once a changed request has passed.
    lessons: Vec<Lesson>,
    model: ModelProfile,
    limits: RetryLimits,
}

impl Remedy {
    fn most_tries(self) -> usize {
        match self {
            Self::FewerAttachments => 3,
            Self::Smaller => 2,
            _ => 1,
        }
    }
}

impl Retry {
    pub fn new(model: ModelProfile) -> Self {
        Self {
            model,
            ..Self::default()
        }
    }

    pub fn model(&self) -> ModelProfile {
        self.model
    }

    pub fn limits(&self) -> RetryLimits {
        self.limits
    }

    /// Tightens the limits for another attempt. `None` where nothing could help.
    pub fn on(&mut self, refusal: Refusal, sent: &Attempt) -> Option<Remedy> {
        let tries = |remedy: Remedy| self.tried.iter().filter(|tried| **tried == remedy).count();
        let remedies: &[Remedy] = match refusal {
            Refusal::Overflow(_) => &[Remedy::Smaller],
            Refusal::TooLarge if sent.attachments > 1 => &[Remedy::FewerAttachments],
            Refusal::StaleReasoning => &[Remedy::MendedReasoning],
            Refusal::MissingReasoning if sent.has_dropped_reasoning => &[Remedy::MendedReasoning],
            Refusal::NoSystemRole if sent.has_added_system => &[Remedy::WithoutFacts],
            Refusal::GarbledCall if sent.can_drop_tools => {
                &[Remedy::SameAgain, Remedy::WithoutTools]
            }
            Refusal::NoTools | Refusal::BadRequest if sent.can_drop_tools => {
                &[Remedy::WithoutTools]
            }
            _ => &[],
        };
        let remedy = *remedies
            .iter()
            .find(|remedy| tries(**remedy) < remedy.most_tries())?;
        match (remedy, refusal) {
            (Remedy::Smaller, Refusal::Overflow(overflow)) => {
                let reported = overflow.input.filter(|_| sent.is_scale_sample);
                let scale = reported.map(|reported| Lesson::Scale {
                    counted: sent.input,
                    reported,
                });
                overflow
                    .window
                    .map(Lesson::Window)
                    .into_iter()
                    .chain(scale)
                    .for_each(|lesson| self.learn(lesson));
                self.state = State::Shrinking(*sent);
            }
            (Remedy::FewerAttachments, _) => {
                let is_last_try = tries(remedy) + 1 == remedy.most_tries();
                self.limits.attachments = Some(if is_last_try { 1 } else { sent.attachments / 2 });
            }
            (Remedy::MendedReasoning, _) => {
                self.limits.without_reasoning = refusal == Refusal::StaleReasoning;
                self.learn(Lesson::NeedsReasoning(refusal == Refusal::MissingReasoning));
            }
            (Remedy::WithoutFacts, _) => self.learn(Lesson::RefusesSystem),
            (Remedy::WithoutTools, _) => {
                self.limits.tool_refusals = if refusal == Refusal::NoTools {
                    MOST_REFUSALS
                } else {
                    1
                };
                if refusal == Refusal::NoTools && !sent.has_client_tools {
                    self.learn(Lesson::RefusesTools(sent.api));
                }
            }
            _ => {}
        }
        self.tried.push(remedy);
        Some(remedy)
    }

    /// After an overflow, only a smaller request is worth sending.
    pub fn review(&mut self, next: &Attempt) -> Verdict {
        let is_smaller =
            |refused: &Attempt| next.input + next.max_output < refused.input + refused.max_output;
        let capped = |refused: &Attempt| (refused.input as f64 * SHRINK) as Tokens;
        match std::mem::take(&mut self.state) {
            State::Shrinking(refused) if !is_smaller(&refused) => {
                (self.limits.input, self.state) = (Some(capped(&refused)), State::Capping(refused));
                Verdict::DecideAgain
            }
            State::Capping(refused) if !is_smaller(&refused) => Verdict::Stop,
            // Only text says something about the next request; an image's true price is unknown.
            State::Capping(refused) if refused.is_scale_sample => {
                self.learn(Lesson::InputLimit(capped(&refused)));
                Verdict::Send
            }
            _ => Verdict::Send,
        }
    }

    /// The upstream has accepted a call. Returns what that teaches, and allows the next call its own retries.
    pub fn passed(&mut self) -> Vec<Lesson> {
        self.tried.clear();
        std::mem::take(&mut self.lessons)
    }

    pub fn learn(&mut self, lesson: Lesson) {
        self.model.learn(lesson);
        self.lessons.push(lesson);
    }
}
