//! Running a program as if weir were not between it and the shell.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, getpgid, getpgrp, kill_process, waitpid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::{emulate_default_handler, raise};

use super::witness::Witness;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// An agent's own helpers get this many pauses of this length to end after it.
const GRACE: (usize, Duration) = (5, Duration::from_millis(100));

pub enum Ending {
    Exited(i32),
    Killed(i32),
}

impl Ending {
    /// Ends this process in the same way. A shell stops a loop only for a program that a signal has ended.
    pub fn repeat(self) -> ! {
        match self {
            Self::Exited(code) => std::process::exit(code),
            Self::Killed(signal) => {
                let _ = emulate_default_handler(signal);
                std::process::exit(128 + signal)
            }
        }
    }
}

pub fn command(program: &std::ffi::OsStr) -> Command {
    Command::new(program)
}

/// The program shares weir's process group, and so its terminal.
pub fn run(command: &mut Command) -> io::Result<Ending> {
    // Under nohup, a signal that is ignored has to stay so, for weir and for the program.
    let handled: Vec<i32> = PASSED_ON
        .into_iter()
        .filter(|signal| !is_ignored(*signal))
        .collect();
    let mut signals = SignalsInfo::<WithOrigin>::new(handled.iter().chain(&[SIGCHLD]))?;
    // A system without a shell does without.
    let mut witness = Witness::start(&handled).ok();
    let program = Pid::from_child(&command.spawn()?);
    witness
        .iter_mut()
        .for_each(|witness| witness.guard(program));
    loop {
        while let Some((_, status)) =
            waitpid(Some(program), WaitOptions::NOHANG | WaitOptions::UNTRACED)?
        {
            if let Some(ending) = status
                .exit_status()
                .map(Ending::Exited)
                .or(status.terminating_signal().map(Ending::Killed))
            {
                return Ok(ending);
            }
            // The program has stopped itself, and the shell takes the terminal back only once weir has too.
            witness.iter_mut().for_each(Witness::wake_me);
            raise(SIGSTOP)?;
            let _ = kill_process(program, Signal::CONT);
        }
        for received in signals.wait().filter(|received| received.signal != SIGCHLD) {
            let went_to_group = witness
                .as_mut()
                .is_some_and(|witness| witness.has_had(received.signal));
            // What went to the group has reached the program already, and a second Ctrl-C would make an agent quit.
            let is_for_weir_alone = match received.process {
                _ if went_to_group && getpgid(Some(program)) == Ok(getpgrp()) => false,
                Some(sender) => sender.pid != program.as_raw_pid(),
                None => received.signal == SIGHUP,
            };
            if let Some(signal) =
                Signal::from_named_raw(received.signal).filter(|_| is_for_weir_alone)
            {
                let _ = kill_process(program, signal);
            }
        }
    }
}

/// Only Linux tells this without a change to the signal's handling.
fn is_ignored(signal: i32) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

/// The name and id of each process that has inherited `variable` with this value. Only Linux tells.
pub fn left_behind(variable: &str, value: &Path) -> Vec<String> {
    let wanted = [variable.as_bytes(), b"=", value.as_os_str().as_bytes()].concat();
    let described = |process: std::fs::DirEntry| {
        let id: u32 = process.file_name().to_str()?.parse().ok()?;
        std::fs::read(process.path().join("environ"))
            .ok()?
            .split(|byte| *byte == 0)
            .find(|pair| *pair == wanted)?;
        Some(format!(
            "{} ({id})",
            std::fs::read_to_string(process.path().join("comm"))
                .ok()?
                .trim()
        ))
    };
    let find = || {
        std::fs::read_dir("/proc")
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(described)
            .collect::<Vec<_>>()
    };
    (0..GRACE.0)
        .take_while(|_| !find().is_empty())
        .for_each(|_| std::thread::sleep(GRACE.1));
    find()
}
