//! The index of a request's steps: which result answers which call.
//!
//! A compaction builds it once, for the cut, the carried messages and the overview. It reads only
//! measures, and decodes no message. A request that is not compacted needs the call of a few
//! results at most, and asks [`Conversation::call_of`], which pairs by the same rule without an
//! index.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::model::{Conversation, Kind, PartMeasure, Place, Role};

/// Ids may repeat. A result answers the latest message that has a call with its id, and equal ids
/// within one message pair in order.
pub struct StepIndex {
    /// In the order of the results.
    pairs: Vec<Pair>,
    /// For each message, the last message that answers a call from before it; 0 for none.
    last_answers: Vec<usize>,
}

pub struct Pair {
    pub call: Place,
    pub result: Place,
}

/// The calls with one id in the latest message that has any.
#[derive(Default)]
struct Calls {
    message: usize,
    unanswered: VecDeque<Place>,
}

impl StepIndex {
    pub fn of(conversation: &Conversation) -> Self {
        let mut calls_by_id: HashMap<&str, Calls> = HashMap::default();
        let mut pairs = Vec::new();
        let mut answered_at = vec![0; conversation.len()];
        for (message, entry) in conversation.entries.iter().enumerate() {
            for (position, part) in entry.measure.parts.iter().enumerate() {
                let place = Place { message, position };
                if is_call(part, entry.role()) {
                    calls_by_id
                        .entry(&part.id)
                        .or_default()
                        .add(place, part.kind);
                } else if is_answer(part)
                    && let Some(calls) = calls_by_id.get_mut(&*part.id)
                {
                    answered_at[calls.message] = message;
                    if part.kind == Kind::Result
                        && let Some(call) = calls.unanswered.pop_front()
                    {
                        pairs.push(Pair {
                            call,
                            result: place,
                        });
                    }
                }
            }
        }

        let mut last_answers = Vec::with_capacity(answered_at.len());
        let mut last = 0;
        for answer in answered_at {
            last_answers.push(last);
            last = last.max(answer);
        }
        Self {
            pairs,
            last_answers,
        }
    }

    /// Every call of a client's tool that has a result.
    pub fn pairs(&self) -> &[Pair] {
        &self.pairs
    }

    /// Whether no call from before the message at `index` is answered in it or later.
    pub fn are_answered_before(&self, index: usize) -> bool {
        index == 0 || self.last_answers[index] < index
    }

    /// Whether no call from before the message at `index` is answered later than in it.
    pub fn are_answered_by(&self, index: usize) -> bool {
        self.last_answers[index] <= index
    }
}

impl Calls {
    fn add(&mut self, call: Place, kind: Kind) {
        if self.message != call.message {
            self.message = call.message;
            self.unanswered.clear();
        }
        if kind == Kind::Call {
            self.unanswered.push_back(call);
        }
    }
}

/// An opaque part with a name and an id is a call too, such as that of a tool which the provider
/// runs. A cut must not part it from its answer, although weir can read neither.
fn is_call(part: &PartMeasure, role: Role) -> bool {
    match part.kind {
        Kind::Call => true,
        Kind::Result => false,
        _ => !part.id.is_empty() && !part.name.is_empty() && role != Role::User,
    }
}

fn is_answer(part: &PartMeasure) -> bool {
    part.kind == Kind::Result || !part.id.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Message, Part};

    #[test]
    fn repeated_ids_pair_in_order_with_and_without_the_index() {
        let call = Part::call("same".into(), "shell".into(), "{}".into());
        let result = Part {
            id: "same".into(),
            ..Part::new(Kind::Result, "ok".into())
        };
        let messages = [
            (Role::Assistant, vec![call.clone()]),
            (Role::Assistant, vec![call.clone(), call]),
            (Role::Tool, vec![result.clone()]),
            (Role::Tool, vec![result]),
        ];
        let entries = messages.map(|(role, parts)| {
            Message {
                role,
                parts,
                ..Message::default()
            }
            .into()
        });
        let conversation = Conversation {
            entries: entries.into(),
        };

        let index = StepIndex::of(&conversation);
        let calls: Vec<Place> = index.pairs().iter().map(|pair| pair.call).collect();
        assert_eq!(
            calls,
            [0, 1].map(|position| Place {
                message: 1,
                position
            })
        );
        for pair in index.pairs() {
            assert_eq!(
                conversation.call_of(pair.result.message, "same"),
                Some(pair.call)
            );
        }
    }
}
