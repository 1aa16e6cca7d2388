//! Fitting many quotes into one limit: the longest are shortened first, at the end of a sentence.

use super::layout::Placed;
use crate::engine::agents::{Step, speakers};
use crate::model::{Entry, Reference, Spans};
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line, pattern, words};

/// The most that the mark of a shortened text costs, with its reference.
const MARK_TOKENS: Tokens = 12;

/// Text from one message, under a tag that says whose words it is.
pub struct Quote {
    /// The message that it comes from.
    pub at: usize,
    pub text: String,
    /// Where quotes are shortened, this one may be this many times as long as the others.
    pub weight: usize,
    opening: String,
    reference: Reference,
    opening_tokens: Tokens,
    text_tokens: Tokens,
}

impl Quote {
    /// `speaker` is the rest of the tag after `weir-`, such as `user`.
    pub fn new(at: usize, speaker: &str, text: &str, reference: Reference) -> Self {
        let opening = format!("<weir-{speaker}>\n");
        let text = defuse(text.trim()).into_owned();
        Self {
            at,
            opening_tokens: tokens::count(&opening) + 1,
            text_tokens: tokens::count(&text),
            opening,
            text,
            reference,
            weight: 1,
        }
    }

    /// Text from the message `entry`, under its `role` and its speaker's name.
    pub fn said(at: usize, role: &str, entry: &Entry, text: &str) -> Self {
        let speaker = speakers::tag(role, entry.message());
        Self::new(at, &speaker, text, entry.reference())
    }

    /// A step's result, after at most `subject_length` characters of what was asked.
    pub fn of_result(step: &Step<'_>, subject_length: usize) -> Self {
        let subject = one_line(&step.subject(), subject_length);
        let text = format!("(Called with: {subject})\n{}", step.output());
        let speaker = format!("tool-result tool=\"{}\"", step.tool_for_a_tag());
        Self::new(step.answered_at, &speaker, &text, step.reference())
    }

    pub fn tokens(&self) -> Tokens {
        self.opening_tokens + self.text_tokens
    }

    pub fn whole(&self) -> Placed {
        self.with_text(&self.text)
    }

    fn tokens_under(&self, cap: Tokens) -> Tokens {
        self.opening_tokens + self.text_tokens.min(cap.saturating_mul(self.weight))
    }

    fn under(&self, cap: Tokens) -> Placed {
        let limit = cap.saturating_mul(self.weight);
        if self.text_tokens <= limit {
            return self.whole();
        }
        let abridged = abridge(&self.text, limit.saturating_sub(MARK_TOKENS));
        self.with_text(&format!("{abridged} [shortened: {}]", self.reference))
    }

    fn with_text(&self, text: &str) -> Placed {
        Placed {
            at: self.at,
            text: format!("{}{text}\n", self.opening),
        }
    }
}

/// The quotes from messages that are `gone`.
pub fn among<'a>(quotes: &'a [Quote], gone: &Spans) -> impl DoubleEndedIterator<Item = &'a Quote> {
    quotes.iter().filter(|quote| gone.contains(quote.at))
}

pub fn total<'a>(quotes: impl Iterator<Item = &'a Quote>) -> Tokens {
    quotes.map(Quote::tokens).sum()
}

/// `quotes` within `limit`. They come in the order of their importance, and the last go altogether
/// where the others would otherwise be shorter than `shortest`.
pub fn fit(quotes: &[&Quote], limit: Tokens, shortest: Tokens) -> Vec<Placed> {
    let mut allowance = Allowance::new(limit);
    let mut chosen = Vec::new();
    for quote in quotes {
        if allowance.try_spend(quote.tokens_under(shortest / quote.weight)) {
            chosen.push(quote);
        }
    }
    let cap = tokens::largest(limit, |cap| {
        let sizes = chosen.iter().map(|quote| quote.tokens_under(cap));
        sizes.sum::<Tokens>() <= limit
    });
    // Tokens that a quote leaves at the end of a sentence are not handed on, but saved.
    chosen.iter().map(|quote| quote.under(cap)).collect()
}

