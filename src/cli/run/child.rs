//! Running a program as if weir were not between it and the shell.

use std::io;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;
use signal_hook::low_level::{emulate_default_handler, raise};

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

/// The program shares weir's process group, and so its terminal.
pub fn run(command: &mut Command) -> io::Result<Ending> {
    let mut signals = SignalsInfo::<WithOrigin>::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let program = Pid::from_child(&command.spawn()?);
    loop {
        while let Some((_, status)) = waitpid(Some(program), WaitOptions::NOHANG | WaitOptions::UNTRACED)? {
            if let Some(ending) =
                status.exit_status().map(Ending::Exited).or(status.terminating_signal().map(Ending::Killed))
            {
                return Ok(ending);
            }
            // The program has stopped itself, and the shell takes the terminal back only once weir has too.
            raise(SIGSTOP)?;
            let _ = kill_process(program, Signal::CONT);
        }
        for received in signals.wait().filter(|received| received.signal != SIGCHLD) {
            // A key press has reached the program already, and a second Ctrl-C would make an agent quit.
            let is_for_weir_alone = match received.process {
                Some(sender) => sender.pid != program.as_raw_pid(),
                None => received.signal == SIGHUP,
            };
            if let Some(signal) = Signal::from_named_raw(received.signal).filter(|_| is_for_weir_alone) {
                let _ = kill_process(program, signal);
            }
        }
    }
}
