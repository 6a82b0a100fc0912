//! Commits settings without a secret reaching the host's journal.
//!
//! Bottlerocket's API logs every value of a PATCH, and keeps it in a file until the commit. So the
//! PATCH has a placeholder for each secret, and the secret is then written over it in that file.
//! Nothing is live before the last step, so a kill leaves the old values or the new.

use hybrid_core::bottlerocket::path::API_SOCKET;
use hybrid_core::bottlerocket::public::is_secret;
use hybrid_core::bottlerocket::settings::{Settings, segments};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;
use serde_json::Value;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

/// One transaction of the API, under a name that no other has had.
pub trait Transaction {
    /// `PATCH /settings`, which the API logs.
    fn patch(&mut self, changes: &Settings) -> impl Future<Output = Result<(), Finding>>;
    /// `GET /tx`, which fails if the API's model refuses what a pending file holds.
    fn pending(&mut self) -> impl Future<Output = Result<Settings, Finding>>;
    fn read_file(&mut self, key: &str) -> io::Result<Vec<u8>>;
    /// In place, since the API would read any other file in that folder as a key.
    fn overwrite_file(&mut self, key: &str, content: &Secret) -> io::Result<()>;
    fn commit_and_apply(&mut self) -> impl Future<Output = Result<(), Finding>>;
    fn discard(&mut self) -> impl Future<Output = ()>;
}

/// Gives a warning if secrets had to go through the log. `random` makes the placeholders unique.
pub async fn commit(
    transaction: &mut impl Transaction,
    changes: &Settings,
    random: u64,
) -> Result<Option<Finding>, Finding> {
    let warning = stage(transaction, changes, random).await;
    match &warning {
        Ok(_) => transaction.commit_and_apply().await?,
        Err(why) if why.is(Code::ApiUnreachable) => {}
        Err(_) => transaction.discard().await,
    }
    warning
}

async fn stage(
    transaction: &mut impl Transaction,
    changes: &Settings,
    random: u64,
) -> Result<Option<Finding>, Finding> {
    let (masked, placeholders) = Placeholders::hide(changes, random);
    transaction.patch(&masked).await?;
    if placeholders.secrets.is_empty() {
        return Ok(None);
    }
    match put_secrets(transaction, &placeholders).await {
        Ok(()) => Ok(None),
        Err(Setback::Failure(why)) => Err(why),
        Err(Setback::OtherLayout) => {
            // A node must join even so.
            transaction.patch(changes).await?;
            Ok(Some(placeholders.logged()))
        }
    }
}

enum Setback {
    /// This OS keeps pending values elsewhere, or lets no container write them.
    OtherLayout,
    /// It may pass, so it is no reason to log a secret.
    Failure(Finding),
}

async fn put_secrets(
    transaction: &mut impl Transaction,
    placeholders: &Placeholders,
) -> Result<(), Setback> {
    // The API has its own spelling for some keys, so it is asked where the placeholders have gone.
    let staged = transaction.pending().await.map_err(Setback::Failure)?;
    if staged.is_empty() {
        return Err(placeholders.not_read_back());
    }
    let wanted = placeholders.reveal(&staged).ok_or(Setback::OtherLayout)?;
    for ((key, placeholder), (_, secret)) in staged.iter().zip(wanted.iter()) {
        if placeholder != secret {
            overwrite(transaction, key, placeholder, secret)?;
        }
    }
    // The API would commit a value that its model refuses, and the host would not boot again.
    match transaction.pending().await {
        Ok(read) if read == wanted => Ok(()),
        Ok(read) if read == staged => Err(Setback::OtherLayout),
        Ok(_) => Err(placeholders.not_read_back()),
        Err(why) => Err(Setback::Failure(why)),
    }
}