/// Whether a text tells the model what to do from now on. Such text is the last to be left out.
pub fn sounds_like_a_rule(text: &str) -> bool {
    pattern!(
        r"(?ix) \b(?: never | always | must | don.?t | do\ not | avoid | only\ use | from\ now\ on
                    | make\ sure | remember | prefer | instead\ of | nie(?:mals)? | immer
                    | jamais | toujours | nunca | siempre | sempre | никогда | всегда )\b
              | 不要|必须|总是|永远|絶対|必ず|ないで|항상|절대"
    )
    .is_match(text)
}

/// Whole sentences within `limit`: the first, the last, any rules, and then from the start on.
fn abridge(text: &str, limit: Tokens) -> String {
    let mut sentences = Sentences::new(text, limit);
    let count = sentences.all.len();
    if count == 0 || !sentences.take(0, limit) {
        let ending = tokens::tail(text, limit / 4);
        return format!("{} … {ending}", tokens::head(text, limit - limit / 4));
    }
    sentences.take(count - 1, sentences.left() / 2);
    let for_the_start = sentences.left() / 2;
    for nth in 1..count {
        if sounds_like_a_rule(sentences.all[nth]) {
            sentences.take(nth, sentences.left().saturating_sub(for_the_start));
        }
    }
    for nth in 1..count {
        if !sentences.take(nth, limit) {
            break;
        }
    }
    sentences.joined()
}

/// The sentences of a text, of which some are being chosen.
struct Sentences<'a> {
    all: Vec<&'a str>,
    /// The speaker's label that each sentence stands under. Empty where the text has none.
    labels: Vec<&'a str>,
    is_chosen: Vec<bool>,
    allowance: Allowance,
}

impl<'a> Sentences<'a> {
    fn new(text: &'a str, limit: Tokens) -> Self {
        let all: Vec<&str> = words::sentences(text).collect();
        Self {
            labels: labels(&all),
            is_chosen: vec![false; all.len()],
            all,
            allowance: Allowance::new(limit),
        }
    }

    fn left(&self) -> Tokens {
        self.allowance.left()
    }

    /// Chooses a sentence if it costs no more than `most`. Returns whether it is now chosen.
    fn take(&mut self, nth: usize, most: Tokens) -> bool {
        // A gap before the sentence takes one token for its mark, and may need the label again.
        let for_gap = 1 + tokens::count(self.labels[nth]);
        let for_text = most.min(self.left()).saturating_sub(for_gap);
        if !self.is_chosen[nth]
            && let Some(cost) = tokens::count_within(self.all[nth], for_text)
        {
            self.allowance.spend(cost + for_gap);
            self.is_chosen[nth] = true;
        }
        self.is_chosen[nth]
    }

    fn joined(&self) -> String {
        let mut text = String::new();
        let mut shown_label = "";
        for nth in (0..self.all.len()).filter(|nth| self.is_chosen[*nth]) {
            let label = self.labels[nth];
            if nth > 0 && !self.is_chosen[nth - 1] {
                text.push_str("… ");
                if label != shown_label && !self.all[nth].starts_with(label) {
                    text += &format!("\n{label} … ");
                }
            }
            text.push_str(self.all[nth]);
            shown_label = label;
        }
        text.trim_end().to_owned()
    }
}

/// The label that each of a message's `sentences` stands under.
fn labels<'a>(sentences: &[&'a str]) -> Vec<&'a str> {
    let Some(mut current) = sentences.first().and_then(|first| speakers::label(first)) else {
        return vec![""; sentences.len()];
    };
    let mut labels = vec![current];
    for pair in sentences.windows(2) {
        if pair[0].ends_with('\n') {
            current = speakers::label(pair[1]).unwrap_or(current);
        }
        labels.push(current);
    }
    labels
}
