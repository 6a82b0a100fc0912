//! Bottlerocket logs first-boot user-data before any agent runs. This decides whether the agent
//! takes it out of the journal again, which it does once, before kubelet has credentials.

use crate::action::Action;
use crate::store::Store;
use crate::store::record::JournalScrub;
use hybrid_core::aws_profile::has_keys;
use hybrid_core::bottlerocket::container::FIRST_BOOT_LOG;
use hybrid_core::bottlerocket::host::{Observed, Seen};
use hybrid_core::bottlerocket::kubelet::SERVING_CERTIFICATE;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::public::is_secret;
use hybrid_core::bottlerocket::settings::{
    CONFIG, CREDENTIALS, LABELS, NODE_NAME, container_key, key,
};
use hybrid_core::check::{Target, secrets_in};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::claim::Claim;
use hybrid_core::identity::{OS_LABELS, ssm::Registration};
use hybrid_core::names::is_instance_id;
use jiff::{SignedDuration, Timestamp};

/// Nothing that an operator does could end the warning, so time ends it.
const WARNING_LASTS: SignedDuration = SignedDuration::from_hours(7 * 24);

/// For the first pass that has the host's settings.
pub fn scrub(store: &Store, seen: &Observed, now: Timestamp) -> Option<Action> {
    let is_due = store.record.journal_scrub.is_none()
        && !may_have_joined(store, seen)
        && held_a_secret(store, seen, now);
    is_due.then(|| Action::ScrubJournal(store.path(FIRST_BOOT_LOG)))
}

/// The journal of such a node is someone's history, and a log shipper may have read it already.
fn may_have_joined(store: &Store, seen: &Observed) -> bool {
    let has_run_before = store.sources.last_valid.is_some();
    // These last even if a full disk kept the agent from storing anything.
    let has_credentials = Claim::in_use(seen.settings, seen.host).is_some()
        || has_keys(seen.settings.decoded(CREDENTIALS).expose());
    // AWS's bootstrap container leaves these two.
    let was_set_up = seen.host.is_link(&HostPath::known(AWS_CREDENTIALS))
        || seen.settings.text(NODE_NAME).is_some_and(is_instance_id);
    // A move from SSM takes the name and the credentials away, but not the agent's labels.
    let has_left_ssm = Registration::read(seen.host).is_some()
        && OS_LABELS
            .iter()
            .all(|label| seen.settings.has(&key(LABELS, label)));
    let serving_certificate = seen.host.file(&HostPath::known(SERVING_CERTIFICATE));
    has_run_before
        || has_credentials
        || was_set_up
        || has_left_ssm
        || serving_certificate != Seen::Missing
}

fn held_a_secret(store: &Store, seen: &Observed, now: Timestamp) -> bool {
    let live = seen.settings;
    // Every node has these two, so what is in them decides.
    let user_data = container_key(&store.container, "user-data");
    let is_on_every_node = |key: &str| key == CONFIG || key == user_data;
    let target = Target {
        os_version: seen.os.version(),
        variant: None,
        allow_unknown: false,
        now,
    };
    let spec = store.adopt(live, Some(seen.os), seen.host, now).spec;
    // Any file may be a secret, and so may user-data that cannot be read.
    spec.is_none_or(|spec| !spec.files.is_empty())
        || !secrets_in::settings(live, &target).is_empty()
        || live
            .iter()
            .any(|(key, value)| value != "" && is_secret(key, value) && !is_on_every_node(key))
}

pub fn warning(scrub: &JournalScrub, now: Timestamp) -> Option<Finding> {
    let failure = scrub.failure.as_ref()?;
    (now.duration_since(scrub.at) < WARNING_LASTS).then(|| {
        Code::SecretLogged.at(
            "the journal",
            format!("it still holds the secrets of the first boot, since {failure}"),
            "treat the journal and `logdog`'s archives as secret, or replace those secrets",
        )
    })
}
