//! The two banks that hold the OS, the boot loader's choice between them, and the migrator.
//! Their flags are in files, which the stand-in for `signpost` changes too.

use super::World;
use super::repository::FAILS_TO_MIGRATE;
use crate::sim::pending::is_weak;
use crate::sim::writes::write_now;
use std::fs;

#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub priority: u8,
    pub tries_left: u8,
    pub is_successful: bool,
}

#[derive(Default)]
pub struct Banks {
    /// The version in the bank that does not run.
    pub spare: String,
    /// The version that the datastore is for.
    migrated_to: Option<String>,
    /// The API has been asked for a reboot, which has yet to happen.
    pub is_rebooting: bool,
}

impl Flags {
    fn boots(self) -> bool {
        self.priority > 0 && (self.tries_left > 0 || self.is_successful)
    }
}

impl World {
    /// The running bank's name, and the spare one's.
    fn bank_names(&self) -> [&'static str; 2] {
        match self.read("/dev/gpt/active").as_deref() {
            Some("B\n") => ["B", "A"],
            _ => ["A", "B"],
        }
    }

    /// The running bank's, and the spare one's.
    pub(super) fn flags(&self) -> [Flags; 2] {
        let read = |name| {
            let text = self.read(&format!("/dev/gpt/{name}"))?;
            let words = Vec::from_iter(text.split_whitespace());
            Some(Flags {
                priority: words[0].parse().unwrap(),
                tries_left: words[1].parse().unwrap(),
                is_successful: words[2] == "true",
            })
        };
        let [running, spare] = self.bank_names().map(read);
        [
            running.unwrap_or(Flags {
                priority: 1,
                tries_left: 0,
                is_successful: true,
            }),
            spare.unwrap_or_default(),
        ]
    }

    pub(super) fn set_flags(&self, change: impl FnOnce(&mut Flags, &mut Flags)) {
        let ([mut running, mut spare], names) = (self.flags(), self.bank_names());
        change(&mut running, &mut spare);
        for (
            name,
            Flags {
                priority,
                tries_left,
                is_successful,
            },
        ) in names.into_iter().zip([running, spare])
        {
            write_now(
                &self.path(&format!("/dev/gpt/{name}")),
                0o644,
                format!("{priority} {tries_left} {is_successful}\n").as_bytes(),
            );
        }
    }

    /// A boot up to the end of its migration. Says whether that worked, which alone marks the boot as good.
    pub(super) fn boot_a_bank(&mut self) -> bool {
        let [running, spare] = self.flags();
        let switches = spare.boots() && (spare.priority > running.priority || !running.boots());
        let active = self.bank_names()[usize::from(switches)];
        write_now(
            &self.path("/dev/gpt/active"),
            0o644,
            format!("{active}\n").as_bytes(),
        );
        if switches {
            std::mem::swap(&mut self.store.os.version, &mut self.banks.spare);
        }
        let has_migrated = self.migrate();
        self.set_flags(|running, _| {
            (running.tries_left, running.is_successful) = (0, has_migrated)
        });
        fs::create_dir_all(self.path("/usr/bin")).unwrap();
        let _ = std::os::unix::fs::symlink(
            crate::fixture_path("signpost"),
            self.path("/usr/bin/signpost"),
        );
        has_migrated
    }

    fn migrate(&mut self) -> bool {
        let version = self.store.os.version.clone();
        if version == FAILS_TO_MIGRATE {
            return false;
        }
        if self
            .banks
            .migrated_to
            .replace(version.clone())
            .is_some_and(|earlier| earlier != version)
        {
            let pending = &self.store.pending;
            self.store
                .live
                .retain(|key, _| !is_weak(&pending.live_file(key)));
        }
        true
    }
}
