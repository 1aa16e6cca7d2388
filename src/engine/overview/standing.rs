//! Standing text, which stays in force and so is kept word for word: what a person marked, rule
//! files, skills, the newest to-do list, an approved plan.

use foldhash::HashSet;

use super::layout::Placed;
use super::quotes::{self, Quote};
use super::wrappings::ATTACHED;
use crate::engine::agents::{self, Effect, NOTICE_TOKENS, Outcome, Outputs, Piece, Step};
use crate::engine::catalog;
use crate::engine::settings::Settings;
use crate::model::{CALL_TOOL, Conversation, Request, Role};
use crate::text::tokens::{self, Tokens};

const OPENING: &str = "<weir-instructions>\nFrom earlier in this conversation, word for word. \
                       Each still holds as it did where it came from.\n";
const CLOSING: &str = "</weir-instructions>\n";
/// The most that those two cost.
pub const FRAME_TOKENS: Tokens = 48;

/// A rule is left out sooner than shortened below this, where it would say too little to follow.
const SHORTEST_RULE: Tokens = 120;
/// So high that, where standing text does not fit, all the rest is shortened before marked text.
const MARKED_WEIGHT: usize = 64;
/// A call of a plan tool with no more than this holds no plan, and only switches a mode.
const EMPTY_CALL_TOKENS: Tokens = 12;
/// A shorter answer to a plan says whether it was approved. A longer one repeats the plan.
const VERDICT_TOKENS: Tokens = 60;
/// The most characters that are shown of the call that loaded a skill.
const SUBJECT_LENGTH: usize = 400;

/// The newest text on each topic, wherever in the history it stands, in the order of importance.
pub fn gather(request: &Request, steps: &[Step<'_>], settings: &Settings) -> Vec<Quote> {
    let conversation = &request.conversation;
    let mut finder = Finder {
        conversation,
        settings,
        outputs: Outputs::of(conversation, settings),
        first_reply: conversation.first_reply().unwrap_or(conversation.len()),
        topics: HashSet::default(),
    };
    let from_the_client = finder.sent_by_the_client();
    let mut quotes = finder.marked();
    quotes.extend(from_the_client);
    quotes.extend(finder.in_steps(steps));
    quotes.extend(finder.system_messages());
    quotes.extend(declarations(request));
    quotes
}

/// `quotes` within `limit`, in a frame of their own apart from the record of the past.
pub fn render(quotes: &[&Quote], limit: Tokens) -> String {
    let for_quotes = limit.saturating_sub(tokens::count(OPENING) + tokens::count(CLOSING));
    let text = Placed::in_order(quotes::fit(quotes, for_quotes, SHORTEST_RULE)).concat();
    if text.is_empty() {
        text
    } else {
        format!("{OPENING}{text}{CLOSING}")
    }
}

/// Each method reads the history backwards, so that the newest text on a topic is the one kept.
struct Finder<'a> {
    conversation: &'a Conversation,
    settings: &'a Settings,
    /// A tool's output sets no rules.
    outputs: Outputs<'a>,
    first_reply: usize,
    topics: HashSet<String>,
}

