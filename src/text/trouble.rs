//! Whether a line of a program's output reports a failure.

use super::pattern;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Trouble {
    Error,
    Warning,
}

pub fn of(line: &str) -> Option<Trouble> {
    let error = pattern!(
        r"(?x-u) \b(?:ERROR|FATAL|FAIL|FAILED|FAILURE|PANIC|CRITICAL|SEVERE|OOMKilled|CrashLoopBackOff)\b
        | (?:^|[:\]]\ )\s*(?i:error|fatal|panic)(?:\[\w+\]|\ \w+\d)?: | \w(?:Error|Exception):\  | ^E\ {3} | ^not\ ok\  | \bERR!
        | panicked\ at | ^Traceback | (?i:level=(?:error|fatal)|\[(?:error|fatal|crit)\])
        | \b[1-9]\d*\ (?:failed|failing|errors?)\b | \b(?:Error|Failed)\s*$ | ^\s*Failed\ to\ 
        | (?i:segmentation\ fault|permission\ denied|command\ not\ found|no\ such\ file|connection\ refused|out\ of\ memory)"
    );
    if error.is_match(line) && !line.contains("PASSED") {
        return Some(Trouble::Error);
    }
    pattern!(r"(?-u)\bWARN(?:ING)?\b|(?i:warning):|(?i:\b(?:error|failed|failure|exception|timed out)\b)")
        .is_match(line)
        .then_some(Trouble::Warning)
}
