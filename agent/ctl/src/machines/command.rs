//! The `command` driver.

use hybrid_core::secret::Secret;
use hybrid_core::text::{self, strip_controls};
use hybrid_fleet::rollout::Failure;
use serde_json::Value;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Mutex;

const DEADLINE: Duration = Duration::from_mins(30);
const MOST_LINES: usize = 5;
/// A word of this length that the guestinfo holds is a part of it.
const TELLING_LENGTH: usize = 16;

pub struct Runner {
    folder: PathBuf,
    /// Terraform, for one, fails if it runs beside itself.
    turn: Mutex<()>,
}

/// The end of what it said, less any line that repeats a part of the secret.
fn last_words(said: &str, secret: &str) -> String {
    let is_telling = |line: &&str| {
        line.as_bytes()
            .windows(TELLING_LENGTH)
            .any(|part| str::from_utf8(part).is_ok_and(|part| secret.contains(part)))
    };
    let lines = said
        .lines()
        .rev()
        .filter(|line| !line.trim().is_empty())
        .take(MOST_LINES);
    let mut lines = Vec::from_iter(lines.map(|line| {
        if is_telling(&line) {
            "(a line with guestinfo)".into()
        } else {
            strip_controls(hybrid_core::protocol::report::shortened(line))
        }
    }));
    lines.reverse();
    lines.join(" | ")
}

impl Runner {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            turn: Mutex::default(),
        }
    }

    pub async fn run(&self, words: &[String], input: &Secret<Value>) -> Result<(), Failure> {
        let _turn = self.turn.lock().await;
        let why = match tokio::time::timeout(DEADLINE, self.wait_for(words, input)).await {
            Ok(Ok((status, _))) if status.success() => return Ok(()),
            Ok(Ok((status, said))) => format!(
                "has ended with {status}: {}",
                last_words(
                    &said,
                    input.expose()["guestinfo"].as_str().unwrap_or_default()
                )
            ),
            Ok(Err(error)) => format!(
                "cannot be run ({error}); give an executable's path from the fleet file's folder, such as ./vm.sh"
            ),
            Err(_) => "has not ended in 30 minutes".into(),
        };
        Err(Failure::lasting(format!("`{}` {why}", words.join(" "))))
    }

    async fn wait_for(
        &self,
        words: &[String],
        input: &Secret<Value>,
    ) -> io::Result<(ExitStatus, String)> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let program = if program.contains(std::path::is_separator) {
            std::path::absolute(self.folder.join(program))?
        } else {
            program.into()
        };
        let mut command = Command::new(program);
        command
            .args(arguments)
            .current_dir(&self.folder)
            .kill_on_drop(true);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let (stdin, mut stderr, mut said) = (
            child.stdin.take(),
            child.stderr.take().ok_or(io::ErrorKind::BrokenPipe)?,
            Vec::new(),
        );
        let talk = async {
            // If it does not read this, its exit code tells whether that matters.
            let write = async {
                stdin?
                    .write_all(input.expose().to_string().as_bytes())
                    .await
                    .ok()
            };
            let _ = tokio::join!(write, tokio::io::copy(&mut stderr, &mut said));
            std::future::pending().await
        };
        // A VM that it has started may keep the pipe open.
        let exit = async {
            let status = child.wait().await;
            tokio::time::sleep(Duration::from_millis(50)).await;
            status
        };
        let status = tokio::select! {
            biased;
            status = talk => status,
            status = exit => status?,
        };
        Ok((status, text::decode_lossily(&said).into()))
    }
}
