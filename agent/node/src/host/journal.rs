//! Reads the host's journal, and takes first-boot user-data out of it.

use super::Host;
use anyhow::{Context, ensure};
use hybrid_core::bottlerocket::journal::{DIRECTORIES, EXPORT, OF_KUBELET, may_hold_settings};
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use std::fs;
use std::io::{Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use tokio::io::AsyncReadExt;

const JOURNALCTL: &str = "/usr/bin/journalctl";
/// The join waits for this work.
const DEADLINE: Duration = Duration::from_secs(5);
const LARGEST_TEXT: u64 = 64 << 20;

impl Host {
    /// It is empty if it cannot be read. The future does not borrow the host.
    pub fn kubelet_log(&self) -> impl Future<Output = Secret> + use<> {
        let log = tokio::time::timeout(DEADLINE, self.journalctl(&OF_KUBELET));
        async {
            Secret::new(hybrid_core::text::searchable(
                &log.await.ok().and_then(Result::ok).unwrap_or_default(),
            ))
        }
    }

    pub async fn scrub_journal(&self, copy: &HostPath) -> Result<(), Finding> {
        let work = tokio::time::timeout(DEADLINE, self.replace_journal(copy)).await;
        work.context("journalctl did not end in 5 s")
            .flatten()
            .map_err(|error| Code::SecretLogged.at("the journal", format!("{error:#}"), ""))
    }

    /// Nothing is deleted before its text is on disk, so this can be begun anew after a kill.
    async fn replace_journal(&self, copy: &HostPath) -> anyhow::Result<()> {
        self.journalctl(&["--flush"]).await?;
        // A rotation renames the open file, so each is known by its inode.
        let earlier = Vec::from_iter(self.journal_files().map(|(_, inode)| inode));
        ensure!(!earlier.is_empty(), "the agent found none of its files");
        self.journalctl(&["--rotate"]).await?;
        let text = self.journalctl(&EXPORT).await?;
        self.append_harmless_lines(copy, &text)
            .with_context(|| format!("{copy} cannot be written"))?;
        for (path, _) in self
            .journal_files()
            .filter(|(_, inode)| earlier.contains(inode))
        {
            self.unlink(&path)
                .with_context(|| format!("{path} cannot be removed"))?;
        }
        Ok(())
    }

    fn append_harmless_lines(&self, copy: &HostPath, text: &[u8]) -> std::io::Result<()> {
        let lines = text.split_inclusive(|byte| *byte == b'\n');
        let harmless = Vec::from_iter(lines.filter(|line| !may_hold_settings(line)));
        let mut file = self.open_own(copy)?;
        file.seek(SeekFrom::End(0))?;
        file.write_all(&harmless.concat())?;
        file.sync_all()
    }

    /// Each with its device and inode. Those of an earlier boot may be under another machine ID.
    fn journal_files(&self) -> impl Iterator<Item = (HostPath, (u64, u64))> {
        let entries = |directory: HostPath| {
            let listing = fs::read_dir(self.outside_path(directory.as_str()));
            listing.into_iter().flatten().filter_map(move |entry| {
                let entry = entry.ok()?;
                let path = directory.join(entry.file_name().to_str()?);
                Some((path, entry.metadata().ok()?))
            })
        };
        DIRECTORIES
            .into_iter()
            .flat_map(move |directory| entries(self.resolve(&HostPath::known(directory))))
            .filter(|(_, metadata)| metadata.is_dir())
            .flat_map(move |(machine, _)| entries(machine))
            .filter(|(path, _)| path.as_str().trim_end_matches('~').ends_with(".journal"))
            .map(|(path, metadata)| (path, (metadata.dev(), metadata.ino())))
    }

    /// Gives what it printed.
    fn journalctl(
        &self,
        arguments: &'static [&'static str],
    ) -> impl Future<Output = anyhow::Result<Vec<u8>>> + use<> {
        let child = self.spawn(JOURNALCTL, arguments);
        async move {
            let (mut child, mut output) =
                (child.context("journalctl cannot be started")?, Vec::new());
            let stdout = child.stdout.take().context("journalctl has no output")?;
            stdout
                .take(LARGEST_TEXT + 1)
                .read_to_end(&mut output)
                .await?;
            ensure!(
                output.len() as u64 <= LARGEST_TEXT,
                "its text is past the limit of 64 MiB"
            );
            let status = child.wait().await?;
            ensure!(
                status.success(),
                "`journalctl {}` failed ({status})",
                arguments.join(" ")
            );
            Ok(output)
        }
    }
}
