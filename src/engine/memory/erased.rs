//! An open chat still holds what was erased from memory, and its replies may repeat it.

use super::echoes::{self, Original};
use super::log::{Entry, Update};
use super::{Passage, Voice};

/// Takes out of `update` what gives away the `erased` words of its history, or what the user has just asked to forget.
pub fn cut(update: &mut Update, erased: &[Passage], forgotten: &[String]) {
    let originals: Vec<Original> =
        erased.iter().map(|passage| Original::new(passage.reference, &passage.text)).collect();
    let forgotten: Vec<Original> = forgotten.iter().map(|text| Original::new(Default::default(), text)).collect();
    let (mut question, mut asked) = (None, String::new());
    for entry in std::mem::take(&mut update.passages) {
        let passage = &entry.passage;
        let mut causes = Vec::from_iter(forgotten.iter().filter(|_| entry.is_newest).map(|original| (original, false)));
        if passage.voice != Voice::User {
            causes.extend(
                originals.iter().zip(erased).map(|(original, old)| (original, Some(old.message()) == question)),
            );
        } else if question.replace(passage.message()) != Some(passage.message()) {
            asked.clear();
        }
        let rest =
            echoes::without_echoes(&passage.text, if passage.voice == Voice::User { "" } else { &asked }, &causes);
        if passage.voice == Voice::User && erased.iter().all(|old| old.position != passage.position) {
            asked.extend([rest.as_deref().unwrap_or(&passage.text), " "]);
        }
        let Some(text) = rest else {
            update.passages.push(entry);
            continue;
        };
        // The rest keeps its reference and its place, so that its thread still knows it. An older passage has had
        // its chance, and may have been erased whole.
        let text = if entry.is_newest { text } else { passage.text.clone() };
        update
            .passages
            .extend((!text.is_empty()).then(|| Entry { passage: Passage { text, ..passage.clone() }, ..entry }));
        update.withheld.push(entry);
    }
}
