//! A host in memory, and the planner run against it.

use hybrid_core::bottlerocket::host::{FileData, HostView, Observed, Os, Seen};
use hybrid_core::bottlerocket::kubelet::Process;
use hybrid_core::bottlerocket::path::{CONTROL_SSM_DIR, HostPath};
use hybrid_core::bottlerocket::settings::{self, Settings, comparable};
use hybrid_core::plan::{self, Answer, Memory, Now, Plan, Step};
use hybrid_core::provider::ssm::CONTROL_ROOT;
use hybrid_core::spec::Spec;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::{cell::RefCell, time::Duration};

pub const INSTANCE: &str = "mi-0123456789abcdef0";
pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    pub files: BTreeMap<String, (FileData, Timestamp)>,
    pub kubelets: Vec<Process>,
    pub links: BTreeSet<String>,
    /// The files whose change would start another pass.
    pub watched: RefCell<BTreeSet<String>>,
}

impl Disk {
    pub fn put(&mut self, path: &str, content: impl Into<Vec<u8>>, at: Timestamp) {
        self.files
            .insert(path.into(), (FileData::new(content, 0o600), at));
    }

    pub fn text(&self, path: &str) -> String {
        self.file(&HostPath::known(path)).text().into()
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
        let id = line(settings::PROVIDER_ID, "providerID: ");
        let (labels, taints) = (list(settings::LABELS), list(settings::TAINTS));
        self.put(UNIT, format!("ExecStart=/usr/bin/kubelet {name}"), at);
        self.put(
            KUBELET_CONFIG,
            format!("kind: KubeletConfiguration\n{id}"),
            at,
        );
        self.put(
            KUBELET_ENV,
            format!("NODE_LABELS={labels}\nNODE_TAINTS={taints}\n"),
            at,
        );
    }
}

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
}

pub fn os(variant: &str, version: &str) -> Os {
    Os {
        variant_id: variant.into(),
        version_id: version.into(),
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

pub struct FakeHost {
    pub spec: Spec,
    pub os: Os,
    pub live: Settings,
    pub disk: Disk,
    pub memory: Memory,
    pub second: u64,
}

impl FakeHost {
    /// A booted host, whose control container has registered and has credentials.
    pub fn ssm() -> Self {
        let (mut disk, live) = (Disk::default(), cluster_settings());
        disk.render_kubelet(&live, START - SignedDuration::from_secs(5));
        disk.register(INSTANCE, START);
        for (path, content) in rotation(INSTANCE, 1, START) {
            disk.put(&path, content, START);
        }
        Self {
            spec: Spec::default(),
            os: os("vmware-k8s-1.33", "1.50.0"),
            live,
            disk,
            memory: Memory::default(),
            second: 0,
        }
    }

    pub fn wall(&self) -> Timestamp {
        START + Duration::from_secs(self.second)
    }

    pub fn now(&self) -> Now {
        Now {
            wall: self.wall(),
            elapsed: Duration::from_secs(self.second),
            jitter: 0.0,
        }
    }

    pub fn answer(&mut self, answer: Answer) {
        let now = self.now();
        self.memory.answered(answer, now);
    }

    pub fn plan(&mut self) -> Plan {
        let now = self.now();
        let seen = Observed {
            settings: &self.live,
            os: &self.os,
            host: &self.disk,
        };
        plan::plan(&self.spec, &seen, &mut self.memory, now)
    }

    /// Carries out the writes and commits of one plan. Nothing is rendered.
    pub fn pass(&mut self) -> Plan {
        let plan = self.plan();
        for step in &plan.steps {
            match step {
                Step::Commit(changes) => self.live.overlay(changes),
                Step::Write(files) => {
                    for (path, data) in files {
                        self.disk
                            .files
                            .insert(path.as_str().into(), (data.clone(), self.wall()));
                    }
                }
                _ => {}
            }
            self.memory.succeeded(step);
        }
        plan
    }

    /// Makes passes, with every apply carried out at once, until one has no steps.
    pub fn settle(&mut self) -> Plan {
        for _ in 0..10 {
            let plan = self.pass();
            if plan.steps.iter().all(|step| matches!(step, Step::Ask(_))) {
                return plan;
            }
            self.second += 1;
            self.disk.render_aws(&self.live, self.wall());
            self.disk.render_kubelet(&self.live, self.wall());
        }
        panic!("it does not settle");
    }

    /// Makes a pass each second up to `end`, and gives the seconds at which one had such a step.
    pub fn seconds_with(&mut self, end: u64, wanted: impl Fn(&Step) -> bool) -> Vec<u64> {
        let has_it = |second: &u64| {
            self.second = *second;
            self.pass().steps.iter().any(&wanted)
        };
        (0..end).filter(has_it).collect()
    }
}

pub fn commits(key: &'static str) -> impl Fn(&Step) -> bool {
    move |step| matches!(step, Step::Commit(changes) if changes.has(key))
}
