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
use signal_hook::low_level::siginfo::Origin;
use signal_hook::low_level::{emulate_default_handler, raise};

use super::witness::Witness;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// The processes that an agent started get half a second to end after it, in these steps. A longer
/// wait names fewer of them in vain, and delays the shell's prompt. Chosen by judgement.
const GRACE_PAUSES: usize = 5;
const GRACE_PAUSE: Duration = Duration::from_millis(100);

/// How a program ended: with an exit code, or by a signal.
pub enum Ending {
    Exited(i32),
    Killed(i32),
}

impl Ending {
    /// Ends this process in the same way. A shell stops a loop only for a program that a signal has
    /// ended.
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

/// Runs the program to its end, and passes signals on to it. The program shares weir's process
/// group, and so its terminal.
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
    if let Some(witness) = &mut witness {
        witness.guard(program);
    }
    let mut running = Running { program, witness };
    loop {
        if let Some(ending) = running.poll()? {
            return Ok(ending);
        }
        for received in signals.wait() {
            if received.signal != SIGCHLD {
                running.pass_on(&received);
            }
        }
    }
}

/// The name and id of each process that has inherited `variable` with this value. Only Linux tells.
pub fn left_behind(variable: &str, value: &Path) -> Vec<String> {
    let assignment = [variable.as_bytes(), b"=", value.as_os_str().as_bytes()].concat();
    for _ in 0..GRACE_PAUSES {
        if processes_with(&assignment).is_empty() {
            break;
        }
        std::thread::sleep(GRACE_PAUSE);
    }
    processes_with(&assignment)
}

struct Running {
    program: Pid,
    witness: Option<Witness>,
}

impl Running {
    /// How the program ended, or `None` while it runs.
    fn poll(&mut self) -> io::Result<Option<Ending>> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
        while let Some((_, status)) = waitpid(Some(self.program), options)? {
            if let Some(code) = status.exit_status() {
                return Ok(Some(Ending::Exited(code)));
            }
            if let Some(signal) = status.terminating_signal() {
                return Ok(Some(Ending::Killed(signal)));
            }
            self.stop_with_program()?;
        }
        Ok(None)
    }

    /// The program has stopped itself, and the shell takes the terminal back only once weir has
    /// too. Returns when weir is continued.
    fn stop_with_program(&mut self) -> io::Result<()> {
        if let Some(witness) = &mut self.witness {
            witness.wake_me();
        }
        raise(SIGSTOP)?;
        let _ = kill_process(self.program, Signal::CONT);
        Ok(())
    }

    fn pass_on(&mut self, received: &Origin) {
        if self.went_to_weir_alone(received)
            && let Some(signal) = Signal::from_named_raw(received.signal)
        {
            let _ = kill_process(self.program, signal);
        }
    }

    /// A signal that went to the whole group has reached the program already, and a second Ctrl-C
    /// would make an agent quit.
    fn went_to_weir_alone(&mut self, received: &Origin) -> bool {
        if let Some(witness) = &mut self.witness
            && witness.has_had(received.signal)
            && getpgid(Some(self.program)) == Ok(getpgrp())
        {
            return false;
        }
        match received.process {
            Some(sender) => sender.pid != self.program.as_raw_pid(),
            // The terminal sends its keys to the group, but a hang-up to the session's leader.
            None => received.signal == SIGHUP,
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

fn processes_with(assignment: &[u8]) -> Vec<String> {
    let Ok(processes) = std::fs::read_dir("/proc") else {
        return Vec::new();
    };
    processes
        .flatten()
        .filter_map(|process| describe_if_it_has(&process.path(), assignment))
        .collect()
}

/// `process` is a folder in `/proc`.
fn describe_if_it_has(process: &Path, assignment: &[u8]) -> Option<String> {
    let id: u32 = process.file_name()?.to_str()?.parse().ok()?;
    let environment = std::fs::read(process.join("environ")).ok()?;
    if !environment
        .split(|byte| *byte == 0)
        .any(|pair| pair == assignment)
    {
        return None;
    }
    let name = std::fs::read_to_string(process.join("comm")).ok()?;
    Some(format!("{} ({id})", name.trim()))
}
