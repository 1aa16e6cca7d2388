//! The witness: a shell that waits in weir's process group.
//!
//! A signal does not say whether it went to the whole group, and so has reached the program
//! already. The witness gets a signal only in that case, and reports it. It also acts for a weir
//! that is stopped or killed.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// The witness's copy of a signal may be sent this much after weir's. A longer wait is surer, and
/// delays each signal that is passed on. Chosen by judgement.
const SKEW: Duration = Duration::from_millis(20);
/// The longest wait for a report, and the age at which an unmatched one is dropped.
const PATIENCE: Duration = Duration::from_secs(2);
/// Reports past this many unread ones are lost.
const MOST_REPORTS: usize = 64;
/// The witness's answer to a roll call, which follows all the signals that it has had.
const PRESENT: i32 = 0;

/// The script takes the signals to report as its arguments. It reads the program's id, and then
/// weir's orders. Its input ends only if weir is killed.
const SCRIPT: &str = r#"
for signal; do trap "echo $signal; interrupted=yes" "$signal"; done
while interrupted=; read -r order || [ "$interrupted" ]; do
  case $order in
    '') ;;
    call) echo 0 ;;
    wake)
      while sleep 0.2; do
        case $(ps -o stat= -p "$program" || sed 's/.*) \(.\).*/\1/' "/proc/$program/stat") in *T*) ;; *) break ;; esac
      done 2>/dev/null
      kill -CONT "$PPID" ;;
    *) program=$order ;;
  esac
done
echo "weir: weir was killed, so the program that needs it is ended too." >&2
kill -TERM "$program" && kill -CONT "$program"
"#;

pub struct Witness {
    shell: Child,
    reports: Receiver<i32>,
    /// The signals that the witness has reported, and that weir has not had yet.
    early: Vec<(i32, Instant)>,
}

impl Witness {
    pub fn start(signals: &[i32]) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "sh"])
            .args(signals.iter().map(i32::to_string))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let (sender, reports) = sync_channel(MOST_REPORTS);
        if let Some(output) = shell.stdout.take() {
            std::thread::spawn(move || forward_reports(output, &sender));
        }
        let mut witness = Self {
            shell,
            reports,
            early: Vec::new(),
        };
        witness.call_roll();
        Ok(witness)
    }

    /// Has the witness end `program` if weir is killed.
    pub fn guard(&mut self, program: Pid) {
        self.order(&program.as_raw_pid().to_string());
    }

    /// Has the witness continue weir once the program is no longer stopped.
    pub fn wake_me(&mut self) {
        self.order("wake");
    }

    /// Whether the witness too has had a signal that weir has just had.
    pub fn has_had(&mut self, signal: i32) -> bool {
        std::thread::sleep(SKEW);
        self.early.retain(|(_, at)| at.elapsed() < PATIENCE);
        self.call_roll();
        let Some(place) = self.early.iter().position(|(had, _)| *had == signal) else {
            return false;
        };
        self.early.remove(place);
        true
    }

    /// Collects all signals that the witness has had so far.
    fn call_roll(&mut self) {
        self.order("call");
        while let Ok(report) = self.reports.recv_timeout(PATIENCE)
            && report != PRESENT
        {
            self.early.push((report, Instant::now()));
        }
    }

    fn order(&mut self, line: &str) {
        if let Some(input) = &mut self.shell.stdin {
            let _ = input.write_all(format!("{line}\n").as_bytes());
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}

fn forward_reports(output: ChildStdout, reports: &SyncSender<i32>) {
    for line in BufReader::new(output).lines().map_while(Result::ok) {
        if let Ok(report) = line.parse() {
            let _ = reports.try_send(report);
        }
    }
}
