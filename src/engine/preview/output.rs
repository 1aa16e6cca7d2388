//! A tool's output, with a sample of its lines by which its kind is recognised.

/// A larger sample tells the kind more surely, and is read once for each kind that is tried.
const SAMPLE_LINES: usize = 400;
/// No preview shows more of one line, so no pattern has to read more.
const LONGEST_LINE_BYTES: usize = 2000;

pub struct Output<'a> {
    pub text: &'a str,
    /// Lines from all over the text, none of them blank.
    pub sample: Vec<&'a str>,
}

impl<'a> Output<'a> {
    pub fn new(text: &'a str) -> Self {
        let step = text.lines().count().div_ceil(SAMPLE_LINES).max(1);
        let sample = text
            .lines()
            .step_by(step)
            .map(opening)
            .filter(|line| !line.trim().is_empty());
        Self {
            text,
            sample: sample.collect(),
        }
    }

    /// The opening of each line.
    pub fn lines(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.text.lines().map(opening)
    }

    /// The share of the sample's lines that `matches`.
    pub fn share(&self, matches: impl Fn(&str) -> bool) -> f64 {
        let matching = self.sample.iter().filter(|line| matches(line)).count();
        matching as f64 / self.sample.len().max(1) as f64
    }
}

/// As much of a line as is worth reading.
pub fn opening(line: &str) -> &str {
    &line[..line.floor_char_boundary(LONGEST_LINE_BYTES)]
}

pub fn is_indented(line: &str) -> bool {
    line.starts_with([' ', '\t'])
}