impl Finder<'_> {
    /// Rule files and settings that the client put into user messages, oldest first.
    fn sent_by_the_client(&mut self) -> Vec<Quote> {
        let mut quotes = Vec::new();
        for (at, entry) in self.conversation.entries.iter().enumerate().rev() {
            if !matches!(entry.role(), Role::User | Role::Tool) || self.outputs.is_observation(at) {
                continue;
            }
            for piece in agents::pieces(entry.message().text()).into_iter().rev() {
                let (topic, text) = match piece {
                    Piece::Standing { topic, text } => (topic, text),
                    Piece::Boilerplate(text) if self.sets_the_scene(at, text) => (text, text),
                    _ => continue,
                };
                if self.topics.insert(topic.to_owned()) {
                    quotes.push(Quote::new(at, "user", text, entry.reference()));
                }
            }
        }
        quotes.reverse();
        quotes
    }

    /// The text between `<weir-keep>` marks.
    fn marked(&mut self) -> Vec<Quote> {
        let mut quotes = Vec::new();
        for (at, entry) in self.conversation.entries.iter().enumerate().rev() {
            // Most messages have no tag at all, and need not be taken apart.
            if self.outputs.is_observation(at) || !entry.message().text().contains("</") {
                continue;
            }
            let texts = agents::kept_texts(self.conversation, at);
            if texts.is_empty() {
                continue;
            }
            let words = agents::spoken(self.conversation, at);
            let spoken: HashSet<&str> = agents::between_marks(&words).collect();
            for text in texts {
                let speaker = match entry.role() {
                    Role::System => "system",
                    _ if spoken.contains(&*text) => "user",
                    _ => ATTACHED,
                };
                let mut quote = Quote::said(at, speaker, entry, &text);
                quote.weight = MARKED_WEIGHT;
                if self.topics.insert(text) {
                    quotes.push(quote);
                }
            }
        }
        quotes
    }

    /// Rule files that the model read, and the steps of the tools in `compaction.keep`.
    fn in_steps(&mut self, steps: &[Step<'_>]) -> Vec<Quote> {
        let mut quotes = Vec::new();
        for step in steps.iter().rev() {
            if !is_standing(step, self.settings) {
                continue;
            }
            if holds_a_plan(step) {
                // Each plan or list replaces the one before.
                if self.topics.insert(step.tool_for_a_tag()) {
                    quotes.push(quote_plan(step));
                }
            } else if self.topics.insert(topic_of_result(step)) {
                quotes.push(Quote::of_result(step, SUBJECT_LENGTH));
            }
        }
        quotes
    }

    /// A system message is gone, and so quoted, only if there was no room to carry it over the cut.
    fn system_messages(&mut self) -> Vec<Quote> {
        let mut quotes = Vec::new();
        for (at, entry) in self.conversation.entries.iter().enumerate().rev() {
            if entry.role() != Role::System {
                continue;
            }
            let text = entry.message().text();
            if !text.is_empty() && self.topics.insert(entry.measure.digest.to_string()) {
                quotes.push(Quote::said(at, "system", entry, text));
            }
        }
        quotes
    }

    /// A client's notices before the first reply tell the model where it is working.
    fn sets_the_scene(&self, at: usize, notice: &str) -> bool {
        at < self.first_reply && !notice.starts_with("Caveat:")
    }
}

/// The declarations of the deferred tools in use, whose look-ups leave with a cut.
fn declarations(request: &Request) -> Vec<Quote> {
    let Some(tools) = &request.catalog else {
        return Vec::new();
    };
    let speaker = format!("tool use=\"{CALL_TOOL}\"");
    let mut quotes = Vec::new();
    for (at, tool) in catalog::in_use(tools, &request.conversation) {
        let reference = request.conversation.entries[at].reference();
        quotes.push(Quote::new(at, &speaker, &tool.json(), reference));
    }
    quotes
}

fn is_standing(step: &Step<'_>, settings: &Settings) -> bool {
    // Judged as a lookup, a skill that only speaks of errors does not count as failed.
    (reads_a_rule_file(step) || settings.keeps(step.tool()))
        && !agents::is_unchanged_notice(step.output())
        && step.outcome(&Effect::Lookup) == Outcome::Done
}

fn reads_a_rule_file(step: &Step<'_>) -> bool {
    matches!(step.effect(), Effect::Read(path) if agents::is_rule_file(path))
}

/// A plan or a to-do list is in the call, where a skill or a rule file is in the result.
fn holds_a_plan(step: &Step<'_>) -> bool {
    (tool_is_named(step, "todo") || tool_is_named(step, "plan"))
        && step.call_measure().text_tokens > EMPTY_CALL_TOKENS
}

fn tool_is_named(step: &Step<'_>, word: &str) -> bool {
    step.tool_for_a_tag().to_lowercase().contains(word)
}

fn quote_plan(step: &Step<'_>) -> Quote {
    let (call, measure) = step.call;
    let arguments = call.arguments().unwrap_or_default();
    let mut text = arguments["plan"].as_str().unwrap_or(&call.text).to_owned();
    if step.output_tokens() < VERDICT_TOKENS && !tool_is_named(step, "todo") {
        text += &format!("\n(Result: {})", step.output().trim());
    }
    let speaker = format!("call tool=\"{}\"", step.tool_for_a_tag());
    Quote::new(step.called_at, &speaker, &text, measure.reference())
}

/// A result replaces that of the same call. A short answer to the read of a rule file has a topic
/// of its own, since it may only point to the earlier read, in words that weir does not know.
fn topic_of_result(step: &Step<'_>) -> String {
    let may_be_a_notice = reads_a_rule_file(step) && step.output_tokens() <= NOTICE_TOKENS;
    let call = step.call_measure().content;
    format!("{} {call} {may_be_a_notice}", step.tool_for_a_tag())
}