fn overwrite(
    transaction: &mut impl Transaction,
    key: &str,
    placeholder: &Value,
    secret: &Value,
) -> Result<(), Setback> {
    let setback = |error: io::Error| match error.kind() {
        ErrorKind::NotFound
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::PermissionDenied
        | ErrorKind::ReadOnlyFilesystem => Setback::OtherLayout,
        _ => Setback::Failure(Code::WriteFailed.at(
            format!("settings.{key}"),
            format!("its pending file cannot be written ({error})"),
            "the agent tries again; free some space on the node's disk",
        )),
    };
    let found = transaction.read_file(key).map_err(setback)?;
    if serde_json::from_slice::<Value>(&found).ok().as_ref() != Some(placeholder) {
        return Err(Setback::OtherLayout);
    }
    transaction
        .overwrite_file(key, &Secret::new(secret.to_string()))
        .map_err(setback)
}

#[derive(Default)]
struct Placeholders {
    /// By their placeholders.
    secrets: BTreeMap<String, String>,
    keys: Vec<String>,
}

impl Placeholders {
    /// Gives the changes as they may be logged.
    fn hide(changes: &Settings, random: u64) -> (Settings, Self) {
        let (mut masked, mut all) = (changes.clone(), Self::default());
        for (key, value) in changes.iter().filter(|(key, value)| is_hidden(key, value)) {
            // Each passes as base64, a URL and a line of text. A token has a form of its own.
            let prefix = match key {
                "kubernetes.bootstrap-token" => "hidden.",
                _ => "hide",
            };
            let mut hidden = value.clone();
            // The API wants each bootstrap command to start with that word.
            for text in texts(&mut hidden).filter(|text| !matches!(text.as_str(), "" | "apiclient"))
            {
                let number = random.wrapping_add(all.secrets.len() as u64);
                let placeholder = format!("{prefix}{number:016x}");
                let secret = std::mem::replace(text, placeholder.clone());
                all.secrets.insert(placeholder, secret);
            }
            if hidden != *value {
                masked.set(key, hidden);
                all.keys.push(format!("settings.{key}"));
            }
        }
        (masked, all)
    }

    /// `None` unless every placeholder is there.
    fn reveal(&self, staged: &Settings) -> Option<Settings> {
        let (mut revealed, mut left) = (Settings::default(), self.secrets.clone());
        for (key, value) in staged.iter() {
            let mut value = value.clone();
            for text in texts(&mut value) {
                *text = left.remove(text).unwrap_or(std::mem::take(text));
            }
            revealed.set(key, value);
        }
        left.is_empty().then_some(revealed)
    }

    fn not_read_back(&self) -> Setback {
        Setback::Failure(Code::ApiRefused.at(
            API_SOCKET,
            format!(
                "Bottlerocket's API did not give {} back as it was staged, so nothing was committed",
                self.keys.join(", ")
            ),
            "the agent tries again; if this lasts, check that this OS version takes these settings",
        ))
    }

    fn logged(&self) -> Finding {
        let cause = "this OS keeps pending settings where the agent cannot write them, so Bottlerocket has logged the value in its journal";
        let remedy = "treat the journal and `logdog`'s archives as secret, and upgrade the agent";
        Code::SecretLogged.at(self.keys.join(", "), cause, remedy)
    }
}

fn is_hidden(key: &str, value: &Value) -> bool {
    match segments(key)[..] {
        // These are public as a rule, but a fleet file may fill any of them from a secret.
        ["boot", _, _]
        | ["container-registry", "mirrors", ..]
        | ["kernel", "sysctl", _]
        | ["metrics", "metrics-url"]
        | ["motd"]
        | ["network", "https-proxy"]
        | ["updates", "metadata-base-url" | "targets-base-url"] => true,
        _ => is_secret(key, value),
    }
}

/// Every string in a value, at any depth.
fn texts(value: &mut Value) -> Box<dyn Iterator<Item = &mut String> + '_> {
    match value {
        Value::String(text) => Box::new(std::iter::once(text)),
        Value::Array(items) => Box::new(items.iter_mut().flat_map(texts)),
        Value::Object(table) => Box::new(table.values_mut().flat_map(texts)),
        _ => Box::new(std::iter::empty()),
    }
}
