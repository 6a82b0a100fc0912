//! What must hold after every event, and at the end.

use super::aws::pair_with;
use super::{FOREIGN_PROFILE, World};
use crate::disk::CONTAINER;
use crate::lives::intent::PAIRS;
use crate::lives::{MINUTE, SECOND};
use hybrid_core::aws_profile::has_keys;
use hybrid_core::bottlerocket::host::FileData;
use hybrid_core::bottlerocket::path::{AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::protocol::status::{State, Status};
use hybrid_engine::report::recorded::recorded_status;

const POD_IDENTITY: &str = "/var/eks-hybrid/.aws/credentials";
/// For the agent to notice: four minutes between idle passes, and then kubelet's grace.
const TIME_TO_NOTICE: u64 = 5 * MINUTE;

const OWNED: [&str; 17] = [
    "host-containers.hybrid-setup-update-guard.",
    NODE_NAME,
    NODE_IP,
    HOSTNAME,
    PROVIDER_ID,
    LABELS,
    CREDENTIALS,
    CONFIG,
    CONTROL_ENABLED,
    CONTROL_USER_DATA,
    AUTHENTICATION_MODE,
    CLOUD_PROVIDER,
    SERVER_TLS_BOOTSTRAP,
    "kubernetes.max-pods",
    "kubernetes.credential-providers",
    API_SERVER,
    "kubernetes.cluster-",
];

impl World {
    /// A Node keeps what it registers with.
    pub fn let_kubelet_register(&mut self) {
        let Some(kubelet) = self
            .kubelet
            .as_ref()
            .filter(|kubelet| !kubelet.will_exit && !kubelet.server.is_empty())
        else {
            return;
        };
        let node = (kubelet.server.clone(), kubelet.name.clone());
        if self
            .nodes
            .get(&node)
            .is_none_or(|stored| stored.object.is_null())
            && self.aws_answers()
            && self.authenticate().as_ref() == Some(&kubelet.name)
        {
            assert!(self.given_names.contains(&kubelet.name), "{}", kubelet.name);
            let cluster = kubelet
                .server
                .replace("https://", "")
                .replace(".example", "");
            assert_eq!(
                kubelet.provider_id,
                format!("eks-hybrid:///us-west-2/{cluster}/{}", kubelet.name)
            );
            assert!(kubelet.labels.contains("compute-type=hybrid"));
            self.nodes
                .entry(node)
                .or_default()
                .register(serde_json::json!({}));
            self.has_joined = true;
            self.end_watches();
        }
    }

    /// A first commit, and three put-backs.
    pub fn assert_within_budget(&mut self, changes: &Settings) {
        let now = self.now;
        self.put_backs.retain(|(at, _)| now - at < 10 * MINUTE);
        for key in changes.keys().filter(|key| key.starts_with("kubernetes.")) {
            self.put_backs.push((now, key.into()));
            let commits = self
                .put_backs
                .iter()
                .filter(|(_, put_back)| put_back == key)
                .count();
            assert!(commits <= 4, "{key} has restarted kubelet {commits} times");
        }
    }

    pub fn assert_write_is_sound(&self, files: &[(HostPath, FileData)]) {
        let key = files
            .iter()
            .find(|(path, _)| path.as_str().ends_with(".key"));
        let key = key.map(|(_, data)| str::from_utf8(data.content.expose()).unwrap());
        let (Some(key), Some(Ok((_, in_use)))) = (key, self.helpers_pair()) else {
            return;
        };
        let has_helper = self
            .live
            .decoded(CONFIG)
            .expose()
            .contains("credential_process");
        // A blank key prepares for a new name, under which user-data's pair is to be used.
        let next = match key {
            "" if self.effective().by_ssm => return,
            "" => self.effective().pair,
            key => pair_with(key),
        };
        assert!(
            next == in_use || self.granted.contains(&next) || !has_helper,
            "a working pair is replaced by one that AWS has not taken"
        );
    }

    pub fn assert_commit_is_sound(&self, changes: &Settings) {
        assert_eq!(
            changes
                .keys()
                .find(|key| !OWNED.iter().any(|owned| key.starts_with(owned))),
            None
        );
        assert!(
            !changes.differing_from(&self.live).is_empty(),
            "a needless commit"
        );
        let controls = changes
            .keys()
            .filter(|key| key.starts_with("host-containers"))
            .count();
        assert!(
            controls == 0 || controls == changes.keys().count(),
            "this would restart the agent itself"
        );
        if changes.get(CREDENTIALS).is_none() {
            return;
        }
        let [old, new] =
            [&self.live, changes].map(|settings| settings.decoded(CREDENTIALS).into_exposed());
        assert!(new.contains(FOREIGN_PROFILE));
        assert!(
            !has_keys(&new) || self.session_of(&new).is_some(),
            "torn credentials"
        );
        let Some((name, end)) = self.session_of(&old).filter(|(_, end)| *end > self.now) else {
            return;
        };

        let is_no_worse = match self.session_of(&new) {
            Some((new_name, new_end)) if new_name == name => new_end >= end,
            Some((new_name, _)) => self.rightful_name() == Some(new_name),
            // With `sh`, the signing helper takes over.
            None => !self.has_rightful_identity() || self.is_settled_on_helper(),
        };
        assert!(is_no_worse, "good credentials are replaced by worse");
    }

    pub fn assert_pair_matches(&self) {
        assert!(
            !matches!(self.helpers_pair(), Some(Err(()))),
            "the pair does not match"
        );
    }

    pub fn assert_no_secret(&self, shown: &impl std::fmt::Debug) {
        let text = format!("{shown:?}");
        let key_lines = PAIRS.iter().map(|(_, key)| key.lines().nth(2).unwrap());
        assert!(
            !key_lines
                .chain(["s3cr3t", "czNjcjN0", "MzY3Izd", "zM2NyM3Q"])
                .any(|secret| text.contains(secret)),
            "{text}"
        );
    }

    pub fn assert_credentials_last(&mut self) {
        let works = self.is_calm
            && self.is_settled_on_helper()
            && self
                .live
                .decoded(CONFIG)
                .expose()
                .contains("credential_process")
            && !has_keys(&self.disk.text(AWS_CREDENTIALS))
            && self.authenticate().is_some();
        if self.is_calm {
            let session = self.session_of(&self.disk.text(AWS_CREDENTIALS));
            assert!(
                session.is_none_or(|(_, end)| *end > self.now),
                "the credentials expired"
            );
            assert!(
                works || !self.helper_has_worked,
                "the helper stopped working"
            );
        }
        self.helper_has_worked = works;
    }

    fn status(&self) -> Status {
        recorded_status(CONTAINER, &self.disk, self.wall())
    }

    /// `configured` is never said against the evidence.
    pub fn assert_status_is_true(&mut self) {
        let uses_helper = self.os.has_shell() && !has_keys(&self.disk.text(AWS_CREDENTIALS));
        let pair = self
            .helpers_pair()
            .and_then(Result::ok)
            .filter(|_| uses_helper);
        let refused_at = pair.and_then(|(_, pair)| self.refused_at.get(&pair));
        let is_refused = refused_at.is_some_and(|at| self.now > at + SECOND);
        let is_down = self
            .kubelet
            .as_ref()
            .is_none_or(|kubelet| kubelet.will_exit);
        let session = self.session_of(&self.live.decoded(CREDENTIALS).into_exposed());
        let has_expired =
            session.is_some_and(|(_, end)| self.wall() > self.true_time(*end + SECOND));
        let is_watching = self.agent.as_ref().is_some_and(|agent| agent.has_published)
            && self.now >= self.faults.api_down_until;
        self.broken_since = (is_down && is_watching).then(|| self.broken_since.unwrap_or(self.now));
        let is_long_down = self
            .broken_since
            .is_some_and(|since| self.now > since + TIME_TO_NOTICE);
        if has_expired || is_long_down || (is_refused && is_watching) {
            let why = format!(
                "expired: {has_expired}, refused: {is_refused}, kubelet down: {is_long_down}"
            );
            assert_ne!(self.status().state, State::Configured, "{why}");
        }
    }

    /// Until it is not in the midst of a rotation.
    fn come_to_rest(&mut self) {
        while self
            .events
            .iter()
            .any(|(at, _)| *at < self.now + 15 * SECOND)
        {
            self.run_for(SECOND);
        }
    }

    pub fn assert_converged(&mut self) {
        self.assert_no_trial_is_left();
        self.come_to_rest();
        assert!(
            self.abandoned_transactions.is_empty(),
            "a transaction is left pending"
        );
        let status = self.status();
        assert_eq!(status.state, State::Configured, "{status:#?}");
        self.assert_site_is_followed(&status);
        let name = self.rightful_name().unwrap().to_owned();
        assert_eq!(status.node_name.as_ref(), Some(&name));
        assert_eq!(self.authenticate().as_ref(), Some(&name));
        let (kubelet, server) = (
            self.kubelet.as_ref().unwrap(),
            format!("https://{}.example", self.intent.cluster),
        );
        assert_eq!(
            (&kubelet.server, &kubelet.name, kubelet.will_exit),
            (&server, &name, false)
        );
        let key = (server, name.clone());
        assert!(!self.nodes[&key].object.is_null());
        assert_eq!(
            ["/etc/site", "/var/log/site"].map(|path| self.disk.text(path)),
            ["a", "b"]
        );
        assert_eq!(
            self.disk.text("/etc/network/hostname.env"),
            format!("HOSTNAME={name}\n")
        );
        let pods = self.session_of(&self.disk.text(POD_IDENTITY));
        let is_fresh =
            |(owner, end): &(String, u64)| *owner == name && *end > self.now + 25 * MINUTE;
        assert_eq!(pods.map(is_fresh), self.intent.pod_identity.then_some(true));
        if self.intent.by_ssm {
            assert!(
                !self.disk.files.keys().any(|path| path.ends_with(".key")),
                "a key is left"
            );
        } else {
            assert_eq!(self.helpers_pair().unwrap().unwrap().1, self.intent.pair);
        }
        assert!(
            !format!("{status:?}").contains("report-failed"),
            "{status:?}"
        );
        self.assert_reported(&key, &status);
        self.come_to_rest();
        let changes = self.changes;
        self.start_agent();
        self.run_for(10 * SECOND);
        assert_eq!(self.changes, changes, "a restart changes something");
    }
}
