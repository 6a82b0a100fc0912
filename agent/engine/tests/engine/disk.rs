//! A host's files and processes in memory, and what the agent's actions do to them.

use hybrid_core::bottlerocket::host::{FileData, HostView, InterfaceAddress, Os, Process, Seen};
use hybrid_core::bottlerocket::path::{CONTROL_SSM_DIR, HostPath};
use hybrid_core::bottlerocket::settings::{self, Settings, comparable};
use hybrid_core::identity::helper::Helper;
use hybrid_core::identity::ssm::CONTROL_ROOT;
use hybrid_core::text::to_base64;
use hybrid_engine::action::Action;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

pub const CONTAINER: &str = "hybrid-setup";
pub const OWN: &str = "/local/host-containers/hybrid-setup";
pub const INSTANCE: &str = "mi-0123456789abcdef0";
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    pub files: BTreeMap<String, (FileData, Timestamp)>,
    pub kubelets: Vec<Process>,
    pub addresses: Vec<InterfaceAddress>,
    pub lists_processes: bool,
    pub lacks_inotify: bool,
    pub runs_agent: bool,
    /// The agent's stored files cannot be read, though they are whole.
    pub fails_reads: bool,
    pub links: BTreeSet<String>,
    /// The files whose change would start another pass.
    pub watched: RefCell<BTreeSet<String>>,
}

impl Disk {
    /// The signing helper of the rendered config, with the certificate and key that it would read.
    pub fn helper(&self) -> Option<(Helper, [String; 2])> {
        let config = Settings::of(settings::CONFIG, to_base64(self.text("/root/.aws/config")));
        let helper = Helper::configured(&config).unwrap()?;
        let paths = helper.pair_paths().unwrap();
        let pair = [paths.certificate, paths.key].map(|path| self.text(path.as_str()));
        Some((helper, pair))
    }

    pub fn put(&mut self, path: &str, content: impl Into<Vec<u8>>, at: Timestamp) {
        self.files
            .insert(path.into(), (FileData::new(content, 0o600), at));
    }

    /// Does what the action does to files.
    pub fn carry_out(&mut self, action: &Action, at: Timestamp) {
        let files = match action {
            Action::Write(files) => files.clone(),
            Action::Append(path, data) | Action::Save(path, data) => {
                vec![(path.clone(), data.clone())]
            }
            Action::Remove(path) => {
                self.links.remove(path.as_str());
                return drop(self.files.remove(path.as_str()));
            }
            _ => return,
        };
        for (path, data) in files {
            self.links.remove(path.as_str());
            self.files.insert(path.as_str().into(), (data, at));
        }
    }

    pub fn text(&self, path: &str) -> String {
        let content = self.files.get(path).map(|(data, _)| data.content.expose());
        content
            .map_or("", |bytes| str::from_utf8(bytes).unwrap())
            .into()
    }

    pub fn register(&mut self, id: &str, at: Timestamp) {
        let file = json!({"ManagedInstanceID": id, "Region": "us-west-2"});
        self.put(
            &format!("{CONTROL_SSM_DIR}/registration"),
            file.to_string(),
            at,
        );
    }

    pub fn render_aws(&mut self, live: &Settings, at: Timestamp) {
        for name in ["config", "credentials"] {
            let content = live.decoded(&format!("aws.{name}")).into_exposed();
            self.put(&format!("/root/.aws/{name}"), content, at);
        }
    }

    pub fn render_kubelet(&mut self, live: &Settings, at: Timestamp) {
        let line = |key, before| {
            live.text(key)
                .map_or(String::new(), |v| format!("{before}{v}\n"))
        };
        let list = |table| {
            let pairs = live.table(table).flat_map(|(key, values)| {
                comparable(values)
                    .into_iter()
                    .map(move |value| format!("{key}={value}"))
            });
            pairs.collect::<Vec<_>>().join(",")
        };
        let name = line(settings::NODE_NAME, "--hostname-override ");
        let id = line(settings::PROVIDER_ID, "providerID: ").replace('=', "&#x3D;");
        let server = line(settings::API_SERVER, "server: ");
        let pods = live
            .get("kubernetes.max-pods")
            .map_or(String::new(), |pods| format!("maxPods: {pods}\n"));
        let (labels, taints) = (list(settings::LABELS), list(settings::TAINTS));
        self.put(UNIT, format!("ExecStart=/usr/bin/kubelet {name}"), at);
        self.put(
            KUBELET_CONFIG,
            format!("kind: KubeletConfiguration\n{id}{server}{pods}"),
            at,
        );
        self.put(
            KUBELET_ENV,
            format!("NODE_LABELS={labels}\nNODE_TAINTS={taints}\n"),
            at,
        );
    }
}

