//! A transaction of Bottlerocket's API in memory, on which the shipped commit runs.

use crate::fake_host::finding;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use hybrid_engine::transaction::{self, Transaction};
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::task::{Context, Poll, Waker};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    /// A write says that it worked, and leaves half of the content.
    Torn,
    /// A write leaves other JSON.
    Altered,
    WriteFails(ErrorKind),
    /// The files are there, and the API does not read them back.
    Cached,
    /// Someone deletes the transaction after the PATCH.
    Deleted,
}

#[derive(Default)]
pub struct FakeTransaction {
    pub trouble: Option<Trouble>,
    /// How many more steps the agent lives for.
    pub kill_after: Option<u32>,
    /// The pending files, by their keys.
    pub files: BTreeMap<String, String>,
    pub journal: String,
    /// What the files held at the commit.
    pub committed: Option<Settings>,
    patched: Settings,
}

impl FakeTransaction {
    pub fn with(trouble: Option<Trouble>) -> Self {
        Self {
            trouble,
            ..Self::default()
        }
    }

    /// `None` if the agent was killed.
    pub fn run(&mut self, changes: &Settings) -> Option<Result<Option<Finding>, Finding>> {
        let commit = std::pin::pin!(transaction::commit(self, changes, u64::MAX));
        match commit.poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// A killed agent never goes on. Files are written between requests, so this covers those too.
    async fn step(&mut self) {
        match &mut self.kill_after {
            Some(0) => std::future::pending().await,
            Some(left) => *left -= 1,
            None => {}
        }
    }

    fn read(&self) -> Result<Settings, serde_json::Error> {
        let mut settings = Settings::default();
        for (key, text) in &self.files {
            settings.set(key, text.parse::<Value>()?);
        }
        Ok(settings)
    }
}

impl Transaction for FakeTransaction {
    async fn patch(&mut self, changes: &Settings) -> Result<(), Finding> {
        self.step().await;
        self.journal += &changes.to_nested().expose().to_string();
        for (key, value) in changes.iter() {
            let stored_key = key.replace("registry.creds", "registry.credentials");
            self.files.insert(stored_key, value.to_string());
        }
        self.patched = self.read().unwrap();
        Ok(())
    }

    async fn pending(&mut self) -> Result<Settings, Finding> {
        self.step().await;
        if self.trouble == Some(Trouble::Deleted) {
            self.files.clear();
        }
        match self.trouble {
            Some(Trouble::Cached) => Ok(self.patched.clone()),
            _ => self.read().map_err(|_| finding(Code::ApiRefused)),
        }
    }

    fn read_file(&mut self, key: &str) -> io::Result<Vec<u8>> {
        Ok(self
            .files
            .get(key)
            .ok_or(ErrorKind::NotFound)?
            .clone()
            .into())
    }

    fn overwrite_file(&mut self, key: &str, content: &Secret) -> io::Result<()> {
        let content = content.expose();
        *self.files.get_mut(key).unwrap() = match self.trouble {
            Some(Trouble::WriteFails(kind)) => return Err(kind.into()),
            Some(Trouble::Torn) => content[..content.len() / 2].into(),
            Some(Trouble::Altered) => "\"b3RoZXI=\"".into(),
            _ => content.clone(),
        };
        Ok(())
    }

    async fn commit_and_apply(&mut self) -> Result<(), Finding> {
        self.step().await;
        self.committed = Some(self.read().expect("the host would not boot again"));
        self.files.clear();
        Ok(())
    }

    async fn discard(&mut self) {
        self.step().await;
        self.files.clear();
    }
}
