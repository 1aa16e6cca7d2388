//! An open chat still holds what was erased from memory, and its replies may repeat it.

use super::echoes::Originals;
use super::log::{Entry, Update};
use super::{Passage, Voice};

/// Takes out of `update` what gives away the `erased` words of its history, or what the user has just asked to forget.
pub fn cut(update: &mut Update, erased: &[Passage], forgotten: &[String]) {
    let texts = erased.iter().map(|passage| &passage.text).chain(forgotten);
    let originals = Originals::of(texts.map(|text| (Default::default(), text.as_str())));
    let (mut question, mut asked) = (None, String::new());
    for entry in std::mem::take(&mut update.passages) {
        let passage = &entry.passage;
        let is_users = passage.voice == Voice::User;
        if is_users && question.replace(passage.message()) != Some(passage.message()) {
            asked.clear();
        }
        let counts = |nth: usize| {
            if nth < erased.len() {
                !is_users
            } else {
                entry.is_newest
            }
        };
        let answers = |nth: usize| {
            erased
                .get(nth)
                .is_some_and(|old| Some(old.message()) == question)
        };
        let rest = originals.cut_from(
            &passage.text,
            if is_users { "" } else { &asked },
            counts,
            answers,
        );
        if is_users && erased.iter().all(|old| old.position != passage.position) {
            asked.extend([rest.as_deref().unwrap_or(&passage.text), " "]);
        }
        let Some(text) = rest else {
            update.passages.push(entry);
            continue;
        };
        // The rest keeps its reference and its place, so that its thread still knows it. An older passage has had
        // its chance, and may have been erased whole.
        let text = if entry.is_newest {
            text
        } else {
            passage.text.clone()
        };
        update.passages.extend((!text.is_empty()).then(|| Entry {
            passage: Passage {
                text,
                ..passage.clone()
            },
            ..entry
        }));
        update.withheld.push(entry);
    }
}
