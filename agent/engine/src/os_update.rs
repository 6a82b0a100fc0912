//! Downloads and activates one version of the OS through Bottlerocket's update API.
//!
//! That API accepts each command at once, and calls some commands a success that have done nothing.
//! So each is judged by the status that it leaves.

use hybrid_core::bottlerocket::host::Version;
use hybrid_core::finding::Finding;
use hybrid_core::text::strip_controls;
use serde::Deserialize;
use std::time::Duration;

pub const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// Half an hour, for a download over a slow link.
const MOST_LOOKS_WHILE_BUSY: u32 = 7200;
/// A command that has neither begun nor ended after half a minute has died.
const MOST_LOOKS_WHILE_IDLE: u32 = 120;
const LONGEST_COMPLAINT: usize = 400;
const UNINITIALIZED: u16 = 404;
const BUSY: u16 = 423;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OsCall {
    /// `updates.version-lock` must name the version.
    Download(Version),
    /// Has the next boot take the downloaded version. It may be repeated.
    Activate(Version),
}

/// Each request gives the reply's status.
pub trait UpdateApi {
    /// `GET /updates/status`, with the reply's body.
    fn status(&mut self) -> impl Future<Output = Result<(u16, Vec<u8>), Finding>>;
    /// `POST /actions/NAME`.
    fn post(&mut self, name: &str) -> impl Future<Output = Result<u16, Finding>>;
    /// For [`BETWEEN_LOOKS`].
    fn pause(&mut self) -> impl Future<Output = ()>;
}

#[derive(Default, Deserialize)]
struct Status {
    update_state: State,
    chosen_update: Option<Image>,
    staging_partition: Option<Partition>,
    most_recent_command: Option<Command>,
}

#[derive(Default, PartialEq, Deserialize)]
enum State {
    Staged,
    /// The next boot takes the spare bank.
    Ready,
    #[default]
    #[serde(other)]
    Unstaged,
}

#[derive(Deserialize)]
struct Image {
    version: String,
}

#[derive(Deserialize)]
struct Partition {
    image: Image,
}

#[derive(PartialEq, Deserialize)]
struct Command {
    cmd_status: String,
    timestamp: String,
    stderr: Option<String>,
}

enum Setback {
    /// The command may yet be carried out.
    Unanswered(Finding),
    Failed(String),
}

impl Image {
    fn is(&self, version: Version) -> bool {
        self.version.parse() == Ok(version)
    }
}

impl Status {
    fn has(&self, state: State, version: Version) -> bool {
        self.update_state == state
            && self
                .staging_partition
                .as_ref()
                .is_some_and(|partition| partition.image.is(version))
    }

    fn stderr(&self) -> &str {
        self.most_recent_command
            .as_ref()
            .and_then(|command| command.stderr.as_deref())
            .unwrap_or_default()
    }

    /// A repository's URL may hold a login.
    fn complaint(&self) -> String {
        let words = self
            .stderr()
            .split_whitespace()
            .map(|word| if word.contains("://") { "(URL)" } else { word });
        strip_controls(&Vec::from_iter(words).join(" "))
            .chars()
            .take(LONGEST_COMPLAINT)
            .collect()
    }
}

/// The inner error says why it has not been done. After the outer one, that is not known.
pub async fn carry_out(
    api: &mut impl UpdateApi,
    call: OsCall,
) -> Result<Result<(), String>, Finding> {
    let result = match call {
        OsCall::Download(version) => download(api, version).await,
        OsCall::Activate(version) => activate(api, version).await,
    };
    match result {
        Ok(()) => Ok(Ok(())),
        Err(Setback::Failed(why)) => Ok(Err(why)),
        Err(Setback::Unanswered(why)) => Err(why),
    }
}

async fn download(api: &mut impl UpdateApi, version: Version) -> Result<(), Setback> {
    if look(api).await?.update_state == State::Ready {
        run(api, "deactivate-update").await?;
    }
    let refreshed = run(api, "refresh-updates").await?;
    if !refreshed
        .chosen_update
        .is_some_and(|image| image.is(version))
    {
        return Err(Setback::Failed(format!(
            "the update repository does not offer {version} to this node; check os.version and any mirror, or set settings.updates.ignore-waves if the release is only days old"
        )));
    }
    let prepared = run(api, "prepare-update").await?;
    // The status names the version of the refresh, even if the lock has changed since.
    let is_other = prepared.stderr().lines().any(|line| {
        line == "No update required"
            || line
                .strip_prefix("Starting update to ")
                .is_some_and(|written| written.parse() != Ok(version))
    });
    match prepared.has(State::Staged, version) && !is_other {
        true => Ok(()),
        false => Err(Setback::Failed(format!(
            "Bottlerocket did not write {version} to the spare bank; stop whatever else updates this node or sets settings.updates"
        ))),
    }
}

async fn activate(api: &mut impl UpdateApi, version: Version) -> Result<(), Setback> {
    let mut status = look(api).await?;
    if status.has(State::Staged, version) {
        status = run(api, "activate-update").await?;
    }
    match status.has(State::Ready, version) {
        true => Ok(()),
        false => Err(Setback::Failed(not_staged(version))),
    }
}

pub(crate) fn not_staged(version: Version) -> String {
    format!("{version} is no longer in the spare bank; run `hybridctl apply` again")
}

/// Gives the status that the command has left.
async fn run(api: &mut impl UpdateApi, name: &str) -> Result<Status, Setback> {
    let earlier = look(api).await?.most_recent_command;
    match api.post(name).await.map_err(Setback::Unanswered)? {
        200..300 => {}
        code => {
            return Err(Setback::Failed(format!(
                "Bottlerocket's API answered {code} to {name}; stop whatever else updates this node"
            )));
        }
    }
    for _ in 0..MOST_LOOKS_WHILE_IDLE {
        api.pause().await;
        let status = look(api).await?;
        match &status.most_recent_command {
            latest if *latest == earlier => {}
            None => {}
            Some(command) if command.cmd_status == "Success" => return Ok(status),
            Some(_) => {
                return Err(Setback::Failed(format!(
                    "Bottlerocket's {name} failed ({}); check that the node can reach its update repository",
                    status.complaint()
                )));
            }
        }
    }
    Err(unanswered(format!("{name} has left no result")))
}

/// Waits until no command runs.
async fn look(api: &mut impl UpdateApi) -> Result<Status, Setback> {
    for _ in 0..MOST_LOOKS_WHILE_BUSY {
        match api.status().await.map_err(Setback::Unanswered)? {
            (BUSY, _) => api.pause().await,
            (UNINITIALIZED, _) => return Ok(Status::default()),
            (code, body) => {
                return serde_json::from_slice(&body)
                    .map_err(|_| unanswered(format!("it answers {code}, and with no status")));
            }
        }
    }
    Err(unanswered("it has been busy for half an hour".into()))
}

fn unanswered(cause: String) -> Setback {
    Setback::Unanswered(hybrid_core::finding::Code::ApiRefused.at(
        "Bottlerocket's update API",
        cause,
        "reboot the node, and try again",
    ))
}
