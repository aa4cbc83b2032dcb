//! The built binary as a child process.

use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{PATIENCE, poll, read_file};

/// The binary with these arguments, for [`Running::spawn`] or [`Outcome::of`].
pub(crate) fn binwake(arguments: &[&str]) -> Command {
    let other = std::env::var("BINWAKE_BINARY");
    let mut command = Command::new(other.as_deref().unwrap_or(env!("CARGO_BIN_EXE_binwake")));
    command.args(arguments).env("NO_COLOR", "1").stdin(Stdio::null());
    // No test trusts the system's authorities, and parsing them is a third of a short run.
    command.env("SSL_CERT_FILE", "/dev/null");
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A process in the background, killed on drop. It writes to files, so it never blocks on us.
pub(crate) struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().expect("the binary starts"), stdout, stderr }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        read_file(self.stdout.path())
    }

    pub(crate) fn stderr(&self) -> String {
        read_file(self.stderr.path())
    }

    /// The most memory that the process has held so far, in MiB.
    #[allow(dead_code, reason = "only the soak measures memory")]
    pub(crate) fn peak_mebibytes(&self) -> u64 {
        let status = read_file(format!("/proc/{}/status", self.child.id()).as_ref());
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
        line.trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }

    pub(crate) fn is_alive(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until the start position is stored.
    #[track_caller]
    pub(crate) fn ready(mut self) -> Self {
        self.wait_for_log(r"\bready\b");
        self
    }

    /// Waits for a line on standard error that matches the regular expression, and returns it.
    #[track_caller]
    pub(crate) fn wait_for_log(&mut self, pattern: &str) -> String {
        let regex = regex::Regex::new(pattern).unwrap();
        let found = poll(PATIENCE, || {
            let alive = self.is_alive();
            let line = self.stderr().lines().find(|line| regex.is_match(line)).map(str::to_owned);
            (line.is_some() || !alive).then_some(line)
        });
        match found.flatten() {
            Some(line) => line,
            None => panic!("binwake did not log /{pattern}/"),
        }
    }

    /// Sends a signal, such as `libc::SIGSTOP` or `libc::SIGCONT`.
    #[track_caller]
    pub(crate) fn signal(&mut self, signal: i32) {
        assert!(self.is_alive(), "binwake had already ended");
        #[allow(unsafe_code)]
        // SAFETY: kill touches no memory, and the child is unreaped, so the pid is still its own.
        let result = unsafe { libc::kill(self.id().cast_signed(), signal) };
        assert_eq!(result, 0, "signal {signal} was not sent");
    }

    /// SIGTERM, then waits for the end.
    #[track_caller]
    pub(crate) fn terminate(mut self) -> Outcome {
        self.signal(libc::SIGTERM);
        self.wait()
    }

    /// `kill -9`.
    #[track_caller]
    pub(crate) fn kill(mut self) -> Outcome {
        self.signal(libc::SIGKILL);
        self.wait()
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub(crate) fn wait(mut self) -> Outcome {
        let status = poll(PATIENCE, || self.child.try_wait().unwrap()).expect("binwake ends");
        let outcome = Outcome { code: status.code(), stdout: self.stdout(), stderr: self.stderr() };
        assert!(!outcome.stderr.contains("panicked at"), "binwake panicked");
        outcome
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // The harness shows this only for a test that fails.
        eprintln!("--- binwake's log ---\n{:.20000}", self.stderr());
    }
}

/// How a process ended, and what it wrote.
pub(crate) struct Outcome {
    /// `None` if a signal ended it.
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Outcome {
    #[track_caller]
    pub(crate) fn of(command: &mut Command) -> Self {
        Running::spawn(command).wait()
    }

    #[track_caller]
    pub(crate) fn succeeds(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "binwake's exit code");
        self
    }

    /// Asserts that standard error holds each of these texts.
    #[track_caller]
    pub(crate) fn says(self, texts: &[&str]) -> Self {
        for text in texts {
            assert!(self.stderr.contains(text), "binwake did not say {text:?}");
        }
        self
    }

    /// Asserts that neither output holds this text.
    #[track_caller]
    pub(crate) fn hides(self, secret: &str) -> Self {
        assert!(!self.stderr.contains(secret) && !self.stdout.contains(secret), "{secret} leaked");
        self
    }

    /// Asserts that the first line of some warning names this table.
    #[track_caller]
    pub(crate) fn warns_of(self, table: &str) -> Self {
        let warned = self.stderr.lines().any(|line| line.contains("WARN") && line.contains(table));
        assert!(warned, "no warning names {table}");
        self
    }

    /// The JSON line that ends a bounded run: on standard error under `--stdout`.
    #[track_caller]
    pub(crate) fn summary(&self) -> Value {
        let last = [&self.stderr, &self.stdout].into_iter().filter_map(|text| text.lines().last());
        let mut parsed = last.filter_map(|line| serde_json::from_str::<Value>(line).ok());
        parsed.find(|json| json.get("records").is_some()).expect("the run ends with a summary")
    }

    /// Standard output, which must be JSON lines.
    #[track_caller]
    pub(crate) fn json_lines(&self) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e}: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}
