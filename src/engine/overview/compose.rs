//! Writing the overview: each kind of text in turn takes its share of the tokens that are left.

use foldhash::HashSet;

use super::excerpts::{Core, Excerpts, FRAME_TOKENS, USERS_WORDS, notes_limit};
use super::framing::{self, Removal};
use super::layout::{Placed, part_of};
use super::notes::Notes;
use super::quotes::{self, Quote};
use super::step_list::StepList;
use super::{lists, names, standing, step_list};
use crate::engine::agents::Step;
use crate::model::Spans;
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{counted, defuse, one_line};

// Shares of what the core and the notes leave. The assistant's words get the rest.

/// Adjusted with the questions of `docs/measurements.md` in view.
const STEP_LIST: f64 = 1.0 / 3.0;
const LISTS: f64 = 0.25;
const BACKGROUND: f64 = 0.25;

/// The share of the assistant's words that conclusions leave for findings.
const FINDINGS: f64 = 0.1;

// A quote is left out sooner than shortened below these. Lower values keep more quotes, each of
// which says less.
const SHORTEST_WORDS: Tokens = 60;
const SHORTEST_CONCLUSION: Tokens = 48;
const SHORTEST_FINDING: Tokens = 96;

/// Texts are counted apart and may cost a little more once they are joined.
const JOINING_TOKENS: Tokens = 8;
/// The most that the headings and the marks for the end of the notes cost.
const HEADING_TOKENS: Tokens = 40;

impl Excerpts<'_> {
    /// The overview, within `limit`. The stub if not even its frame fits.
    pub fn compose(&self, removal: &Removal<'_>, limit: Tokens) -> String {
        let opening = removal.opening();
        let closing = removal.closing();
        let mut allowance = Allowance::new(limit);
        let frame = tokens::count(&opening) + tokens::count(closing) + JOINING_TOKENS;
        if !allowance.try_spend(frame) {
            return framing::stub(removal.reference);
        }
        let mut composer = Composer {
            excerpts: self,
            gone: removal.gone,
            allowance,
        };

        let words = UsersWords::choose(self, removal.gone, limit);
        let standing = composer.standing_text(&words, limit);
        let mut said = composer.users_words(&words);
        let notes = composer.notes();
        let noted = match self.notes {
            Some(shown) if !notes.is_empty() => shown.covers,
            _ => 0,
        };

        let record = composer.allowance.left();
        let background = composer.background_work(part_of(record, BACKGROUND));
        let lists = composer.lists(part_of(record, LISTS));
        let steps_gone = composer.steps_gone();
        let step_list = StepList::new(&steps_gone, noted);
        let steps = composer.spend(step_list.render(part_of(record, STEP_LIST)));
        let for_names = names::limit(record);
        composer.allowance.spend(for_names);
        composer.add_assistants_words(&mut said);
        said.quotes.extend(lists);

        let said = said.render(noted);
        let head = [standing, opening, notes, background, steps].concat();
        // Names come last, since only now is it known which ones the rest has.
        let shown = step_list.folder().expand(&[&*head, &said].concat());
        let names = names::render(removal, &shown, for_names);
        let body = [head, names, said].concat();
        let for_body = limit.saturating_sub(tokens::count(closing) + 1);
        format!("{}{closing}", whole_lines_within(&body, for_body))
    }
}

/// The user's messages that are gone.
struct UsersWords<'a> {
    shares: Core<'a>,
    /// The open task, if this overview has room for it whole.
    task: Option<&'a Quote>,
    /// By importance.
    others: Vec<&'a Quote>,
}

impl<'a> UsersWords<'a> {
    fn choose(excerpts: &'a Excerpts<'_>, gone: &Spans, limit: Tokens) -> Self {
        let shares = excerpts.core(gone);
        let for_task = limit.saturating_sub(shares.standing + FRAME_TOKENS);
        let task = shares.task.filter(|task| task.tokens() <= for_task);
        let mut others = excerpts.dialogue.users_words_by_importance(gone);
        if let Some(task) = task {
            others.retain(|quote| !std::ptr::eq(task, *quote));
        }
        Self {
            shares,
            task,
            others,
        }
    }
}

/// The section "What was said".
struct Said {
    quotes: Vec<Placed>,
    /// Whether every message of the user's found a place.
    is_complete: bool,
}

impl Said {
    fn render(mut self, noted: usize) -> String {
        if self.quotes.is_empty() {
            return String::new();
        }
        let title = if self.is_complete {
            "## What was said\n"
        } else {
            "## What was said, with some older turns left out\n"
        };
        let mark = "<weir-note>\nThe notes were written here.\n";
        Placed::mark_end_of_notes(&mut self.quotes, noted, mark);
        format!("{title}{}", Placed::in_order(self.quotes).concat())
    }
}

/// Each method writes one kind of text, and spends what that costs.
struct Composer<'a> {
    excerpts: &'a Excerpts<'a>,
    gone: &'a Spans,
    allowance: Allowance,
}

