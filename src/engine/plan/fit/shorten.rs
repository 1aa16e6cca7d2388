//! The shorter text of one part. It is always made from the original, never from an earlier cut.

use super::slot::{Class, Slot};
use crate::engine::agents;
use crate::engine::plan::input::PlanInput;
use crate::engine::plan::previews;
use crate::engine::preview::{self, Spec};
use crate::model::{Attachment, Counted, Kind};
use crate::text::tokens::{self, Tokens};

/// The most that the line between an output's preview and its two ends costs.
const SEPARATOR_TOKENS: Tokens = 12;

/// The part's text within `limit`.
pub fn text<'a>(input: &PlanInput<'a>, slot: &Slot<'a>, limit: Tokens) -> String {
    let original = &slot.original(input).text;
    if slot.measure.text_tokens <= limit {
        return original.clone();
    }
    let spec = Spec {
        reference: slot.measure.reference(),
        limit,
        recall: input.recall,
    };
    match slot.class {
        Class::Output => output(original, spec, previews::size(input)),
        Class::Prompt => {
            let marked = agents::kept_texts(input.conversation(), slot.message);
            prompt(original, spec, &marked)
        }
        Class::ModelText if slot.measure.kind == Kind::Call => {
            preview::shorten_arguments(original, spec)
        }
        Class::ModelText => preview::shorten(original, spec),
    }
}

/// The part's text with labels in place of its attachments, within `limit`.
pub fn stub<'a>(input: &PlanInput<'a>, slot: &Slot<'a>, limit: Tokens) -> Counted {
    let attachments = &slot.original(input).attachments;
    let labels: String = attachments.iter().map(label).collect();
    let beside_the_text = limit.saturating_sub(slot.measure.text_tokens + 1);
    let labels = tokens::head(&labels, beside_the_text.max(limit / 4));
    let whole_labels = labels.trim_end_matches(|c| c != ']');
    let for_text = limit.saturating_sub(tokens::count(whole_labels) + 1);
    let mut stub = text(input, slot, for_text) + whole_labels;

    // However little room there is, the model needs one reference to read the part back.
    if !stub.contains("weir:")
        && let Some(first) = attachments.first()
    {
        stub = format!("{stub}\n{}", preview::bare(first.digest.reference()));
    }
    stub.into()
}

fn label(attachment: &Attachment) -> String {
    let reference = attachment.digest.reference();
    format!("\n[{} left out: {reference}]", attachment.label)
}

/// A preview and, where there is room for much more than one, the output's start and end.
fn output(text: &str, spec: Spec, preview_size: Tokens) -> String {
    if spec.limit <= 2 * preview_size {
        return preview::preview(text, spec);
    }
    let for_ends = spec.limit.saturating_sub(preview_size + SEPARATOR_TOKENS);
    let preview = preview::preview(text, within(preview_size, spec));
    let ends = preview::shorten(text, within(for_ends, spec));
    format!("{preview}\n[Its start and end:]\n{ends}")
}

/// The start and end of a message, and then the texts that were `marked` to be kept. Those may take
/// three quarters of the limit.
fn prompt(text: &str, spec: Spec, marked: &[String]) -> String {
    let marked: String = marked.iter().map(|text| format!("\n{text}")).collect();
    let marked = tokens::head(&marked, spec.limit * 3 / 4);
    let for_marked = tokens::count(marked) + usize::from(!marked.is_empty());
    preview::shorten(text, within(spec.limit.saturating_sub(for_marked), spec)) + marked
}

fn within(limit: Tokens, spec: Spec) -> Spec {
    Spec { limit, ..spec }
}
