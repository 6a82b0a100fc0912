//! What must hold after every event, and at the end.

use super::MINUTE;
use super::faults::PAIRS;
use super::host::{FOREIGN_PROFILE, World};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::provider::aws_files::has_keys;
use hybrid_core::status::State;

const OWNED: [&str; 15] = [
    NODE_NAME,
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
            .filter(|kubelet| !self.nodes.contains(&kubelet.name))
        else {
            return;
        };
        if self.aws_answers() && self.authenticate().as_ref() == Some(&kubelet.name) {
            assert!(self.given_names.contains(&kubelet.name), "{}", kubelet.name);
            assert_eq!(
                kubelet.provider_id,
                format!("eks-hybrid:///us-west-2/lab/{}", kubelet.name)
            );
            assert!(kubelet.labels.contains("compute-type=hybrid"));
            self.nodes.insert(kubelet.name.clone());
        }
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
        let is_rightful = |name: &str| self.rightful_name() == Some(name);
        let is_no_worse = match self.session_of(&new) {
            Some((new_name, new_end)) if new_name == name => new_end >= end,
            Some((new_name, _)) => is_rightful(new_name),
            // With `sh`, the signing helper takes over.
            None => !is_rightful(name) || !self.wishes.by_ssm && self.os.has_shell(),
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
                .chain(["s3cr3t", "czNjcjN0", "Y3IzdC", "NyM3Qt"])
                .any(|secret| text.contains(secret)),
            "{text}"
        );
    }

    pub fn assert_credentials_last(&self) {
        if self.wishes.aws_is_always_there {
            let session = self.session_of(&self.disk.text("/root/.aws/credentials"));
            assert!(
                session.is_none_or(|(_, end)| *end > self.now),
                "the credentials expired"
            );
        }
    }

    pub fn assert_converged(&mut self) {
        // Not in the midst of a rotation.
        while self.events.iter().any(|(at, _)| *at < self.now + 3000) {
            self.run_for(1000);
        }
        let status = self.agent.as_ref().unwrap().status.clone();
        assert_eq!(status.state, State::Configured, "{status:#?}");
        let name = self.rightful_name().unwrap().to_owned();
        assert_eq!(status.node_name.as_ref(), Some(&name));
        assert_eq!(self.authenticate().as_ref(), Some(&name));
        assert!(self.kubelet.as_ref().unwrap().name == name && self.nodes.contains(&name));
        assert_eq!(
            ["/etc/site", "/var/log/site"].map(|path| self.disk.text(path)),
            ["a", "b"]
        );
        assert_eq!(
            self.disk.text("/etc/network/hostname.env"),
            format!("HOSTNAME={name}\n")
        );
        if self.wishes.pod_identity {
            let session = self.session_of(&self.disk.text("/var/eks-hybrid/.aws/credentials"));
            assert!(
                session.is_some_and(|(its, end)| *its == name && *end > self.now + 25 * MINUTE)
            );
        }
        if !self.wishes.by_ssm {
            let path = self
                .helpers_pair()
                .unwrap()
                .unwrap()
                .pair_paths()
                .unwrap()
                .key;
            assert_eq!(self.disk.text(path.as_str()), PAIRS[self.wishes.pair].1);
        }
        self.start_agent();
        let mut restarted = self.agent.take().unwrap();
        assert_eq!(self.plan(&mut restarted).unwrap().steps, []);
    }
}