impl<'a> Composer<'a> {
    /// Standing text comes first, but leaves up to a third of the overview for the user's words.
    fn standing_text(&mut self, words: &UsersWords<'_>, limit: Tokens) -> String {
        let for_words = quotes::total(words.others.iter().copied()).min(limit / 3);
        let share = words.shares.standing.min(limit - for_words) + standing::FRAME_TOKENS;
        let quotes: Vec<&Quote> = quotes::among(&self.excerpts.standing, self.gone).collect();
        self.spend(standing::render(&quotes, self.at_most(share)))
    }

    fn users_words(&mut self, words: &UsersWords<'_>) -> Said {
        let task = self.quote(words.task.as_slice(), Tokens::MAX, SHORTEST_WORDS);
        let share = if task.is_empty() {
            part_of(self.excerpts.base, USERS_WORDS)
        } else {
            words.shares.other_words
        };
        let mut quotes = self.quote(&words.others, share, SHORTEST_WORDS);
        let is_complete = quotes.len() == words.others.len();
        quotes.extend(task);
        let routine = &self.excerpts.dialogue.routine;
        let routine: Vec<&Quote> = quotes::among(routine, self.gone).rev().collect();
        quotes.extend(self.quote(&routine, words.shares.routine_wrappings, SHORTEST_WORDS));
        Said {
            quotes,
            is_complete,
        }
    }

    fn notes(&mut self) -> String {
        let Some(notes) = self.excerpts.notes else {
            return String::new();
        };
        let settings = self.excerpts.settings;
        let heading = notes_heading(notes, self.gone, &self.excerpts.steps);
        let limit = self.at_most(notes_limit(settings, self.excerpts.base));
        let for_items = limit.saturating_sub(tokens::count(&heading));
        let text = notes.render(for_items, settings.section_limit.0);
        if text.is_empty() {
            return text;
        }
        self.spend(heading + &defuse(&text))
    }

    fn background_work(&mut self, share: Tokens) -> String {
        let text = step_list::background_work(&self.excerpts.unfinished, self.gone, share);
        self.spend(defuse(&text).into_owned())
    }

    fn lists(&mut self, share: Tokens) -> Vec<Placed> {
        let lists = lists::choose(&self.excerpts.steps, self.gone, share);
        self.allowance.spend(Placed::tokens(&lists));
        lists
    }

    /// Conclusions, the newest first, and then findings in up to half of the room for both.
    fn add_assistants_words(&mut self, said: &mut Said) {
        self.allowance.spend(HEADING_TOKENS);
        let limit = self.allowance.left();
        let dialogue = &self.excerpts.dialogue;
        let mut conclusions: Vec<&Quote> = quotes::among(&dialogue.conclusions, self.gone)
            .rev()
            .collect();
        if !said.is_complete {
            // An answer makes no sense without the user's words on one side of it.
            let shown: HashSet<usize> = said.quotes.iter().map(|quote| quote.at).collect();
            conclusions.retain(|quote| {
                shown.contains(&(quote.at + 1)) || shown.contains(&quote.at.saturating_sub(1))
            });
        }
        let findings: Vec<&Quote> = quotes::among(&dialogue.findings, self.gone).rev().collect();
        let for_findings = quotes::total(findings.iter().copied()).min(part_of(limit, FINDINGS));
        said.quotes
            .extend(self.quote(&conclusions, limit - for_findings, SHORTEST_CONCLUSION));
        said.quotes
            .extend(self.quote(&findings, limit / 2, SHORTEST_FINDING));
    }

    fn steps_gone(&self) -> Vec<&'a Step<'a>> {
        let steps = self.excerpts.steps.iter();
        steps
            .filter(|step| self.gone.contains(step.called_at))
            .collect()
    }

    fn quote(&mut self, quotes: &[&Quote], share: Tokens, shortest: Tokens) -> Vec<Placed> {
        let quoted = quotes::fit(quotes, self.at_most(share), shortest);
        self.allowance.spend(Placed::tokens(&quoted));
        quoted
    }

    fn at_most(&self, share: Tokens) -> Tokens {
        share.min(self.allowance.left())
    }

    fn spend(&mut self, text: String) -> String {
        self.allowance.spend(tokens::count(&text));
        text
    }
}

/// Says how far the notes reach, so that the model does not do again what they call pending.
fn notes_heading(notes: &Notes, gone: &Spans, steps: &[Step<'_>]) -> String {
    let unnoted = match gone.iter().filter(|index| *index >= notes.covers).count() {
        0 => String::new(),
        count => format!("the last {} of this record and ", counted(count, "message")),
    };
    let last_step = match steps
        .iter()
        .rfind(|step| step.answered_at + 1 == notes.covers)
    {
        Some(step) => {
            let subject = one_line(&step.subject(), 80);
            format!(
                " Their writer's last step was: {} {subject}",
                step.short_tool()
            )
        }
        None => String::new(),
    };
    format!(
        "Notes that were taken along the way. They are older than {unnoted}the latest messages \
         below, where work that they call pending may have been done.{}\n",
        defuse(&last_step)
    )
}

/// The shares are estimates, so this makes sure of the limit.
fn whole_lines_within(text: &str, limit: Tokens) -> &str {
    let head = tokens::head(text, limit);
    if head.len() < text.len() {
        head.trim_end_matches(|c| c != '\n')
    } else {
        head
    }
}
