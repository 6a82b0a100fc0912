//! The host's journal. Its files hold text, which `e2e/fixtures/journalctl` prints and rotates.

use super::World;
use super::containers::ImageFault;
use crate::http::Request;
use crate::leaks::find_secret;
use crate::sim::writes::write_now;
use std::fs;
use std::io::Write;

const DIRECTORY: &str = "/var/log/journal";
const JOURNALCTL: &str = "/usr/bin/journalctl";
/// Journald makes a new entry of the rest of a longer line.
const LINE_MAX: usize = 48 << 10;

impl World {
    /// `/etc` is in memory, so each boot has a machine ID, and with it a folder, of its own.
    pub(in crate::sim) fn start_journald(&mut self) {
        if self.journald.is_none() {
            let id = format!("{:032x}", fastrand::u128(..));
            write_now(&self.path("/etc/machine-id"), 0o444, id.as_bytes());
            fs::create_dir_all(self.path(DIRECTORY).join(id)).unwrap();
            let program = crate::fixture_path("journalctl");
            let _ = std::os::unix::fs::symlink(program, self.path(JOURNALCTL));
            self.log("kernel", &format!("boot {} begins", self.boots));
        }
        self.flush_api_log();
    }

    pub fn log(&self, writer: &str, line: &str) {
        let id = self.read("/etc/machine-id").unwrap();
        let path = self.path(DIRECTORY).join(id).join("system.journal");
        let file = fs::File::options().create(true).append(true).open(path);
        let (mut file, now) = (file.unwrap(), jiff::Timestamp::now());
        for part in line.as_bytes().chunks(LINE_MAX) {
            let part = String::from_utf8_lossy(part);
            let entry = format!("{now} {writer}[7]: {part}\n");
            file.write_all(entry.as_bytes()).unwrap();
        }
    }

    pub(in crate::sim) fn flush_api_log(&mut self) {
        for line in std::mem::take(&mut self.store.log) {
            match &mut self.journald {
                Some(stream) => writeln!(stream, "{line}").unwrap(),
                None => self.log("apiserver", &line),
            }
        }
    }

    /// Operators log secrets, and so did earlier releases. Today's agent and guard must not.
    pub(in crate::sim) fn forbid_logged_secrets(&mut self, request: &Request) {
        let has_other_release = self
            .images
            .values()
            .any(|fault| matches!(fault, ImageFault::Runs(_)));
        let transaction = request.query().remove("tx").unwrap_or_default();
        if transaction.starts_with("hybrid-")
            && !has_other_release
            && find_secret(&self.store.log.concat()).is_some()
        {
            self.violations.insert("a secret was logged".into());
        }
    }

    /// All that its files hold, as `logdog` would collect it.
    pub fn journal(&self) -> String {
        let entries = |path| {
            fs::read_dir(path)
                .unwrap()
                .map(|entry| entry.unwrap().path())
        };
        let files = entries(self.path(DIRECTORY)).flat_map(entries);
        let bytes = Vec::from_iter(files.flat_map(|path| fs::read(path).unwrap_or_default()));
        String::from_utf8_lossy(&bytes).into()
    }
}
