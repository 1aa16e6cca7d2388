//! The last lines of `weir run`, once its program has ended.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};

use crate::cli::saving;
use crate::state::ledger::Counter;
use crate::telemetry::Telemetry;
use crate::text::{counted, printable};

/// More would push the program's own last words off the screen. The dashboard has them all.
const MOST_PROBLEMS: usize = 3;
/// The exit codes that shells give for a program that is missing, and for one that cannot be run.
const NOT_FOUND: i32 = 127;
const NOT_EXECUTABLE: i32 = 126;

/// Prints the processes that outlive the program, the saving, and the problems of the run.
pub fn print_summary(left_behind: &[String], telemetry: &Telemetry) {
    let mut lines = Vec::new();
    if !left_behind.is_empty() {
        lines.push(format!(
            "these still run, and any base URL that they have from weir is now dead: {}",
            printable(&left_behind.join(", "))
        ));
    }
    let total = telemetry.total();
    if total[Counter::Requests] > 0 {
        lines.extend(saving::sentences(total));
    } else {
        let hint = "If the program made any, its own settings may name a base URL.";
        lines.push(format!("no request was answered through weir. {hint}"));
    }
    for problem in telemetry.problems.list().iter().take(MOST_PROBLEMS) {
        let cause = problem
            .cause
            .trim_start_matches("weir: ")
            .trim_end_matches('.');
        lines.push(format!("{cause} ({})", counted(problem.count, "time")));
    }
    let text: String = lines.iter().map(|line| format!("weir: {line}\n")).collect();
    // The terminal may be gone.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Ends the process as a shell would that could not start `program`.
pub fn exit_for_failed_start(program: &OsStr, error: &io::Error) -> ! {
    eprintln!(
        "weir: cannot run {}: {error}",
        printable(&program.to_string_lossy())
    );
    std::process::exit(match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    })
}
