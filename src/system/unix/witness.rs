//! A shell that waits in weir's process group. A signal does not say whether it went to the whole group, and so has
//! reached the program already, but the witness gets it only then. It also acts for a weir that is stopped or killed.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use rustix::process::Pid;

/// Its copy of a signal may be sent this much after weir's.
const SKEW: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(2);
/// What it answers to a roll call, after all the signals that it has had.
const PRESENT: i32 = 0;

/// Its arguments are the signals to report. It reads the program's id, and then weir's orders.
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
    /// The signals that it has reported, and that weir has not had yet.
    early: Vec<(i32, Instant)>,
}

impl Witness {
    pub fn start(signals: &[i32]) -> io::Result<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", SCRIPT, "sh"])
            .args(signals.iter().map(i32::to_string));
        let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (lines, (sender, reports)) = (
            shell.stdout.take().map(|out| BufReader::new(out).lines()),
            sync_channel(64),
        );
        std::thread::spawn(move || {
            let numbers = lines
                .into_iter()
                .flatten()
                .map_while(Result::ok)
                .filter_map(|line| line.parse().ok());
            numbers.for_each(|signal| _ = sender.try_send(signal));
        });
        let mut witness = Self {
            shell,
            reports,
            early: Vec::new(),
        };
        witness.call_roll();
        Ok(witness)
    }

    /// It ends this program if weir is killed.
    pub fn guard(&mut self, program: Pid) {
        self.order(&program.as_raw_pid().to_string());
    }

    /// It continues weir once the program is no longer stopped.
    pub fn wake_me(&mut self) {
        self.order("wake");
    }

    /// Whether it has had a signal that weir has just had.
    pub fn has_had(&mut self, signal: i32) -> bool {
        std::thread::sleep(SKEW);
        self.early.retain(|(_, at)| at.elapsed() < PATIENCE);
        self.call_roll();
        self.early
            .iter()
            .position(|(had, _)| *had == signal)
            .map(|place| self.early.remove(place))
            .is_some()
    }

    fn call_roll(&mut self) {
        self.order("call");
        while let Some(signal) = self
            .reports
            .recv_timeout(PATIENCE)
            .ok()
            .filter(|report| *report != PRESENT)
        {
            self.early.push((signal, Instant::now()));
        }
    }

    fn order(&mut self, line: &str) {
        let _ = self
            .shell
            .stdin
            .as_mut()
            .map(|orders| orders.write_all(format!("{line}\n").as_bytes()));
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.shell.kill().and_then(|()| self.shell.wait());
    }
}