pub fn on(interface: &str, network: &str) -> InterfaceAddress {
    InterfaceAddress {
        interface: interface.into(),
        network: network.parse().unwrap(),
    }
}

/// Makes `eth0` the primary interface, and these the machine's only addresses.
pub fn lease(disk: &mut Disk, networks: &[&str]) {
    disk.put(PRIMARY_INTERFACE, "eth0", START);
    disk.addresses = networks.iter().map(|network| on("eth0", network)).collect();
}

pub const PRIMARY_INTERFACE: &str = "/run/netdog/primary_interface";
pub const UNIT: &str = "/etc/systemd/system/kubelet.service.d/exec-start.conf";
pub const KUBELET_CONFIG: &str = "/etc/kubernetes/kubelet/config";
pub const KUBELET_ENV: &str = "/etc/kubernetes/kubelet/env";

/// The paths and contents of one SSM rotation, in the order in which they are written.
pub fn rotation(id: &str, serial: usize, at: Timestamp) -> [(String, String); 2] {
    let keys = format!(
        "[default]\naws_access_key_id = ID{serial}\naws_secret_access_key = s3cr3t{serial}\n\
         aws_session_token = s3cr3t-token-{serial}-end\n\n"
    );
    let times = json!({
        "InstanceId": id,
        "CredentialsRetrievedAt": at,
        "CredentialsExpiresAt": at + SignedDuration::from_hours(1),
    });
    [
        (format!("{CONTROL_ROOT}/root/.aws/credentials"), keys),
        (
            format!("{CONTROL_SSM_DIR}/runtimeconfig/identity_config.json"),
            times.to_string(),
        ),
    ]
}

impl HostView for Disk {
    fn file(&self, path: &HostPath) -> Seen {
        let is_stored = |path: &str| {
            path.starts_with(OWN) && path.ends_with(".json") && !path.ends_with("status.json")
        };
        if self.fails_reads && is_stored(path.as_str()) {
            return Seen::Unreadable("Input/output error".into());
        }
        let found = self.files.get(path.as_str()).cloned();
        found.map_or(Seen::Missing, |(data, at)| Seen::File(data, at))
    }

    fn watched_file(&self, path: &HostPath) -> Seen {
        self.watched.borrow_mut().insert(path.as_str().into());
        self.file(path)
    }

    fn is_link(&self, path: &HostPath) -> bool {
        self.links.contains(path.as_str())
    }

    fn destination(&self, path: &HostPath) -> HostPath {
        path.clone()
    }

    fn kubelets(&self) -> Vec<Process> {
        self.kubelets.clone()
    }

    fn lists_processes(&self) -> bool {
        self.lists_processes
    }

    fn addresses(&self) -> Option<Vec<InterfaceAddress>> {
        Some(self.addresses.clone())
    }

    fn runs_agent(&self, _: &str) -> bool {
        self.runs_agent
    }

    fn notices_changes(&self) -> bool {
        !self.lacks_inotify
    }
}

pub fn os(variant: &str, version: &str) -> Os {
    Os {
        variant_id: variant.into(),
        version_id: version.into(),
        generators: Some(BTreeMap::new()),
    }
}

pub fn cluster_settings() -> Settings {
    Settings::from_nested(json!({
        "aws": {"region": "us-west-2"},
        "host-containers": {"control": {"enabled": true, "source": "public.ecr.aws/bottlerocket/control:v1"}},
        "kubernetes": {
            "cluster-name": "lab",
            "api-server": "https://lab.example",
            "cluster-certificate": "Q0E=",
            "cluster-dns-ip": "172.16.0.10",
        },
    }))
}
