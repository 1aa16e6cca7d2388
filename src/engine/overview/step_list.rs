//! The step list: the files that were changed, the steps with an effect, and what was read.
//!
//! Each line has the reference of its step's output, so the model can read back what it needs.

use foldhash::{HashMap, HashSet};

use super::actions;
use super::folder::Folder;
use super::layout::{part_of, section_within};
use crate::engine::agents::{self, Effect, Step, Unfinished};
use crate::model::{Reference, Spans};
use crate::text::allowance::Allowance;
use crate::text::tokens::{self, Tokens};
use crate::text::{defuse, one_line};

// Shares of the step list. The steps with an effect get the rest, and reads get what those leave.
const FILES: f64 = 0.35;
const READS: f64 = 0.3;
/// Older steps than this many would find no place in a list, so they are not looked at.
const MOST_STEPS: usize = 400;
/// A file's latest reads may be of different parts. Older ones are likely out of date.
const MOST_REFERENCES: usize = 2;

// The most characters that a line shows of each. Longer lines say more, and fewer of them fit.
const PATH_LENGTH: usize = 200;
const LOOKUP_LENGTH: usize = 70;
const TASK_LENGTH: usize = 200;

/// Lists the sub-agents and commands that were started in a message that is `gone`, and have not
/// ended. Without its id the model could neither wait for one nor stop it, and might start it
/// again.
pub fn background_work(unfinished: &[Unfinished], gone: &Spans, limit: Tokens) -> String {
    let lines = unfinished
        .iter()
        .rev()
        .filter(|work| gone.contains(work.started_at))
        .map(|work| format!("- id {}: {}", work.id, one_line(&work.task, TASK_LENGTH)));
    let title = "Started in the background, with no end reported so far";
    section_within(title, lines.collect(), limit)
}

pub struct StepList<'a> {
    /// The steps that are gone, oldest first.
    steps: &'a [&'a Step<'a>],
    /// How many messages the notes cover.
    noted: usize,
    folder: Folder,
}

/// A file that was read or a lookup that was made, with its latest outputs.
struct Read {
    is_lookup: bool,
    subject: String,
    references: Vec<Reference>,
}

impl<'a> StepList<'a> {
    pub fn new(steps: &'a [&'a Step<'a>], noted: usize) -> Self {
        let folder = Folder::commonest(steps);
        Self {
            steps,
            noted,
            folder,
        }
    }

    pub fn render(&self, limit: Tokens) -> String {
        let legend = self.folder.legend();
        let limit = limit.saturating_sub(tokens::count(&legend));
        let mut allowance = Allowance::new(limit);

        let mut reads = self.reads();
        let files = self.files_changed(&reads, part_of(limit, FILES));
        allowance.spend(tokens::count(&files));
        // A changed file's line has its last read, so its path stands only once.
        reads.retain(|read| !files.contains(&format!("- {} (", read.subject)));

        let for_reads = tokens::count(&render_reads(&reads, part_of(limit, READS)));
        let for_actions = allowance.left().saturating_sub(for_reads);
        let actions = actions::render(self.latest(), self.noted, &self.folder, for_actions);
        allowance.spend(tokens::count(&actions));

        let reads = render_reads(&reads, allowance.left());
        defuse(&[legend, files, actions, reads].concat()).into_owned()
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    fn latest(&self) -> &[&Step<'a>] {
        &self.steps[self.steps.len().saturating_sub(MOST_STEPS)..]
    }

    fn files_changed(&self, reads: &[Read], limit: Tokens) -> String {
        let mut seen = HashSet::default();
        let mut lines = Vec::new();
        for path in self
            .steps
            .iter()
            .rev()
            .flat_map(|step| step.files_changed())
        {
            if !seen.insert(path) {
                continue;
            }
            let path = self.folder.line(path, PATH_LENGTH);
            let read = reads.iter().find(|read| read.subject == path);
            lines.push(match read.and_then(|read| read.references.first()) {
                Some(reference) => format!("- {path} (last read: {reference})"),
                None => format!("- {path}"),
            });
        }
        let title =
            "Files changed with editing tools, the latest first. Commands may have changed others";
        section_within(title, lines, limit)
    }

    /// One entry for each file and then one for each lookup, the latest first.
    fn reads(&self) -> Vec<Read> {
        let mut places: HashMap<String, usize> = HashMap::default();
        let mut reads: Vec<Read> = Vec::new();
        for step in self.latest().iter().rev() {
            let Some(subject) = self.subject_of_read(step) else {
                continue;
            };
            let place = *places.entry(subject.clone()).or_insert(reads.len());
            if place == reads.len() {
                reads.push(Read {
                    is_lookup: *step.effect() == Effect::Lookup,
                    subject,
                    references: Vec::new(),
                });
            }
            let references = &mut reads[place].references;
            let is_new = !references.contains(&step.reference());
            if is_new && references.len() < MOST_REFERENCES && step.has_succeeded() {
                references.push(step.reference());
            }
        }
        reads.retain(|read| !read.references.is_empty());
        reads.sort_by_key(|read| read.is_lookup);
        reads
    }

    fn subject_of_read(&self, step: &Step<'_>) -> Option<String> {
        if agents::is_unchanged_notice(step.output()) {
            return None;
        }
        match step.effect() {
            Effect::Read(path) => Some(self.folder.line(path, PATH_LENGTH)),
            Effect::Lookup => {
                let subject = self.folder.line(&step.subject(), LOOKUP_LENGTH);
                Some(format!("{} {subject}", step.short_tool()))
            }
            Effect::Edit(_) | Effect::Check | Effect::Action => None,
        }
    }
}

fn render_reads(reads: &[Read], limit: Tokens) -> String {
    let lines = reads.iter().map(|read| {
        let references: Vec<String> = read.references.iter().map(Reference::to_string).collect();
        format!("- {} → {}", read.subject, references.join(", "))
    });
    section_within("Read, the latest first", lines.collect(), limit)
}
