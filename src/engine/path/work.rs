//! The bound on the time and memory that one path may take.
//!
//! A unit of work is about the time to read one byte of JSON, or one byte of memory. The amounts
//! are chosen by judgement. Higher ones allow more involved paths, and refuse a hopeless one later.

use super::refusal::Refusal;

/// A path may take as much as reading its document this often. `$.a[?@.b == 1].c` takes under ten.
const PASSES: usize = 100;
/// Even a small document gets this much, for a path with many conditions or patterns.
const LEAST_WORK: usize = 16_000_000;
const MOST_WORK: usize = 200_000_000;

/// The cost of holding one value, or of taking one step.
pub const STEP: usize = size_of::<&str>();
/// The cost of each byte that is parsed in full, to be compared or written into the answer.
pub const PARSED_BYTE: usize = 8;
/// The cost of a regular expression, which may take about this much memory.
pub const PATTERN: usize = 2_000_000;

pub struct Work {
    left: usize,
}

impl Work {
    pub fn for_document(json: &str) -> Self {
        Self {
            left: json
                .len()
                .saturating_mul(PASSES)
                .clamp(LEAST_WORK, MOST_WORK),
        }
    }

    pub fn spend(&mut self, cost: usize) -> Result<(), Refusal> {
        self.left = self.left.checked_sub(cost).ok_or(Refusal::Work)?;
        Ok(())
    }
}
