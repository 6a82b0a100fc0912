//! The promise of `apply`: a node is as if it had been made from today's file.

mod reverts;
mod sequences;

use crate::support::*;
use std::collections::BTreeMap;

/// Its image has this before any agent runs.
pub const THEIRS: &str = "/opt/theirs";
const FILES: [&str; 14] = [
    THEIRS,
    "/opt/new",
    "/opt/allowed",
    "/etc/motd",
    "/etc/chrony.conf",
    "/etc/kubernetes/static-pods/web",
    "/etc/host-containers/tools.env",
    "/etc/sysctl.d/95-corndog.conf",
    "/proc/sys/vm/swappiness",
    "/local/host-containers/admin/user-data",
    "/local/host-containers/tools/user-data",
    render::AWS_CONFIG,
    render::KUBELET_CONFIG,
    render::KUBELET_ENV,
];

/// One thing that a fleet file can give, in one of two forms.
pub fn feature(number: usize, is_other: bool) -> Value {
    let (word, count) = if is_other { ("bob", 40) } else { ("alice", 30) };
    let setting = |settings| json!({"settings": settings});
    let file = |path: &str| json!({"write_files": [{"path": path, "content": format!("{word}\n"), "append": path == "/opt/allowed"}]});
    let container = |name: &str, entry| setting(json!({"host-containers": {name: entry}}));
    match number {
        0 => json!({"kubelet": {"config": {"maxPods": count}}}),
        1 => json!({"labels": {"tier": word}}),
        2 => json!({"taints": {"dedicated": format!("{word}:NoSchedule")}}),
        3 => setting(json!({"kernel": {"sysctl": {"vm.swappiness": count.to_string()}}})),
        4 => file("/opt/new"),
        5 => file(THEIRS),
        6 => file("/opt/allowed"),
        7 => setting(json!({"motd": word, "ntp": {"time-servers": [format!("{word}.example")]}})),
        8 => setting(
            json!({"kubernetes": {"static-pods": {"web": {"manifest": base64(format!("kind: Pod # {word}"))}}}}),
        ),
        9 => container(
            "admin",
            json!({"enabled": true, "source": "registry.example/admin:1", "user-data": base64(json!({"ssh": {"authorized-keys": [format!("ssh-ed25519 AAAA {word}")]}}).to_string())}),
        ),
        10 => container(
            "tools",
            json!({"enabled": true, "source": format!("registry.example/tools:{count}"), "user-data": base64(word)}),
        ),
        11 => setting(
            json!({"aws": {"config": base64(format!("[default]\nmax_attempts = {count}\n"))}}),
        ),
        12 => setting(
            json!({"updates": {"seed": count}, "boot": {"kernel-parameters": {"console": [word]}}}),
        ),
        _ => setting(
            json!({"oci-defaults": {"resource-limits": {"max-open-files": {"hard-limit": "unlimited", "soft-limit": count}}}}),
        ),
    }
}

pub const FEATURES: usize = 14;

/// A fleet of one node, whose file is the same as at first but for these features.
pub struct Trial {
    pub estate: Estate,
    pub machine: Machine,
    plain: SettingsFile,
}

fn boot(machine: &Machine, estate: &Estate) {
    machine.write(THEIRS, "theirs\n");
    machine.boot(&estate.settings("node-01"));
    machine.joined();
}

/// Its settings, files, labels and taints, with what is its own by nature left out.
fn state(machine: &Machine) -> BTreeMap<String, String> {
    let mut settings = machine.settings_at_rest();
    // An update has no activation.
    settings.remove("host-containers.hybrid-setup.user-data");
    let node = node_of(machine);
    let is_weak = |name: &str| {
        machine.read(&format!("/var/lib/bottlerocket/datastore/current/live/settings/host-containers/{name}/source.strength")).is_some_and(|text| text.contains("weak"))
    };
    let mut all = BTreeMap::from_iter(
        settings
            .into_iter()
            .map(|(key, value)| (key, value.to_string())),
    );
    all.extend(
        FILES
            .iter()
            .filter_map(|path| Some((path.to_string(), machine.read(path)?))),
    );
    let labels = node
        .labels
        .iter()
        .filter(|(key, _)| !key.starts_with("node-restriction") && *key != "hybrid-agent/state");
    all.extend(labels.map(|(key, value)| (format!("label {key}"), value.clone())));
    all.insert("taints".into(), format!("{:?}", node.taints));
    all.insert("admin's image is weak".into(), is_weak("admin").to_string());
    let registry = machine.world().network().registry.address.to_string();
    all.values_mut().for_each(|text| {
        *text = text
            .replace(&format!("{registry}/bottlerocket"), "")
            .replace(&node.name, "NODE")
    });
    all
}

impl Trial {
    pub fn start(provider: &str, features: &[(usize, bool)]) -> Self {
        let machine = Machine::default();
        let mut estate = estate_of(&machine, provider);
        // Time for kubelet to be started again, after systemd's limit.
        estate.edit(json!({"defaults": {"agent": {"update_timeout": "60s"}}}));
        let mut trial = Self {
            plain: estate.file.clone(),
            estate,
            machine,
        };
        trial.give(features);
        boot(&trial.machine, &trial.estate);
        until_reported(&trial.machine, "configured");
        trial
    }

    pub fn give(&mut self, features: &[(usize, bool)]) {
        let (mut layer, mut files) = (SettingsFile(json!({})), Vec::new());
        for mut feature in features
            .iter()
            .map(|(number, is_other)| feature(*number, *is_other))
        {
            files.extend(
                feature
                    .as_object_mut()
                    .unwrap()
                    .remove("write_files")
                    .map(|mut list| list[0].take()),
            );
            layer = layer.with(feature);
        }
        self.estate.file = self.plain.clone();
        self.estate
            .edit(json!({"defaults": layer.with(json!({"write_files": files})).0}));
    }

    /// What differs from a machine that is made from the file now.
    pub fn differences(&self) -> Vec<String> {
        let fresh = Machine::default();
        let anchors = self.machine.world().cloud.trust_anchors.clone();
        let mut world = fresh.world();
        // With keys of its own, it cannot report on the other's Node.
        (world.cloud.trust_anchors, world.cloud.first_serial) = (anchors, 1000);
        drop(world);
        boot(&fresh, &self.estate);
        let [is, should] = [&self.machine, &fresh].map(state);
        let names = std::collections::BTreeSet::from_iter(is.keys().chain(should.keys()));
        let differing = names
            .into_iter()
            .filter(|name| is.get(*name) != should.get(*name));
        differing
            .map(|name| format!("{name}: {:?}, and not {:?}", is.get(name), should.get(name)))
            .collect()
    }

    #[track_caller]
    pub fn apply(&self, flags: &str) {
        self.estate
            .run(format!("apply --yes {flags}").trim_end())
            .expect(0, "1 applied");
        assert_eq!(self.differences(), [""; 0]);
        self.estate.assert_no_changes();
    }
}
