//! Fitting many texts into one allowance: the longest are shortened first, at a sentence's edge.

use crate::engine::agents::Step;
use crate::model::Reference;
use crate::text::tokens::{self, Tokens};
use crate::text::{one_line, pattern};

/// What the mark of a shortened text costs, with its reference.
const MARK_TOKENS: Tokens = 12;

pub struct Quote {
    /// The message that it comes from.
    pub at: usize,
    /// The tag that says whose words these are.
    pub opening: String,
    pub text: String,
    pub reference: Reference,
    /// It is shortened only to this multiple of what the others are.
    pub weight: usize,
    frame_tokens: Tokens,
    text_tokens: Tokens,
}

impl Quote {
    pub fn new(at: usize, opening: String, text: &str, reference: Reference) -> Self {
        let text = crate::text::defuse(text.trim()).into_owned();
        Self {
            at,
            frame_tokens: tokens::count(&opening) + 1,
            text_tokens: tokens::count(&text),
            opening,
            text,
            reference,
            weight: 1,
        }
    }

    /// A step's result, after at most `subject_length` characters of what was asked.
    pub fn of_result(step: &Step<'_>, subject_length: usize) -> Self {
        let text = format!(
            "(Called with: {})\n{}",
            one_line(&step.subject(), subject_length),
            step.result.0.text
        );
        Self::new(
            step.answered_at,
            format!("<weir-tool-result tool=\"{}\">\n", tool_name(step)),
            &text,
            step.result.1.reference(),
        )
    }

    pub fn tokens(&self) -> Tokens {
        self.frame_tokens + self.text_tokens
    }

    fn tokens_at(&self, cap: Tokens) -> Tokens {
        self.frame_tokens + self.text_tokens.min(cap.saturating_mul(self.weight))
    }
}

/// The quotes with their tags, each with its message. They come in the order of their importance, and
/// the last go altogether where the others would otherwise be shorter than `shortest`.
pub fn fit(quotes: &[&Quote], limit: Tokens, shortest: Tokens) -> Vec<(usize, String)> {
    let mut left = limit;
    let fits = |quote: &&&Quote| {
        left.checked_sub(quote.tokens_at(shortest / quote.weight))
            .map(|rest| left = rest)
            .is_some()
    };
    let chosen: Vec<&Quote> = quotes.iter().filter(fits).copied().collect();
    let cap = tokens::largest(limit, |cap| {
        chosen
            .iter()
            .map(|quote| quote.tokens_at(cap))
            .sum::<Tokens>()
            <= limit
    });
    // What one leaves unused at a sentence's edge is not handed on: unused room is saved money.
    let written = |quote: &&Quote| {
        let limit = cap.saturating_mul(quote.weight);
        let text = if quote.text_tokens <= limit {
            quote.text.clone()
        } else {
            abridge(&quote.text, limit, quote.reference)
        };
        (quote.at, format!("{}{text}\n", quote.opening))
    };
    chosen.iter().map(written).collect()
}

/// As it may stand in a tag.
pub fn tool_name(step: &Step<'_>) -> String {
    one_line(&step.call.0.name.replace(['"', '<', '>'], ""), 64)
}

/// Whether a text tells the model what to do from now on.
pub fn sounds_like_a_rule(text: &str) -> bool {
    pattern!(
        r"(?ix) \b(?:never|always|must|don.?t|do\ not|avoid|only\ use|from\ now\ on|make\ sure|remember|prefer|instead\ of|nie(?:mals)?|immer|jamais|toujours|nunca|siempre|sempre|никогда|всегда)\b
        | 不要|必须|总是|永远|絶対|必ず|ないで|항상|절대"
    )
    .is_match(text)
}

/// Whole sentences within `limit`: the first, the last, any rules, and then from the start on.
fn abridge(text: &str, limit: Tokens, reference: Reference) -> String {
    let sentences: Vec<&str> = crate::text::words::sentences(text).collect();
    let mut left = limit.saturating_sub(MARK_TOKENS);
    let mut is_chosen = vec![false; sentences.len()];
    let mut take = |nth: usize, most: Tokens, left: &mut Tokens| {
        let cost = if is_chosen[nth] {
            Some(0)
        } else {
            tokens::count_within(sentences[nth], most.min(*left).saturating_sub(1))
                .map(|cost| cost + 1)
        };
        cost.inspect(|cost| (is_chosen[nth], *left) = (true, left.saturating_sub(*cost)))
            .is_some()
    };
    if sentences.is_empty() || !take(0, limit, &mut left) {
        let ending = tokens::tail(text, left / 4);
        return format!(
            "{} … {ending} [shortened: {reference}]",
            tokens::head(text, left - left / 4)
        );
    }
    take(sentences.len() - 1, left / 2, &mut left);
    let for_the_opening = left / 2;
    for nth in (1..sentences.len()).filter(|nth| sounds_like_a_rule(sentences[*nth])) {
        take(nth, left.saturating_sub(for_the_opening), &mut left);
    }
    (1..sentences.len()).find(|nth| !take(*nth, limit, &mut left));
    let mut abridged = String::new();
    for (nth, sentence) in sentences
        .iter()
        .enumerate()
        .filter(|(nth, _)| is_chosen[*nth])
    {
        abridged.extend([
            if nth > 0 && !is_chosen[nth - 1] {
                "… "
            } else {
                ""
            },
            sentence,
        ]);
    }
    format!("{} [shortened: {reference}]", abridged.trim_end())
}
